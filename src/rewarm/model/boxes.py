"""Boxes, as rows of (x0, y0, x1, y1): IoU and NMS on the host."""

from typing import NamedTuple

import numpy as np

_BLOCK = 192  # boxes compared all with all; beyond that the square costs more than the calls it saves


class Detections(NamedTuple):
    """Boxes in shares of an image, each with a score and a class number."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def within(self, frame: np.ndarray) -> "Detections":
        """Turn shares of the input into shares of the image that lies at the box `frame` in it."""
        origin, size = frame[[0, 1, 0, 1]], frame[[2, 3, 2, 3]] - frame[[0, 1, 0, 1]]
        return self._replace(boxes=(self.boxes - origin) / size)


def corners(centred: np.ndarray) -> np.ndarray:
    """Turn rows of (x, y, w, h) into boxes."""
    centres, halves = centred[:, :2], centred[:, 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def centred(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], 1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the IoU of each of the `first` boxes with each of the `second`."""
    (x0, y0, x1, y1), (u0, v0, u1, v1) = first.T[..., None], np.ascontiguousarray(second.T)
    common = np.maximum(np.minimum(x1, u1) - np.maximum(x0, u0), 0)
    common *= np.maximum(np.minimum(y1, v1) - np.maximum(y0, v0), 0)
    return common / np.maximum((x1 - x0) * (y1 - y0) + (u1 - u0) * (v1 - v0) - common, 1e-30)


def suppress(found: Detections, nms: float, distance_power: float | None = None, most: int | None = None) -> Detections:
    """Greedy suppression within each class, keeping the `most` best of each. The best score comes first."""
    return found.take(surviving_rows(found, nms, distance_power, most))


def surviving_rows(
    found: Detections, nms: float, distance_power: float | None = None, most: int | None = None
) -> np.ndarray:
    order = np.argsort(-found.scores, kind="stable")
    found, count = found.take(order), len(order)
    if count <= 1:
        return order
    if count <= min(_BLOCK, most or _BLOCK):
        same = found.classes[:, None] == found.classes
        return order[_greedy(_clashes(found.boxes, found.boxes, nms, distance_power) & same)]
    groups = [np.flatnonzero(found.classes == each) for each in np.unique(found.classes)]
    kept = [rows[_survivors(found.boxes[rows], nms, distance_power, most or count)] for rows in groups]
    return order[np.sort(np.concatenate(kept))]


def _survivors(boxes: np.ndarray, nms: float, distance_power: float | None, most: int) -> np.ndarray:
    kept = np.empty(0, np.intp)
    for start in range(0, len(boxes), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(boxes)))
        rows = rows[~_clashes(boxes[kept], boxes[rows], nms, distance_power).any(0)]
        kept = np.concatenate([kept, rows[_greedy(_clashes(boxes[rows], boxes[rows], nms, distance_power))]])
        if len(kept) >= most:
            break
    return kept[:most]


def _clashes(first: np.ndarray, second: np.ndarray, nms: float, distance_power: float | None) -> np.ndarray:
    overlap = iou(first, second)
    clashes = overlap > nms
    if distance_power is not None:
        # Distance only lowers the measure, so it matters for the few pairs that clash without it.
        rows, columns = clashes.nonzero()
        one, other = first[rows], second[columns]
        gaps = (one[:, :2] + one[:, 2:] - other[:, :2] - other[:, 2:]) / 2
        hull = np.maximum(one[:, 2:], other[:, 2:]) - np.minimum(one[:, :2], other[:, :2])
        penalty = ((gaps * gaps).sum(1) / (hull * hull).sum(1)) ** distance_power
        clashes[rows, columns] = overlap[rows, columns] - penalty > nms
    return clashes


def _greedy(clashes: np.ndarray) -> np.ndarray:
    beaten, kept = np.zeros(len(clashes), bool), []
    for row in range(len(clashes)):
        if not beaten[row]:
            kept.append(row)
            beaten |= clashes[row]
    return np.array(kept, np.intp)
