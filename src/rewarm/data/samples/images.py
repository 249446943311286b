"""Samples that lie in image files: a list of them, or a folder for each class."""

import csv
import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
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

_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE]\+?\d{1,2})?")
_NUMBERED = re.compile(r"""(.*?[^\s,;])[\s,;]+["']?([+-]?\d[\d.eE+]*)["']?""")
_NAMED = re.compile(r"""(.*?\.\w{3,4})["']?[\s,;]+["']?([^\W\d][^"',;/\\.]*?)["']?""")
_IMAGE_COLUMN = re.compile(r"(?i)((image|img|picture|file)[ _]?)+(name|path)?s?|paths?|fname")
_CLASS_COLUMN = re.compile(r"(?i)(label|class|target|category)(e?s|[ _]?(id|index|name|number))?")
_LINES_ABOVE_A_HEADER = 5
_LONGEST_LINE = 8192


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
    """Lines of an image's path and its class, or a table whose header names those columns.

    The classes are all numbers, or all names.
    """

    def __init__(self, path: Path, most: int | None = None) -> None:
        """With `most`, only so many lines are looked at."""
        self.path = path
        self.rows: list[Row] = []
        self.problems: dict[int, str] = {}
        lines = [
            (number, line) for number, line in read_lines(path)[:most] if line.strip(" \t,;\"'") and line[0] != "#"
        ]
        cells = _columns(lines) or _pairs(lines)
        named = sum(_whole(label) is None for _, _, label in cells if label) * 2 > len(cells)
        texts = dict(lines)
        for number, image, text in cells:
            label = unicodedata.normalize("NFC", text) or None if named else _whole(text)
            if image and label is not None:
                self.rows.append(Row(number, image, label))
            else:
                self.problems[number] = f"{path}:{number}: {texts[number][:80]!r} is not an image's path and its class."
        self.problems |= self.misspelt() if named else {}

    def misspelt(self) -> dict[int, str]:
        """Two spellings of one name would be two classes."""
        first: dict[str, Row] = {}
        pairs = ((row, first.setdefault(plain_name(str(row.label)), row)) for row in self.rows)
        return {
            row.line: f"{self.path}:{row.line}: the class {row.label!r} is {other.label!r} on line {other.line}."
            for row, other in pairs
            if row.label != other.label
        }

    def classes(self) -> Classes:
        """Numbered classes have names if each has a folder of its own."""
        if self.rows and isinstance(self.rows[0].label, str):
            return Classes(_sorted({str(row.label) for row in self.rows}))
        pairs = sorted(
            {(row.label, row.image.replace("\\", "/").rpartition("/")[0].rpartition("/")[2]) for row in self.rows}
        )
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


def _columns(lines: Sequence[tuple[int, str]]) -> list[tuple[int, str, str]]:
    """Return each line's number, image and class, if a header names one column for each."""
    for (at, (_, header)), delimiter in itertools.product(enumerate(lines[:_LINES_ABOVE_A_HEADER]), ",;\t"):
        titles = _cells(header, delimiter)
        images, labels = (
            [column for column, title in enumerate(titles) if pattern.fullmatch(title)]
            for pattern in (_IMAGE_COLUMN, _CLASS_COLUMN)
        )
        if len(images) == len(labels) == 1 and not any(_NUMBERED.fullmatch(line) for _, line in lines[:at]):
            rows = [(number, _cells(line, delimiter)) for number, line in lines[at + 1 :]]
            if any(len(row) > 1 for _, row in rows):
                fit = ((number, row, len(row) > max(*images, *labels)) for number, row in rows)
                return [(number, row[images[0]], row[labels[0]]) if ok else (number, "", "") for number, row, ok in fit]
    return []


def _cells(line: str, delimiter: str) -> list[str]:
    return [
        cell.strip() for cell in next(csv.reader([line[:_LONGEST_LINE]], delimiter=delimiter, skipinitialspace=True))
    ]


def _pairs(lines: Sequence[tuple[int, str]]) -> list[tuple[int, str, str]]:
    cells = []
    for at, (number, line) in enumerate(lines):
        text = line[:_LONGEST_LINE].strip(" \t,;")
        if match := _NUMBERED.fullmatch(text) or _NAMED.fullmatch(text):
            cells.append((number, match[1].strip("\"'"), match[2]))
        elif at or "." in line:  # otherwise a header
            cells.append((number, "", ""))
    return cells


def _whole(text: str) -> int | None:
    match = _NUMBER.fullmatch(text[:40])
    return int(float(text[:40])) if match and float(text[:40]).is_integer() else None


def plain_name(name: str) -> str:
    """What is left of a class's name without its case, spacing and Unicode form."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).casefold().rstrip(".")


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
