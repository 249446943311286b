"""Read lists of images with their boxes or classes, and report every fault before any work starts."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewarm.data.damage import damage_among
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files.images import images_in
from rewarm.files.paths import find, locate
from rewarm.files.text import read_lines
from rewarm.model.sources.base import Split

_MAX_LISTED = 200
_SLACK = 1e-3  # labelling tools round
_IMAGE_FOLDERS = ("images", "JPEGImages")
_HEADER = r"\W*(class|label|object|category|id)[^xy]*(y[^x]*)?x[^y]*y.*w.*h"


@dataclass(frozen=True)
class Listed:
    """`place` is the list and line that name the image."""

    path: Path
    place: str


def listed_images(data: ImageSet, split: Split, faults: list[str]) -> list[Listed]:
    """Return a split's images that can be decoded, and add the others to `faults`."""
    where = data.split(split)
    if where.is_dir():
        images = [Listed(path, str(where)) for path in images_in(where)]
    else:
        images = _lines_of(where, data, faults)
    if not images and not faults:
        raise DataError(f"{where} holds no images. Check the path, or list one image a line.")
    damage = damage_among([each.path for each in images])
    faults += [f"{each.place}: {damage[each.path]}" for each in images if each.path in damage]
    return [each for each in images if each.path not in damage]


def _lines_of(where: Path, data: ImageSet, faults: list[str]) -> list[Listed]:
    images, explained = [], False
    for number, line in read_lines(where):
        place = f"{where}:{number}"
        if path := locate(line, where) or locate(line, data.path):
            images.append(Listed(path, place))
        elif line.startswith("#"):
            continue
        elif explained:
            faults.append(f"{place}: cannot find {line!r:.200}.")
        else:
            try:
                find(line[:1000], where, place)
            except RewarmError as error:
                faults.append(str(error).replace("\n", "\n  "))
                explained = True
    return images


def require_no_faults(faults: Sequence[str], data: ImageSet) -> None:
    if faults:
        more = [f"... and {len(faults) - _MAX_LISTED:,} more."] * (len(faults) > _MAX_LISTED)
        listed = "".join(f"\n  {each}" for each in (*faults[:_MAX_LISTED], *more))
        raise DataError(f"{data.path} has {len(faults):,} fault(s). Mend or remove these:{listed}")


def boxed_images(data: ImageSet, split: Split, classes: int | None) -> tuple[list[Path], list[np.ndarray]]:
    """Return the images, and for each its rows of (x, y, w, h, class)."""
    faults: list[str] = []
    images = listed_images(data, split, faults)
    files = [label_file(each.path) for each in images]
    boxes = [read_boxes(file, classes, faults) if file else np.zeros((0, 5), np.float32) for file in files]
    require_no_faults(faults, data)
    bare = [each for each, file in zip(images, files, strict=True) if file is None]
    if len(bare) == len(images):
        places = " or ".join(map(str, _label_places(bare[0].path)))
        raise DataError(f"{bare[0].place}: no image has a label file. The first one's belongs at {places}.")
    if bare:
        named = ", ".join(f"{each.path.name} ({each.place})" for each in bare[:5])
        warn(
            f"{len(bare):,} image(s) have no label file and count as holding no objects: {named}"
            f"{', ...' * (len(bare) > 5)}. Give each an empty one if that is meant."
        )
    return [each.path for each in images], boxes


def _label_places(image: Path) -> list[Path]:
    parts = image.with_suffix(".txt").parts
    swaps = (at for at in reversed(range(len(parts) - 1)) if parts[at] in _IMAGE_FOLDERS)
    return [Path(*parts), *(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in swaps)]


def label_file(image: Path) -> Path | None:
    return next((each for each in _label_places(image) if each.is_file()), None)


def read_boxes(path: Path, classes: int | None, faults: list[str]) -> np.ndarray:
    rows: list[list[float]] = []
    lines = [(number, line.partition("#")[0]) for number, line in read_lines(path)]
    for number, line in lines:
        if not line.strip(" \t,;\"'") or (not rows and _is_header(line)):
            continue
        row = _numbers(line)
        fault = _fault(row, classes) if row else f"{line!r:.80} is not `class x y width height`."
        if fault:
            faults.append(f"{path}:{number}: {fault}")
        else:
            rows.append([*row[1:], row[0]])
    return np.array(rows, np.float32).reshape(-1, 5)


def _is_header(line: str) -> bool:
    """Only the usual columns in the usual order: under any other header the numbers would be misread."""
    line = line[:200].lower()
    return not re.search(r"\d|min|max|left|top", line) and re.match(_HEADER, line) is not None


def _numbers(line: str) -> list[float]:
    """Where blanks or semicolons part five fields, a comma within one is a decimal comma."""
    line = line.replace('"', " ").replace("\u2212", "-")
    spaced = [field.strip(",") for field in line.replace(";", " ").split() if field.strip(",")]
    for fields in (spaced, line.replace(",", " ").split()):
        if len(fields) == 5:
            try:
                return [float(field.replace(",", ".")) for field in fields]
            except ValueError:
                continue
    return []


def _fault(row: list[float], classes: int | None) -> str:
    label, x, y, width, height = row
    if not all(map(math.isfinite, row)):
        return "a value is not a finite number."
    if label != int(label) or not 0 <= label < (classes or 2**24):
        return f"the class is {label:g}, but classes are whole numbers from 0{f' to {classes - 1}' if classes else ''}."
    if min(width, height) <= 0:
        return f"the box has no area ({width:g} x {height:g})."
    if min(x, y) < 0 or max(x, y, width, height) > 1 + _SLACK:
        return f"the box ({x:g}, {y:g}, {width:g}, {height:g}) is out of range: centre and size are normalised, 0 to 1."
    return ""


def classed_images(data: ImageSet, split: Split, classes: int) -> tuple[list[Path], np.ndarray]:
    keys = data.class_keys()
    if len(keys) != classes:
        raise DataError(
            f"{data.path} gives {len(keys)} classes, but the net has {classes}. Name a file of {classes} "
            "`labels` in the .data file, or keep each class's images in a folder of its own."
        )
    faults: list[str] = []
    images = listed_images(data, split, faults)
    classes_of = _class_finder(keys)
    found = [classes_of(each.path) for each in images]
    for image, matches in zip(images, found, strict=True):
        if len(matches) != 1:
            named = " and ".join(keys[each] for each in matches) or "no class"
            faults.append(f"{image.place}: the path of {image.path.name} names {named}, and must name one.")
    require_no_faults(faults, data)
    return [each.path for each in images], np.array([matches[0] for matches in found])


def _class_finder(keys: Sequence[str]) -> Callable[[Path], list[int]]:
    """Darknet searches the whole path, and so trips on a label within another or in a folder far above."""
    numbers = {key: number for number, key in enumerate(keys)}
    pattern = re.compile("|".join(map(re.escape, sorted(keys, key=len, reverse=True))))

    def classes_of(path: Path) -> list[int]:
        if path.parent.name in numbers:
            return [numbers[path.parent.name]]
        matches = next(
            (found for part in (path.stem, *path.parent.parts[::-1]) if (found := pattern.findall(part))), []
        )
        return sorted({numbers[each] for each in matches})

    return classes_of
