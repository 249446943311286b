"""What a cfg needs to know of the data that it is given."""

import functools
from pathlib import Path

import numpy as np

from rewarm.data.darknet.image_lists import listed_images
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.base import AnnotatedImage, Findings
from rewarm.data.detection.splits import hold_back, open_set
from rewarm.data.detection.yolo import YoloSet
from rewarm.files.paths import as_written
from rewarm.files.text import read_lines


class TrainingData:
    """A classifier's images. `lists` is None for a layout that is not Darknet's own."""

    held_back: tuple[int, ...] = ()

    def __init__(self, path: Path) -> None:
        self.lists: ImageSet | None = ImageSet.open(path)
        self.path = self.lists.path

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.lists.names() or self.lists.class_keys() if self.lists else ()

    def stated_classes(self) -> int | None:
        """What a .data file says."""
        return self.lists.number("classes") if self.lists else None

    def classes(self, present: int) -> int:
        """Return the number of classes to train. `present` is the cfg's."""
        return self.stated_classes() or len(self.names) or present

    def has_test_split(self) -> bool:
        return bool(self.lists and self.lists.has_test_split())

    def image_count(self) -> int:
        return len(listed_images(self.lists, "train", [])) if self.lists else 0

    def listed_count(self) -> int:
        """The images that Darknet's own interval between tests counts: those of a list."""
        if not self.lists:
            return self.image_count()
        listed = self.lists.split("train")
        return len(read_lines(listed)) if listed.is_file() else 0

    def backup_folder(self) -> str:
        """`backup` counts from the working folder, as in Darknet."""
        written = self.lists.entries.get("backup", ("", 0))[0] if self.lists else ""
        return str(path.absolute()) if (path := as_written(written)) else ""


class DetectorData(TrainingData):
    def __init__(self, path: Path) -> None:
        self.boxes = open_set(path)
        self.lists, self.path = self.boxes.lists if isinstance(self.boxes, YoloSet) else None, self.boxes.path

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        return self.boxes.names()

    @functools.cached_property
    def images(self) -> list[AnnotatedImage]:
        """The train split, as far as it is sound. Its faults are listed when it is opened to train on."""
        return self.boxes.read("train", None, Findings())

    def classes(self, present: int) -> int:
        """Without names, the labels must leave no doubt: a stray number or a rare class is no reason for new heads."""
        if stated := self.boxes.stated_classes():
            return stated
        numbers = [np.unique(each.boxes[:, 4]) for each in self.images]
        used, images = np.unique(np.concatenate([np.empty(0), *numbers]), return_counts=True)
        is_whole = len(used) and used[-1] == len(used) - 1 and images[-1] > 1
        return len(used) if is_whole and not present / 2 <= len(used) <= present else present

    def has_test_split(self) -> bool:
        return bool(self.held_back) or self.boxes.has_test_split()

    def hold_back(self) -> None:
        self.held_back = hold_back(self.images)

    def image_count(self) -> int:
        return len(self.images) - len(self.held_back)

    def boxes_per_image(self) -> float:
        return sum(len(each.boxes) for each in self.images) / max(len(self.images), 1)
