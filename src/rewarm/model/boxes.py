"""Boxes, as rows of (x0, y0, x1, y1): IoU and NMS on the host."""

from typing import NamedTuple

import numpy as np

_BLOCK = 192  # boxes compared all with all; beyond that the square costs more than the calls it saves


class Detections(NamedTuple):
    """Boxes in normalised coordinates, each with a score and a class number."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def take(self, rows: np.ndarray) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def within(self, frame: np.ndarray) -> "Detections":
        """Normalise the boxes to the image that lies at the box `frame` of the input."""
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


def nms(
    found: Detections, threshold: float, distance_power: float | None = None, most: int | None = None, eta: float = 1.0
) -> np.ndarray:
    """Return the rows that survive greedy NMS within each class, best first, and at most `most` of each.

    `distance_power` makes it DIoU-NMS. With each box kept, `threshold` is multiplied by `eta` until it is 0.5.
    """
    order = np.argsort(-found.scores, kind="stable")
    found, count = found.take(order), len(order)
    if count <= 1:
        return order
    if count <= min(_BLOCK, most or _BLOCK) and eta >= 1:
        same = found.classes[:, None] == found.classes
        overlaps = _overlaps(found.boxes, found.boxes, threshold, distance_power) * same
        return order[_greedy(overlaps, np.zeros(count), threshold, eta)[0]]
    groups = [np.flatnonzero(found.classes == each) for each in np.unique(found.classes)]
    kept = [rows[_in_blocks(found.boxes[rows], threshold, distance_power, most or count, eta)] for rows in groups]
    return order[np.sort(np.concatenate(kept))]


def _in_blocks(boxes: np.ndarray, threshold: float, distance_power: float | None, most: int, eta: float) -> np.ndarray:
    kept, least = np.empty(0, np.intp), threshold if eta >= 1 else 0
    for start in range(0, len(boxes), _BLOCK):
        block = boxes[start : start + _BLOCK]
        worst = np.fmax.reduce(_overlaps(boxes[kept], block, least, distance_power), 0, initial=0)
        rows = np.flatnonzero(worst <= threshold)
        overlaps = _overlaps(block[rows], block[rows], least, distance_power)
        survivors, threshold = _greedy(overlaps, worst[rows], threshold, eta)
        kept = np.concatenate([kept, start + rows[survivors]])
        if len(kept) >= most:
            break
    return kept[:most]


def _overlaps(first: np.ndarray, second: np.ndarray, least: float, distance_power: float | None) -> np.ndarray:
    overlaps = iou(first, second)
    if distance_power is not None:
        # Distance only lowers the measure, so it matters for the few pairs that are above `least` without it.
        rows, columns = (overlaps > least).nonzero()
        one, other = first[rows], second[columns]
        gaps = (one[:, :2] + one[:, 2:] - other[:, :2] - other[:, 2:]) / 2
        hull = np.maximum(one[:, 2:], other[:, 2:]) - np.minimum(one[:, :2], other[:, :2])
        overlaps[rows, columns] -= ((gaps * gaps).sum(1) / (hull * hull).sum(1)) ** distance_power
    return overlaps


def _greedy(overlaps: np.ndarray, worst: np.ndarray, threshold: float, eta: float) -> tuple[np.ndarray, float]:
    """`worst` is each box's highest overlap with one kept earlier. Return the survivors and the new threshold."""
    kept = []
    for row in range(len(overlaps)):
        if not worst[row] > threshold:
            kept.append(row)
            np.fmax(worst, overlaps[row], out=worst)
            if eta < 1 and threshold > 0.5:
                threshold *= eta
    return np.array(kept, np.intp), threshold
