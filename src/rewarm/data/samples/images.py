"""Samples that lie in image files: a list of them, or a folder for each class."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewarm.data.damage import damage_among
from rewarm.data.loader import Labels
from rewarm.data.samples.base import Decoding, Samples, refuse_all
from rewarm.files.listing import images_in
from rewarm.files.paths import locate
from rewarm.files.text import read_lines


class LabelledImage(NamedTuple):
    """`place` is the list and line that name the image, or its class's folder."""

    path: Path
    label: float
    place: str


class ImageSamples(Samples):
    """`problems` are a list's other faults, which are reported together with the broken images."""

    def __init__(self, entries: list[LabelledImage], decoding: Decoding, problems: Sequence[str] = ()) -> None:
        damage = damage_among([each.path for each in entries])
        broken = [f"{each.place}: {damage[each.path]}" for each in entries if each.path in damage]
        paths = "Paths count from the working folder or from the list. " if problems else ""
        refuse_all([*problems, *broken], f"{paths}Correct or remove these.")
        self.entries, self.decoding = entries, decoding

    def __len__(self) -> int:
        return len(self.entries)

    def one(self, index: int) -> tuple[np.ndarray, float]:
        path, label, _ = self.entries[index]
        return self.decoding.planes(path, str(path)), label

    def surveyed(self) -> Iterable[Labels]:
        return [Labels(np.array([each.label for each in self.entries]), lambda row: self.entries[row].place)]


def listed_samples(path: Path, root: str, decoding: Decoding) -> ImageSamples:
    entries, problems = [], []
    for at, (number, line) in enumerate(read_lines(path)):
        match = re.fullmatch(r"(.*?[^\s,;])[\s,;]+(-?\d+)(\.0*)?", line)
        if not match:
            if at or "." in line:  # otherwise a header
                problems.append(f"{path}:{number}: {line[:80]!r} is not an image's path and a class number.")
            continue
        name = match[1].strip('"')
        found = locate(root + name, path) or locate(f"{root}/{name}", path)
        if found is None:
            problems.append(f"{path}:{number}: cannot find {root + name!r}.")
        else:
            entries.append(LabelledImage(found, float(match[2]), f"{path}:{number}"))
    return ImageSamples(entries, decoding, problems)


def class_names(folder: Path) -> list[str]:
    """Return the names of a folder's class folders, in the order of their class numbers."""
    names = sorted(each.name for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def images_by_class(folder: Path, names: list[str]) -> list[LabelledImage]:
    places = [str(folder / name) for name in names]
    return [LabelledImage(path, label, place) for label, place in enumerate(places) for path in images_in(Path(place))]
