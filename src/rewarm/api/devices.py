"""`rewarm.devices`."""

from rewarm.engines.choice import all_devices
from rewarm.engines.device import Device


def devices() -> list[Device]:
    """Return this machine's devices, each with its `name`, `kind`, `description`, `memory` and `engines`."""
    return all_devices()
