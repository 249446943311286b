"""Where work can run, and where it does."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Device:
    """`name` is what `device=` takes. `memory` is in bytes. A device with a `problem` is never used.

    An "accelerator", such as an FPGA or its emulator, is used only by name. An `integrated` GPU has the host's memory.
    """

    name: str
    kind: Literal["cpu", "gpu", "accelerator"]
    description: str
    memory: int
    engines: tuple[str, ...]
    problem: str = ""
    integrated: bool = False

    @property
    def uses_host_memory(self) -> bool:
        return self.kind == "cpu" or self.integrated


@dataclass(frozen=True)
class Placement:
    """The device and engine that really run, and why. `host_layers` run on the host instead.

    `advice` says how the work could be faster here.
    """

    device: str
    engine: str
    description: str
    reason: str
    host_layers: tuple[str, ...] = ()
    advice: str = ""

    def __str__(self) -> str:
        text = f"{self.device} ({self.description}) with the {self.engine} engine: {self.reason}"
        if self.host_layers:
            text += f"; on the host, as their output size depends on the data: {', '.join(self.host_layers)}"
        return f"{text}. {self.advice}" if self.advice else text
