"""An executable on a device: a kernel object for each launch, so that a run sets no argument."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rewarm.compiler.executable import BufferRef, Executable, KernelLaunch, entry_name
from rewarm.engines.compiled.runtime import GroupTooLargeError
from rewarm.engines.opencl.driver import Driver, Handle


class Command(NamedTuple):
    kernel: Handle
    launch: KernelLaunch


class Program:
    """`binaries` has the driver's program for each kernel's digest."""

    def __init__(self, executable: Executable, binaries: Mapping[str, Handle], driver: Driver, queue: Any) -> None:
        self.executable, self.driver, self.binaries = executable, driver, binaries
        self.bound_at = -1
        self.prologue = [self._command(launch) for launch in executable.prologue]
        self.commands = [self._command(launch) for launch in executable.launches]
        self.constants = driver.buffer(len(executable.constants))
        if executable.constants:
            driver.upload(queue, self.constants, 0, np.frombuffer(executable.constants, np.uint8))

    def _command(self, launch: KernelLaunch) -> Command:
        kernel = self.driver.kernel(self.binaries[launch.kernel], entry_name(launch.kernel))
        if math.prod(launch.group) > (limit := self.driver.group_limit(kernel)):
            raise GroupTooLargeError(
                f"The {launch.label} kernel of {', '.join(map(repr, launch.layers)) or 'the step'} needs work-groups "
                f"of {math.prod(launch.group)}, and the OpenCL driver allows it {limit}. Use the torch engine.",
                limit,
            )
        return Command(kernel, launch)

    def bind(self, buffer_of: Callable[[BufferRef], Handle]) -> None:
        for kernel, launch in (*self.prologue, *self.commands):
            arguments: list[Handle | int] = []
            for ref in launch.arguments:
                arguments += [self.constants if ref.space == "constants" else buffer_of(ref), ref.offset]
            self.driver.bind(kernel, [*arguments, *launch.numbers])
