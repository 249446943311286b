"""COCO's JSON: one file for each split."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from rewarm.data.detection.base import SPLIT_WORDS, AnnotatedImage, DetectionSet, Findings, hull, split_rank
from rewarm.data.detection.pixels import PixelBox, PixelLabels, annotated_images
from rewarm.errors import DataError
from rewarm.files.compression import read_bytes
from rewarm.files.text import decode_text
from rewarm.model.sources.base import Split

_MISSHAPEN = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_PROBED = 100  # images that decide which folder a file's paths count from


class CocoSet(DetectionSet):
    """`files` has the JSON of the train split, then that of the test split if there is one."""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path, self.files = path, files
        self.document = functools.cache(_document)

    @classmethod
    def of_file(cls, path: Path) -> "CocoSet":
        """A file for training brings the one for validation that is named like it."""
        for home in (path.parent, path.parent.parent):
            own = path.relative_to(home).as_posix()
            words = (form for word in SPLIT_WORDS["test"] for form in (word, word.title()))
            others = (home / re.sub("(?i)(?<![a-z])train(ing|val)?(?![a-z])", word, own) for word in words)
            if found := next((each for each in others if each != path and each.is_file()), None):
                return cls(path, [path, found])
        return cls(path, [path])

    @classmethod
    def of_folder(cls, folder: Path) -> "CocoSet | None":
        files = sorted(each for pattern in ("*.json", "*/*.json") for each in folder.glob(pattern) if _is_coco(each))
        files = [each for each in files if each.name.startswith("instances")] or files
        if len(files) <= 1:
            return cls(folder, files) if files else None
        chosen = [_best_for(split, files, folder) for split in ("train", "test")]
        if len(chosen[0]) != 1 or len(chosen[1]) > 1:
            listed = ", ".join(str(each.relative_to(folder)) for each in files[:10])
            raise DataError(f"{folder} holds several COCO files ({listed}). Pass the one to use.")
        return cls(folder, chosen[0] + chosen[1])

    def names(self) -> tuple[str, ...]:
        """Splits may number their categories differently, so names are what they have in common."""
        return tuple(dict.fromkeys(name for file in self.files for name in self.categories(file).values()))

    def categories(self, file: Path) -> dict[Any, str]:
        document = self.document(file)
        try:
            listed = sorted(document["categories"], key=lambda each: int(each["id"]))
            used = {str(each.get("category_id")) for each in document["annotations"]}
            # Roboflow lists the parent of all classes as one more category.
            parents = {each.get("supercategory") for each in listed}
            unused = [each for each in listed if str(each["id"]) not in used and each.get("supercategory") == "none"]
            left_out = [each for each in unused if each["name"] in parents]
            return {str(each["id"]): _name(each) for each in listed if each not in left_out}
        except _MISSHAPEN:
            raise DataError(f"{file}: each category needs a whole `id` and a `name`. Export it again.") from None

    def has_test_split(self) -> bool:
        return len(self.files) > 1

    def read(self, split: Split, classes: int | None, findings: Findings) -> list[AnnotatedImage]:
        file, names = self.files[0 if split == "train" else -1], self.names()
        numbers = {key: names.index(name) for key, name in self.categories(file).items()}
        images = _images(file, self.document(file)["images"], findings)
        for at, entry in enumerate(self.document(file)["annotations"]):
            place = f"{file}, annotation {entry.get('id', at)}"
            image, label = str(entry.get("image_id")), numbers.get(str(entry.get("category_id")))
            if image not in images or label is None:
                findings.faults.append(
                    f"{place}: its {'image_id' if image not in images else 'category_id'} is unknown."
                )
            elif classes and label >= classes:
                findings.faults.append(f"{place}: {names[label]} is class {label}, but the model has {classes}.")
            elif not (corners := _corners(entry)):
                findings.faults.append(f"{place}: it has no `bbox` of x, y, width and height, nor a polygon.")
            elif labels := images[image]:
                labels.boxes.append(PixelBox(place, corners, label, entry.get("iscrowd") in (1, "1") or None))
        return annotated_images([each for each in images.values() if each], findings)


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := str(category["name"]).strip()):
        raise ValueError
    return name


def _is_coco(path: Path) -> bool:
    text = decode_text(read_bytes(path)) if path.is_file() and not path.name.startswith(".") else ""
    return all(f'"{key}"' in text for key in ("images", "annotations", "categories"))


def _best_for(split: Any, files: Sequence[Path], folder: Path) -> list[Path]:
    ranks = {each: split_rank(str(each.relative_to(folder)), split) for each in files}
    best = min((rank for rank in ranks.values() if rank is not None), default=-1)
    return [each for each, rank in ranks.items() if rank == best]


def _document(path: Path) -> dict[str, list[dict[str, Any]]]:
    try:
        document = json.loads(decode_text(read_bytes(path)))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not valid JSON: {error}. Export it again.") from None
    for key in ("images", "annotations", "categories"):
        entries = document.get(key) if isinstance(document, dict) else None
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise DataError(f"{path} has no list of `{key}`, so it is no COCO data set. Export the labels as COCO.")
    return document


def _images(file: Path, entries: Sequence[dict[str, Any]], findings: Findings) -> dict[str, PixelLabels | None]:
    """Return the images by id, still without boxes. A missing one is None."""
    try:
        names = [PurePosixPath(each["file_name"].replace("\\", "/")) for each in entries]
        sizes = [(float(each.get("width") or 0), float(each.get("height") or 0)) for each in entries]
        keys = [str(each["id"]) for each in entries]
    except _MISSHAPEN:
        raise DataError(f"{file}: each image needs an `id` and a `file_name`. Export it again.") from None
    if not keys or len(set(keys)) < len(keys):
        raise DataError(f"{file} {'gives two images the same id' if keys else 'lists no images'}. Export it again.")
    images: dict[str, PixelLabels | None] = {}
    for key, path, size in zip(keys, _paths(file, names, findings), sizes, strict=True):
        place = f"{file}, image {key}"
        images[key] = PixelLabels(place, path, size, []) if path.is_file() else None
        if not images[key]:
            findings.faults.append(f"{place}: cannot find {path}.")
    return images


def _paths(file: Path, names: Sequence[PurePosixPath], findings: Findings) -> list[Path]:
    """All paths count from one folder, so that a missing image is not swapped for a namesake of another split."""
    own = dict.fromkeys([file.stem, file.stem.partition("_")[2] or file.stem, file.stem.partition("_")[0] or file.stem])
    inside = [*(f"{above}/{name}" for name in own for above in (".", "images")), ".", "images", "data", "JPEGImages"]
    folders = [home / each for home in (file.parent, file.parent.parent) for each in inside]
    folders = [each for each in dict.fromkeys(folders) if each.is_dir()]
    bare = [PurePosixPath(each.name) for each in names]
    for form in (names, bare) if len(set(bare)) == len(names) else (names,):
        counts = [sum((folder / name).is_file() for name in form[:_PROBED]) for folder in folders]
        if max(counts):
            folder = folders[counts.index(max(counts))]
            if form is not names:
                findings.doubt("file(s) name folders that do not exist", f"{file} (its images are taken from {folder})")
            return [folder / name for name in form]
    looked = "".join(f"\n  {each}" for each in folders)
    raise DataError(f"{file}: cannot find its images, such as {str(names[0])!r}. Put them in one of these:{looked}")


def _corners(entry: dict[str, Any]) -> list[float]:
    try:
        if entry.get("bbox"):
            x, y, width, height = map(float, entry["bbox"])
            return [x, y, x + width, y + height]
        return hull([float(value) for polygon in entry["segmentation"] for value in polygon])
    except _MISSHAPEN:
        return []
