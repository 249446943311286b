"""The data.yaml of Ultralytics, which Roboflow and CVAT export too. Its `download` script is never run."""

from pathlib import Path
from typing import Any

import yaml

from rewarm.data.darknet.image_lists import images_at
from rewarm.data.detection.base import SPLIT_WORDS, AnnotatedImage, DetectionSet, Findings
from rewarm.data.detection.yolo import with_label_files
from rewarm.errors import DataError, warn
from rewarm.files.text import read_text
from rewarm.model.sources.base import Split


class UltralyticsSet(DetectionSet):
    def __init__(self, path: Path) -> None:
        self.path, self.entries = path, _entries(path)
        if not any(map(self.written, ("train", "test"))):
            raise DataError(f"{path} names no images. Add the lines `train: FOLDER` and `val: FOLDER`.")

    def names(self) -> tuple[str, ...]:
        names = self.entries.get("names") or []
        if isinstance(names, dict):
            if set(names) != set(map(str, range(len(names)))):
                raise DataError(f"{self.path}: the keys of `names` must count from 0 to {len(names) - 1}.")
            names = [names[str(number)] for number in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(each, str) and each for each in names):
            raise DataError(f"{self.path}: `names` is no list of names. Write it as `names: [cat, dog]`.")
        return tuple(names)

    def stated_classes(self) -> int | None:
        count, stated = len(self.names()), self.entries.get("nc") or ""
        if not stated:
            return count or None
        if not (isinstance(stated, str) and stated.isdecimal() and count in (0, int(stated[:9]))):
            raise DataError(f"{self.path}: `nc` does not count the {count} `names`. Make them agree, or remove `nc`.")
        return int(stated[:9])

    def written(self, split: Any) -> list[str]:
        values = (self.entries.get(key) for key in SPLIT_WORDS[split])
        value: Any = next((each for each in values if each and each not in ("null", "~", "None")), [])
        listed = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) for each in listed):
            raise DataError(f"{self.path}: the images to {split} on are no path or list of paths.")
        return [each.replace("\\", "/") for each in listed]

    def has_test_split(self) -> bool:
        """Roboflow names a validation folder even where it exports none."""
        written = self.written("test")
        exists = any(place.exists() for each in written for place in self.places(each))
        if written and not exists:
            warn(f"{self.path}: cannot find {written[0]!r}, so the set counts as having no validation split.")
        return exists

    def read(self, split: Split, classes: int | None, findings: Findings) -> list[AnnotatedImage]:
        written = self.written(split if split == "train" or self.has_test_split() else "train")
        if not written:
            raise DataError(f"{self.path} names no images to {split} on. Add the line `train: FOLDER`.")
        images = [image for each in written for image in images_at(self.find(each), self.path, findings.faults)]
        return with_label_files(images, classes, findings, keypoints="kpt_shape" in self.entries)

    def places(self, written: str) -> list[Path]:
        """Return where a split may be, likeliest first. Roboflow writes "../train" for a folder beside the file."""
        home, root = self.path.parent, Path(str(self.entries.get("path") or ".").replace("\\", "/"))
        roots = [home / root, *([Path.cwd() / root, home / "datasets" / root] if root.parts else []), home]
        forms = [written, written.removeprefix("../")][:: -1 if "roboflow" in self.entries else 1]
        parts = Path(written).parts
        stale = ":" in written or Path(written).is_absolute()
        moved = [home.joinpath(*parts[at:]) for at in range(1, len(parts))] if stale else []
        return list(dict.fromkeys([*(each / form for each in roots for form in forms), *moved]))

    def find(self, written: str) -> Path:
        places = self.places(written)
        found = next((each for each in places if each.exists()), None)
        if found is None:
            looked = "".join(f"\n  {each}" for each in places)
            raise DataError(
                f"{self.path}: cannot find {written!r}. Correct it, or put it in one of these places:{looked}"
            )
        if found not in places[:2]:
            warn(f"{self.path}: {places[0]} does not exist, so {found} is used.")
        return found.resolve() if ".." in found.parts else found


def _entries(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text, so that a class called "no" or "010" keeps its name.
        entries = yaml.load(read_text(path).expandtabs(2), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, cause = f"{path}:{mark.line + 1}" if mark else path, getattr(error, "problem", None) or "it is damaged"
        raise DataError(f"{place} is not valid YAML: {cause}. Correct it.") from None
    return entries if isinstance(entries, dict) else {}
