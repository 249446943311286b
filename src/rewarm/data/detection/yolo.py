"""A text file of boxes for each image: Darknet's layout, which CVAT, LabelImg and Label Studio call YOLO."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rewarm.data.darknet.image_lists import Listed, listed_images
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.data.detection.base import AnnotatedImage, DetectionSet, Findings, hull, names_in
from rewarm.files.text import read_lines
from rewarm.model.sources.base import Split

_SLACK = 1e-3  # labelling tools round
_IMAGE_FOLDERS = ("images", "JPEGImages")
_HEADER = r"\W*(class|label|object|category|id)[^xy]*(y[^x]*)?x[^y]*y.*w.*h"


class YoloSet(DetectionSet):
    def __init__(self, path: Path) -> None:
        self.lists = ImageSet.open(path)
        self.path = self.lists.path

    def names(self) -> tuple[str, ...]:
        if (names := self.lists.names()) or not self.path.is_dir():
            return names
        places = (".", "labels", "images", "train", "train/labels", "labels/train", "images/train")
        beside = [self.path.parent, self.path.with_name("labels")] if self.path.name in _IMAGE_FOLDERS else []
        return names_in(*(self.path / each for each in places), *beside)

    def stated_classes(self) -> int | None:
        return self.lists.number("classes") or super().stated_classes()

    def has_test_split(self) -> bool:
        return self.lists.has_test_split()

    def read(self, split: Split, classes: int | None, findings: Findings) -> list[AnnotatedImage]:
        return with_label_files(listed_images(self.lists, split, findings.faults), classes, findings)


def with_label_files(
    images: Sequence[Listed], classes: int | None, findings: Findings, keypoints: bool = False
) -> list[AnnotatedImage]:
    files = [label_file(each.path) for each in images]
    bare = [each for each, file in zip(images, files, strict=True) if file is None]
    if bare and len(bare) == len(images):
        places = " or ".join(map(str, _label_places(bare[0].path)))
        findings.faults.append(
            f"{bare[0].place}: no image has a label file. The first one's belongs at {places}. "
            "For COCO's or VOC's labels, pass their JSON file or the folder that holds images and XML files."
        )
    for each in bare:
        what = "image(s) have no label file (give each an empty one if that is meant) and count as holding no objects"
        findings.doubt(what, f"{each.path.name} ({each.place})")
    empty = np.zeros((0, 5), np.float32)
    return [
        AnnotatedImage(image.path, read_boxes(file, classes, findings.faults, keypoints) if file else empty)
        for image, file in zip(images, files, strict=True)
    ]


def _label_places(image: Path) -> list[Path]:
    parts = image.with_suffix(".txt").parts
    swaps = (at for at in reversed(range(len(parts) - 1)) if parts[at] in _IMAGE_FOLDERS)
    return [Path(*parts), *(Path(*parts[:at], "labels", *parts[at + 1 :]) for at in swaps)]


def label_file(image: Path) -> Path | None:
    return next((each for each in _label_places(image) if each.is_file()), None)


def read_boxes(path: Path, classes: int | None, faults: list[str], keypoints: bool = False) -> np.ndarray:
    """With `keypoints`, what follows a line's box is passed over. Without, a longer line is a polygon."""
    rows: list[list[float]] = []
    lines = [(number, line.partition("#")[0]) for number, line in read_lines(path)]
    for number, line in lines:
        if not line.strip(" \t,;\"'") or (not rows and _is_header(line)):
            continue
        row = _numbers(" ".join(line.split()[:5]) if keypoints else line) or _around_polygon(line)
        fault = _fault(row, classes) if row else f"{line!r:.80} is not `class x y width height`, nor a polygon."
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


def _around_polygon(line: str) -> list[float]:
    try:
        label, *points = map(float, line.split())
    except ValueError:
        return []
    if len(points) < 6 or len(points) % 2:
        return []
    x0, y0, x1, y1 = hull(points) if math.isfinite(sum(points)) else [math.nan] * 4
    return [label, (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]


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
