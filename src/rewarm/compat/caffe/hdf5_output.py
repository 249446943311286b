"""The files that a net's HDF5Output layers ask for."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.errors import RewarmError
from rewarm.files.hdf5 import writing_hdf5


@contextlib.contextmanager
def appending(files: Mapping[Path, Mapping[str, str]]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Yield a function that adds one batch's blobs to `files`, which names the blob of each data set."""
    if taken := [path for path in files if path.exists()]:
        raise RewarmError(f"An HDF5Output layer would overwrite {taken[0]}. Remove that file, or change file_name.")
    with contextlib.ExitStack() as stack:
        opened = {path: stack.enter_context(writing_hdf5(path)) for path in files}

        def append(outputs: Mapping[str, Any]) -> None:
            for path, blobs in files.items():
                for name, blob in blobs.items():
                    _extend(opened[path], name, np.atleast_1d(outputs[blob]))

        yield append


def _extend(file: Any, name: str, rows: np.ndarray) -> None:
    if name not in file:
        file.create_dataset(name, (0, *rows.shape[1:]), "f4", maxshape=(None, *rows.shape[1:]))
    before = len(file[name])
    file[name].resize(before + len(rows), 0)
    file[name][before:] = rows
