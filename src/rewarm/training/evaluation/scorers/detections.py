"""Score a detector."""

from collections.abc import Iterator

import numpy as np

from rewarm.data.detection.base import AnnotatedImage
from rewarm.data.loader import Batch
from rewarm.errors import DataError
from rewarm.model.boxes import Detections, corners, nms
from rewarm.model.detections import candidates, distance_power, labels_by_number
from rewarm.model.model import ModelData
from rewarm.model.tasks.yolo import AveragePrecision
from rewarm.training.evaluation.mean_ap import COCO_IOUS, FALSE, TRUE, MeanAP, Ranking, best_threshold, rates_at
from rewarm.training.evaluation.scores import Metrics, Scorer, scorer

_MAX_BOXES = 100  # of a class in an image, as in COCO


class DetectionScorer(Scorer):
    """A batch has the "data", an `AnnotatedImage` for each sample in "annotated", and perhaps each one's "frame"."""

    def __init__(self, scoring: AveragePrecision, model: ModelData) -> None:
        self.scoring, self.labels = scoring, labels_by_number(model)
        self.as_darknet = scoring.rule == "darknet"
        self.tally = MeanAP(np.array([scoring.overlap, *COCO_IOUS]), voc_rule=scoring.rule != "coco")
        # Darknet counts at a threshold in another order than it averages in.
        self.counted = MeanAP(self.tally.levels[:1], voc_rule=True) if self.as_darknet else self.tally

    def add(self, batch: Batch, outputs: dict[str, np.ndarray], count: int) -> None:
        for image, found in self.detections(batch, outputs, count):
            self.add_image(image, found)

    def detections(
        self, batch: Batch, outputs: dict[str, np.ndarray], count: int
    ) -> Iterator[tuple[AnnotatedImage, Detections]]:
        scoring = self.scoring
        for sample, image in enumerate(batch["annotated"][:count]):
            found = candidates(scoring.task, outputs, sample, batch["data"].shape, scoring.threshold)
            found = found.within(batch["frame"][sample]) if "frame" in batch else found
            # A crowd must not be capped below its size.
            most = None if self.as_darknet else max(_MAX_BOXES, 2 * len(image.boxes))
            rows = nms(found, scoring.nms, distance_power(scoring.task), most)
            yield image, found.take(in_darknet_order(found, rows) if self.as_darknet else rows)

    def add_image(self, image: AnnotatedImage, found: Detections) -> Ranking:
        boxes, classes = corners(image.boxes), image.boxes[:, 4].astype(np.intp)
        if self.as_darknet:
            self.tally.add(found.take(np.argsort(-found.scores, kind="stable")), boxes, classes, image.ignored)
        else:
            found, boxes = found._replace(boxes=found.boxes.clip(0, 1)), boxes.clip(0, 1)
        return self.counted.add(found, boxes, classes, image.ignored)

    def name(self, number: int) -> str:
        distinct = number < len(self.labels) == len(set(self.labels))
        return self.labels[number] if distinct else str(number)

    def result(self) -> Metrics:
        if not self.tally.truths:
            raise DataError("The test images hold no boxes, so there is no precision. Check their label files.")
        precisions, ranking = self.tally.precisions(self.scoring.points), self.counted.ranking()
        classes = getattr(self.scoring.task, "classes", 0) if self.as_darknet else len(precisions)
        mean, truths = np.sum(list(precisions.values()), 0) / classes, sum(self.tally.truths.values())
        title, rates = f"AP@{self.scoring.overlap:g}", rates_at(np.array([self.scoring.confidence]), ranking, truths)
        return {
            f"m{title}": float(mean[0]),
            "mAP@0.5:0.95": float(mean[1:].mean()),
            **{name: each.item() for name, each in zip(("precision", "recall", "f1"), rates, strict=True)},
            **dict(zip(("best_threshold", "best_f1"), best_threshold(ranking, truths), strict=True)),
            **{f"{title}/{self.name(at)}": float(each[0]) for at, each in precisions.items()},
            **self.counts(ranking),
        }

    def counts(self, ranking: Ranking) -> Metrics:
        kept, counts = ranking.take(ranking.scores > self.scoring.confidence), dict[str, float]()
        every = range(getattr(self.scoring.task, "classes", 0) if self.as_darknet else 0)
        for number in sorted({*every, *self.tally.truths, *kept.classes.tolist()}):
            own, name = kept.take(kept.classes == number), self.name(number)
            counts |= {f"TP/{name}": own.count(TRUE), f"FP/{name}": own.count(FALSE)}
            counts[f"FN/{name}"] = self.tally.truths.get(number, 0) - own.count(TRUE)
        if self.as_darknet:
            counts |= {"detections": len(ranking.scores), "IoU": float(kept.ious.sum()) / max(len(kept.ious), 1)}
        return counts


def in_darknet_order(found: Detections, rows: np.ndarray) -> np.ndarray:
    """Darknet's NMS sorts the boxes by each class in turn, which leaves them by the last class's score first."""
    if not len(rows):
        return rows
    entries = np.unique(found.boxes, axis=0, return_inverse=True)[1].ravel()
    scores = np.zeros((found.classes.max() + 1, entries.max() + 1), np.float32)
    scores[found.classes, entries] = found.scores
    return rows[np.lexsort(-scores[:, entries[rows]])]


scorer.register(AveragePrecision, DetectionScorer)
