"""Read a file's bytes, seeing through gzip, xz and bzip2."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rewarm import limits
from rewarm.errors import FormatError

_OPENERS: dict[bytes, Callable[[Path], Any]] = {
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
    length = _decompress(path, opener, lambda file: _measure(file, limit, path)) if limit > _ALWAYS_ALLOWED else limit
    content: bytes = _decompress(path, opener, lambda file: file.read(length + 1))
    limits.require_within(len(content), limit, f"{path}: the decompressed size in bytes")
    return content


def read_head(path: Path, count: int) -> bytes:
    opener = _opener(path) or (lambda plain: plain.open("rb"))
    head: bytes = _decompress(path, opener, lambda file: file.read(count))
    return head


def _measure(file: Any, limit: int, path: Path) -> int:
    length = 0
    while chunk := file.read(_CHUNK):
        length += len(chunk)
        limits.require_within(length, limit, f"{path}: the decompressed size in bytes")
    return length


def _decompress(path: Path, opener: Callable[[Path], Any], read: Callable[[Any], Any]) -> Any:
    try:
        with opener(path) as file:
            return read(file)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"{path} is damaged or cut short ({error}). Download or copy it again.") from error


def _opener(path: Path) -> Callable[[Path], Any] | None:
    try:
        with path.open("rb") as file:
            head = file.read(6)
    except OSError as error:
        cause = "it is a folder" if path.is_dir() else error.strerror
        raise FormatError(f"Cannot read {path}: {cause}. Check the path and its permissions.") from error
    return next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None)
