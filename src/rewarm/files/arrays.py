"""Open NumPy's files without running a pickle or exhausting memory."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from rewarm import limits
from rewarm.errors import DataError
from rewarm.files.compression import plausible_size

_DAMAGE = (OSError, ValueError, EOFError, MemoryError, OverflowError, TokenError, zipfile.BadZipFile, zlib.error)


@contextlib.contextmanager
def _damage_reported(path: Path, suffix: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DataError(f"{path} is not a readable {suffix} file ({error}). Save it again with NumPy.") from error


def read_npy(path: Path) -> np.ndarray:
    # Mapping the file first holds the header's shape against the file's size.
    with _damage_reported(path, ".npy"):
        return np.array(np.load(path, mmap_mode="r", allow_pickle=False))


@contextlib.contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, np.ndarray]]:
    """Arrays are read as they are asked for. NumPy's errors inside the block are reported as damage."""
    with _damage_reported(path, ".npz"), np.load(path, allow_pickle=False) as archive:
        limit = min(limits.DECOMPRESSED_BYTES, plausible_size(path.stat().st_size))
        size = sum(each.file_size for each in archive.zip.infolist())
        limits.require_within(size, limit, f"{path}: the decompressed size in bytes")
        yield archive
