"""Run plans: the state, the scratch that all programs share, and the queue."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rewarm.compiler.executable import BufferRef, Executable, Upload
from rewarm.engines.opencl.binaries import binaries_of
from rewarm.engines.opencl.driver import TALLY, Driver, Handle
from rewarm.engines.opencl.programs import Command, Program
from rewarm.engines.workspace import Arrays, CompileProgress, Timing

_RUNS_AHEAD = 4  # the host may queue this many runs before it waits


class Runtime:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.queue = driver, driver.queue()
        self.state: dict[str, tuple[Handle, tuple[int, ...], np.dtype]] = {}
        self.slabs: list[Handle] = []
        self._edition = 0  # counts the times that a buffer was replaced, after which programs bind anew
        self._prepared: Program | None = None  # whose prologue's results are in the scratch, and still true
        self._pending: deque[list[Any]] = deque()

    @property
    def runs_in_flight(self) -> int:
        """The runs whose events are still held: the last few, until the next `wait`."""
        return len(self._pending)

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

    def load(self, plan: Executable, on_compile: CompileProgress | None = None) -> Program:
        entries = binaries_of(self.driver).entries(plan, on_compile)
        with self._doing("loading a program"):
            program = Program(plan, entries, self.driver, self.queue)
        self._reserve(plan.slabs)
        return program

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

    def _buffer(self, place: BufferRef) -> Handle:
        return self.state[str(place.key)][0] if place.space == "state" else self.slabs[int(place.key)]

    def is_bound(self, program: Program) -> bool:
        return program.bound_at == self._edition

    def _make_ready(self, program: Program) -> None:
        if program.bound_at != self._edition:
            self._reserve(program.plan.slabs)
            program.bind(self._buffer)
            program.bound_at = self._edition
        if self._prepared is not program:
            self._prepared = None
            self._enqueue(self.queue, program.prologue)
            self._prepared = program

    def _enqueue(self, queue: Any, commands: Sequence[Command]) -> Any:
        enqueue, event = self.driver.cl.enqueue_nd_range_kernel, None
        for command in commands:
            event = enqueue(queue, command.kernel.raw, command.grid, command.group)
        TALLY.launches += len(commands)
        return event

    def run(self, program: Program, feed: Arrays) -> float:
        """Queue a run, and return the seconds spent handing over the feed."""
        try:
            if len(self._pending) >= _RUNS_AHEAD:
                self._pending[0][-1].wait()
                self._pending.popleft()
            self._make_ready(program)
            began = time.perf_counter()
            events = [self._send(self.queue, upload, feed) for upload in program.plan.uploads]
            copying = time.perf_counter() - began
            if program.commands:
                self._pending.append([*events, self._enqueue(self.queue, program.commands)])
            self.queue.flush()
        except self.driver.cl.Error as error:
            raise self.driver.failure(error, "running kernels") from error
        return copying

    def _send(self, queue: Any, upload: Upload, feed: Arrays) -> Any:
        if len(upload.offsets) == 1:
            content = feed[next(iter(upload.offsets))]
        else:
            content = np.empty(upload.size, np.uint8)
            for name, offset in upload.offsets.items():
                content.data[offset : offset + feed[name].nbytes] = feed[name].tobytes()
        slab = self.slabs[int(upload.place.key)]
        return self.driver.upload(queue, slab, upload.place.offset, content, blocking=False)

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
        with self._doing("timing kernels"):
            self._make_ready(program)
            self.wait()
            queue, events, moments = self.driver.queue(profiling=True), [], [time.perf_counter()]
            for upload in program.plan.uploads:
                events.append(self._send(queue, upload, feed))
                moments.append(time.perf_counter())
            for command in program.commands:
                events.append(self._enqueue(queue, [command]))
                moments.append(time.perf_counter())
            queue.finish()
            spans = [(event.profile.start, event.profile.end) for event in events]
            ends = [*[[1.0]] * len(program.plan.uploads), *program.ends_of_launches(queue)]
        parts: list[Sequence[Any]] = [[((), "copy", "to device")]] * len(program.plan.uploads)
        parts += [
            [(tuple(each.layers), each.phase, each.label) for each in command.launches] for command in program.commands
        ]
        timings = []
        for at, (start, end) in enumerate(spans):
            seconds, enqueue_time = (end - start) * 1e-9, (moments[at + 1] - moments[at]) / len(parts[at])
            for (layers, phase, label), before, after in zip(parts[at], [0, *ends[at]], ends[at], strict=False):
                began = (start - spans[0][0]) * 1e-9 + before * seconds
                timings.append(Timing(layers, phase, label, began, (after - before) * seconds, enqueue_time))
        return timings

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self.state.clear()
            self.slabs.clear()
            self._prepared = None
            self._edition += 1
