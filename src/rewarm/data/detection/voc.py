"""PASCAL VOC's XML: one file for each image."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

from rewarm.data.detection.base import SPLIT_WORDS, AnnotatedImage, DetectionSet, Findings, hull, names_in
from rewarm.data.detection.pixels import PixelBox, PixelLabels, annotated_images
from rewarm.files.images import SUFFIXES
from rewarm.files.text import read_lines, read_text
from rewarm.model.sources.base import Split

_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}


class VocSet(DetectionSet):
    """`path` holds both the XML `files` and their images, at any depth."""

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path, self.files = path, files

    @classmethod
    def of_folder(cls, folder: Path) -> "VocSet | None":
        files = sorted(each for each in folder.rglob("*.[xX][mM][lL]") if not _is_hidden(each.relative_to(folder)))
        if not any("<annotation" in (text := read_text(each)) and "<annotations" not in text for each in files[:20]):
            return None
        return cls(folder.parent if folder.name.lower() == "annotations" else folder, files)

    @functools.cached_property
    def documents(self) -> dict[Path, ElementTree.Element | str]:
        """Each file's root, or what is wrong with it."""
        return {each: _parsed(each) for each in self.files}

    def names(self) -> tuple[str, ...]:
        """A names file gives the order; without one it is the alphabet's."""
        roots = [each for each in self.documents.values() if not isinstance(each, str)]
        used = {_text(each, "name") for root in roots for each in root.findall("object")} - {""}
        listed = names_in(self.path)
        if not listed and (labelmap := self.path / "labelmap.txt").is_file():
            listed = tuple(line.partition(":")[0] for _, line in read_lines(labelmap) if not line.startswith("#"))
        kept = [each for each in listed if each in used or each.strip("_").lower() not in ("background", "ignore")]
        return tuple(dict.fromkeys([*kept, *sorted(used)]))

    def own_split(self, split: Split, findings: Findings) -> list[Path] | None:
        """A split is a list in ImageSets/Main, of which a devkit has one for each year, or a folder of its name."""
        lists = sorted(self.path.rglob("ImageSets/Main/*.txt"))
        for word in SPLIT_WORDS[split]:
            if own := [each for each in lists if each.stem.lower() == word]:
                return [file for each in own for file in self.listed(each, findings)]
            if own := [each for each in self.files if word in map(str.lower, each.relative_to(self.path).parts)]:
                return own
        return None

    def listed(self, listing: Path, findings: Findings) -> list[Path]:
        home, known, files = listing.parents[2] / "Annotations", set(self.files), []
        for number, line in read_lines(listing):
            forms = (home / f"{name}.xml" for name in (line, line.split()[0], PureWindowsPath(line).stem))
            if file := next((each for each in forms if each in known), None):
                files.append(file)
            else:
                findings.faults.append(f"{listing}:{number}: cannot find {home / line}.xml.")
        return files

    def has_test_split(self) -> bool:
        return bool(self.own_split("test", Findings()))

    def read(self, split: Split, classes: int | None, findings: Findings) -> list[AnnotatedImage]:
        files = self.own_split(split, findings)
        if not files:
            tested = set(self.own_split("test", Findings()) or ())
            files = [each for each in self.files if each not in tested] or list(self.files)
        numbers = {name: number for number, name in enumerate(self.names()) if number < (classes or number + 1)}
        images, labelled = self.images_by_stem(), []
        for file in files:
            root = self.documents[file]
            if isinstance(root, str):
                findings.faults.append(f"{file}: {root}.")
            elif namesakes := images.get(file.stem) or images.get(PureWindowsPath(_text(root, "filename")).stem):
                image = max(namesakes, key=lambda each: len(set(each.parts) & set(file.parts)))
                labelled.append(_labels(file, root, image, numbers, findings))
            else:
                findings.faults.append(f"{file}: cannot find an image named {file.stem} under {self.path}.")
        if len(files) == len(self.files) and not findings.faults:
            used = {each.path for each in labelled}
            for image in sorted({each for namesakes in images.values() for each in namesakes} - used):
                findings.doubt("image(s) have no XML file and are left out", image.name)
        return annotated_images(labelled, findings)

    def images_by_stem(self) -> dict[str, list[Path]]:
        images: dict[str, list[Path]] = {}
        for folder, _, names in os.walk(self.path, followlinks=True):
            for path in (Path(folder, name) for name in sorted(names)):
                own = path.relative_to(self.path)
                if path.suffix.lower() in SUFFIXES and not _is_hidden(own) and _MASK_FOLDERS.isdisjoint(own.parts):
                    images.setdefault(path.stem, []).append(path)
        return images


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _parsed(file: Path) -> ElementTree.Element | str:
    try:
        root = ElementTree.fromstring(read_text(file).lstrip())
    except ElementTree.ParseError as error:
        return f"it is not valid XML ({error})"
    return root if root.tag == "annotation" else f"it holds <{root.tag}>, not VOC's <annotation>"


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: ElementTree.Element, path: str) -> float:
    return float(_text(element, path).replace(",", "."))


def _labels(
    file: Path, root: ElementTree.Element, image: Path, numbers: dict[str, int], findings: Findings
) -> PixelLabels:
    boxes = []
    for count, each in enumerate(root.findall("object"), 1):
        place, name = f"{file}, object {count}", _text(each, "name")
        if name not in numbers:
            findings.faults.append(f"{place}: the model has no class for its name, {name!r}.")
        elif corners := _corners(each):
            boxes.append(PixelBox(place, corners, numbers[name], False if _text(each, "difficult") == "1" else None))
        else:
            findings.faults.append(f"{place}: it has no <bndbox> of xmin, ymin, xmax and ymax, nor a <polygon>.")
    try:
        size = (_number(root, "size/width"), _number(root, "size/height"))
    except ValueError:
        size = (0, 0)
    return PixelLabels(str(file), image, size, boxes)


def _corners(element: ElementTree.Element) -> list[float]:
    try:
        if element.find("bndbox") is not None:
            return [_number(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
        # Points are <x1>, <y1>, ... or <pt><x>, <y></pt>.
        leaves = [each for polygon in element.findall("polygon") for each in polygon.iter()]
        return hull([_number(each, ".") for each in leaves if each.tag.rstrip("0123456789") in ("x", "y")])
    except ValueError:
        return []
