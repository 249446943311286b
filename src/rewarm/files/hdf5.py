"""Open HDF5 files without letting them reach other files or exhaust memory."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files.compression import is_compressed, read_bytes

_SMALL_BYTES = 2**27


def open_checked(path: Path) -> h5py.File:
    """Open for reading, refusing external links, external storage and virtual data sets."""
    with damage_reported(path):
        file = h5py.File(io.BytesIO(read_bytes(path)) if is_compressed(path) else path, "r", locking=False)
        try:
            outside = _first_outside_reference(file)
        except BaseException:
            file.close()
            raise
    if outside:
        file.close()
        raise FormatError(f"{path}: {outside!r} points into another file, which is not allowed. Store it in this one.")
    return file


def _first_outside_reference(file: h5py.File) -> str:
    # h5py mangles exceptions that cross its visitor, so the visitor only collects.
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, info: links.append((name, info.type)), info=True)
    for name, kind in links:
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


def read_array(dataset: h5py.Dataset, place: str) -> np.ndarray:
    """Return a whole data set, unless it claims far more than the file can hold."""
    size = limits.checked_size(dataset.shape or (), place) * dataset.dtype.itemsize
    plausible = max(_SMALL_BYTES, dataset.id.get_storage_size() * limits.COMPRESSION_RATIO)
    limits.require_within(size, plausible, f"{place}: the size in bytes")
    return np.asarray(dataset[()])
