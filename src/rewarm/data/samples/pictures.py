"""Samples that lie in picture files: a list of them, or a folder for each class."""

import re
from pathlib import Path

import numpy as np

from rewarm.data.samples.base import Decoding, Samples, refuse_all
from rewarm.files.paths import locate
from rewarm.files.pictures import pictures_in
from rewarm.files.text import read_lines


class PictureSamples(Samples):
    def __init__(self, entries: list[tuple[Path, float]], decoding: Decoding) -> None:
        self.entries, self.decoding = entries, decoding

    def __len__(self) -> int:
        return len(self.entries)

    def one(self, index: int) -> tuple[np.ndarray, float]:
        path, label = self.entries[index]
        return self.decoding.planes(path, str(path)), label


def listed_pictures(path: Path, root: str) -> list[tuple[Path, float]]:
    entries, problems = [], []
    for at, (number, line) in enumerate(read_lines(path)):
        match = re.fullmatch(r"(.*?[^\s,;])[\s,;]+(-?\d+)(\.0*)?", line)
        if not match:
            if at or "." in line:  # otherwise a header
                problems.append(f"{path}:{number}: {line[:80]!r} is not a picture's path and a class number.")
            continue
        name = match[1].strip('"')
        found = locate(root + name, path) or locate(f"{root}/{name}", path)
        if found is None:
            problems.append(f"{path}:{number}: cannot find {root + name!r}.")
        else:
            entries.append((found, float(match[2])))
    refuse_all(problems, "Paths count from the working folder or from the list. Correct or remove these lines.")
    return entries


def class_names(folder: Path) -> list[str]:
    """Return the names of a folder's class folders, in the order of their class numbers."""
    names = sorted(each.name for each in folder.iterdir() if each.is_dir() and not each.name.startswith("."))
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else names


def pictures_by_class(folder: Path, names: list[str]) -> list[tuple[Path, float]]:
    return [(path, label) for label, name in enumerate(names) for path in pictures_in(folder / name)]
