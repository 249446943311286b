"""Search a large image in overlapping tiles, where its small objects keep their size."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from rewarm.model.boxes import Detections, nms
from rewarm.model.record import Shape

Window = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels

_OVERLAP = 0.2
_EDGE = 0.02  # of a tile: a box that ends this near its edge may go on beyond it
_MOSTLY = 0.5


def windows(image: Shape, tile: int | None) -> list[Window]:
    """The whole image comes first, for the objects that are larger than a tile."""
    height, width = image[:2]
    if not tile or max(height, width) <= tile:
        return [(0, 0, width, height)]
    corners = itertools.product(_starts(height, tile), _starts(width, tile))
    return [(0, 0, width, height), *((x, y, min(x + tile, width), min(y + tile, height)) for y, x in corners)]


def _starts(length: int, tile: int) -> list[int]:
    spare = max(length - tile, 0)
    return np.linspace(0, spare, math.ceil(spare / (tile * (1 - _OVERLAP))) + 1).round().astype(int).tolist()


def _beyond_tiles(whole: Detections, places: Sequence[Window]) -> Detections:
    """What lies inside a tile has been judged there, at a better scale."""
    boxes, tiles = whole.boxes.clip(0, 1)[:, None] * np.tile(places[0][2:], 2), np.array(places[1:])
    inside = ((boxes[..., :2] >= tiles[:, :2]) & (boxes[..., 2:] <= tiles[:, 2:])).all(2)
    return whole.take(np.flatnonzero(~inside.any(1)))


def merged(found: Sequence[Detections], places: Sequence[Window], threshold: float, power: float | None) -> Detections:
    """Join the detections of each window. A box that a tile's edge cut goes if another shows more of its object."""
    size, moved, cut = np.tile(places[0][2:], 2), [], []
    for each, window in zip([_beyond_tiles(found[0], places), *found[1:]], places, strict=True):
        frame = np.divide(window, size)
        inner = np.concatenate([frame[:2] > 0, frame[2:] < 1])
        cut.append((np.hstack([each.boxes[:, :2] < _EDGE, each.boxes[:, 2:] > 1 - _EDGE]) & inner).any(1))
        moved.append(each._replace(boxes=each.boxes * np.tile(frame[2:] - frame[:2], 2) + np.tile(frame[:2], 2)))
    every = Detections(*map(np.concatenate, zip(*moved, strict=True)))
    kept, areas = ~np.concatenate(cut), (every.boxes[:, 2:] - every.boxes[:, :2]).prod(1)
    for row in sorted(np.flatnonzero(~kept), key=lambda row: -areas[row]):
        box, others = every.boxes[row], every.boxes[kept & (every.classes == every.classes[row])]
        common = (np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])).clip(0).prod(1)
        kept[row] = common.max(initial=0) <= _MOSTLY * areas[row]
    every = every.take(np.flatnonzero(kept))
    return every.take(nms(every, threshold, power))
