"""Open a set of boxes whatever its layout, and read its splits."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from rewarm.data.darknet.image_lists import require_no_faults
from rewarm.data.detection.base import AnnotatedImage, DetectionSet, Findings
from rewarm.data.detection.coco import CocoSet
from rewarm.data.detection.voc import VocSet
from rewarm.data.detection.yolo import YoloSet, label_file
from rewarm.errors import DataError, warn
from rewarm.files.content import Kind, recognise
from rewarm.files.images import SUFFIXES
from rewarm.files.paths import existing
from rewarm.model.sources.base import Split
from rewarm.model.weights import listed

_YAML = (".yaml", ".yml")
_HELD_BACK = 0.1


def open_set(path: Path) -> DetectionSet:
    """`path` is a .data file, a data.yaml, COCO's JSON, a list of images, or a folder of any layout."""
    path = existing(path).absolute()
    if path.is_dir() and not any(path.glob("*.data")):
        described = [each for each in path.iterdir() if each.suffix in _YAML and each.stem in ("data", "dataset")]
        if described:
            return open_set(min(described))
        if not any(label_file(each) for each in path.rglob("*") if each.suffix.lower() in SUFFIXES):
            return CocoSet.of_folder(path) or VocSet.of_folder(path) or YoloSet(path)
    if path.is_file() and path.suffix.lower() in _YAML:
        from rewarm.data.detection.ultralytics import UltralyticsSet

        return UltralyticsSet(path)
    if path.is_file() and (path.suffix.lower() == ".json" or recognise(path) == Kind.JSON):
        return CocoSet.of_file(path)
    if path.suffix.lower() == ".xml":
        raise DataError(f"{path} is one XML file. Pass the folder that holds the images and a VOC file for each.")
    return YoloSet(path)


def read_split(
    path: Path, split: Split, classes: int | None = None, names: Sequence[str] = (), held_back: Collection[int] = ()
) -> list[AnnotatedImage]:
    """Return a split's images, or refuse all its faults at once.

    Class numbers are those of the model, which has `classes` of them, with `names` if it has any. Where the set has
    no test split, the images that `hold_back` chose stand in for one.
    """
    data, findings = open_set(path), Findings()
    numbers = _numbers_by_name(data, names)
    held_back = set(() if data.has_test_split() else held_back)
    images = data.read("train" if held_back else split, len(numbers) or classes, findings)
    require_no_faults(findings.faults, data.path)
    for what, places in findings.doubts.items():
        warn(f"{len(places):,} {what}: {listed(places, 5)}.")
    if held_back:
        # Another set has none of them, and is tested whole.
        images = [each for each in images if (_fingerprint(each.path) in held_back) == (split == "test")] or images
    return _renumbered(images, numbers, data, names) if numbers else images


def hold_back(images: Sequence[AnnotatedImage]) -> tuple[int, ...]:
    """Choose a tenth to validate on. The choice depends on the files alone, not on their layout or the run's seed."""
    fingerprints = sorted({_fingerprint(each.path) for each in images if len(each.boxes)})
    count = min(max(round(_HELD_BACK * len(fingerprints)), 1), len(fingerprints) - 1)
    last = fingerprints[count - 1] if count > 0 else -1
    return tuple(sorted(mark for each in images if (mark := _fingerprint(each.path)) <= last))


def _fingerprint(image: Path) -> int:
    return int.from_bytes(hashlib.blake2s(f"{image.name!a} {image.stat().st_size}".encode(), digest_size=6).digest())


def _numbers_by_name(data: DetectionSet, names: Sequence[str]) -> list[int]:
    """Return the model's number for each class of the data, or -1. Return none where the numbers stand as they are."""
    own = data.names() if names else ()
    pairs = list(zip(own, names, strict=False))
    if all(first == second for first, second in pairs):
        return []
    if len(own) == len(names) and not any(first != second and first in names for first, second in pairs):
        renamed = [f"{first!r} for {second!r}" for first, second in pairs if first != second]
        warn(f"{data.path} names classes otherwise than the model. They are matched by number: {listed(renamed)}.")
        return []
    return [names.index(each) if each in names else -1 for each in own]


def _renumbered(
    images: Sequence[AnnotatedImage], numbers: Sequence[int], data: DetectionSet, names: Sequence[str]
) -> list[AnnotatedImage]:
    used = {int(label) for each in images for label in each.boxes[:, 4]}
    if unknown := [repr(name) for at, name in enumerate(data.names()) if at in used and numbers[at] < 0]:
        raise DataError(
            f"{data.path} has boxes of {listed(unknown)}, but the model's classes are {listed(map(repr, names))}. "
            "Name the classes alike, or start a new run on these data with --weights."
        )

    def renumbered(rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        rows[:, 4] = np.take(numbers, rows[:, 4].astype(np.intp))
        return rows

    return [AnnotatedImage(each.path, renumbered(each.boxes), renumbered(each.ignored)) for each in images]
