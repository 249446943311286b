"""Where detections go. Every sink writes as it goes, so memory stays flat however long a video is."""

import contextlib
import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from rewarm.cli.detecting import Sink
from rewarm.cli.output import show
from rewarm.errors import RewarmError
from rewarm.files.atomic import replacing, write_bytes
from rewarm.files.compression import read_head
from rewarm.tasks.annotated_files import require_apart
from rewarm.tasks.detection_inputs import Input
from rewarm.tasks.detection_results import Detection, DetectionResult

Entries = Callable[[int, DetectionResult], list[str]]

_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
COCO_IDS = tuple(each for each in range(1, 91) if each not in _UNUSED_COCO_IDS)


def print_table(found: DetectionResult) -> None:
    place = found.source if found.frame is None else f"{found.source} frame {found.frame}"
    rows = (f"\n  {each.score:.3f}  {' '.join(f'{edge:7.1f}' for edge in each.box)}  {each.label}" for each in found)
    show(f"{place}: {len(found)} found{''.join(rows)}")


@contextlib.contextmanager
def json_list(path: Path | None, entries: Entries) -> Iterator[Sink]:
    """Write one JSON list to a file or to standard output. `entries` makes JSON of a frame, given its count from 0."""
    # Labels, lists and names reach a run by many ways. None of them is JSON, and earlier results always are.
    if path and path.is_file() and read_head(path, 64).lstrip()[:2] not in (b"", b"[]", b"[{", b"[\n", b"[\r"):
        raise RewarmError(f"{path} exists and holds no earlier results, so it would be lost. Choose another path.")
    with contextlib.ExitStack() as stack:
        file: TextIO = stack.enter_context(stack.enter_context(replacing(path)).open("w")) if path else sys.stdout
        frames = written = 0

        def write(found: DetectionResult) -> None:
            nonlocal frames, written
            for entry in entries(frames, found):
                file.write(f"{',' if written else '['}\n{entry}")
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


@contextlib.contextmanager
def csv_file(path: Path) -> Iterator[Sink]:
    header = DetectionResult().to_csv()
    if path.is_file() and not header.encode().startswith(read_head(path, len(header))):
        raise RewarmError(f"{path} exists and holds no earlier results, so it would be lost. Choose another path.")
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(header)
        yield lambda found: file.writelines([found.to_csv(header=False)])


def coco_entries(category_ids: Sequence[int], inputs: Sequence[Input]) -> Entries:
    """An image's id is the number that its name ends with, and otherwise its place in the run, from 0."""
    names = {each.source: each.name for each in inputs}

    def entries(count: int, found: DetectionResult) -> list[str]:
        digits = re.search(r"[0-9]{1,18}$", names[found.source].stem) if found.frame is None else None
        image = {"image_id": int(digits[0]) if digits else count, "file_name": names[found.source].as_posix()}
        boxes = (
            {
                "category_id": category_ids[each.index] if category_ids else each.index,
                "bbox": [round(value, 2) for value in (x0, y0, x1 - x0, y1 - y0)],
                "score": round(each.score, 5),
            }
            for each in found
            for x0, y0, x1, y1 in [each.box]
        )
        return [json.dumps(image | each) for each in boxes]

    return entries


def category_ids(labels: Sequence[str]) -> Sequence[int]:
    """COCO numbers its 80 classes with gaps."""
    return COCO_IDS if len(labels) == len(COCO_IDS) and (labels[0], labels[-1]) == ("person", "toothbrush") else ()


def normalised(found: DetectionResult, detection: Detection) -> tuple[float, float, float, float]:
    """Return the centre and size, in normalised coordinates."""
    height, width, (x0, y0, x1, y1) = found.height, found.width, detection.box
    return (x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height


def label_files(folder: Path | None, inputs: Sequence[Input]) -> Sink:
    """Write Darknet label files under `folder`, or beside the images. An image's own labels are never replaced."""
    from rewarm.data.detection.yolo import label_file

    targets: dict[str, Path] = {}

    def admit(inputs: Sequence[Input]) -> None:
        paths = [(folder / each.name if folder else Path(each.source)).with_suffix(".txt") for each in inputs]
        require_apart(inputs, paths)
        for each, path in zip(inputs, paths, strict=True):
            if not each.is_video and path.exists() and (own := label_file(Path(each.source))) and path.samefile(own):
                raise RewarmError(f"{path} holds the labels of {each.source}, which would be lost. Use another folder.")
            targets[each.source] = path

    def write(found: DetectionResult) -> None:
        if found.source not in targets:  # it came through a pipe
            admit([Input(found.source, Path(Path(found.source).name))])
        path = targets[found.source]
        path = path if found.frame is None else path.with_stem(f"{path.stem}_{found.frame:06d}")
        lines = (f"{each.index} {' '.join(f'{value:.6f}' for value in normalised(found, each))}\n" for each in found)
        write_bytes(path, "".join(lines).encode(), durable=False)

    admit(inputs)
    return write
