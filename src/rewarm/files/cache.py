"""The disk cache. An entry that is damaged or cannot be written costs only time."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from rewarm.errors import FormatError
from rewarm.files.atomic import write_bytes

_CHECKSUM_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("REWARM_CACHE") or platformdirs.user_cache_dir("rewarm"))


def key_of(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def has(section: str, key: str) -> bool:
    return os.access(folder() / section / key, os.R_OK)


def get(section: str, key: str) -> bytes | None:
    try:
        stored = (folder() / section / key).read_bytes()
    except OSError:
        return None
    content = stored[_CHECKSUM_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_CHECKSUM_BYTES] else None


def put(section: str, key: str, content: bytes) -> None:
    with contextlib.suppress(FormatError):
        write_bytes(folder() / section / key, hashlib.sha256(content).digest(), content, durable=False)
