"""Write each input again, with its boxes drawn."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewarm.errors import RewarmError
from rewarm.files import animation, images
from rewarm.files.animation import TimedImage
from rewarm.files.outputs import require_all_replaceable
from rewarm.tasks import video, video_writing
from rewarm.tasks.detection_inputs import Input


class AnnotatedFiles(contextlib.ExitStack):
    """`out` is an image or a video for one input, or a folder. Leaving the `with` block finishes the last video."""

    def __init__(self, out: Path, inputs: Sequence[Input]) -> None:
        super().__init__()
        self.targets = dict(zip((each.source for each in inputs), _targets(out, inputs), strict=True))
        self.clip: video.Clip | None = None

    def write(self, source: str, pixels: np.ndarray, clip: video.Clip | None, timed: TimedImage | None) -> None:
        image = images.DecodedImage(pixels)
        if clip is None or timed is None:
            return images.save_image(self.targets[source], image)
        if clip is not self.clip:
            self.close()
            self.clip, self.append = clip, self.enter_context(video_writing.video_writer(self.targets[source], clip))
        return self.append(replace(timed, image=image))


def _targets(out: Path, inputs: Sequence[Input]) -> list[Path]:
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix in images.SUFFIXES | video.SUFFIXES:
        if len(inputs) != 1:
            raise RewarmError(f"{out} is one file, and there are {len(inputs)} inputs. Give a folder.")
        if suffix not in (video_writing.SUFFIXES if inputs[0].is_video else images.SUFFIXES):
            kind, fitting = ("video", ".mp4") if inputs[0].is_video else ("image", ".jpg")
            raise RewarmError(f"{out} cannot hold the {kind} {inputs[0].source}. Name a {fitting} file or a folder.")
        targets = [out]
    else:
        targets = [out / _writable_name(each) for each in inputs]
    require_apart(inputs, targets)
    return targets


def _writable_name(given: Input) -> Path:
    if given.is_video:
        return given.name if given.name.suffix.lower() in animation.KINDS else given.name.with_suffix(".mp4")
    return given.name if given.name.suffix.lower() in images.SUFFIXES else given.name.with_suffix(".png")


def require_apart(inputs: Sequence[Input], targets: Sequence[Path]) -> None:
    require_all_replaceable(targets, (Path(each.source) for each in inputs))
    writers: dict[Path, str] = {}
    for given, target in zip(inputs, map(Path.resolve, targets), strict=True):
        if (first := writers.setdefault(target, given.source)) != given.source:
            raise RewarmError(f"{first} and {given.source} would both go to {target}. Rename one, or run them apart.")
