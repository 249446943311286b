"""The disk cache. An entry that is damaged or cannot be written costs only time, and so does one that is dropped."""

import contextlib
import hashlib
import os
import re
import zlib
from pathlib import Path

import platformdirs

from rewarm.errors import FormatError
from rewarm.files.atomic import write_bytes

_CHECKSUM_BYTES = 32
_LIMIT = 2**31
_KEY = re.compile("[0-9a-f]{64}")
_BLOCK = 4096  # what even the smallest file takes on disk
_PUTS_PER_PRUNING = 256


def folder() -> Path:
    return Path(os.environ.get("REWARM_CACHE") or platformdirs.user_cache_dir("rewarm"))


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def has(section: str, key: str) -> bool:
    return os.access(folder() / section / key, os.R_OK)


def get(section: str, key: str) -> bytes | None:
    path = folder() / section / key
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    content = stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES] else None


def put(section: str, key: str, content: bytes) -> None:
    with contextlib.suppress(FormatError):
        write_bytes(folder() / section / key, hashlib.sha256(content).digest(), content, durable=False)
    # Keys are digests, so this is one put in so many without a count that processes would have to share.
    if zlib.crc32(key.encode()) % _PUTS_PER_PRUNING == 0:
        _prune()


def _prune() -> None:
    """Past the limit, drop the entries that were used longest ago until a quarter of it is free."""
    entries = []
    for path in folder().glob("*/*"):
        with contextlib.suppress(OSError):
            if _KEY.fullmatch(path.name):  # the folder is the user's choice, and may hold other files
                status = path.stat()
                entries.append((status.st_mtime, max(status.st_size, _BLOCK), path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries) if total > _LIMIT else ():
        if total <= _LIMIT * 3 // 4:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        total -= size
