"""Run executables: the state, the scratch that all programs share, and the queue."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np

from rewarm.compiler.executable import BufferRef, Executable, Upload
from rewarm.engines import forking
from rewarm.engines.compiled.runtime import Runtime
from rewarm.engines.opencl.binaries import binaries_of
from rewarm.engines.opencl.driver import TALLY, Driver, Handle, inherited, require_own, target_of
from rewarm.engines.opencl.programs import Command, Program
from rewarm.engines.workspace import Arrays, CompileProgress, Timing
from rewarm.errors import OutOfMemoryError

_RUNS_AHEAD = 4  # the host may queue this many runs before it waits


class OpenCLRuntime(Runtime[Program]):
    def __init__(self, driver: Driver) -> None:
        self.driver, self.queue = driver, driver.queue()
        self.identity, self.target = driver.identity, target_of(driver.device)
        self.state: dict[str, tuple[Handle, tuple[int, ...], np.dtype]] = {}
        self.slabs: list[Handle] = []
        self.edition = 0
        self._prepared: Program | None = None  # whose prologue's results are in the scratch, and still true
        self._pending: deque[list[Any]] = deque()
        forking.watch(self)

    def after_fork(self) -> None:
        forking.abandon(dict(vars(self)), list(self._pending), dict(self.state), list(self.slabs))

    @property
    def runs_in_flight(self) -> int:
        """The runs whose events are still held: the last few, until the next `wait`."""
        return len(self._pending)

    @contextmanager
    def _doing(self, what: str) -> Iterator[None]:
        require_own()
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
            self.edition += 1

    def load(self, executable: Executable, on_compile: CompileProgress | None = None) -> Program:
        with self._doing("loading a program"):
            program = Program(
                executable, binaries_of(self.driver).programs(executable, on_compile), self.driver, self.queue
            )
        self._reserve(executable.slabs)
        return program

    def _reserve(self, sizes: Sequence[int]) -> None:
        """Grow the scratch to `sizes`, freeing each slab before its successor is made."""
        for at, size in enumerate(sizes):
            if at < len(self.slabs) and self.slabs[at].size >= size:
                continue
            self.wait()
            self.edition += 1
            self._prepared = None
            if at < len(self.slabs):
                self.slabs[at] = self.driver.buffer(0)
            slab = self.driver.buffer(size)
            with self._doing(f"allocating {size:,} bytes"):
                # Most drivers allocate at the first use, and would fail in the middle of a step.
                self.driver.upload(self.queue, slab, 0, np.zeros(1, np.float32))
            self.slabs[at : at + 1] = [slab]

    def free_scratch(self) -> None:
        with suppress(OutOfMemoryError):  # the failure that this answers may be reported once more
            self.wait()
        self._pending.clear()
        self.slabs.clear()
        self._prepared = None
        self.edition += 1

    def _buffer(self, place: BufferRef) -> Handle:
        return self.state[str(place.key)][0] if place.space == "state" else self.slabs[int(place.key)]

    def size_of(self, name: str) -> int | None:
        return self.state[name][0].size if name in self.state else None

    def _make_ready(self, program: Program) -> None:
        if program.bound_at != self.edition:
            self._reserve(program.executable.slabs)
            program.bind(self._buffer)
            program.bound_at = self.edition
        if self._prepared is not program:
            self._prepared = None
            self._enqueue(self.queue, program.prologue)
            self._prepared = program

    def _enqueue(self, queue: Any, commands: Sequence[Command]) -> Any:
        enqueue, event = self.driver.cl.enqueue_nd_range_kernel, None
        for command in commands:
            event = enqueue(queue, command.kernel.raw, command.launch.grid, command.launch.group)
        TALLY.launches += len(commands)
        return event

    def run(self, program: Program, feed: Arrays) -> float:
        """Queue a run, and return the seconds spent handing over the feed."""
        with self._doing("running kernels"):
            if len(self._pending) >= _RUNS_AHEAD:
                self._pending[0][-1].wait()
                self._pending.popleft()
            self._make_ready(program)
            began = time.perf_counter()
            events = [self._send(self.queue, upload, feed) for upload in program.executable.uploads]
            copying = time.perf_counter() - began
            if program.commands:
                self._pending.append([*events, self._enqueue(self.queue, program.commands)])
            self.queue.flush()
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
        outputs = program.executable.outputs.items()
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
        with self._doing("running kernels"):
            self.queue.finish()
        self._pending.clear()

    def timings(self, program: Program, feed: Arrays) -> list[Timing]:
        """Run on a queue of its own, since profiling slows every launch down."""
        with self._doing("timing kernels"):
            self._make_ready(program)
            self.wait()
            queue, events, moments = self.driver.queue(profiling=True), [], [time.perf_counter()]
            for upload in program.executable.uploads:
                events.append(self._send(queue, upload, feed))
                moments.append(time.perf_counter())
            for command in program.commands:
                events.append(self._enqueue(queue, [command]))
                moments.append(time.perf_counter())
            queue.finish()
            spans = [(event.profile.start, event.profile.end) for event in events]
        labels: list[Any] = [((), "copy", "to device")] * len(program.executable.uploads)
        labels += [(tuple(each.layers), each.phase, each.label) for each in program.executable.launches]
        return [
            Timing(layers, phase, label, (start - spans[0][0]) * 1e-9, (end - start) * 1e-9, after - before)
            for (layers, phase, label), (start, end), (before, after) in zip(
                labels, spans, pairwise(moments), strict=True
            )
        ]

    def close(self) -> None:
        try:
            if not inherited():
                self.wait()
        finally:
            self.state.clear()
            self.slabs.clear()
            self._prepared = None
            self.edition += 1
