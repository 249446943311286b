"""The one interface of all engines."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from rewarm import host
from rewarm.engines.device import Device
from rewarm.engines.workspace import Workspace
from rewarm.model.graph import Graph

Trial = tuple[Callable[[], float], int]  # runs once and returns its seconds; its floating-point operations


class Engine(Protocol):
    """A way to run jobs. Making one loads no library and no driver."""

    name: str
    trains: bool = True

    def devices(self) -> list[Device]:
        """Return what it can run on here."""
        return [*self.gpus(), *self.cpus()]

    def cpus(self) -> list[Device]:
        return [cpu_device(self.name)]

    def gpus(self) -> list[Device]:
        """This costs little where there are none."""
        return []

    def missing(self) -> dict[str, str]:
        """Say why devices are missing, by their kind."""
        return {}

    def supports(self, graph: Graph) -> bool:
        return True

    def problem(self, device: Device, fresh: bool = False) -> str:
        """Return why a device must not be used, or nothing. With `fresh`, its self-test runs again."""
        return device.problem

    def open(self, device: Device) -> Workspace[Any]: ...

    def multiplies_bfloat16(self, device: Device) -> bool:
        return False

    def free_memory(self, device: Device) -> int:
        # There is no portable way to ask a GPU what is free, so a tenth is left for others.
        if device.kind == "cpu":
            return host.free_memory()
        return (min(device.memory, host.free_memory()) if device.integrated else device.memory) * 9 // 10

    def held_memory(self, device: Device) -> int:
        """Return the bytes that this process holds on the device."""
        import psutil

        return int(psutil.Process().memory_info().rss)

    def peak_trial(self, device: Device) -> AbstractContextManager[Trial] | None:
        """Return work at the device's highest rate of arithmetic, unless a large matmul is that."""
        return None


def cpu_device(*engines: str) -> Device:
    return Device("cpu", "cpu", f"{host.processor_name()}, {host.cores()} cores", host.total_memory(), engines)
