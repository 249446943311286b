"""Write a file so that it is either whole or untouched."""

import contextlib
import errno
import itertools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from rewarm.errors import FormatError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place once written. Folders are made."""
    if not path.name:
        raise FormatError(f"Cannot write {path}: it is a folder. Name a file in it.")
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        if durable:
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some disk space" if full else "Check the folder and its permissions"
        raise FormatError(f"Cannot write {path}: {error.strerror or error}. {remedy}; nothing was lost.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def set_aside(*paths: Path) -> dict[Path, Path]:
    """Rename those that exist to NAME.~N~, all with the first N that is free, and return the new names."""
    endings = (f".~{number}~" for number in itertools.count(1))
    ending = next(each for each in endings if not any(Path(f"{path}{each}").exists() for path in paths))
    try:
        return {path: path.rename(f"{path}{ending}") for path in paths if path.exists()}
    except OSError as error:
        raise FormatError(
            f"Cannot rename {error.filename}: {error.strerror}. Check its folder's permissions."
        ) from error


def write_bytes(path: Path, *pieces: bytes | memoryview, durable: bool = True) -> None:
    with replacing(path, durable) as temporary, temporary.open("wb") as file:
        file.writelines(pieces)
