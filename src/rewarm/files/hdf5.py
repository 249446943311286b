"""Write HDF5 files, and open them without letting them reach other files or exhaust memory."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files.atomic import replacing
from rewarm.files.compression import is_compressed, plausible_size, read_bytes

_OBJECTS = 4 * limits.LAYERS


def open_checked(path: Path) -> h5py.File:
    """Open for reading, refusing external links, external storage and virtual data sets."""
    with damage_reported(path):
        file = h5py.File(io.BytesIO(read_bytes(path)) if is_compressed(path) else path, "r", locking=False)
        try:
            outside = _first_outside_reference(file, path)
        except BaseException:
            file.close()
            raise
    if outside:
        file.close()
        raise FormatError(f"{path}: {outside!r} points into another file, which is not allowed. Store it in this one.")
    return file


def _links(file: h5py.File, path: Path) -> list[tuple[bytes, int]]:
    links: list[tuple[bytes, int]] = []

    # h5py mangles exceptions that cross its visitor, so the visitor only collects, and stops past a limit.
    def collect(name: bytes, info: Any) -> bool | None:
        links.append((name, info.type))
        return len(links) > _OBJECTS or name.count(b"/") > limits.NESTING or None

    file.id.links.visit(collect, info=True)
    limits.require_within(len(links), _OBJECTS, f"{path}: the number of objects")
    limits.require_within(links[-1][0].count(b"/") if links else 0, limits.NESTING, f"{path}: the nesting of groups")
    return links


def _first_outside_reference(file: h5py.File, path: Path) -> str:
    for name, kind in _links(file, path):
        item = file[name] if kind == h5py.h5l.TYPE_HARD else None
        stored_outside = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
        if stored_outside or kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            return name.decode(errors="replace")
    return ""


@contextlib.contextmanager
def damage_reported(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{path} is not a readable HDF5 file ({error}). Download or copy it again.") from error


@contextlib.contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """`open_checked`, with h5py's own errors inside the block reported as damage to the file."""
    with open_checked(path) as file, damage_reported(path):
        yield file


@contextlib.contextmanager
def open_weights(path: Path) -> Iterator[h5py.File]:
    """`open_hdf5` for a file that will be read whole, whose arrays together must be plausible for its size."""
    with open_hdf5(path) as file:
        items = (file.get(name) for name, _ in _links(file, path))
        size = sum((each.size or 0) * max(each.dtype.itemsize, 4) for each in items if isinstance(each, h5py.Dataset))
        limits.require_within(size, plausible_size(file.id.get_filesize()), f"{path}: the size of its arrays in bytes")
        yield file


@contextlib.contextmanager
def writing_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a new file, which takes the place of `path` once it is whole."""
    with replacing(path) as temporary, h5py.File(temporary, "w", locking=False) as file:
        yield file


def read_array(dataset: h5py.Dataset, place: str) -> np.ndarray:
    """Return a whole data set, unless it claims far more than the file can hold."""
    size = limits.checked_size(dataset.shape or (), place) * dataset.dtype.itemsize
    limits.require_within(size, plausible_size(dataset.id.get_storage_size()), f"{place}: the size in bytes")
    if dataset.dtype.kind not in "fiub":
        limits.require_within(dataset.size or 0, _OBJECTS, f"{place}: the number of objects")
    return np.asarray(dataset[()])
