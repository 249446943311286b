"""`detector map | recall` and `classifier valid`. Other tools parse these lines, so they keep Darknet's form."""

from typing import Any

from rewarm.api.detection import proposals, task_of
from rewarm.api.evaluation import evaluate
from rewarm.api.model import load
from rewarm.cli.darknet.arguments import Arguments
from rewarm.cli.output import say, show
from rewarm.data.detection.splits import read_split
from rewarm.errors import RewarmError, warn
from rewarm.model.boxes import corners, iou

_RECALL_THRESHOLD, _RECALL_NMS, _RECALL_IOU = 0.001, 0.4, 0.5


def map_settings(arguments: Arguments) -> dict[str, Any]:
    """Return the settings that the flags for scoring stand for."""
    numbers = {"iou_thresh": "map_iou", "thresh": "map_threshold", "points": "map_points"}
    settings = {setting: arguments.number(flag, 0) for flag, setting in numbers.items() if flag in arguments}
    return settings | ({"letter_box": 1} if "letter_box" in arguments else {})


def _scores(arguments: Arguments, **settings: Any) -> dict[str, Any]:
    placed: dict[str, Any] = {"device": arguments.device(), "engine": arguments.engine}
    return evaluate(arguments.path(1), arguments.path(2), data=arguments.path(0), settings=settings, **placed)


def mean_precision(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS", "points iou_thresh thresh letter_box")
    overlap, points = arguments.number("iou_thresh", 0.5), arguments.whole("points", 0, least=0)
    scores = _scores(arguments, **{"map_rule": "darknet", "map_points": 0, **map_settings(arguments)})
    if "mAP@0.5:0.95" not in scores:
        raise RewarmError(f"{arguments.path(1)} is not a detector. Use `classifier valid`.")
    names = [key.removeprefix("TP/") for key in scores if key.startswith("TP/")]
    right, wrong, missed = (sum(scores[f"{kind}/{name}"] for name in names) for kind in ("TP", "FP", "FN"))
    if absent := [name for name in names if f"AP@{overlap:g}/{name}" not in scores]:
        warn(f"{len(absent)} class(es) have no ground truth, such as {absent[0]}. As in Darknet, each counts as 0.")
    show(f"\n detections_count = {scores['detections']}, unique_truth_count = {right + missed}  ")
    for number, name in enumerate(names):
        counts = f"(TP = {scores[f'TP/{name}']}, FP = {scores[f'FP/{name}']}) "
        average = 100 * scores.get(f"AP@{overlap:g}/{name}", 0)
        show(f"class_id = {number}, name = {name}, ap = {average:.2f}%   \t {counts}")
    start = f" for conf_thresh = {arguments.number('thresh', 0.25):.2f}"
    rates = f"precision = {scores['precision']:.2f}, recall = {scores['recall']:.2f}, F1-score = {scores['f1']:.2f}"
    show(f"\n{start}, {rates} ")
    show(f"{start}, TP = {right}, FP = {wrong}, FN = {missed}, average IoU = {100 * scores['IoU']:.2f} % ")
    used = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    show(f"\n IoU threshold = {100 * overlap:2.0f} %, used {used} ")
    for name, key in ((f"mAP@{overlap:.2f}", f"mAP@{overlap:g}"), ("mAP@0.50:0.95", "mAP@0.5:0.95")):
        show(f" mean average precision ({name}) = {scores[key]:f}, or {100 * scores[key]:.2f} % ")


def recall(arguments: Arguments) -> None:
    """After each image, the part of the ground truth so far that a box of any class covers."""
    arguments.expect("DATA CFG WEIGHTS")
    model = load(arguments.path(1), arguments.path(2))
    images = read_split(arguments.path(0), "test", getattr(task_of(model), "classes", None))
    boxes = truths = right = overlaps = 0
    with model.on(arguments.device(), arguments.engine) as net:
        say(f"Running on {net.placement}")
        for number, image in enumerate(images):
            found = proposals(net, image.path, _RECALL_THRESHOLD, _RECALL_NMS)
            best = iou(corners(image.boxes), found).max(1, initial=0)
            boxes, truths, right = boxes + len(found), truths + len(best), right + int((best > _RECALL_IOU).sum())
            overlaps += best.sum()
            rates = f"IOU: {100 * overlaps / max(truths, 1):.2f}%\tRecall:{100 * right / max(truths, 1):.2f}%"
            say(f"{number:5d} {right:5d} {truths:5d}\tRPs/Img: {boxes / (number + 1):.2f}\t{rates}")


def accuracy(arguments: Arguments) -> None:
    arguments.expect("DATA CFG WEIGHTS")
    scores = _scores(arguments).items()
    show(", ".join(f"{name.replace('accuracy', 'top-1').replace('top-', 'top ')}: {each:f}" for name, each in scores))
