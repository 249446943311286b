"""Batches from HDF5 files, read a few rows at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm import limits
from rewarm.data.loader import Batch, DataLoader, Labels, Opening, Sampler, Specs, labels_in, opener
from rewarm.data.samples.finding import labelled, split_members
from rewarm.data.sources.labelled import LabelledLoader
from rewarm.errors import DataError, FormatError
from rewarm.files.content import Kind, recognise
from rewarm.files.listing import paths_listed
from rewarm.files.paths import existing, not_found
from rewarm.files.text import read_lines
from rewarm.model.job import Spec
from rewarm.model.sources.labelled import Hdf5Rows

_OPEN_FILES = 64


class Hdf5Loader(DataLoader):
    def __init__(self, source: Hdf5Rows, path: Path, seed: int) -> None:
        self.names, self.batch = source.outputs, source.batch
        self.paths = [path]
        if recognise(path) is not Kind.HDF5:
            found, missing = paths_listed(path, read_lines(path))
            if missing:
                raise FormatError(not_found(missing[0][1], path, f"{path}:{missing[0][0]}"))
            self.paths = [each for _, each in found]
        # A file that drops out closes with its last reference.
        self.open: LRUCache[int, tuple[Any, list[Any]]] = LRUCache(_OPEN_FILES)
        self.row_shapes: list[tuple[int, ...]] = []
        self.starts = np.cumsum([0, *map(self.checked_length, range(len(self.paths)))])
        self.size = int(self.starts[-1])
        if not self.size:
            raise DataError(f"{path} leads to no rows. List one HDF5 file on each line.")
        self.order = Sampler(self.size, source.shuffle, seed)

    def checked_length(self, number: int) -> int:
        shapes = [each.shape for each in self.datasets(number)]
        self.row_shapes = self.row_shapes or [shape[1:] for shape in shapes]
        if [shape[1:] for shape in shapes] != self.row_shapes or len({shape[0] for shape in shapes}) > 1:
            raise DataError(
                f"{self.paths[number]}: {', '.join(self.names)} have the shapes {shapes}. "
                "They need the same number of rows, and rows of the same shape in every file."
            )
        for shape in self.row_shapes:
            limits.checked_size((self.batch, *shape), f"{self.paths[number]}: a batch")
        return int(shapes[0][0])

    def datasets(self, number: int) -> list[Any]:
        from rewarm.files.hdf5 import open_checked

        if number not in self.open:
            file = open_checked(self.paths[number])
            found = [file.get(name) for name in self.names]
            for name, each in zip(self.names, found, strict=True):
                if hasattr(each, "keys"):
                    raise DataError(
                        f"{self.paths[number]}: {name!r} is a group, as GNU Octave saves an array, and no data set. "
                        f"Store the array itself as {name!r}."
                    )
                if not getattr(each, "shape", ()) or each.dtype.kind not in "fiub":
                    raise DataError(
                        f"{self.paths[number]} has no numeric data set {name!r}; it holds {', '.join(file)}. "
                        "Name the layer's outputs after the data sets."
                    )
            self.open[number] = (file, found)
        return self.open[number][1]

    def specs(self) -> list[Specs]:
        return [{name: Spec((self.batch, *shape)) for name, shape in zip(self.names, self.row_shapes, strict=True)}]

    def labels(self, name: str) -> Iterable[Labels]:
        from rewarm.files.hdf5 import damage_reported

        for number, path in enumerate(self.paths if name in self.names else ()):
            with damage_reported(path):
                dataset = self.datasets(number)[self.names.index(name)]
                yield from labels_in(dataset, f"{path}: {name}", len(dataset) / self.size)

    def at(self, index: int) -> Batch:
        from rewarm.files.hdf5 import damage_reported

        positions = self.order.take(index * self.batch, self.batch)
        files = np.searchsorted(self.starts, positions, "right") - 1
        batch = {name: np.empty(spec.shape, np.float32) for name, spec in self.specs()[0].items()}
        for number in np.unique(files).tolist():
            mine = files == number
            rows, places = np.unique(positions[mine] - self.starts[number], return_inverse=True)
            taken = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
            with damage_reported(self.paths[number]):
                for name, dataset in zip(self.names, self.datasets(number), strict=True):
                    batch[name][mine] = dataset[taken][places]
        return batch

    def close(self) -> None:
        while self.open:
            self.open.popitem()[1][0].close()


@opener.register
def open_rows(source: Hdf5Rows, opening: Opening) -> DataLoader:
    path = existing(source.path)
    if not source.split:
        return Hdf5Loader(source, path, opening.seed)
    members = split_members(path, source.split) if path.is_dir() else []
    if found := next(filter(_leads_to_hdf5, members), None):
        return Hdf5Loader(source, found, opening.seed)
    return LabelledLoader(labelled(source), opening)


def _leads_to_hdf5(path: Path) -> bool:
    if path.is_file() and path.suffix == ".txt":
        path = next((each for _, each in paths_listed(path, read_lines(path)[:8])[0]), path)
    return path.is_file() and recognise(path) is Kind.HDF5
