"""A plan on a device: a kernel object for each command, so that a run sets no argument."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rewarm.compiler.executable import MAX_BUFFERS, BufferRef, Executable, KernelLaunch
from rewarm.compiler.target import Target
from rewarm.engines.opencl import relay
from rewarm.engines.opencl.binaries import Entry
from rewarm.engines.opencl.driver import Driver, Handle
from rewarm.errors import DeviceError


class GroupTooLargeError(DeviceError):
    """A driver allows a kernel smaller work-groups than it allows the device, as for lack of registers."""

    def __init__(self, launch: KernelLaunch, limit: int) -> None:
        super().__init__(
            f"The {launch.label} kernel of {', '.join(map(repr, launch.layers)) or 'the step'} needs work-groups of "
            f"{math.prod(launch.group)}, and the OpenCL driver allows it {limit}. Use the torch engine."
        )
        self.limit = limit


class Command(NamedTuple):
    """One enqueue: a launch, or a `chain` of them whose table starts at the word `start` of the program's."""

    kernel: Handle
    grid: tuple[int, ...]
    group: tuple[int, ...]
    launches: Sequence[KernelLaunch]
    chain: relay.Chain | None = None
    start: int = 0


class Program:
    def __init__(self, plan: Executable, entries: Mapping[str, Entry], driver: Driver, queue: Any) -> None:
        self.plan, self.driver, self.entries = plan, driver, entries
        self.bound_at = -1
        self._tables: list[np.ndarray] = []
        self.prologue, self.commands = self._commands(plan.prologue), self._commands(plan.launches)
        self.constants = self._uploaded(queue, np.frombuffer(plan.constants, np.uint8))
        self.chains = self._uploaded(queue, np.concatenate(self._tables or [np.zeros(0)]))

    def _uploaded(self, queue: Any, array: np.ndarray) -> Handle | None:
        if not array.size:
            return None
        buffer = self.driver.buffer(array.nbytes)
        self.driver.upload(queue, buffer, 0, array)
        return buffer

    def _commands(self, launches: Sequence[KernelLaunch]) -> list[Command]:
        runs: list[tuple[Entry, relay.Chain]] = []
        for launch in launches:
            entry = self.entries[launch.kernel]
            relayed = runs and entry.body is not None and entry.program is runs[-1][0].program
            if not (relayed and runs[-1][1].admits(launch)):
                runs.append((entry, relay.Chain()))
            runs[-1][1].add(launch, entry.body or 0)
        return [self._command(*run) for run in runs]

    def _command(self, entry: Entry, chain: relay.Chain) -> Command:
        kernel, launches = self.driver.kernel(entry.program, entry.name), [launch for launch, _ in chain.steps]
        if entry.body is not None:
            workers, start = chain.workers(self.driver.device.max_compute_units), sum(map(len, self._tables))
            self._tables.append(chain.table(workers))
            return Command(kernel, (workers,), (1,), launches, chain, start)
        [launch] = launches
        if math.prod(launch.group) > (limit := self.driver.group_limit(kernel)):
            raise GroupTooLargeError(launch, limit)
        return Command(kernel, tuple(launch.grid), tuple(launch.group), launches)

    def bind(self, buffer_of: Callable[[BufferRef], Handle]) -> None:
        def held(place: BufferRef) -> Handle | None:
            return self.constants if place.space == "constants" else buffer_of(place)

        for command in (*self.prologue, *self.commands):
            arguments: list[Handle | int | None]
            if command.chain:
                unused = [None] * (MAX_BUFFERS - len(command.chain.buffers))
                arguments = [self.chains, command.start, *map(held, command.chain.buffers), *unused]
            else:
                [launch] = command.launches
                arguments = [each for place in launch.arguments for each in (held(place), place.offset)]
                arguments += launch.numbers
            self.driver.bind(command.kernel, arguments)

    def ends_of_launches(self, queue: Any) -> list[Sequence[float]]:
        """Return, for each command of the last run, what share of its time had passed when each launch ended."""
        tables = np.zeros(sum(map(len, self._tables)), np.int64)
        if self.chains:
            self.driver.download(queue, self.chains, 0, tables)
        return [relay.ends_of_steps(tables[each.start :]) if each.chain else [1.0] for each in self.commands]


def within_group_limit(load: Callable[[Target], Program], target: Target) -> Program:
    """A kernel's own limit on work-groups shows only once it is built, so plan again under that limit."""
    while True:
        try:
            return load(target)
        except GroupTooLargeError as error:
            if error.limit >= target.group_limit:
                raise
            target = replace(target, group_limit=error.limit)
