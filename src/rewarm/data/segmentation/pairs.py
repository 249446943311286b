"""Find each image's mask: in a list, or in the usual arrangements of folders."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

from rewarm.data.detection.base import split_rank
from rewarm.data.samples.base import refuse_all
from rewarm.errors import DataError
from rewarm.files.images import SUFFIXES
from rewarm.files.listing import images_in
from rewarm.files.paths import locate_all
from rewarm.files.text import read_text
from rewarm.model.sources.base import Split

Item = TypeVar("Item")

_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "img_dir", "jpegimages")
_MASK_FOLDERS = ("masks", "mask", "segmentationclass", "annotations", "ann_dir", "labels", "label", "gt", "cls")
_MASK_ENDINGS = ("", "_mask", "-mask", "_label", "_gt", "_seg", "_L")
_LIST_FOLDERS = ("ImageSets/Segmentation", ".")
_HELD_BACK = 10
_LAYOUTS = "Put the images in images/ and masks of the same names in masks/, whole or within train/ and val/."


class Pair(NamedTuple):
    image: Path
    mask: Path


def _folders(root: Path) -> list[Path]:
    return sorted(each for each in root.iterdir() if each.is_dir())


def _named(root: Path, names: tuple[str, ...]) -> Iterator[Path]:
    folders = {each.name.lower(): each for each in _folders(root)}
    return (folders[name] for name in names if name in folders)


def _masks_in(folder: Path) -> dict[str, Path]:
    return {each.stem: each for each in sorted(folder.iterdir()) if each.suffix.lower() in (*SUFFIXES, ".mat")}


def _arrangements(root: Path) -> Iterator[tuple[str, Path, Path]]:
    """Yield the name of each part, which is empty for the whole, with its folders of images and of masks."""
    for part in (root, *_folders(root)):
        for images in _named(part, _IMAGE_FOLDERS):
            for masks in _named(part, _MASK_FOLDERS):
                yield part.name * (part != root), images, masks
                yield from ((each.name, each, masks / each.name) for each in _folders(images) if part == root)
        for ending in ("annot", "_labels", "_masks") * (part != root):  # as CamVid has them
            yield part.name, part, part.with_name(part.name + ending)


def _parts(root: Path) -> list[tuple[str, Path, Path]]:
    return [each for each in _arrangements(root) if each[2].is_dir() and _masks_in(each[2])]


def holds_masks(path: Path) -> bool:
    return path.is_dir() and bool(_parts(path))


def pairs_in(path: Path, split: Split, root: str = "") -> list[Pair]:
    """Where a folder has no test split, every tenth pair stands in for one."""
    if path.is_file():
        return _listed(path, Path(root) if root else None)
    parts = _parts(path) if path.is_dir() else []
    if not parts:
        raise DataError(f"{path} holds no images with masks. {_LAYOUTS}")
    lists = [each for folder in _LIST_FOLDERS for each in sorted((path / folder).glob("*.txt"))]
    splits: tuple[Split, ...] = ("train", "test")
    by_list = {each: _best([(listing.stem, listing) for listing in lists], each) for each in splits}
    by_name = {each: _best([(part[0], part) for part in parts], each) for each in splits}
    if all(by_name.values()):
        return _matched(*by_name[split][0][1:])
    if all(by_list.values()):
        return _listed(by_list[split][0], path)
    pairs = _matched(*(by_name["train"] or parts)[0][1:])
    if not by_name["train"] and by_name["test"] and split == "test":
        return pairs
    last = min(_HELD_BACK, len(pairs))
    return [each for at, each in enumerate(pairs, 1) if (at % last == 0) == (split == "test")] or pairs


def _best(named: list[tuple[str, Item]], split: Split) -> list[Item]:
    ranked = [
        (rank, len(name), at) for at, (name, _) in enumerate(named) if (rank := split_rank(name, split)) is not None
    ]
    return [named[at][1] for *_, at in sorted(ranked)]


def _matched(images: Path, masks: Path) -> list[Pair]:
    """VOC has masks for only some of its images, so there the masks decide."""
    known, pairs, problems = _masks_in(masks), [], []
    for image in images_in(images):
        if mask := next(filter(None, (known.get(image.stem + ending) for ending in _MASK_ENDINGS)), None):
            pairs.append(Pair(image, mask))
        elif masks.name != "SegmentationClass":
            problems.append(f"{image} has no mask in {masks}.")
    refuse_all(problems or [f"{images} holds no image with a mask."] * (not pairs), _LAYOUTS)
    return pairs


def _listed(listing: Path, root: Path | None) -> list[Pair]:
    """A line has an image and its mask, or the name that the two share."""
    lines = {number: line.strip() for number, line in enumerate(read_text(listing).splitlines(), 1) if line.strip()}
    rows = [line.split("\t" if "\t" in line else None) for line in lines.values()]
    found: list[Pair | None]
    if root and all(len(row) == 1 for row in rows):
        named = {each.image.stem: each for _, *folders in _parts(root)[:1] for each in _matched(*folders)}
        found = [named.get(row[0]) for row in rows]
    else:
        images, masks = (_files([[*row, ""][at].strip() for row in rows], listing, root) for at in (0, 1))
        found = [Pair(image, mask) if image and mask else None for image, mask in zip(images, masks, strict=True)]
    problems = [
        f"{listing}:{number}: cannot find an image and a mask for {line!r}."
        for (number, line), pair in zip(lines.items(), found, strict=True)
        if not pair
    ]
    refuse_all(problems or [f"{listing} is empty."] * (not found), "Give each line the paths of an image and its mask.")
    return list(filter(None, found))


def _files(names: list[str], listing: Path, root: Path | None) -> list[Path | None]:
    if root and root.is_dir():
        return [path if (path := root / name.lstrip("/")).is_file() else None for name in names]
    return locate_all(names, listing)
