"""Average precision as COCO defines it: ten IoU thresholds from 0.5 to 0.95, and 101 points of recall."""

import numpy as np

from rewarm.model.boxes import Detections, iou

OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)


class MeanAP:
    """Collects, image by image, which boxes match the ground truth."""

    def __init__(self, classes: int, levels: np.ndarray = OVERLAPS) -> None:
        self.levels = levels
        self.truths = np.zeros(classes, np.int64)
        self.scores = [np.empty(0, np.float32)]
        self.classes = [np.empty(0, np.int32)]
        self.hits = [np.empty((0, len(self.levels)), bool)]

    def add(self, found: Detections, boxes: np.ndarray, classes: np.ndarray) -> None:
        """`found` has the best score first. `boxes` and `classes` are the image's ground truth."""
        self.truths += np.bincount(classes, minlength=len(self.truths))
        overlap = iou(found.boxes, boxes) * (found.classes[:, None] == classes)
        hits = np.zeros((len(overlap), len(self.levels)), bool)
        free = np.ones((len(self.levels), len(boxes)), bool)
        levels = np.arange(len(self.levels))
        for row in np.flatnonzero(overlap.max(1, initial=0) >= self.levels.min()):
            offers = overlap[row] * free
            best = offers.argmax(1)
            hits[row] = offers[levels, best] >= self.levels
            free[levels, best] &= ~hits[row]
        self.scores.append(found.scores.astype(np.float32))
        self.classes.append(found.classes.astype(np.int32))
        self.hits.append(hits)

    def precisions(self) -> dict[int, np.ndarray]:
        """Return the average precision at each of the `levels` of IoU, for the classes that have ground truth."""
        order = np.argsort(-np.concatenate(self.scores), kind="stable")
        classes, hits = np.concatenate(self.classes)[order], np.concatenate(self.hits)[order]
        return {
            number: np.array([_average_precision(each, count) for each in hits[classes == number].T])
            for number, count in enumerate(self.truths.tolist())
            if count
        }


def _average_precision(hits: np.ndarray, truths: int) -> float:
    right = hits.cumsum()
    best_ahead = np.maximum.accumulate((right / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best_ahead, 0)[np.searchsorted(right / truths, _RECALLS)].mean())
