"""Find a data set's broken images before step 1."""

import functools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rewarm.errors import RewarmError
from rewarm.files.images import open_image

_ALL_DECODED_BYTES = 2**26
_ENDINGS = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PN": b"IEND\xaeB`\x82"}


def damage_among(images: Sequence[Path]) -> dict[Path, str]:
    """Return what is wrong with each image that cannot be decoded."""
    thorough = sum(each.stat().st_size for each in images) <= _ALL_DECODED_BYTES
    doubtful = images if thorough else [each for each in images if not _looks_whole(each)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        causes = pool.map(lambda path: _damage(path, path.stat().st_mtime_ns, path.stat().st_size), doubtful)
        return {path: cause for path, cause in zip(doubtful, causes, strict=True) if cause}


def _looks_whole(path: Path) -> bool:
    """Decoding a large set would take many minutes, and nearly all damage is a missing end."""
    try:
        with path.open("rb") as file:
            ending = _ENDINGS.get(file.read(3))
            file.seek(-8, os.SEEK_END)
            return ending is not None and file.read().endswith(ending)
    except OSError:
        return False


@functools.lru_cache(maxsize=2**17)
def _damage(path: Path, modified: int, size: int) -> str:
    """A run opens its data several times, but decodes it once."""
    try:
        open_image(path)
    except RewarmError as error:
        return str(error)
    return ""
