"""The disk cache. An entry that is damaged or cannot be written costs only time, and so does one that is dropped."""

import contextlib
import functools
import hashlib
import os
import re
import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs
from cachetools import LRUCache

from rewarm.errors import DeviceError, FormatError
from rewarm.files.atomic import write_bytes

_CHECKSUM_BYTES = 32
_LIMIT = 2**31
_KEY = re.compile("[0-9a-f]{64}")
_BLOCK = 4096  # what even the smallest file takes on disk
_PUTS_PER_PRUNING = 256

UNSAVED: LRUCache[str, bytes] = LRUCache(2**26, lambda content: len(content) + _BLOCK)  # what the disk did not take
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def folder() -> Path:
    return Path(os.environ.get("REWARM_CACHE") or platformdirs.user_cache_dir("rewarm"))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield an empty folder: in the cache if that can be written, as programs often may not run from /tmp."""
    for parent in (folder(), None):
        with contextlib.suppress(OSError):
            if parent:
                parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix="rewarm-", dir=parent, ignore_cleanup_errors=True)
            break
    else:
        raise DeviceError(f"Neither {folder()} nor a temporary folder can be written. Name one in REWARM_CACHE.")
    with scratch as name:
        yield Path(name).absolute()


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


@functools.cache
def fingerprint(*packages: str) -> str:
    """Return a digest of the source of rewarm's `packages`, so that no other version's entry is ever used."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for package in packages for path in (root / package).rglob("*")):
        if path.suffix in (".py", ".cl", ".c", ".h"):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def has(section: str, key: str) -> bool:
    return f"{section}/{key}" in UNSAVED or os.access(folder() / section / key, os.R_OK)


def get(section: str, key: str) -> bytes | None:
    path = folder() / section / key
    with _LOCK:
        if f"{section}/{key}" in UNSAVED:
            return UNSAVED[f"{section}/{key}"]
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    content = stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES] else None


def put(section: str, key: str, content: bytes) -> None:
    try:
        write_bytes(folder() / section / key, hashlib.sha256(content).digest(), content, durable=False)
        with _LOCK:
            UNSAVED.pop(f"{section}/{key}", None)
    except FormatError:
        with _LOCK, contextlib.suppress(ValueError):  # which says that it is too large to keep
            UNSAVED[f"{section}/{key}"] = content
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
