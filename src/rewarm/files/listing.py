"""The images that a folder, a list or a command's argument stands for."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rewarm.errors import DataError, warn
from rewarm.files.content import Kind, recognise
from rewarm.files.images import SUFFIXES, is_image
from rewarm.files.names import KINDS_OF_LISTS
from rewarm.files.paths import PathLike, existing, locate_all, not_found
from rewarm.files.text import lines_of, read_lines

STANDARD_INPUT = "-"

# Labels and litter lie beside the images of most data sets, and nobody misses them.
_COMPANIONS = frozenset({".txt", ".list", ".xml", ".json", ".csv", ".names", ".data", ".cfg", ".md", ".db", ".ini"})


class NamedImage(NamedTuple):
    """`name` is the relative path that the image's results are saved under."""

    path: Path
    name: Path


def images_named(argument: PathLike) -> list[NamedImage]:
    """An argument is a folder, a list of images ("-" or a pipe too), or else one file, whatever it holds."""
    if str(argument) == STANDARD_INPUT:
        return _listed(Path("standard input"), lines_of(sys.stdin.buffer.read(), Path("standard input")))
    path = existing(argument)
    if path.is_dir():
        if found := images_in(path):
            return [NamedImage(each, each.relative_to(path)) for each in found]
        raise DataError(f"{path} holds no images. Check the path.")
    if path.is_fifo():
        return _listed(path, lines_of(path.read_bytes(), path))
    return _listed(path, read_lines(path)) if is_list(path) else [NamedImage(path, Path(path.name))]


def is_list(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES or is_image(path):
        return False
    # Playlists and stream descriptions are text too, and are for the video reader.
    plain = path.suffix.lower() in ("", ".txt", ".list", ".lst", ".csv", ".gz")
    return plain and recognise(path) in (*KINDS_OF_LISTS, Kind.EMPTY)


def _listed(listing: Path, lines: Sequence[tuple[int, str]]) -> list[NamedImage]:
    found, missing = paths_listed(listing, lines)
    if missing:
        number, line = missing[0]
        others = f"\nNor are {len(missing) - 1:,} more of its lines found." if missing[1:] else ""
        raise DataError(f"{not_found(line, listing, f'{listing}:{number}')}{others}")
    if not found:
        raise DataError(f"{listing} lists no image. Put one path on each line.")
    return [NamedImage(path, Path(path.name)) for _, path in found]


def paths_listed(
    listing: Path, lines: Sequence[tuple[int, str]], *referrers: Path
) -> tuple[list[tuple[int, Path]], list[tuple[int, str]]]:
    """Return the numbered lines that are found, as paths, and those that are not, but for comments."""
    places = locate_all([line for _, line in lines], listing, *referrers)
    pairs = list(zip(lines, places, strict=True))
    missing = [(number, line) for (number, line), path in pairs if not path and not line.startswith("#")]
    return [(number, path) for (number, _), path in pairs if path], missing


def images_in(folder: Path) -> list[Path]:
    """Return the images under a folder, in a stable order. Other files are counted in a warning, unless hidden."""
    images: list[Path] = []
    others: list[Path] = []
    for path in _files_under(folder, ()):
        if path.suffix.lower() not in _COMPANIONS:
            (images if _is_usable(path) else others).append(path)
    if others:
        kinds = Counter(each.suffix.lower() or "without a suffix" for each in others).most_common(5)
        warn(
            f"{folder}: {len(others):,} file(s) are not images that rewarm reads, and are left out "
            f"({', '.join(f'{count:,} {kind}' for kind, count in kinds)}), such as {min(others).relative_to(folder)}."
        )
    return sorted(images)


def holds_images(folder: Path) -> bool:
    return any(each.suffix.lower() not in _COMPANIONS and _is_usable(each) for each in _files_under(folder, ()))


def _is_usable(path: Path) -> bool:
    """A file with an image's suffix counts even if it is broken, so that opening it can say how."""
    return path.is_file() and (path.suffix.lower() in SUFFIXES or is_image(path))


def _files_under(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Links to folders are followed, but not round in a circle."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for path in folder.iterdir():
        if not path.name.startswith("."):
            yield from _files_under(path, (*above, real)) if path.is_dir() else (path,)
