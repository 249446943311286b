"""Read lists of images with their classes, and report every fault before any work starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewarm.data.damage import damage_among
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.errors import DataError
from rewarm.files.listing import images_in, paths_listed
from rewarm.files.paths import not_found
from rewarm.files.text import read_lines
from rewarm.model.sources.base import Split

_MAX_LISTED = 200


@dataclass(frozen=True)
class Listed:
    """`place` is the list and line that name the image."""

    path: Path
    place: str


def listed_images(data: ImageSet, split: Split, faults: list[str]) -> list[Listed]:
    return images_at(data.split(split), data.path, faults)


def images_at(where: Path, referrer: Path, faults: list[str]) -> list[Listed]:
    """Return the images of a folder or list that can be decoded, and add the others to `faults`."""
    if where.is_dir():
        images = [Listed(path, str(where)) for path in images_in(where)]
    else:
        found, missing = paths_listed(where, read_lines(where), referrer)
        images = [Listed(path, f"{where}:{number}") for number, path in found]
        faults += [not_found(line, where, f"{where}:{number}").replace("\n", "\n  ") for number, line in missing[:1]]
        faults += [f"{where}:{number}: cannot find {line!r:.200}." for number, line in missing[1:]]
    if not images and not faults:
        raise DataError(f"{where} holds no images. Check the path, or list one image a line.")
    damage = damage_among([each.path for each in images])
    faults += [f"{each.place}: {damage[each.path]}" for each in images if each.path in damage]
    return [each for each in images if each.path not in damage]


def require_no_faults(faults: Sequence[str], path: Path) -> None:
    if faults:
        more = [f"... and {len(faults) - _MAX_LISTED:,} more."] * (len(faults) > _MAX_LISTED)
        listed = "".join(f"\n  {each}" for each in (*faults[:_MAX_LISTED], *more))
        raise DataError(f"{path} has {len(faults):,} fault(s). Mend or remove these:{listed}")


def classed_images(data: ImageSet, split: Split, classes: int) -> tuple[list[Path], np.ndarray]:
    keys = data.class_keys()
    if len(keys) != classes:
        raise DataError(
            f"{data.path} gives {len(keys)} classes, but the net has {classes}. Name a file of {classes} "
            "`labels` in the .data file, or keep each class's images in a folder of its own."
        )
    faults: list[str] = []
    images = listed_images(data, split, faults)
    found = _classes_named([each.path for each in images], keys)
    for image, matches in zip(images, found, strict=True):
        if len(matches) != 1:
            named = " and ".join(keys[each] for each in matches) or "no class"
            faults.append(f"{image.place}: the path of {image.path.name} names {named}, and must name one.")
    require_no_faults(faults, data.path)
    return [each.path for each in images], np.array([matches[0] for matches in found])


def _classes_named(paths: Sequence[Path], keys: Sequence[str]) -> list[list[int]]:
    """Darknet searches the whole path, and so trips on a label within another or in a folder far above."""
    numbers = {key: number for number, key in enumerate(keys)}
    pattern = re.compile("|".join(map(re.escape, sorted(keys, key=len, reverse=True))))
    # A folder that holds all the images is a split such as train/, even if a class has that name too.
    by_file = len({path.parent.name for path in paths}) == 1 and all(pattern.search(path.stem) for path in paths)

    def classes_of(path: Path) -> list[int]:
        if path.parent.name in numbers and not by_file:
            return [numbers[path.parent.name]]
        parts = (path.stem, *path.parent.parts[::-1])
        matches = next((found for part in parts if (found := pattern.findall(part))), [])
        return sorted({numbers[each] for each in matches})

    return list(map(classes_of, paths))
