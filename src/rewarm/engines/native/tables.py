"""An executable's launches as the words that pool.c and opencl.h read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rewarm.compiler.executable import BufferRef, Executable, KernelLaunch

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
    def __init__(self, executable: Executable) -> None:
        self.buffers: dict[Buffer, int] = {}
        self.words: list[int] = []
        self.prologue, self.launches = self._rows(executable.prologue), self._rows(executable.launches)

    def number(self, ref: BufferRef) -> int:
        return self.buffers.setdefault((ref.space, ref.key), len(self.buffers))

    def _rows(self, launches: Sequence[KernelLaunch]) -> list[Row]:
        rows, shared = [], sum(launch.work for launch in launches) >= _WORTH_WAKING
        for launch in launches:
            items = math.prod(launch.grid)
            workers = min(items, int(launch.work / _WORTH_A_WORKER)) if shared else 1
            rows.append(Row(launch.kernel, len(self.words), items, max(workers, 1)))
            self.words += (*launch.grid, 1, 1)[:3]
            self.words += (word for ref in launch.arguments for word in (self.number(ref), ref.offset))
            self.words += launch.numbers
        return rows
