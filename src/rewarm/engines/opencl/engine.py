"""OpenCL as an engine."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from rewarm.engines import self_test
from rewarm.engines.compiled.runtime import Runtime
from rewarm.engines.compiled.workspace import CompiledWorkspace
from rewarm.engines.device import Device
from rewarm.engines.engine import Engine, Trial
from rewarm.engines.workspace import Workspace
from rewarm.errors import DeviceError


class OpenCLEngine(Engine):
    name = "opencl"

    def devices(self) -> list[Device]:
        from rewarm.engines.opencl.devices import list_devices

        return list_devices()

    def cpus(self) -> list[Device]:
        return [each for each in self.devices() if each.kind == "cpu"]

    def gpus(self) -> list[Device]:
        return [each for each in self.devices() if each.kind == "gpu"] if _has_system_driver() else []

    def missing(self) -> dict[str, str]:
        from rewarm.engines.opencl.devices import explain_missing

        return {self.name: " ".join(notes)} if (notes := explain_missing()) else {}

    def problem(self, device: Device, fresh: bool = False) -> str:
        """A device is tested before its first use."""
        from rewarm.engines.opencl.devices import driver_of, tested_identity

        try:
            driver = driver_of(device.name)
        except DeviceError as error:
            return device.problem or str(error)
        identity = tested_identity(driver.device)
        if fresh or (known := self_test.recorded(identity)) is None:
            return self_test.verdict(identity, lambda: self.open(device), driver.ends_loops_early)
        return known

    def open(self, device: Device) -> Workspace[Any]:
        return CompiledWorkspace(self._runtime(device))

    def held_memory(self, device: Device) -> int:
        from rewarm.engines.opencl.driver import TALLY

        return TALLY.held_bytes

    def peak_trial(self, device: Device) -> contextlib.AbstractContextManager[Trial]:
        from rewarm.engines.compiled.peak import multiply_adds

        return multiply_adds(self._runtime(device), device.kind == "cpu")

    def _runtime(self, device: Device) -> Runtime[Any]:
        from rewarm.engines.opencl.devices import driver_of
        from rewarm.engines.opencl.runtime import OpenCLRuntime

        return OpenCLRuntime(driver_of(device.name))


def _has_system_driver() -> bool:
    """The PoCL that pip brings serves no GPU, and loading it takes a good part of a short launch."""
    if sys.platform != "linux" or any(name.startswith(("OCL_ICD_", "OPENCL_VENDOR_")) for name in os.environ):
        return True
    return any(any(Path(root, "etc/OpenCL/vendors").glob("*.icd")) for root in ("/", sys.prefix, sys.base_prefix))
