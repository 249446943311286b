"""`rewarm.devices`."""

from rewarm.engines.device import Device
from rewarm.engines.devices import all_devices


def devices() -> list[Device]:
    """Return this machine's devices, each with its `name`, `kind`, `description`, `memory` and `engines`."""
    return all_devices()
