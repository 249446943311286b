"""Samples that lie in image files: a list of them, or a folder for each class."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from rewarm.data.damage import damage_among
from rewarm.data.loader import Labels
from rewarm.data.samples.base import Decoding, Samples, refuse_all
from rewarm.errors import DataError, warn
from rewarm.files.listing import holds_images, images_in
from rewarm.files.paths import locate_all
from rewarm.files.text import read_lines
from rewarm.model.weights import listed

_NUMBERED = re.compile(r"""(.*?[^\s,;])[\s,;]+["']?([+-]?\d+)(?:[.,]0*)?["']?""")
_NAMED = re.compile(r"""(.*?\.\w{3,4})["']?[\s,;]+["']?([^\W\d][^"',;/\\.]*?)["']?""")


class LabelledImage(NamedTuple):
    """`place` is the list and line that name the image, or its class's folder."""

    path: Path
    label: float
    place: str


class Classes(NamedTuple):
    """A data set's class names, in its own order. If it is `numbered`, a list states that order."""

    names: tuple[str, ...] = ()
    numbered: bool = False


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


class Row(NamedTuple):
    line: int
    image: str
    label: int | str


class ImageList:
    """Lines of an image's path and its class: all by number, or all by name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Row] = []
        self.problems: dict[int, str] = {}
        lines = [(number, text) for number, line in read_lines(path) if (text := line.strip(" \t,;"))]
        lines = [(number, line) for number, line in lines if not line.startswith("#") and line.strip(" \t,;\"'")]
        named = sum(bool(_NAMED.fullmatch(line)) for _, line in lines[:100]) > len(lines[:100]) * 0.4
        for at, (number, line) in enumerate(lines):
            if match := (_NAMED if named else _NUMBERED).fullmatch(line):
                self.rows.append(Row(number, match[1].strip("\"'"), match[2] if named else int(match[2])))
            elif at or "." in line:  # otherwise a header
                self.problems[number] = f"{path}:{number}: {line[:80]!r} is not an image's path and a class number."

    def classes(self) -> Classes:
        """Numbered classes have names if each has a folder of its own."""
        if self.rows and isinstance(self.rows[0].label, str):
            return Classes(_sorted({str(row.label) for row in self.rows}))
        pairs = sorted({(row.label, PureWindowsPath(row.image).parent.name) for row in self.rows})
        names = tuple(name for _, name in pairs)
        one_each = [label for label, _ in pairs] == list(range(len(set(names)))) and len(names) > 1 and all(names)
        return Classes(names, numbered=True) if one_each else Classes()

    def samples(self, root: str, decoding: Decoding, classes: Sequence[str], *folders: Path) -> ImageSamples:
        """Paths may also count from one of `folders`."""
        own, entries, problems = self.classes(), [], dict(self.problems)
        numbers = _numbers(own.names, classes or own.names, self.path)
        by_label: dict[object, int] = dict([*numbers.items(), *enumerate(numbers.values())])
        for row, found in zip(self.rows, self.located(root, folders), strict=True):
            place = f"{self.path}:{row.line}"
            if found is None:
                problems[row.line] = f"{place}: cannot find {root + row.image!r}."
            else:
                entries.append(LabelledImage(found, float(by_label.get(row.label, row.label)), place))
        return ImageSamples(entries, decoding, [problems[line] for line in sorted(problems)])

    def located(self, root: str, folders: Sequence[Path]) -> list[Path | None]:
        # Caffe joins its root_folder without a slash, so that may end in the start of a name.
        prefix = f"{root}/" if root and Path(root).is_dir() else root
        referrers = (self.path, *(each / self.path.name for each in folders))
        return locate_all([prefix + row.image for row in self.rows], *referrers)


def class_names(folder: Path) -> tuple[str, ...]:
    """Return the names of a folder's class folders, in the order of their class numbers."""
    return _sorted(each.name for each in _folders_in(folder) if holds_images(each))


def _folders_in(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.is_dir() and not each.name.startswith((".", "__MACOSX"))]


def _sorted(names: Iterable[str]) -> tuple[str, ...]:
    names = sorted(names)
    return tuple(sorted(names, key=int) if all(name.isdecimal() for name in names) else names)


def _numbers(names: Sequence[str], classes: Sequence[str], place: Path) -> dict[str, int]:
    numbers = {name: number for number, name in enumerate(classes)}
    if unknown := [name for name in names if name not in numbers]:
        raise DataError(f"{place} has classes that the model lacks: {listed(unknown)}. Rename or remove them.")
    return {name: numbers[name] for name in names}


def images_by_class(folder: Path, classes: Sequence[str]) -> list[LabelledImage]:
    """`classes` names the folder of each class number. Without any, the folders are numbered in order."""
    names = class_names(folder)
    numbers = _numbers(names, classes or names, folder)
    by_class: dict[str, list[Path]] = {name: [] for name in names}
    loose: list[Path] = []
    for path in images_in(folder):
        by_class.get(path.relative_to(folder).parts[0], loose).append(path)
    if names and loose:
        warn(f"{folder}: {len(loose):,} image(s) lie in no class's folder and are left out, such as {loose[0].name}.")
    if names and (empty := sorted(each.name for each in _folders_in(folder) if each.name not in names)):
        warn(f"{folder}: a folder without images is no class, and is left out: {listed(empty)}.")
    return [LabelledImage(path, numbers[name], str(folder / name)) for name in names for path in by_class[name]]
