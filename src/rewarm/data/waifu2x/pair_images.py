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
from rewarm.files.listing import images_in, paths_listed
from rewarm.files.paths import existing, not_found
from rewarm.files.text import read_lines
from rewarm.model.sources.pairs import Pairs

LIST_NAME = "image_list.txt"
INPUTS, TARGETS = "x", "y"  # the subfolders of ready pairs
SHOWN = 20


@dataclass(frozen=True)
class PairImage:
    """`filters` replace the source's for this image, as pixel art needs. `input` is the other half of a ready pair."""

    path: Path
    filters: tuple[str, ...] = ()
    input: Path | None = None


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
    entries = in_folder(root, source, problems) if root.is_dir() else listed(root, problems)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        opened = list(pool.map(lambda each: examined(each[0], each[1], source), entries))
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


def examined(place: str, entry: PairImage, source: Pairs) -> int | str:
    """Return the image's shorter side, or what is wrong with it."""
    try:
        size, scale = size_of(entry.path, entry.path.stat().st_mtime_ns), source.degradation.scale
        if source.ready_pairs and not entry.input:
            raise DataError(f'{entry.path} has no input. Add one as CSV: {entry.path.name},"{{""x"": ""input.png""}}"')
        if entry.input and not source.ready_pairs:
            raise DataError(f"{entry.path} is listed with an input of its own. Train with the method 'user'.")
        given = size_of(entry.input, entry.input.stat().st_mtime_ns) if entry.input else None
        if given and size != (given[0] * scale, given[1] * scale):
            raise DataError(
                f"{entry.path} is {size[0]} x {size[1]}, but the network makes {given[0] * scale} x {given[1] * scale} "
                f"of {entry.input}. Resize one, or choose a network of another scale."
            )
        return min(size)
    except RewarmError as error:
        return f"{place}: {error}" if place else str(error)


@functools.lru_cache(maxsize=2**17)
def size_of(path: Path, modified: int) -> tuple[int, int]:
    """Return the width and height. A run lists its images three times, but decodes them once."""
    height, width, _ = open_image(path).pixels.shape
    return width, height


def in_folder(root: Path, source: Pairs, problems: list[str]) -> list[tuple[str, PairImage]]:
    """The halves of a ready pair have the same name, but for the suffix."""
    if not source.ready_pairs:
        return [("", PairImage(each)) for each in images_in(root)]
    if not ((root / INPUTS).is_dir() and (root / TARGETS).is_dir()):
        raise DataError(f"{root} has no pairs. Put inputs in {INPUTS}/ and targets in {TARGETS}/, or add {LIST_NAME}.")
    halves: dict[Path, dict[str, list[Path]]] = {}
    for side in (INPUTS, TARGETS):
        for each in images_in(root / side):
            halves.setdefault(each.relative_to(root / side).with_suffix(""), {INPUTS: [], TARGETS: []})[side].append(
                each
            )
    entries = []
    for name, found in halves.items():
        if len(found[INPUTS]) == len(found[TARGETS]) == 1:
            entries.append(("", PairImage(found[TARGETS][0], input=found[INPUTS][0])))
        else:
            problems.append(
                f"{name} has {len(found[INPUTS])} input(s) and {len(found[TARGETS])} target(s), not one each."
            )
    return entries


def listed(file: Path, problems: list[str]) -> list[tuple[str, PairImage]]:
    """Each line is a path, or CSV of a path and JSON such as {"filters": ["Box"]} or {"x": "input.png"}."""
    if (kind := recognise(file)) in (Kind.IMAGE, Kind.TORCH7, Kind.BINARY, Kind.ZIP, Kind.TAR, Kind.NUMPY):
        raise DataError(f"{file} is {kind.value}. Pass a folder of images, or a text file that lists them.")
    rows = {}
    for number, line in read_lines(file):
        try:
            rows[number] = with_details(line, f"{file}:{number}") if line.endswith(('}"', "}")) else (line, (), "")
        except RewarmError as error:
            problems.append(str(error))
    targets, missing = paths_listed(file, [(number, row[0]) for number, row in rows.items()])
    inputs, lacking = paths_listed(file, [(number, row[2]) for number, row in rows.items() if row[2]])
    for number, name in sorted(missing + lacking):
        place = f"{file}:{number}"
        problems.append(f"{place}: cannot find {name!r}." if problems else str(not_found(name, file, place)))
    input_of, faulty = dict(inputs), dict(lacking)
    return [
        (f"{file}:{number}", PairImage(path, rows[number][1], input_of.get(number)))
        for number, path in targets
        if number not in faulty
    ]


def with_details(line: str, place: str) -> tuple[str, tuple[str, ...], str]:
    """Return the path, the filters and the input's path."""
    try:
        name, details = next(csv.reader([line], skipinitialspace=True))
        options = json.loads(details)
        filters, given = tuple(options.pop("filters", ())), options.pop("x", "")
        if not options and set(filters) <= set(FILTERS) and isinstance(given, str):
            return name, filters, given
    except (ValueError, TypeError, AttributeError, RecursionError, csv.Error):
        pass
    raise DataError(
        f'{place}: after the path only {{"x": PATH}} or {{"filters": [...]}} may follow, quoted as CSV. '
        f"The filters are {', '.join(FILTERS)}."
    )
