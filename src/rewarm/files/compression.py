"""Read a file's bytes, seeing through gzip, xz and bzip2."""

import bz2
import contextlib
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from rewarm import limits
from rewarm.errors import FormatError

_Opener = Callable[[BinaryIO], Any]
_OPENERS: dict[bytes, _Opener] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    b"BZh": bz2.open,
}
_CHUNK = 2**22
_ALWAYS_ALLOWED = 2**27


def is_compressed(path: Path) -> bool:
    return _opener(path) is not None


def plausible_size(stored: int) -> int:
    """Return the most that so many bytes on disk may unpack to."""
    return max(_ALWAYS_ALLOWED, stored * limits.COMPRESSION_RATIO)


def read_bytes(path: Path, limit: int = limits.DECOMPRESSED_BYTES) -> bytes:
    """Return the whole content. A compressed file may only grow by a plausible ratio."""
    opener = _opener(path)
    size = path.stat().st_size
    if opener is None:
        limits.require_within(size, limit, f"{path}: the size in bytes")
        return path.read_bytes()
    limit = min(limit, plausible_size(size))
    # Measuring first costs a second pass, but a bomb is then refused without being held in memory.
    length = _unpacked_size(path, opener, limit) if limit > _ALWAYS_ALLOWED else limit
    content = read_head(path, length + 1)
    limits.require_within(len(content), limit, f"{path}: the decompressed size in bytes")
    return content


def read_head(path: Path, count: int) -> bytes:
    with _opened(path, _opener(path)) as (_, file):
        return file.read(count)


def _unpacked_size(path: Path, opener: _Opener, limit: int) -> int:
    """The ratio holds for every stretch of the file too, so a bomb is refused early however large it is."""
    length = stretch = stretch_start = 0
    with _opened(path, opener) as (stored, file):
        while chunk := file.read(_CHUNK):
            length, stretch = length + len(chunk), stretch + len(chunk)
            limits.require_within(length, limit, f"{path}: the decompressed size in bytes")
            if stretch > _ALWAYS_ALLOWED:
                packed = stored.tell() - stretch_start
                limits.require_within(
                    stretch, plausible_size(packed), f"{path}: the decompressed size of {packed:,} of its bytes"
                )
                stretch, stretch_start = 0, stored.tell()
    return length


@contextlib.contextmanager
def _opened(path: Path, opener: _Opener | None) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yield the file as it is stored, and as it unpacks."""
    try:
        with path.open("rb") as stored, opener(stored) if opener else stored as file:
            yield stored, file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"{path} is damaged or cut short ({error}). Download or copy it again.") from error


def _opener(path: Path) -> _Opener | None:
    try:
        if path.is_fifo() or path.is_char_device():  # looking at its start would use that up, or wait for ever
            raise FormatError(f"Cannot read {path}: it is a pipe or a device. Save its content in a file.")
        with path.open("rb") as file:
            head = file.read(6)
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror
        raise FormatError(f"Cannot read {path}: {cause}. Check the path and its permissions.") from error
    return next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
