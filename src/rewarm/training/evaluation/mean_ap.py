"""Match detections to the ground truth, and count: average precision, and precision and recall at a threshold."""

from typing import NamedTuple

import numpy as np

from rewarm.model.boxes import Detections, corners, iou

COCO_IOUS = np.linspace(0.5, 0.95, 10)
FALSE, TRUE, IGNORED = 0, 1, -1


class Ranking(NamedTuple):
    """Detections by falling score. `outcomes` has a column for each IoU threshold, and `ious` is for the first."""

    scores: np.ndarray
    classes: np.ndarray
    outcomes: np.ndarray
    ious: np.ndarray

    def take(self, rows: np.ndarray) -> "Ranking":
        return Ranking(*(each[rows] for each in self))

    def count(self, outcome: int) -> int:
        return int((self.outcomes[:, 0] == outcome).sum())


class MeanAP:
    """Collects detections image by image, best first.

    By COCO's rule each takes the best ground-truth box that is still free. By VOC's, which Darknet follows, it
    takes the best of all, and is false if that one is taken.
    """

    def __init__(self, levels: np.ndarray = COCO_IOUS, voc_rule: bool = False) -> None:
        self.levels, self.voc_rule = levels, voc_rule
        self.truths: dict[int, int] = {}
        self.rankings: list[Ranking] = []

    def add(
        self, found: Detections, boxes: np.ndarray, classes: np.ndarray, ignored: np.ndarray | None = None
    ) -> Ranking:
        """`boxes` and `classes` are the image's ground truth, and `ignored` is as in `AnnotatedImage`."""
        for number in classes.tolist():
            self.truths[number] = self.truths.get(number, 0) + 1
        overlap = iou(found.boxes, boxes) * (found.classes[:, None] == classes)
        outcomes, ious = np.full((len(overlap), len(self.levels)), FALSE, np.int8), np.zeros(len(overlap), np.float32)
        free, levels = np.ones((len(self.levels), len(boxes)), bool), np.arange(len(self.levels))
        for row in np.flatnonzero(overlap.max(1, initial=0) >= self.levels.min()):
            best = (overlap[row] * (free | self.voc_rule)).argmax(1)
            reached = overlap[row, best] > self.levels if self.voc_rule else overlap[row, best] >= self.levels
            hits = reached & free[levels, best]
            free[levels, best] &= ~hits
            outcomes[row], ious[row] = hits, overlap[row, best[0]] * hits[0]
        if ignored is not None and len(ignored):
            outcomes[(outcomes == FALSE) & (_excuses(found, ignored)[:, None] >= self.levels)] = IGNORED
        self.rankings.append(Ranking(found.scores.astype(np.float32), found.classes.astype(np.int32), outcomes, ious))
        return self.rankings[-1]

    def ranking(self) -> Ranking:
        whole = Ranking(*map(np.concatenate, zip(*self.rankings, strict=True)))
        return whole.take(np.argsort(-whole.scores, kind="stable"))

    def precisions(self, points: int = 101) -> dict[int, np.ndarray]:
        """Return the average precision at each IoU threshold, for the classes that have ground truth."""
        ranking = self.ranking()
        return {
            number: np.array([_average(each, count, points) for each in ranking.outcomes[ranking.classes == number].T])
            for number, count in sorted(self.truths.items())
        }


def _excuses(found: Detections, ignored: np.ndarray) -> np.ndarray:
    """Return each detection's best overlap with what is ignored. With a crowd, that is its part inside the crowd."""
    regions = corners(ignored)
    sides = np.minimum(found.boxes[:, None, 2:], regions[:, 2:]) - np.maximum(found.boxes[:, None, :2], regions[:, :2])
    inside = sides.clip(0).prod(2) / np.maximum((found.boxes[:, 2:] - found.boxes[:, :2]).prod(1), 1e-30)[:, None]
    overlap = np.where(ignored[:, 5] > 0, inside, iou(found.boxes, regions))
    return (overlap * (found.classes[:, None] == ignored[:, 4])).max(1)


def precision_envelope(outcomes: np.ndarray, truths: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the recall after each detection of a ranking, and the best precision from there on."""
    right = outcomes[outcomes != IGNORED].cumsum()
    return right / truths, np.maximum.accumulate((right / np.arange(1, len(right) + 1))[::-1])[::-1]


def precision_at(recalls: np.ndarray, outcomes: np.ndarray, truths: int) -> np.ndarray:
    reached, precisions = precision_envelope(outcomes, truths)
    return np.append(precisions, 0)[np.searchsorted(reached, recalls)]


def _average(outcomes: np.ndarray, truths: int, points: int) -> float:
    """With no `points` of recall it is the area under the curve."""
    if points:
        return float(precision_at(np.linspace(0, 1, points), outcomes, truths).mean())
    recalls, precisions = precision_envelope(outcomes, truths)
    return float(np.diff(recalls, prepend=0) @ precisions)


def rates_at(thresholds: np.ndarray, ranking: Ranking, truths: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the precision, recall and F1 of what scores above each threshold."""
    above = np.searchsorted(-ranking.scores, -thresholds)
    right, wrong = (np.append(0, (ranking.outcomes[:, 0] == each).cumsum())[above] for each in (TRUE, FALSE))
    return (
        right / np.maximum(right + wrong, 1),
        right / max(truths, 1),
        2 * right / np.maximum(right + wrong + truths, 1),
    )


def best_threshold(ranking: Ranking, truths: int) -> tuple[float, float]:
    """Return the threshold of the highest F1, and that F1. It lies midway between two scores."""
    edges = np.unique(np.append(ranking.scores.astype(np.float64), [0, 1]))
    thresholds = (edges[1:] + edges[:-1]) / 2
    scores = rates_at(thresholds, ranking, truths)[2]
    return float(thresholds[scores.argmax()]), float(scores.max())
