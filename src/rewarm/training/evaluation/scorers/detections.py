"""Score a detector."""

import numpy as np

from rewarm.data.loader import Batch
from rewarm.errors import DataError
from rewarm.model.boxes import corners, nms
from rewarm.model.model import ModelData
from rewarm.model.tasks.yolo import AveragePrecision
from rewarm.model.yolo_decoding import decode
from rewarm.training.evaluation.mean_ap import OVERLAPS, MeanAP
from rewarm.training.evaluation.scores import Metrics, Scorer, scorer

_MAX_BOXES = 100  # of a class in an image, as in COCO


class DetectionScorer(Scorer):
    """Means are over the classes that have ground truth."""

    def __init__(self, scoring: AveragePrecision, model: ModelData) -> None:
        self.scoring, self.labels = scoring, model.labels
        self.tally = MeanAP(scoring.task.classes, np.array([scoring.overlap, *OVERLAPS]))

    def add(self, batch: Batch, outputs: dict[str, np.ndarray], count: int) -> None:
        scoring, task = self.scoring, self.scoring.task
        for sample, truths in enumerate(batch["boxes"][:count]):
            own = {name: each[sample] for name, each in outputs.items()}
            found = decode(task, own, batch["data"].shape, scoring.threshold).within(batch["frame"][sample])
            # A crowd must not be capped below its size.
            found = found.take(nms(found, scoring.nms, task.distance_power, max(_MAX_BOXES, 2 * len(truths))))
            found = found._replace(boxes=found.boxes.clip(0, 1))
            self.tally.add(found, corners(truths).clip(0, 1), truths[:, 4].astype(np.intp))

    def result(self) -> Metrics:
        precisions, labels = self.tally.precisions(), self.labels
        if not precisions:
            raise DataError("The test images hold no boxes, so there is no precision. Check their label files.")
        mean = np.mean(list(precisions.values()), 0)
        distinct = len(set(labels)) == self.scoring.task.classes
        name = f"AP@{self.scoring.overlap:g}"
        by_class = {f"{name}/{labels[at] if distinct else at}": float(each[0]) for at, each in precisions.items()}
        return {f"m{name}": float(mean[0]), "mAP@0.5:0.95": float(mean[1:].mean()), **by_class}


scorer.register(AveragePrecision, DetectionScorer)
