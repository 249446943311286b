"""Find the splits and class names of a data set in Darknet's layout."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from rewarm.data.samples.images import class_names
from rewarm.errors import DataError, warn
from rewarm.files.content import Kind, require_kind
from rewarm.files.names import read_names
from rewarm.files.paths import existing, find, locate
from rewarm.files.text import read_lines
from rewarm.model.sources.base import Split
from rewarm.model.weights import listed

_SPLIT_NAMES = {"train": ("train", "training"), "test": ("valid", "val", "validation", "test")}
_MAX_DIGITS = 9


@dataclass(frozen=True)
class ImageSet:
    """`path` is a .data file, whose `entries` are (value, line) by key, or else a list or a folder."""

    path: Path
    entries: dict[str, tuple[str, int]] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> "ImageSet":
        path = existing(path).absolute()
        if path.is_dir():
            described = sorted(filter(Path.is_file, path.glob("[!.]*.data")))
            if described[1:]:
                raise DataError(f"{path} has {listed(each.name for each in described)}. Pass the one to use as --data.")
            return cls.open(described[0]) if described else cls(path)
        # A list of Windows paths looks like "key: value" lines.
        kinds = (Kind.DARKNET_DATA, Kind.TEXT, Kind.PROTOTXT)
        if require_kind(path, "a .data file, a list of images or a folder", *kinds) != Kind.DARKNET_DATA:
            return cls(path)
        entries: dict[str, tuple[str, int]] = {}
        for number, line in read_lines(path):
            key, equals, value = line.partition("=")
            if equals and line[0] not in "#;":
                entries.setdefault(key.strip().lower(), (re.split(r"\s#", value)[0].strip(), number))
        return cls(path, entries)

    def place(self, key: str) -> str:
        return f"{self.path}:{self.entries[key][1]}"

    def file(self, key: str) -> Path | None:
        return find(self.entries[key][0], self.path, self.place(key)) if key in self.entries else None

    def number(self, key: str) -> int | None:
        if key not in self.entries:
            return None
        digits = re.match(rf"(\d{{1,{_MAX_DIGITS}}})\s*(#.*)?$", self.entries[key][0], re.ASCII)
        if not digits:
            raise DataError(f"{self.place(key)}: {key} is {self.entries[key][0]!r}. Give a whole number.")
        return int(digits[1])

    def own_split(self, split: Split) -> Path | None:
        """Return the list or folder that is meant for this split, if the set is divided."""
        if self.entries:
            return next((self.file(key) for key in _SPLIT_NAMES[split] if key in self.entries), None)
        forms = ("{}.txt", "{}.list", "images/{}", "{}")
        places = (self.path / form.format(name) for form in forms for name in _SPLIT_NAMES[split])
        found = next((each for each in places if self.path.is_dir() and each.exists()), None)
        return None if found and found.parent == self.path and self.is_a_class(found) else found

    def is_a_class(self, folder: Path) -> bool:
        """Among folders of images such as bus/ and truck/, and with no other split, train/ is the class of trains."""
        folders = set(class_names(self.path)) if folder.is_dir() and not class_names(folder) else set()
        splits = folders.intersection(_SPLIT_NAMES["train"] + _SPLIT_NAMES["test"])
        return len(splits) == 1 and len(folders) > 1 and not any(folder.glob("*.txt"))

    def has_test_split(self) -> bool:
        """A list that a .data file names but lacks is no reason not to train."""
        if not self.entries:
            return self.own_split("test") is not None
        key = next((key for key in _SPLIT_NAMES["test"] if key in self.entries), "")
        return bool(key) and locate(self.entries[key][0], self.path) is not None

    def split(self, split: Split) -> Path:
        found = self.own_split(split)
        if found is None and self.entries:
            key = _SPLIT_NAMES[split][0]
            raise DataError(f"{self.path} names no images to {split} on. Add the line `{key} = LIST.txt`.")
        return found or self.path

    def names(self) -> tuple[str, ...]:
        """Return the class names to show, or none."""
        if self.entries:
            return _names_at(self.file("names") or self.file("labels"))
        folder = self.path if self.path.is_dir() else self.path.parent
        found = sorted(folder.glob("[!.]*.names")) or sorted(folder.glob("classes.txt"))
        if found[1:]:
            warn(f"{folder} has {listed(each.name for each in found)}, so none is used. Name one in a .data file.")
        return read_names(found[0]) if len(found) == 1 else ()

    def class_keys(self) -> tuple[str, ...]:
        """Return what a classifier's images have in their paths, by class."""
        keys = _names_at(self.file("labels")) or self.names()
        home = self.split("train") if not self.entries or "train" in self.entries else self.split("test")
        if keys or not home.is_dir():
            return keys
        return tuple(class_names(home))


def _names_at(path: Path | None) -> tuple[str, ...]:
    return read_names(path) if path else ()
