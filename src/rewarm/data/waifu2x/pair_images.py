"""List the images that pairs are made from, and split them."""

import csv
import functools
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rewarm.data.waifu2x.degrading import FILTERS, MARGIN
from rewarm.errors import DataError, RewarmError
from rewarm.files.content import Kind, recognise
from rewarm.files.images import open_image
from rewarm.files.listing import images_in
from rewarm.files.paths import existing, find
from rewarm.files.text import read_lines
from rewarm.model.sources.pairs import Pairs

LIST_NAME = "image_list.txt"
SHOWN = 20


@dataclass(frozen=True)
class PairImage:
    """`filters` replace the source's for this image, as pixel art needs."""

    path: Path
    filters: tuple[str, ...] = ()


@dataclass(frozen=True)
class Listing:
    train: tuple[PairImage, ...]
    test: tuple[PairImage, ...]
    too_small: int


def smallest_side(source: Pairs) -> int:
    """A patch needs a margin on each side, counted in the input's pixels, and a little room to move."""
    return source.crop + (2 * MARGIN + 4) * source.degradation.scale


def list_images(source: Pairs) -> Listing:
    """Open every image, and report all that are missing or broken at once."""
    root = existing(source.path)
    root = root / LIST_NAME if (root / LIST_NAME).is_file() else root
    problems: list[str] = []
    entries = [("", PairImage(each)) for each in images_in(root)] if root.is_dir() else listed(root, problems)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        opened = list(pool.map(lambda each: examined(*each), entries))
    problems += [each for each in opened if isinstance(each, str)]
    sides = {entry.path: side for (_, entry), side in zip(entries, opened, strict=True) if isinstance(side, int)}
    if problems:
        more = f"\n... and {len(problems) - SHOWN} more" if len(problems) > SHOWN else ""
        raise DataError(f"{root}: {len(problems)} image(s) cannot be used:\n" + "\n".join(problems[:SHOWN]) + more)
    usable = [entry for _, entry in entries if sides[entry.path] >= smallest_side(source)]
    # By name, so that the split outlives a move of the folder and hardly changes when images are added.
    names = sorted(
        {entry.path.name for entry in usable}, key=lambda name: hashlib.sha256(ascii(name).encode()).digest()
    )
    if len(names) < 2:
        raise DataError(
            f"{root} has {len(names)} image(s) of at least {smallest_side(source)} pixels a side, out of "
            f"{len(entries)}. Training needs two, as one is held back. Add images or lower crop_size."
        )
    held = set(names[: min(max(int(source.held_back * len(names)), 1), len(names) - 1)])
    train, test = (tuple(each for each in usable if (each.path.name in held) == side) for side in (False, True))
    return Listing(train, test, len(entries) - len(usable))


def examined(place: str, entry: PairImage) -> int | str:
    """Return the image's shorter side, or what is wrong with it."""
    try:
        return shorter_side(entry.path, entry.path.stat().st_mtime_ns)
    except RewarmError as error:
        return f"{place}: {error}" if place else str(error)


@functools.lru_cache(maxsize=2**17)
def shorter_side(path: Path, modified: int) -> int:
    """A run lists its images three times, but decodes them once."""
    return min(open_image(path).pixels.shape[:2])


def listed(file: Path, problems: list[str]) -> list[tuple[str, PairImage]]:
    """Each line is a path, or CSV of a path and JSON such as {"filters": ["Box"]}."""
    if (kind := recognise(file)) in (Kind.IMAGE, Kind.TORCH7, Kind.BINARY, Kind.ZIP, Kind.TAR, Kind.NUMPY):
        raise DataError(f"{file} is {kind.value}. Pass a folder of images, or a text file that lists them.")
    entries = []
    for number, line in read_lines(file):
        place = f"{file}:{number}"
        try:
            name, filters = with_filters(line, place) if line.endswith(('}"', "}")) else (line, ())
            entries.append((place, PairImage(find(name, file, place), filters)))
        except RewarmError as error:
            problems.append(str(error).split(" Correct the path")[0] if problems else str(error))
    return entries


def with_filters(line: str, place: str) -> tuple[str, tuple[str, ...]]:
    try:
        name, details = next(csv.reader([line]))
        options = json.loads(details)
        filters = tuple(options.pop("filters", ()))
        if not options and set(filters) <= set(FILTERS):
            return name, filters
    except (ValueError, TypeError, AttributeError, RecursionError, csv.Error):
        pass
    raise DataError(
        f'{place}: after the path only {{"filters": [...]}} may follow, naming some of {", ".join(FILTERS)}.'
    )
