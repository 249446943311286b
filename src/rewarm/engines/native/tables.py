"""An executable's launches as the words that pool.c and opencl.h read."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rewarm.compiler.executable import BufferRef, Executable, KernelLaunch, Upload

Buffer = tuple[str, int | str]  # a space and a key, as in `BufferRef`

# Microseconds of one core:
_WORTH_A_WORKER = 3
_WORTH_WAKING = 40


class Row(NamedTuple):
    """`words` is where the launch's own begin."""

    kernel: str
    words: int
    items: int
    workers: int


class Tables:
    """The feeds of `in_place` are not copied: each is a buffer of its own, in the space "feed"."""

    def __init__(self, executable: Executable, in_place: Sequence[Upload] = ()) -> None:
        self.buffers: dict[Buffer, int] = {}
        self.words: list[int] = []
        self.prologue, self.launches = self._rows(executable.prologue), self._rows(executable.launches, in_place)

    def number(self, ref: BufferRef) -> int:
        return self.buffers.setdefault((ref.space, ref.key), len(self.buffers))

    def _argument(self, ref: BufferRef, feeds: Iterable[Upload]) -> tuple[int, int]:
        for place, size, [name], _ in feeds:
            if ref[:2] == place[:2] and 0 <= ref.offset - place.offset < size:
                return self.buffers.setdefault(("feed", name), len(self.buffers)), ref.offset - place.offset
        return self.number(ref), ref.offset

    def _rows(self, launches: Sequence[KernelLaunch], in_place: Sequence[Upload] = ()) -> list[Row]:
        rows, shared = [], sum(launch.work for launch in launches) >= _WORTH_WAKING
        for at, launch in enumerate(launches):
            feeds = [upload for upload in in_place if at < upload.launches]
            items = math.prod(launch.grid)
            workers = min(items, int(launch.work / _WORTH_A_WORKER)) if shared else 1
            rows.append(Row(launch.kernel, len(self.words), items, max(workers, 1)))
            self.words += (*launch.grid, 1, 1)[:3]
            self.words += (word for ref in launch.arguments for word in self._argument(ref, feeds))
            self.words += launch.numbers
        return rows
