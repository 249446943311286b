"""What every engine offers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import numpy as np

from rewarm.model.job import Job

Arrays = Mapping[str, np.ndarray]
Program = TypeVar("Program")
CompileProgress = Callable[[int, int], None]  # kernels built, kernels in all

CACHED_PROGRAMS = 32  # more than the input sizes that multi-scale training cycles through


@dataclass(frozen=True)
class Timing:
    """One launch or op of one run. Times are seconds, and `start` counts from the start of the run.

    `layers` has several names where they were fused, and none for copies and other overhead.
    """

    layers: tuple[str, ...]
    phase: Literal["forward", "backward", "update", "copy"]
    kernel: str
    start: float
    device_time: float
    enqueue_time: float


class Workspace(Generic[Program]):
    """The sole owner of a device's memory: named state, and scratch that all programs share.

    It may be used from any thread, one at a time. `on_compile` hears of compilation as it goes, and
    `copy_seconds` adds up the time that the host has spent handing feeds to the device. One that
    `plans_memory` knows a job's `need` exactly, and allocates nothing while it runs.
    """

    plans_memory = False
    on_compile: CompileProgress | None = None
    copy_seconds: float = 0.0

    def write(self, arrays: Arrays) -> None:
        """Create or overwrite state with copies of `arrays`."""
        raise NotImplementedError

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return copies of state, once the work before it is done."""
        raise NotImplementedError

    def peek(self, name: str) -> np.ndarray:
        """Return one state, without a copy where it lies on the host. Do not change it, or keep it past a run."""
        return self.read([name])[name]

    def discard(self, names: Iterable[str]) -> None:
        """Free state that no later program needs."""
        raise NotImplementedError

    def free_scratch(self) -> None:
        """Give back all memory but the state's. Scratch otherwise stays as large as any program has needed."""

    def need(self, job: Job) -> int:
        """Return the bytes that a run of `job` needs beside its state, without allocating them."""
        raise NotImplementedError

    def prepare(self, job: Job) -> Program:
        """Return the program for `job`, from a bounded cache. `job.state()` must have been written.

        Callers keep the job and prepare it before each run, which is a look-up when it is warm.
        """
        raise NotImplementedError

    def run(self, program: Program, feed: Arrays) -> None:
        """Start a run. `feed` matches `job.feeds()`, and the caller leaves it unchanged until `wait`."""
        raise NotImplementedError

    def fetch(self, program: Program) -> dict[str, np.ndarray]:
        """Return copies of the outputs of the run just started, which the next run overwrites."""
        raise NotImplementedError

    def wait(self) -> None:
        """Return when the device is idle."""
        raise NotImplementedError

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        """Run `job` once and time its parts. Without `fused`, no kernel spans two layers."""
        raise NotImplementedError

    def close(self) -> None:
        """Free everything on the device."""
        raise NotImplementedError
