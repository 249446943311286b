"""What runs executables on one device."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

import numpy as np

from rewarm.compiler.executable import Executable
from rewarm.compiler.target import Target
from rewarm.engines.workspace import Arrays, CompileProgress, Timing
from rewarm.errors import DeviceError

Loaded = TypeVar("Loaded")


class GroupTooLargeError(DeviceError):
    """A driver allows a kernel smaller work-groups than it allows the device, as for lack of registers."""

    def __init__(self, message: str, limit: int) -> None:
        super().__init__(message)
        self.limit = limit


class Runtime(Protocol[Loaded]):
    """Holds the state and the scratch that all programs share. The methods are those of `Workspace`.

    `identity` names what its binaries and tuned tiles hold for. `edition` counts the times that a buffer was replaced.
    """

    identity: str
    target: Target
    edition: int

    def write(self, arrays: Arrays) -> None: ...

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]: ...

    def peek(self, name: str) -> np.ndarray:
        return self.read([name])[name]

    def discard(self, names: Iterable[str]) -> None: ...

    def size_of(self, name: str) -> int | None:
        """Return the bytes of a state, if there is one of that name."""

    def load(self, executable: Executable, on_compile: CompileProgress | None = None) -> Loaded:
        """Build the kernels that are not cached, and make room in the scratch."""

    def free_scratch(self) -> None:
        """A program makes room again when it next runs."""

    def run(self, program: Loaded, feed: Arrays) -> float:
        """Start a run, and return the seconds spent handing over the feed."""

    def fetch(self, program: Loaded) -> dict[str, np.ndarray]: ...

    def wait(self) -> None: ...

    def timings(self, program: Loaded, feed: Arrays) -> list[Timing]:
        """Return one for each upload, then one for each launch."""

    def close(self) -> None: ...
