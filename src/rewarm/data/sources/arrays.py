"""Batches from arrays that the caller supplies, and from fillers."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewarm.data.loader import Batch, DataLoader, Labels, Opening, Sampler, Specs, dense, labels_in, opener, random_for
from rewarm.data.sources.iterables import BatchStream, StreamLoader
from rewarm.errors import DataError
from rewarm.model.job import ROWS, Spec
from rewarm.model.sources.base import Generated, Supplied


class SuppliedLoader(DataLoader):
    """The arrays may be memory-mapped or SciPy sparse: only a batch's rows are read."""

    def __init__(self, source: Supplied, opening: Opening) -> None:
        names = [name for name in source.outputs if name != source.mask]
        given = opening.arrays or {}
        if missing := [name for name in names if name not in given]:
            raise DataError(
                f"This model is fed from arrays, and data= lacks {', '.join(map(repr, missing))} "
                f"(it has: {', '.join(given) or 'nothing'}). Pass data={{name: array}} for {', '.join(names)}; "
                "or --data FILE.npz, with samples and class numbers as x_train and y_train."
            )
        self.source = source
        self.arrays = {name: given[name] for name in names}
        lengths = {name: (array.shape or (0,))[0] for name, array in self.arrays.items()}
        self.size, self.batch = min(lengths.values()), source.batch
        if not self.size or len(set(lengths.values())) > 1:
            raise DataError(f"The arrays in data= need the same number of rows, at least one. They have {lengths}.")
        self.order = Sampler(self.size, source.shuffle, opening.seed)

    def specs(self) -> list[Specs]:
        specs = {name: Spec((self.batch, *array.shape[1:])) for name, array in self.arrays.items()}
        return [specs | ({self.source.mask: Spec((self.batch,))} if self.source.mask else {})]

    def labels(self, name: str) -> Iterable[Labels]:
        return labels_in(self.arrays[name], f"data[{name!r}]") if name in self.arrays else ()

    def rows_at(self, index: int) -> Batch:
        """Return a batch as row numbers, for a device that holds the arrays itself."""
        first, real = index * self.batch, self.batch
        if self.source.whole_epochs:
            epoch, number = divmod(index, -(-self.size // self.batch))
            first, real = epoch * self.size + number * self.batch, min(self.batch, self.size - number * self.batch)
        rows = self.order.take(first, real).astype(np.int32)
        batch: Batch = {ROWS: rows if real == self.batch else np.resize(rows, self.batch)}
        if self.source.mask:
            batch[self.source.mask] = (np.arange(self.batch) < real).astype(np.float32)
        return batch

    def at(self, index: int) -> Batch:
        batch = self.rows_at(index)
        rows = batch.pop(ROWS)
        return batch | {name: dense(array[rows]) for name, array in self.arrays.items()}


def as_arrays(data: Mapping[str, Any]) -> dict[str, Any]:
    """Check what a caller passed as `data=`."""
    arrays = {name: each.tocsr() if hasattr(each, "tocsr") else np.asanyarray(each) for name, each in data.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise DataError(f"data[{name!r}] holds {array.dtype}, not numbers. Convert it to a numeric array.")
    return arrays


class GeneratedLoader(DataLoader):
    def __init__(self, source: Generated, opening: Opening) -> None:
        self.source, self.seed = source, opening.seed
        self.batch = next((shape[0] for shape in source.shapes.values() if shape), 1)

    def specs(self) -> list[Specs]:
        return [{name: Spec(shape) for name, shape in self.source.shapes.items()}]

    def at(self, index: int) -> Batch:
        return {
            name: self.source.fillers[name].fill(shape, random_for(self.seed, zlib.crc32(name.encode()), index))
            for name, shape in self.source.shapes.items()
        }


@opener.register
def open_supplied(source: Supplied, opening: Opening) -> DataLoader:
    if isinstance(opening.arrays, BatchStream):
        return StreamLoader(source, opening.arrays)
    return SuppliedLoader(source, opening)


opener.register(Generated, GeneratedLoader)
