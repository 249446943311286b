"""Batches from an iterable that the caller passes as `data=`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rewarm.data.loader import Batch, DataLoader, Specs, dense
from rewarm.errors import DataError
from rewarm.model.job import Spec
from rewarm.model.sources.base import Supplied


class DataEndedError(DataError):
    pass


class BatchStream(dict[str, np.ndarray]):
    """As a dict it is the batch at hand, so at the start it stands in for ready arrays.

    An item is arrays by name, or in the order of `input_names()`. If it `repeats`, an iterable that can
    start again does so when it ends.
    """

    def __init__(self, items: Iterable[Any], input_names: Callable[[], Sequence[str]], repeats: bool) -> None:
        self.input_names, self.count = input_names, 0
        self.served: set[str] = set()
        self.source, self.items_left = items, iter(items)
        self.repeats = repeats and not isinstance(items, Iterator)
        self.advance()

    def advance(self) -> None:
        item = next(self.items_left, self)
        if item is self and self.repeats and self.count:
            self.items_left = iter(self.source)
            item = next(self.items_left, self)
        if item is self:
            raise DataEndedError(
                f"data= has run out after {self.count:,} batches."
                if self.count
                else "data= gives no batch. If it is a generator that has been used, make a new one."
            )
        self.count += 1
        batch = {name: _copied(each) for name, each in self.named(item).items()}
        self.clear()
        self.update(batch)
        self.served.clear()

    def named(self, item: Any) -> Mapping[str, Any]:
        if isinstance(item, Mapping):
            return item
        arrays, names = item if isinstance(item, tuple | list) else [item], self.input_names()
        if len(arrays) != len(names) or not all(hasattr(each, "shape") for each in arrays):
            raise DataError(
                f"Item {self.count:,} of data= is no batch for the inputs {', '.join(names)}. Give a path, arrays by "
                "name, or an iterable of batches, each a dict or a tuple with one array for each input."
            )
        return dict(zip(names, arrays, strict=True))

    def take(self, names: Sequence[str]) -> Batch:
        """Several sources may each take their part of one batch."""
        if not self.served.isdisjoint(names):
            self.advance()
        self.served.update(names)
        return self.checked(names)

    def checked(self, names: Sequence[str]) -> Batch:
        place = f"Batch {self.count:,} of data="
        for name in names:
            if name not in self:
                raise DataError(f"{place} lacks {name!r} (it has: {', '.join(self)}). Give an array for each input.")
            if not (self[name].size and np.isfinite(self[name]).all()):
                raise DataError(f"{place}: {name!r} is empty, or holds more than finite numbers. Correct the data.")
        return {name: self[name] for name in names}


class StreamLoader(DataLoader):
    varies = True

    def __init__(self, source: Supplied, stream: BatchStream) -> None:
        self.stream, self.mask = stream, source.mask
        self.names = [name for name in source.outputs if name != source.mask]
        first = self.masked(stream.checked(self.names))
        self.first_specs, self.batch = {name: Spec(each.shape) for name, each in first.items()}, rows_of(first)

    def masked(self, batch: Batch) -> Batch:
        return batch | ({self.mask: np.ones(rows_of(batch), np.float32)} if self.mask else {})

    def specs(self) -> list[Specs]:
        return [self.first_specs]

    def at(self, index: int) -> Batch:
        return self.masked(self.stream.take(self.names))


def _copied(value: Any) -> np.ndarray:
    """A generator may refill one buffer. What is not numbers, such as a file name, matters only if the net wants it."""
    try:
        return dense(value.detach().float().cpu().numpy() if hasattr(value, "detach") else value).copy()
    except (ValueError, TypeError):
        return np.empty(0, np.float32)


def rows_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))
