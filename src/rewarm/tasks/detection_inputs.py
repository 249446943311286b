"""What a detector is given: images, folders, lists, videos, streams and cameras."""

import contextlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rewarm.errors import DataError
from rewarm.files import images
from rewarm.files.animation import is_animation
from rewarm.files.content import Kind, recognise
from rewarm.files.listing import STANDARD_INPUT, images_named, is_list
from rewarm.files.paths import PathLike, existing
from rewarm.tasks import video

_ENDLESS = 10**6  # frames to expect of a stream


@dataclass(frozen=True)
class Input:
    """An image, or a video or an animation. `name` is the relative path that its results are saved under."""

    source: str
    name: Path
    is_video: bool = False

    def length(self) -> int:
        if not self.is_video:
            return 1
        if video.is_live(self.source):
            return _ENDLESS
        with contextlib.suppress(DataError), contextlib.closing(video.open_clip(self.source)) as clip:
            return clip.length
        return 1  # its fault is reported when its turn comes


def inputs_of(arguments: Iterable[PathLike | Input]) -> list[Input]:
    """Each argument is an image, a video, a folder, a list of images, a URL or camera:N."""
    return [each for given in arguments for each in ([given] if isinstance(given, Input) else _of(os.fspath(given)))]


def _of(argument: str) -> list[Input]:
    if video.is_live(argument):
        return [Input(argument, Path("stream"), is_video=True)]
    if argument == STANDARD_INPUT or not (path := existing(argument)).is_file() or is_list(path):
        return [Input(str(each.path), each.name, is_animation(each.path)) for each in images_named(argument)]
    if path.suffix.lower() in images.SUFFIXES or images.is_image(path):
        return [Input(str(path), Path(path.name), is_animation(path))]
    kind = recognise(path)
    if kind in (Kind.DARKNET_WEIGHTS, Kind.SNAPSHOT, Kind.PROTOBUF) and path.suffix.lower() not in video.SUFFIXES:
        raise DataError(f"{path} is {kind.value}, not an image or a video. Pass weights as --weights FILE.")
    return [Input(str(path), Path(path.name), is_video=True)]
