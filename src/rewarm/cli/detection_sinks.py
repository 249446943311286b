"""Where detections go. Every sink writes as it goes, so memory stays flat however long a video is."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from rewarm.cli.detecting import Input, Sink
from rewarm.cli.output import show
from rewarm.errors import RewarmError
from rewarm.files import animation, images
from rewarm.files.atomic import replacing, write_bytes
from rewarm.files.compression import read_head
from rewarm.tasks import video, video_writing
from rewarm.tasks.detect import Detection
from rewarm.tasks.frames import Frame

Entries = Callable[[int, Frame, list[Detection]], list[dict[str, Any]]]

_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
COCO_IDS = tuple(each for each in range(1, 91) if each not in _UNUSED_COCO_IDS)


def print_table(frame: Frame, found: list[Detection]) -> None:
    place = frame.source if frame.number is None else f"{frame.source} frame {frame.number}"
    rows = (f"\n  {each.score:.3f}  {' '.join(f'{edge:7.1f}' for edge in each.box)}  {each.label}" for each in found)
    show(f"{place}: {len(found)} found{''.join(rows)}")


@contextlib.contextmanager
def json_list(path: Path | None, entries: Entries) -> Iterator[Sink]:
    """Write one JSON list to a file or to standard output. `entries` is told the frame's count from 0."""
    # Labels, lists and names reach a run by many ways. None of them is JSON, and earlier results always are.
    if path and path.is_file() and read_head(path, 64).lstrip()[:2] not in (b"", b"[]", b"[{", b"[\n", b"[\r"):
        raise RewarmError(f"{path} exists and holds no earlier results, so it would be lost. Choose another path.")
    with contextlib.ExitStack() as stack:
        file: TextIO = stack.enter_context(stack.enter_context(replacing(path)).open("w")) if path else sys.stdout
        frames = written = 0

        def write(frame: Frame, found: list[Detection]) -> None:
            nonlocal frames, written
            for entry in entries(frames, frame, found):
                file.write(f"{',' if written else '['}\n{json.dumps(entry)}")
                written += 1
            frames += 1

        stop = None
        try:
            yield write
        except KeyboardInterrupt as error:
            if not written:
                raise
            stop = error
        file.write("\n]\n" if written else "[]\n")
    if stop:
        raise stop


def plain_entries(_: int, frame: Frame, found: list[Detection]) -> list[dict[str, Any]]:
    height, width = frame.image.pixels.shape[:2]
    place = {"input": frame.source} | ({} if frame.number is None else {"frame": frame.number})
    return [place | {"width": width, "height": height, "detections": [vars(each) for each in found]}]


def coco_entries(category_ids: Sequence[int]) -> Entries:
    """An image's id is the number that its name ends with, and otherwise its place in the run, from 0."""

    def entries(count: int, frame: Frame, found: list[Detection]) -> list[dict[str, Any]]:
        digits = re.search(r"[0-9]{1,18}$", frame.name.stem) if frame.number is None else None
        return [
            {
                "image_id": int(digits[0]) if digits else count,
                "file_name": frame.name.as_posix(),
                "category_id": category_ids[each.index] if category_ids else each.index,
                "bbox": [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)],
                "score": round(each.score, 5),
            }
            for each in found
            for x0, y0, x1, y1 in [each.box]
        ]

    return entries


def category_ids(labels: Sequence[str]) -> Sequence[int]:
    """COCO numbers its 80 classes with gaps."""
    return COCO_IDS if len(labels) == len(COCO_IDS) and (labels[0], labels[-1]) == ("person", "toothbrush") else ()


def shares(frame: Frame, detection: Detection) -> tuple[float, float, float, float]:
    """Return the centre and size, as shares of the image."""
    (height, width), (x0, y0, x1, y1) = frame.image.pixels.shape[:2], detection.box
    return (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height


def label_files(folder: Path | None, inputs: Sequence[Input]) -> Sink:
    """Write Darknet label files under `folder`, or beside the images. An image's own labels are never replaced."""
    from rewarm.data.detection.yolo import label_file

    def target(source: str, name: Path) -> Path:
        return (folder / name if folder else Path(source)).with_suffix(".txt")

    targets = [target(each.source, each.name) for each in inputs]
    _require_apart(inputs, targets)
    for each, path in zip(inputs, targets, strict=True):
        if not each.is_video and path.exists() and (own := label_file(Path(each.source))) and path.samefile(own):
            raise RewarmError(f"{path} holds the labels of {each.source}, which would be lost. Use another folder.")

    def write(frame: Frame, found: list[Detection]) -> None:
        path = target(frame.source, frame.name)
        path = path if frame.number is None else path.with_stem(f"{path.stem}_{frame.number:06d}")
        lines = (f"{each.index} {' '.join(f'{value:.6f}' for value in shares(frame, each))}\n" for each in found)
        write_bytes(path, "".join(lines).encode(), durable=False)

    return write


@contextlib.contextmanager
def annotated_files(out: Path, inputs: Sequence[Input]) -> Iterator[Sink]:
    """`out` is an image or a video for one input, or a folder."""
    from rewarm.tasks.annotation import annotated

    targets = dict(zip((each.source for each in inputs), _annotated_targets(out, inputs), strict=True))
    with contextlib.ExitStack() as open_video:
        append: video_writing.Append

        def write(frame: Frame, found: list[Detection]) -> None:
            nonlocal append
            image = images.DecodedImage(annotated(frame.image.plain(), found))
            if frame.clip is None or frame.timed is None:
                return images.save_image(targets[frame.source], image)
            if frame.number == 0:
                open_video.close()
                append = open_video.enter_context(video_writing.video_writer(targets[frame.source], frame.clip))
            return append(replace(frame.timed, image=image))

        yield write


def _annotated_targets(out: Path, inputs: Sequence[Input]) -> list[Path]:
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
    _require_apart(inputs, targets)
    return targets


def _writable_name(given: Input) -> Path:
    if given.is_video:
        return given.name if given.name.suffix.lower() in animation.KINDS else given.name.with_suffix(".mp4")
    return given.name if given.name.suffix.lower() in images.SUFFIXES else given.name.with_suffix(".png")


def _require_apart(inputs: Sequence[Input], targets: Sequence[Path]) -> None:
    sources, writers = {Path(each.source).resolve() for each in inputs}, dict[Path, str]()
    for given, target in zip(inputs, map(Path.resolve, targets), strict=True):
        if target in sources:
            raise RewarmError(f"{target} is also an input, and would be lost. Choose another output path.")
        if (first := writers.setdefault(target, given.source)) != given.source:
            raise RewarmError(f"{first} and {given.source} would both go to {target}. Rename one, or run them apart.")
