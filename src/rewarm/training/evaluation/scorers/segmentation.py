"""Score a segmentation."""

import numpy as np

from rewarm.data.loader import Batch
from rewarm.model.model import ModelData
from rewarm.model.recipe import MEAN_OUTPUTS
from rewarm.model.tasks.segmentation import MeanIoU
from rewarm.training.evaluation.scores import MeanScorer, Metrics, scorer


class SegmentationScorer(MeanScorer):
    def __init__(self, scoring: MeanIoU, model: ModelData) -> None:
        super().__init__(MEAN_OUTPUTS, model)
        self.scoring = scoring
        self.names = model.labels if len(set(model.labels)) == scoring.classes else range(scoring.classes)
        self.confusion = np.zeros((scoring.classes, scoring.classes), np.int64)

    def add(self, batch: Batch, outputs: dict[str, np.ndarray], count: int) -> None:
        scoring = self.scoring
        super().add(batch, {name: each for name, each in outputs.items() if name != scoring.predicted}, count)
        truth, found = (
            each[:count].ravel().astype(np.intp) for each in (batch[scoring.truth], outputs[scoring.predicted])
        )
        counted = (truth >= 0) & (truth < scoring.classes) & (truth != scoring.ignore)
        pairs = np.bincount(truth[counted] * scoring.classes + found[counted], minlength=self.confusion.size)
        self.confusion += pairs.reshape(self.confusion.shape)

    def result(self) -> Metrics:
        right = self.confusion.diagonal()
        unions = self.confusion.sum(0) + self.confusion.sum(1) - right
        occurring = [at for at in np.flatnonzero(unions) if at != self.scoring.ignore]
        by_class = {f"IoU/{self.names[at]}": float(right[at] / unions[at]) for at in occurring}
        return {
            "mean_iou": sum(by_class.values()) / max(len(by_class), 1),
            "pixel_accuracy": float(right.sum() / max(self.confusion.sum(), 1)),
            **super().result(),
            **by_class,
        }


scorer.register(MeanIoU, SegmentationScorer)
