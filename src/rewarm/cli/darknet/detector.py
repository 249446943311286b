"""`detect`, and `detector test | demo | valid`."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rewarm.api.detection import task_of
from rewarm.api.model import Model, load
from rewarm.cli import detection_sinks as to
from rewarm.cli.darknet.arguments import Arguments
from rewarm.cli.detecting import Search, Sink
from rewarm.cli.output import say, show
from rewarm.data.darknet.image_lists import listed_images, require_no_faults
from rewarm.data.darknet.image_sets import ImageSet
from rewarm.errors import RewarmError
from rewarm.files.atomic import replacing
from rewarm.files.names import read_names
from rewarm.files.outputs import require_replaceable
from rewarm.files.paths import locate
from rewarm.tasks.detection_inputs import Input, inputs_of
from rewarm.tasks.detection_results import Detection, DetectionResult
from rewarm.tasks.video import CAMERA

_TEST_FLAGS = "thresh ext_output out save_labels letter_box"
_DEMO_FLAGS = "thresh ext_output out_filename letter_box c prefix json_file_output benchmark time_limit_sec"
_HIDDEN = "dont_show"
_PREDICTIONS = Path("predictions.jpg")
_VALID_THRESHOLD = 0.001
_COCO_CLASSES = 80
_BENCHMARK_FRAMES = 100


def model_of(arguments: Arguments, first: int, names: Sequence[str] | None) -> Model:
    """The cfg is word number `first`. Without `names`, COCO's are looked for where Darknet keeps them."""
    files = arguments.path(first), arguments.path(first + 1)
    settings = {"hier_thresh": arguments.number("hier", 0.5)} if "hier" in arguments else None
    model = load(*files, labels=names or None, settings=settings)
    found = (
        names is None
        and not model.labels
        and _class_count(model) == _COCO_CLASSES
        and locate("data/coco.names", files[0])
    )
    return load(*files, labels=read_names(found), settings=settings) if found else model


def _class_count(model: Model) -> int:
    return getattr(task_of(model), "classes", 0)


def _options(arguments: Arguments, threshold: float, labels: Sequence[str] = ()) -> dict[str, Any]:
    shown = [at for at, name in enumerate(labels) if not name.startswith(_HIDDEN)]
    return {
        "threshold": arguments.number("thresh", threshold),
        "resize": "letterbox" if "letter_box" in arguments else None,
        "classes": shown if len(shown) < len(labels) else None,
    }


def detect(arguments: Arguments) -> None:
    arguments.expect("CFG WEIGHTS [IMAGE...]", _TEST_FLAGS)
    _on_images(arguments, 0, None)


def test(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS [IMAGE...]", _TEST_FLAGS)
    _on_images(arguments, 1, ImageSet.open(arguments.path(0)).names())


def _on_images(arguments: Arguments, first: int, names: Sequence[str] | None) -> None:
    inputs, model = inputs_of(arguments.words[first + 2 :]), model_of(arguments, first, names)
    with model.on(arguments.device(), arguments.engine) as net, contextlib.ExitStack() as stack:
        search = Search(net, inputs or arguments.images(first + 2), **_options(arguments, 0.25, model.labels))
        sinks: list[Sink] = []
        if len(inputs) <= 1 and not any(each.is_video for each in inputs):
            sinks.append(_save_prediction)
        if "save_labels" in arguments:
            sinks.append(to.label_files(None, inputs))
        if "out" in arguments:
            sinks.append(stack.enter_context(_json_file(arguments, "out")))
        # A program that reads these lines may open the files as soon as it has them.
        search.run([*sinks, lambda found: show("\n".join([_title(found), *_lines(found, arguments)]))])
    search.require_all_read()


def _save_prediction(found: DetectionResult) -> None:
    if found.frame is None:
        found.save(_PREDICTIONS)


def _title(found: DetectionResult) -> str:
    predicted = f"{found.source}: Predicted in {1000 * found.seconds:f} milli-seconds."
    return predicted if found.frame is None else f"Frame {found.frame + 1}:"


def _lines(found: DetectionResult, arguments: Arguments) -> list[str]:
    """Scripts parse these lines, so they keep Darknet's form and order: left to right."""

    def line(each: Detection) -> str:
        x0, y0, x1, y1 = each.box
        place = f"\t(left_x: {x0:4.0f}   top_y: {y0:4.0f}   width: {x1 - x0:4.0f}   height: {y1 - y0:4.0f})"
        return f"{each.label}: {100 * each.score:.0f}%{place * ('ext_output' in arguments)}"

    return [line(each) for each in sorted(found, key=lambda each: each.box[0])]


def _json_file(arguments: Arguments, flag: str) -> contextlib.AbstractContextManager[Sink]:
    def entries(count: int, found: DetectionResult) -> list[str]:
        names = ("center_x", "center_y", "width", "height")
        objects = [
            {
                "class_id": each.index,
                "name": each.label,
                "relative_coordinates": dict(zip(names, to.normalised(found, each), strict=True)),
                "confidence": each.score,
            }
            for each in found
        ]
        return [json.dumps({"frame_id": count + 1, "filename": found.source, "objects": objects})]

    require_replaceable(Path(arguments.flags[flag]), *map(Path, arguments.words))
    return to.json_list(Path(arguments.flags[flag]), entries)


def demo(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS [VIDEO]", _DEMO_FLAGS)
    inputs = inputs_of(arguments.words[3:] or [f"{CAMERA}{arguments.flags.get('c', 0)}"])
    model, limit = (
        model_of(arguments, 1, ImageSet.open(arguments.path(0)).names()),
        arguments.number("time_limit_sec", 0),
    )
    options = _options(arguments, 0.25, model.labels)
    with model.on(arguments.device(), arguments.engine) as net, contextlib.ExitStack() as stack:
        if "benchmark" in arguments:
            with net.stream(inputs, classes=[]) as stream:
                frame = next(stream).draw()
            net.warm_up()
            search = Search(net, _repeated(frame, limit), **options)
        else:
            search = Search(net, inputs, out=arguments.flags.get("out_filename"), **options)
        sinks = [_frame_printer(arguments)]
        if "prefix" in arguments:
            prefix, pace = arguments.flags["prefix"], search.stream.pace
            sinks.append(lambda found: found.save(f"{prefix}_{pace.frames:08d}.jpg"))
        if "json_file_output" in arguments:
            sinks.append(stack.enter_context(_json_file(arguments, "json_file_output")))
        end = time.monotonic() + limit
        search.run(sinks, lambda: limit > 0 and time.monotonic() > end)
    search.require_all_read()


def _repeated(frame: Any, limit: float) -> Iterable[Any]:
    """Darknet's benchmark searches the first frame over and over, so that reading it costs nothing."""
    return itertools.islice(itertools.repeat(frame), None if limit > 0 else _BENCHMARK_FRAMES)


def _frame_printer(arguments: Arguments) -> Sink:
    """Speeds count from the first frame's end, which leaves loading and compiling out."""
    frames, first, latest = 0, 0.0, 0.0

    def write(found: DetectionResult) -> None:
        nonlocal frames, first, latest
        now = time.perf_counter()
        speed = (
            f"FPS:{1 / (now - latest):.1f} \t AVG_FPS:{frames / (now - first):.1f}"
            if frames
            else "FPS:0.0 \t AVG_FPS:0.0"
        )
        lines = [] if "benchmark" in arguments else [_title(found), "Objects:", "", *_lines(found, arguments), ""]
        show("\n".join([*lines, speed]))
        frames, first, latest = frames + 1, first or now, now

    return write


def valid(arguments: Arguments) -> None:
    """Write the validation images' boxes for an outside evaluator: COCO's, or PASCAL VOC's."""
    arguments.expect("DATA CFG WEIGHTS", "out letter_box thresh")
    data, faults = ImageSet.open(arguments.path(0)), list[str]()
    kind = data.entries.get("eval", ("voc", 0))[0]
    if kind not in ("voc", "coco"):
        raise RewarmError(f"{data.place('eval')}: rewarm does not write eval={kind}. Use voc or coco.")
    inputs = [Input(str(each.path), Path(each.path.name)) for each in listed_images(data, "test", faults)]
    require_no_faults(faults, data.path)
    folder, model = Path(data.entries.get("results", ("results", 0))[0]), model_of(arguments, 1, data.names())
    prefix = arguments.flags.get("out", "coco_results" if kind == "coco" else "comp4_det_test_")
    with model.on(arguments.device(), arguments.engine) as net:
        search = Search(net, inputs, **_options(arguments, _VALID_THRESHOLD))
        if kind == "coco":
            results = to.json_list(folder / f"{prefix}.json", to.coco_entries(to.category_ids(model.labels), inputs))
        else:
            results = _voc_files(folder, prefix, model.labels or list(map(str, range(_class_count(model)))))
        with results as sink:
            search.run([sink])
    search.require_all_read()
    say(f"The results are in {folder}")


@contextlib.contextmanager
def _voc_files(folder: Path, prefix: str, labels: Sequence[str]) -> Iterator[Sink]:
    """One file a class, with pixels counted from 1. Files open for each image, as classes may be thousands."""
    names = [re.sub(r"[^\w -]", "_", each) for each in labels]
    if len(set(names)) < len(names):
        names = [f"{name}_{index}" for index, name in enumerate(names)]
    with contextlib.ExitStack() as stack:
        paths = [stack.enter_context(replacing(folder / f"{prefix}{name}.txt", durable=False)) for name in names]
        for path in paths:
            path.touch()

        def write(found: DetectionResult) -> None:
            lines: dict[int, list[str]] = {}
            for each in found:
                edges = " ".join(f"{edge + 1:f}" for edge in each.box)
                lines.setdefault(each.index, []).append(f"{Path(found.source).stem} {each.score:f} {edges}\n")
            for index, own in lines.items():
                with paths[index].open("a", encoding="utf-8") as file:
                    file.writelines(own)

        yield write
