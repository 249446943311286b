"""What every source gives once it is opened."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rewarm.discovery import import_all
from rewarm.model.job import Spec
from rewarm.model.record import Shape
from rewarm.model.sources.base import Source

Batch = dict[str, Any]
Specs = dict[str, Spec]

_SURVEYED_AT_ONCE = 2**20
_MAX_SURVEYED = 2**28


class Labels(NamedTuple):
    """The labels of some samples, one sample to a row, and where each row stands."""

    values: np.ndarray
    place: Callable[[int], str]


def labels_in(array: Any, name: str, share: float = 1) -> Iterator[Labels]:
    """Read an array that may lie on disk in pieces. Label maps can be huge, so only the first 2^28 values are read.

    `share` is this array's part of its data set.
    """
    row_size = max(math.prod(array.shape[1:]), 1)
    rows = max(_SURVEYED_AT_ONCE // row_size, 1)
    for first in range(0, min(array.shape[0], math.ceil(share * _MAX_SURVEYED / row_size)), rows):
        yield Labels(dense(array[first : first + rows]), functools.partial(_row_place, name, first))


def _row_place(name: str, first: int, row: int) -> str:
    return f"{name}, sample {first + row}"


def dense(array: Any) -> np.ndarray:
    return np.ascontiguousarray(array.toarray() if hasattr(array, "toarray") else array, np.float32)


@dataclass(frozen=True)
class Opening:
    """`parts` batches make a step. `arrays` is what the caller passed as `data=`, if it was no path."""

    seed: int = 0
    parts: int = 1
    arrays: Mapping[str, Any] | None = None


class DataLoader:
    """`size` is the number of samples, or 0 if they never run out. `batch` of them make a batch.

    One that `varies` is the caller's own: it gives whatever comes next, of any shape, and may end.
    """

    size: int = 0
    batch: int = 1
    varies = False

    def specs(self) -> list[Specs]:
        """Return every set of shapes that batches can have, so that all can be planned before step 1."""
        raise NotImplementedError

    def at(self, index: int) -> Batch:
        """Return batch `index`, a function of the seed and `index` alone. One thread calls at a time.

        Entries that are no input of the graph are for a scorer, and may be anything.
        """
        raise NotImplementedError

    def labels(self, name: str) -> Iterable[Labels]:
        """Read the output `name` ahead of the batches, as far as that is quick. Damaged samples are refused."""
        return ()

    def close(self) -> None:
        pass


@functools.singledispatch
def opener(source: Source, opening: Opening) -> DataLoader:
    """Modules in `rewarm.data.sources` register one for each source. It checks the data as it opens."""
    raise NotImplementedError(type(source))


class MergedLoader(DataLoader):
    """Several sources side by side."""

    def __init__(self, members: Sequence[DataLoader]) -> None:
        self.members, self.varies = members, any(each.varies for each in members)
        self.size, self.batch = next(((each.size, each.batch) for each in members if each.size), (0, 1))

    def specs(self) -> list[Specs]:
        variants: list[Specs] = [{}]
        for member in self.members:
            variants = [variant | specs for variant in variants for specs in member.specs()]
        return variants

    def at(self, index: int) -> Batch:
        return {name: value for member in self.members for name, value in member.at(index).items()}

    def labels(self, name: str) -> Iterable[Labels]:
        return (each for member in self.members for each in member.labels(name))

    def close(self) -> None:
        for member in self.members:
            member.close()


def open_sources(sources: Sequence[Source], opening: Opening) -> DataLoader:
    import_all("rewarm.data")
    members = [opener(source, opening) for source in sources]
    return members[0] if len(members) == 1 else MergedLoader(members)


def input_shapes(source: Source) -> dict[str, Shape]:
    """Open a source just to learn the shapes that it gives."""
    batches = open_sources([source], Opening())
    try:
        return {name: spec.shape for name, spec in batches.specs()[0].items()}
    finally:
        batches.close()


def random_for(seed: int, *place: int) -> np.random.Generator:
    """Return the generator for one place in a run, such as (purpose, batch number)."""
    return np.random.default_rng([seed, len(place), *place])


class Sampler:
    """Which sample stands at each position of an endless stream of epochs."""

    def __init__(self, size: int, shuffle: bool, seed: int) -> None:
        self.size, self.shuffle, self.seed = size, shuffle, seed
        self._epoch = -1
        self._permutation = np.empty(0, np.int64)

    def take(self, first: int, count: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(first, first + count) % self.size
        epoch, start = divmod(first, self.size)
        pieces = []
        while count:
            pieces.append(self._of_epoch(epoch)[start : start + count])
            epoch, start, count = epoch + 1, 0, count - len(pieces[-1])
        return np.concatenate(pieces)

    def _of_epoch(self, epoch: int) -> np.ndarray:
        if epoch != self._epoch:
            self._epoch, self._permutation = epoch, random_for(self.seed, epoch).permutation(self.size)
        return self._permutation
