"""What every layout of boxes gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rewarm.files.names import read_names
from rewarm.model.sources.base import Split

SPLIT_WORDS = {"train": ("train", "training", "trainval"), "test": ("valid", "val", "validation", "test")}

_NAMES_FILES = ("*.names", "classes.txt", "_darknet.labels", "labels.txt")


class AnnotatedImage(NamedTuple):
    """`boxes` has rows of (x, y, w, h, class), with centre and size in normalised coordinates.

    `ignored` has such rows for what counts neither for nor against a detector, and a sixth column that is 1
    for a crowd (COCO's iscrowd) and 0 for one object (VOC's difficult).
    """

    path: Path
    boxes: np.ndarray
    ignored: np.ndarray = np.zeros((0, 6), np.float32)


@dataclass
class Findings:
    """`faults` stop the work. `doubts` has the places of what is only warned of, by the warning."""

    faults: list[str] = field(default_factory=list)
    doubts: dict[str, list[str]] = field(default_factory=dict)

    def doubt(self, what: str, place: str) -> None:
        self.doubts.setdefault(what, []).append(place)


class DetectionSet:
    """A set that is not divided gives all its images for either split."""

    path: Path

    def names(self) -> tuple[str, ...]:
        """Return the class names by number, or none."""
        raise NotImplementedError

    def stated_classes(self) -> int | None:
        return len(self.names()) or None

    def has_test_split(self) -> bool:
        raise NotImplementedError

    def read(self, split: Split, classes: int | None, findings: Findings) -> list[AnnotatedImage]:
        """A class number from `classes` on is a fault."""
        raise NotImplementedError


def names_in(*folders: Path) -> tuple[str, ...]:
    """Return the names in the first of these folders that has exactly one names file of a kind."""
    listings = (sorted(folder.glob(pattern)) for folder in folders for pattern in _NAMES_FILES)
    found = next(filter(None, listings), [])
    return read_names(found[0]) if len(found) == 1 else ()


def split_rank(name: str, split: Split) -> int | None:
    """Say how well a name such as "instances_val2017" stands for a split: 0 is best, and None not at all."""
    words = re.findall("[a-z]+", name.lower())
    return next((at for at, word in enumerate(SPLIT_WORDS[split]) if word in words), None)


def hull(points: Sequence[float]) -> list[float]:
    """Return the corners of the box around a polygon of x, y, x, y, ..."""
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]
