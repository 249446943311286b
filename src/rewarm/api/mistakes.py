"""Find out where a run's best snapshot goes wrong, for its report. It runs on the CPU, like the report's samples."""

import contextlib
import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from PIL import Image

from rewarm.data.detection.base import AnnotatedImage
from rewarm.data.loader import Batch, Opening, open_sources
from rewarm.files.images import open_image
from rewarm.model.boxes import Detections, corners, iou
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.ops.losses import Accuracy, LabelledOp
from rewarm.model.recipe import Test
from rewarm.model.sources.base import Supplied
from rewarm.model.tasks.yolo import AveragePrecision
from rewarm.report.curves import COLOURS, Chart, Line
from rewarm.report.mistakes import Confusion, Mistakes, Sample
from rewarm.tasks.annotation import Mark, annotated
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.samples import input_pixels
from rewarm.training.evaluation.mean_ap import FALSE, IGNORED, TRUE, precision_at, rates_at
from rewarm.training.evaluation.scorers.detections import DetectionScorer

_MOST_IMAGES, _MOST_SAMPLES = 1000, 10_000  # for a detector and a classifier
_WORST_IMAGES, _WORST_SAMPLES = 4, 12
_SHOWN_SIDE = 620
_GRID = np.linspace(0, 1, 101)


def mistakes_of(model: ModelData, name: str) -> Mistakes | None:
    """Return None unless the model's first test is of a detector or a classifier, on data in files."""
    test = next(iter(model.recipe.stages[-1].tests), None) if model.recipe and model.recipe.stages else None
    if test is None or any(isinstance(each, Supplied) for each in test.sources):
        return None
    if isinstance(test.scoring, AveragePrecision):
        return _of_detector(model, test, DetectionScorer(test.scoring, model), name)
    return _of_classifier(model, test, name)


def _predictions(model: ModelData, test: Test, graph: Graph, most: int) -> Iterator[tuple[Batch, Batch, int]]:
    """Yield each batch with its outputs, and the number of its samples that are new."""
    with (
        contextlib.closing(open_sources(test.sources, Opening())) as loader,
        contextlib.closing(Predictor(replace(model, graph=graph), "cpu")) as predictor,
    ):
        samples = min(loader.size or loader.batch, most)
        for index in range(math.ceil(samples / loader.batch)):
            batch = loader.at(index)
            outputs = predictor.predict({name: batch[name] for name in graph.inputs})
            yield batch, outputs, min(loader.batch, samples - index * loader.batch)


def _remark(name: str, count: int, most: int) -> str:
    return f"by {name}, on {'the first ' * (count == most)}{count:,} test samples"


def _of_detector(model: ModelData, test: Test, scorer: DetectionScorer, name: str) -> Mistakes:
    scoring, pairs, images = scorer.scoring, [], []
    for batch, outputs, count in _predictions(model, test, test.graph, _MOST_IMAGES):
        for image, found in scorer.detections(batch, outputs, count):
            ranking = scorer.add_image(image, found)
            kept = np.flatnonzero((ranking.scores > scoring.confidence) & (ranking.outcomes[:, 0] != IGNORED))
            pairs += _pairs(image, found.take(kept), scoring.overlap)
            counted = ranking.take(kept)
            images.append((counted.count(FALSE), len(image.boxes) - counted.count(TRUE), image, found.take(kept)))
    metrics = scorer.result()
    worst = heapq.nlargest(_WORST_IMAGES, images, key=lambda each: each[0] + each[1])
    where = f"at a threshold of {scoring.confidence:g} and an IoU of {scoring.overlap:g}"
    best = f"highest, {metrics['best_f1']:.3f}, at {metrics['best_threshold']:.2f}"
    return Mistakes(
        f"{_remark(name, len(images), _MOST_IMAGES)}, {where}",
        Confusion.of(np.array(pairs), scorer.name),
        [_side_by_side(scorer, *each) for each in worst if each[0] + each[1]],
        _class_table(scorer, metrics),
        _curves(scorer, metrics["best_threshold"]),
        f"F1 is {metrics['f1']:.3f} at this threshold, and {best}.",
    )


def _pairs(image: AnnotatedImage, found: Detections, least: float) -> list[tuple[int, int]]:
    """Return (true class, predicted class) for each box of either kind. Boxes of one class find each other first."""
    truths, overlap = image.boxes[:, 4].astype(int), iou(found.boxes.clip(0, 1), corners(image.boxes).clip(0, 1))
    partners, free = dict[int, int](), np.ones(len(truths), bool)
    for alike, row in itertools.product((True, False), range(len(overlap))):
        offers = overlap[row] * free * ((truths == found.classes[row]) == alike)
        if row not in partners and offers.max(initial=0) >= least:
            partners[row], free[offers.argmax()] = truths[offers.argmax()], False
    return [(partners.get(row, -1), each) for row, each in enumerate(found.classes)] + [
        (each, -1) for each in truths[free]
    ]


def _side_by_side(scorer: DetectionScorer, false: int, missed: int, image: AnnotatedImage, found: Detections) -> Sample:
    picture = Image.fromarray(open_image(image.path).plain())
    size = [max(round(side * _SHOWN_SIDE / max(picture.size)), 1) for side in picture.size]
    pixels, zoom = np.asarray(picture.resize((size[0], size[1]))), np.tile(size, 2)
    truths = [
        Mark(box * zoom, at, scorer.name(at))
        for box, at in zip(corners(image.boxes), image.boxes[:, 4].astype(int), strict=True)
    ]
    marks = [Mark(box * zoom, at, scorer.name(at), score) for box, score, at in zip(*found, strict=True)]
    return Sample(
        {
            f"{image.path.name}: ground truth": annotated(pixels, truths),
            f"prediction: {false} false, {missed} missed": annotated(pixels, marks),
        }
    )


def _class_table(scorer: DetectionScorer, metrics: dict[str, float]) -> list[list[object]]:
    def row(name: str, average: float | None, right: float, wrong: float, missed: float) -> list[object]:
        rates = (average, right / max(right + wrong, 1), right / max(right + missed, 1))
        return [name, *("" if each is None else f"{each:.3f}" for each in rates), right, wrong, missed]

    title, kinds = f"AP@{scorer.scoring.overlap:g}", ("TP", "FP", "FN")
    names = [key.removeprefix("TP/") for key in metrics if key.startswith("TP/")]
    return [
        ["class", title, "precision", "recall", *kinds],
        row("all", metrics[f"m{title}"], *(sum(metrics[f"{kind}/{name}"] for name in names) for kind in kinds)),
        *(row(name, metrics.get(f"{title}/{name}"), *(metrics[f"{kind}/{name}"] for kind in kinds)) for name in names),
    ]


def _curves(scorer: DetectionScorer, best: float) -> list[Chart]:
    """The commonest classes get a line each."""
    ranking, truths, grid = scorer.tally.ranking(), scorer.tally.truths, _GRID.tolist()
    commonest = sorted(heapq.nlargest(len(COLOURS) - 1, truths, key=truths.__getitem__)) if len(truths) > 1 else []
    groups = [("all", ranking, sum(truths.values()))]
    groups += [(scorer.name(each), ranking.take(ranking.classes == each), truths[each]) for each in commonest]
    trade, f1 = [], []
    for (name, own, count), colour in zip(groups, COLOURS, strict=False):
        trade.append(Line(name, grid, precision_at(_GRID, own.outcomes[:, 0], count).tolist(), colour))
        f1.append(Line(name, grid, rates_at(_GRID, own, count)[2].tolist(), colour))
    precision, recall, _ = rates_at(_GRID, ranking, groups[0][2])
    precision[ranking.scores.max(initial=0) <= _GRID] = np.nan  # nothing is found up there
    both = [Line("precision", grid, precision.tolist()), Line("recall", grid, recall.tolist(), COLOURS[1])]
    marks = [(best, f"best {best:.2f}")]
    return [
        Chart("Precision against recall", trade, fraction="recall"),
        Chart("F1", f1, marks, fraction="threshold"),
        Chart("Precision and recall", both, marks, fraction="threshold"),
    ]


def _of_classifier(model: ModelData, test: Test, name: str) -> Mistakes | None:
    shapes, nodes = test.graph.shapes(), [each for each in test.graph.nodes if isinstance(each.op, LabelledOp)]
    # The last accuracy, since auxiliary heads come first.
    node = max(reversed(nodes), key=lambda each: isinstance(each.op, Accuracy), default=None)
    if node is None or math.prod(shapes[node.inputs[1]]) != shapes[node.inputs[0]][0]:
        return None
    wanted = tuple(each for each in node.inputs[:2] if each not in test.graph.inputs)
    graph = replace(test.graph, outputs=wanted, losses=())
    images = next((name for name, shape in graph.inputs.items() if len(shape) == 4 and shape[1] in (1, 3)), None)

    def named(number: int) -> str:
        return model.labels[number] if number < len(model.labels) else str(number)

    pairs, worst = [], list[tuple[float, str, np.ndarray]]()
    for batch, outputs, count in _predictions(model, test, graph, _MOST_SAMPLES):
        scores, labels = ({**batch, **outputs}[each][:count].reshape(count, -1) for each in node.inputs[:2])
        for row, (label, own) in enumerate(zip(labels[:, 0].astype(int).tolist(), scores, strict=True)):
            if 0 <= label < len(own) and label != getattr(node.op, "ignore", None):
                pairs.append((label, guess := int(own.argmax())))
                if images and guess != label:
                    caption = f"{named(label)}, taken for {named(guess)}"
                    worst.append((own[guess] - own[label], caption, batch[images][row].copy()))
        worst = heapq.nlargest(_WORST_SAMPLES, worst, key=lambda each: each[0])
    samples = [Sample({caption: input_pixels(planes, model.picture)}) for _, caption, planes in worst]
    return (
        Mistakes(_remark(name, len(pairs), _MOST_SAMPLES), Confusion.of(np.array(pairs), named), samples)
        if pairs
        else None
    )
