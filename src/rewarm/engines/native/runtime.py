"""Run executables in this process's own memory."""

import time
from collections.abc import Iterable, Sequence
from itertools import zip_longest

import numpy as np

from rewarm import host
from rewarm.compiler.executable import BufferRef, Executable, Upload, entry_name
from rewarm.engines.compiled.runtime import Runtime
from rewarm.engines.native import pool
from rewarm.engines.native.libraries import Library, kernel_binary
from rewarm.engines.native.tables import Buffer, Row, Tables
from rewarm.engines.workspace import Arrays, CompileProgress, Timing
from rewarm.errors import OutOfMemoryError

_ALIGNMENT = 64
_WORTH_NO_COPY = 2**16  # bytes of a feed


def _allocate(size: int) -> np.ndarray:
    try:
        block = np.empty(size + _ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise OutOfMemoryError(
            f"The CPU has no memory for {size:,} more bytes. Use a smaller input or batch, or limit training's memory."
        ) from error
    start = -block.ctypes.data % _ALIGNMENT
    return block[start : start + size]


class Program:
    """`bound_at` is the edition of the runtime whose buffers' `addresses` it holds."""

    def __init__(self, executable: Executable, library: Library | None) -> None:
        in_place = [
            upload for upload in executable.uploads if len(upload.offsets) == 1 and upload.size >= _WORTH_NO_COPY
        ]
        self.executable, self.library, tables = executable, library, Tables(executable, in_place)
        self.copies = [upload for upload in executable.uploads if upload not in in_place]
        self.feeds = {str(key): at for (space, key), at in tables.buffers.items() if space == "feed"}
        self.buffers, self.words = list(tables.buffers), np.array(tables.words, np.int64)
        self.constants = _allocate(len(executable.constants))
        self.constants[:] = np.frombuffer(executable.constants, np.uint8)
        self.addresses, self.bound_at = np.zeros(len(self.buffers), np.uintp), -1
        self._tables = self._table(tables.prologue), self._table(tables.launches)
        self.prologue, self.launches = (
            (each.ctypes.data, len(each), self.addresses.ctypes.data) for each in self._tables
        )

    def _table(self, rows: Sequence[Row]) -> np.ndarray:
        words = self.words.ctypes.data
        entry = self.library.address if self.library else int
        return np.array([(entry(entry_name(row.kernel)), words + 8 * row.words, *row[2:]) for row in rows], np.uint64)


class NativeRuntime(Runtime[Program]):
    """A run is over when `run` returns. Python's other threads go on meanwhile."""

    def __init__(self) -> None:
        self.platform = pool.this_platform()
        self.target = self.platform.target(host.threads())
        self.identity = " ".join([host.processor_name(), str(host.threads()), *self.platform.flags])
        self.edition = 0
        self.state: dict[str, np.ndarray] = {}
        self.slabs: list[np.ndarray] = []
        self._prepared: Program | None = None  # whose prologue's results are in the scratch, and still true

    def write(self, arrays: Arrays) -> None:
        self._prepared = None
        for name, array in arrays.items():
            dtype = np.dtype(np.float32) if array.dtype.kind == "f" else array.dtype
            held = self.state.get(name)
            if held is None or (held.shape, held.dtype) != (array.shape, dtype):
                self.discard([name])
                held = self.state[name] = _allocate(array.size * dtype.itemsize).view(dtype).reshape(array.shape)
            held[...] = array

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.state[name].copy() for name in names}

    def peek(self, name: str) -> np.ndarray:
        return self.state[name]

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.edition += self.state.pop(name, None) is not None

    def size_of(self, name: str) -> int | None:
        return self.state[name].nbytes if name in self.state else None

    def load(self, executable: Executable, on_compile: CompileProgress | None = None) -> Program:
        library = Library(kernel_binary(executable, self.platform, on_compile)) if executable.kernels else None
        self._reserve(executable.slabs)
        return Program(executable, library)

    def _reserve(self, sizes: Sequence[int]) -> None:
        if len(sizes) <= len(self.slabs) and all(
            slab.size >= size for slab, size in zip(self.slabs, sizes, strict=False)
        ):
            return
        self.edition += 1
        self._prepared = None
        held = [slab.size for slab in self.slabs]
        self.slabs.clear()
        self.slabs += [_allocate(max(pair)) for pair in zip_longest(held, sizes, fillvalue=0)]

    def free_scratch(self) -> None:
        self.slabs.clear()
        self._prepared = None
        self.edition += 1

    def _held(self, buffer: Buffer, program: Program) -> np.ndarray:
        space, key = buffer
        if space == "state":
            return self.state[str(key)]
        # A feed's address is set anew by each run.
        return self.slabs[int(key)] if space == "scratch" else program.constants

    def _view(self, ref: BufferRef, shape: Sequence[int], dtype: np.dtype, offset: int = 0) -> np.ndarray:
        return np.ndarray(shape, dtype, self.slabs[int(ref.key)].data, ref.offset + offset)

    def _begin(self, program: Program, feed: Arrays) -> float:
        if program.bound_at != self.edition:
            self._reserve(program.executable.slabs)
            program.addresses[:] = [self._held(buffer, program).ctypes.data for buffer in program.buffers]
            program.bound_at = self.edition
        if self._prepared is not program:
            self._prepared = None
            if program.executable.prologue:
                pool.run(*program.prologue)
            self._prepared = program
        began = time.perf_counter()
        for name, at in program.feeds.items():
            program.addresses[at] = feed[name].ctypes.data
        self._copy_in(program.copies, feed)
        return time.perf_counter() - began

    def _copy_in(self, uploads: Iterable[Upload], feed: Arrays) -> None:
        for upload in uploads:
            for name, offset in upload.offsets.items():
                self._view(upload.place, feed[name].shape, feed[name].dtype, offset)[...] = feed[name]

    def run(self, program: Program, feed: Arrays) -> float:
        copying = self._begin(program, feed)
        pool.run(*program.launches)
        return copying

    def fetch(self, program: Program) -> dict[str, np.ndarray]:
        outputs = program.executable.outputs.items()
        return {name: self._view(ref, shape, np.dtype(np.float32)).copy() for name, (ref, shape) in outputs}

    def wait(self) -> None:
        pass

    def timings(self, program: Program, feed: Arrays) -> list[Timing]:
        uploads, launches = program.executable.uploads, program.executable.launches
        copying, clock = self._begin(program, feed), np.zeros(len(launches) + 1, np.int64)
        pool.run(*program.launches, clock)
        each_copy, times = copying / max(len(uploads), 1), (copying + (clock - clock[0]) * 1e-9).tolist()
        return [
            *(Timing((), "copy", "to device", at * each_copy, each_copy, 0.0) for at in range(len(uploads))),
            *(
                Timing(tuple(launch.layers), launch.phase, launch.label, start, end - start, 0.0)
                for launch, start, end in zip(launches, times, times[1:], strict=False)
            ),
        ]

    def close(self) -> None:
        self.state.clear()
        self.slabs.clear()
        self._prepared = None
        self.edition += 1
