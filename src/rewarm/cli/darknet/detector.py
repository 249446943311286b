"""`detect`, and `detector test | demo | valid`."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewarm.api.model import load
from rewarm.cli import detection_sinks as to
from rewarm.cli.darknet.arguments import Arguments
from rewarm.cli.detecting import Input, Sink, detect_all, inputs_of, require_all_read
from rewarm.cli.output import say, show
from rewarm.data.darknet.image_lists import listed_images, require_no_faults
from rewarm.data.darknet.image_sets import ImageSet, read_names
from rewarm.errors import RewarmError
from rewarm.files.atomic import replacing
from rewarm.files.paths import locate, require_distinct
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.tasks.detect import Detection, Detector
from rewarm.tasks.frames import Frame
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.video import CAMERA

# -hier acts on class trees alone, which are refused when the cfg is read.
_TEST_FLAGS = "thresh hier ext_output out save_labels letter_box"
_VALID_THRESHOLD = 0.001
_COCO_CLASSES = 80


@contextlib.contextmanager
def _detector(arguments: Arguments, first: int, names: Sequence[str] | None, threshold: float) -> Iterator[Detector]:
    """The cfg is word number `first`. Without `names`, COCO's are looked for where Darknet keeps them."""
    definition = arguments.path(first)
    model = load(definition, arguments.path(first + 1), labels=names or None)._data
    is_coco = isinstance(model.task, YoloDetections) and model.task.classes == _COCO_CLASSES
    if names is None and is_coco and not model.labels and (found := locate("data/coco.names", definition)):
        model = replace(model, labels=read_names(found))
    resize = "letterbox" if "letter_box" in arguments else None
    with contextlib.closing(Predictor(model, arguments.device(), arguments.engine)) as predictor:
        yield Detector(predictor, arguments.number("thresh", threshold), resize=resize)


def detect(arguments: Arguments) -> None:
    arguments.expect("CFG WEIGHTS [IMAGE...]", _TEST_FLAGS)
    _on_images(arguments, 0, None)


def test(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS [IMAGE...]", _TEST_FLAGS)
    _on_images(arguments, 1, ImageSet.open(arguments.path(0)).names())


def _on_images(arguments: Arguments, first: int, names: Sequence[str] | None) -> None:
    inputs = inputs_of(arguments.images(first + 2))
    with _detector(arguments, first, names, 0.25) as detector, contextlib.ExitStack() as stack:
        sinks = [_printer("ext_output" in arguments)]
        if len(inputs) == 1 and not inputs[0].is_video:
            sinks.append(stack.enter_context(to.annotated_files(Path("predictions.jpg"), inputs)))
        if "save_labels" in arguments:
            sinks.append(to.label_files(None, inputs))
        if "out" in arguments:
            out = Path(arguments.flags["out"])
            require_distinct(out, *map(Path, arguments.words))
            sinks.append(stack.enter_context(to.json_list(out, _darknet_entries)))
        unreadable = detect_all(detector, inputs, sinks)
    require_all_read(unreadable)


def demo(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS [VIDEO]", "thresh hier ext_output out_filename letter_box c")
    inputs = inputs_of(arguments.words[3:] or [f"{CAMERA}{arguments.flags.get('c', 0)}"])
    names = ImageSet.open(arguments.path(0)).names()
    with _detector(arguments, 1, names, 0.25) as detector, contextlib.ExitStack() as stack:
        sinks = [_printer("ext_output" in arguments)]
        if "out_filename" in arguments:
            sinks.append(stack.enter_context(to.annotated_files(Path(arguments.flags["out_filename"]), inputs)))
        unreadable = detect_all(detector, inputs, sinks)
    require_all_read(unreadable)


def _printer(extended: bool) -> Sink:
    """Scripts parse these lines, so they keep Darknet's form and order: left to right."""

    def line(found: Detection) -> str:
        x0, y0, x1, y1 = found.box
        place = f"\t(left_x: {x0:4.0f}   top_y: {y0:4.0f}   width: {x1 - x0:4.0f}   height: {y1 - y0:4.0f})"
        return f"{found.label}: {100 * found.score:.0f}%{place * extended}"

    def write(frame: Frame, found: list[Detection]) -> None:
        title = f"{frame.source}:" if frame.number is None else f"Frame {frame.number + 1}:"
        show("\n".join([title, *map(line, sorted(found, key=lambda each: each.box[0]))]))

    return write


def _darknet_entries(count: int, frame: Frame, found: list[Detection]) -> list[dict[str, Any]]:
    names = ("center_x", "center_y", "width", "height")
    objects = [
        {
            "class_id": each.index,
            "name": each.label,
            "relative_coordinates": dict(zip(names, to.shares(frame, each), strict=True)),
            "confidence": each.score,
        }
        for each in found
    ]
    return [{"frame_id": count + 1, "filename": frame.source, "objects": objects}]


def valid(arguments: Arguments) -> None:
    """Write the validation images' boxes for an outside evaluator: COCO's, or PASCAL VOC's."""
    arguments.expect("DATA CFG WEIGHTS", "out letter_box thresh")
    data, faults = ImageSet.open(arguments.path(0)), list[str]()
    kind = data.entries.get("eval", ("voc", 0))[0]
    if kind not in ("voc", "coco"):
        raise RewarmError(f"{data.place('eval')}: rewarm does not write eval={kind}. Use voc or coco.")
    inputs = [Input(str(each.path), Path(each.path.name)) for each in listed_images(data, "test", faults)]
    require_no_faults(faults, data.path)
    folder = Path(data.entries.get("results", ("results", 0))[0])
    prefix = arguments.flags.get("out", "coco_results" if kind == "coco" else "comp4_det_test_")
    with _detector(arguments, 1, data.names(), _VALID_THRESHOLD) as detector:
        entries = to.coco_entries(to.category_ids(detector.labels))
        results = (
            to.json_list(folder / f"{prefix}.json", entries) if kind == "coco" else _voc_files(folder, prefix, detector)
        )
        with results as sink:
            unreadable = detect_all(detector, inputs, [sink])
    require_all_read(unreadable)
    say(f"The results are in {folder}")


@contextlib.contextmanager
def _voc_files(folder: Path, prefix: str, detector: Detector) -> Iterator[Sink]:
    """One file a class, with pixels counted from 1. Files open for each image, as classes may be thousands."""
    classes = detector.task.classes if isinstance(detector.task, YoloDetections) else len(detector.labels)
    names = [re.sub(r"[^\w -]", "_", detector.label(index)) for index in range(classes)]
    if len(set(names)) < classes:
        names = [f"{name}_{index}" for index, name in enumerate(names)]
    with contextlib.ExitStack() as stack:
        paths = [stack.enter_context(replacing(folder / f"{prefix}{name}.txt", durable=False)) for name in names]
        for path in paths:
            path.touch()

        def write(frame: Frame, found: list[Detection]) -> None:
            lines: dict[int, list[str]] = {}
            for each in found:
                edges = " ".join(f"{edge + 1:f}" for edge in each.box)
                lines.setdefault(each.index, []).append(f"{frame.name.stem} {each.score:f} {edges}\n")
            for index, own in lines.items():
                with paths[index].open("a", encoding="utf-8") as file:
                    file.writelines(own)

        yield write
