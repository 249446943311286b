"""Run plans: the state, the scratch that all programs share, and the queue."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from rewarm.engines.opencl.binaries import binaries_of, kernel_name
from rewarm.engines.opencl.driver import TALLY, Driver, Handle
from rewarm.engines.opencl.plans import Place, Plan, PlannedLaunch
from rewarm.engines.workspace import Arrays, CompileProgress, Timing
from rewarm.errors import DeviceError

_RUNS_AHEAD = 4  # the host may queue this many runs before it waits


class _Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, ...]
    group: tuple[int, ...]


class Program:
    """A plan with a kernel object for each launch, so that a run sets no argument."""

    def __init__(
        self, plan: Plan, kernels: Sequence[Handle], programs: Iterable[Handle], constants: Handle | None
    ) -> None:
        self.plan, self.kernels, self.programs, self.constants = plan, kernels, set(programs), constants
        self.planned = [*plan.prologue, *plan.launches]
        pairs = zip(kernels, self.planned, strict=True)
        launches = [_Launch(kernel.raw, tuple(each.grid), tuple(each.group)) for kernel, each in pairs]
        self.prologue, self.launches = launches[: len(plan.prologue)], launches[len(plan.prologue) :]
        self.bound_at = -1


class Runtime:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.queue = driver, driver.queue()
        self.state: dict[str, tuple[Handle, tuple[int, ...], np.dtype]] = {}
        self.slabs: list[Handle] = []
        self._edition = 0  # counts the times that a buffer was replaced, after which programs bind anew
        self._prepared: Program | None = None  # whose prologue's results are in the scratch, and still true
        self._pending: deque[list[Any]] = deque()

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        try:
            yield
        except self.driver.cl.Error as error:
            raise self.driver.failure(error, what) from error

    def write(self, arrays: Arrays) -> None:
        self._prepared = None
        for name, given in arrays.items():
            array = np.asarray(given, np.float32 if given.dtype.kind == "f" else None, order="C")
            buffer = self.state[name][0] if name in self.state else None
            if buffer is None or buffer.size != array.nbytes:
                self.discard([name])
                buffer = self.driver.buffer(array.nbytes)
            self.state[name] = (buffer, array.shape, array.dtype)
            if array.size:
                with self._doing("copying weights"):
                    self.driver.upload(self.queue, buffer, 0, array)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        found = {name: self.state[name] for name in names}
        return self._download(
            {name: (buffer, 0, np.empty(shape, dtype)) for name, (buffer, shape, dtype) in found.items()}
        )

    def discard(self, names: Iterable[str]) -> None:
        for name in [name for name in names if name in self.state]:
            self.wait()
            del self.state[name]
            self._edition += 1

    def load(self, plan: Plan, on_compile: CompileProgress | None = None) -> Program:
        driver = self.driver
        programs = binaries_of(driver).programs(plan.kernels, on_compile)
        planned = [*plan.prologue, *plan.launches]
        kernels = [driver.kernel(programs[each.kernel], kernel_name(each.kernel)) for each in planned]
        for kernel, each in zip(kernels, planned, strict=True):
            self._require_group(kernel, each)
        constants = driver.buffer(len(plan.constants)) if plan.constants else None
        if constants:
            with self._doing("copying constants"):
                driver.upload(self.queue, constants, 0, np.frombuffer(plan.constants, np.uint8))
        self._reserve(plan.slabs)
        return Program(plan, kernels, programs.values(), constants)

    def _require_group(self, kernel: Handle, launch: PlannedLaunch) -> None:
        size = int(np.prod(launch.group))
        if size > 1 and size > (limit := self.driver.group_limit(kernel)):
            raise GroupTooLargeError(launch, size, limit)

    def _reserve(self, sizes: Sequence[int]) -> None:
        """Grow the scratch to `sizes`, freeing each slab before its successor is made."""
        for at, size in enumerate(sizes):
            if at < len(self.slabs) and self.slabs[at].size >= size:
                continue
            self.wait()
            self._edition += 1
            self._prepared = None
            if at == len(self.slabs):
                self.slabs.append(self.driver.buffer(size))
            else:
                self.slabs[at] = self.driver.buffer(0)
                self.slabs[at] = self.driver.buffer(size)

    def _buffer(self, program: Program, place: Place) -> Handle:
        if place.space == "state":
            return self.state[str(place.key)][0]
        return program.constants if place.space == "constants" and program.constants else self.slabs[int(place.key)]

    def _bind(self, program: Program) -> None:
        self._reserve(program.plan.slabs)
        for kernel, launch in zip(program.kernels, program.planned, strict=True):
            arrays = [(self._buffer(program, place), place.offset // 4) for place in launch.arguments]
            self.driver.bind(kernel, arrays, launch.numbers)
        program.bound_at = self._edition

    def is_bound(self, program: Program) -> bool:
        return program.bound_at == self._edition

    def _make_ready(self, program: Program) -> None:
        if program.bound_at != self._edition:
            self._bind(program)
        if self._prepared is not program:
            self._prepared = None
            self._enqueue(program.prologue)
            self._prepared = program

    def _enqueue(self, launches: Sequence[_Launch]) -> Any:
        enqueue, queue, event = self.driver.cl.enqueue_nd_range_kernel, self.queue, None
        for kernel, grid, group in launches:
            event = enqueue(queue, kernel, grid, group)
        TALLY.launches += len(launches)
        return event

    def run(self, program: Program, feed: Arrays) -> float:
        """Queue a run, and return the seconds spent handing over the feed."""
        try:
            if len(self._pending) >= _RUNS_AHEAD:
                self._pending[0][-1].wait()
                self._pending.popleft()
            self._make_ready(program)
            began = time.perf_counter()
            events = [self._send(self.queue, program, name, feed[name]) for name in program.plan.feeds]
            copying = time.perf_counter() - began
            if program.launches:
                self._pending.append([*events, self._enqueue(program.launches)])
            self.queue.flush()
        except self.driver.cl.Error as error:
            raise self.driver.failure(error, "running kernels") from error
        return copying

    def _send(self, queue: Any, program: Program, name: str, array: np.ndarray) -> Any:
        place = program.plan.feeds[name]
        return self.driver.upload(queue, self.slabs[int(place.key)], place.offset, array, blocking=False)

    def fetch(self, program: Program) -> dict[str, np.ndarray]:
        outputs = program.plan.outputs.items()
        return self._download(
            {
                name: (self.slabs[int(place.key)], place.offset, np.empty(shape, np.float32))
                for name, (place, shape) in outputs
            }
        )

    def _download(self, wanted: dict[str, tuple[Handle, int, np.ndarray]]) -> dict[str, np.ndarray]:
        with self._doing("running kernels"):
            copies = [
                self.driver.download(self.queue, *each, blocking=False) for each in wanted.values() if each[2].size
            ]
            self.wait()
        del copies
        return {name: array for name, (_, _, array) in wanted.items()}

    def wait(self) -> None:
        try:
            self.queue.finish()
        except self.driver.cl.Error as error:
            raise self.driver.failure(error, "running kernels") from error
        self._pending.clear()

    def timings(self, program: Program, feed: Arrays) -> list[Timing]:
        """Run on a queue of its own, since profiling slows every launch down."""
        records: list[tuple[Sequence[str], Any, str, Any, float]] = []
        with self._doing("timing kernels"):
            self._make_ready(program)
            self.wait()
            queue = self.driver.queue(profiling=True)
            for name in program.plan.feeds:
                began = time.perf_counter()
                event = self._send(queue, program, name, feed[name])
                records.append(((), "copy", "to device", event, time.perf_counter() - began))
            for launch, planned in zip(program.launches, program.plan.launches, strict=True):
                began = time.perf_counter()
                event = self.driver.cl.enqueue_nd_range_kernel(queue, *launch)
                records.append((planned.layers, planned.phase, planned.label, event, time.perf_counter() - began))
            queue.finish()
            spans = [(event.profile.start, event.profile.end) for *_, event, _ in records]
        return [
            Timing(tuple(layers), phase, label, (start - spans[0][0]) * 1e-9, (end - start) * 1e-9, enqueue_time)
            for (layers, phase, label, _, enqueue_time), (start, end) in zip(records, spans, strict=True)
        ]

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self.state.clear()
            self.slabs.clear()
            self._prepared = None
            self._edition += 1


class GroupTooLargeError(DeviceError):
    """A driver allows a kernel smaller work-groups than it allows the device, as for lack of registers."""

    def __init__(self, launch: PlannedLaunch, size: int, limit: int) -> None:
        super().__init__(
            f"The {launch.label} kernel of {', '.join(map(repr, launch.layers)) or 'the step'} needs work-groups of "
            f"{size}, and the OpenCL driver allows it {limit}. Use the torch engine, or another device."
        )
        self.limit = limit
