"""The regions of the R-CNN family: proposals, their refinement and their pooling. Pixel ranges include their ends."""

import math
from collections.abc import Sequence

import numpy as np

from rewarm.model.boxes import Detections, nms
from rewarm.model.op import HostOp, Op, Shapes, require
from rewarm.model.record import record

Four = tuple[float, float, float, float]
Anchors = tuple[tuple[float, float], ...]
PAST_END = (0, 0, 1, 1)  # turns a box into one whose sides are the differences of its corners
_LARGEST_EXPONENT = 40


def shifted(centres: np.ndarray, sizes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Apply (dx, dy, log dw, log dh) to boxes, and return the corners of the result."""
    centres = centres + offsets[..., :2] * sizes
    halves = np.exp(offsets[..., 2:].clip(max=_LARGEST_EXPONENT)) * sizes / 2
    return np.concatenate([centres - halves, centres + halves], -1)


def refined(regions: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Apply (regions, classes, 4) offsets to rows of (image, x0, y0, x1, y1, ...). The result ends past its ends."""
    rows = regions.reshape(len(regions), 1, math.prod(regions.shape[1:]))
    sizes = rows[..., 3:5] - rows[..., 1:3] + 1
    return shifted(rows[..., 1:3] + sizes / 2, sizes, offsets)


def _cells(rows: int, columns: int) -> np.ndarray:
    return np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1)[:, :, None]


def _best(
    boxes: np.ndarray, scores: np.ndarray, candidates: int | None, overlap: float, kept: int | None
) -> np.ndarray:
    order = np.argsort(-scores, kind="stable")[:candidates]
    found = Detections(boxes[order].astype(np.float64) + PAST_END, scores[order], np.zeros(len(order)))
    return order[nms(found, overlap, most=kept)] if overlap < 1 else order[:kept]


@record("region_proposals")
class RegionProposals(HostOp):
    """The likeliest regions of one image, from (scores, offsets, (height, width, zoom)) over a grid of anchors.

    `anchors` are (width, height) around `centre` + `step` * cell. The second half of the scores' channels is
    read. The outputs are rows of (0, x0, y0, x1, y1), best first, and their scores. Regions with a side under
    `least_side` * zoom are dropped. `overlap` is NMS's IoU threshold.
    """

    anchors: Anchors
    centre: float = 8.0
    step: int = 16
    least_side: int = 16
    overlap: float = 0.7
    candidates: int = 6000
    kept: int = 300

    def infer(self, inputs: Shapes) -> Shapes:
        scores, offsets, image = inputs
        count = len(self.anchors)
        fits = len(scores) == 4 and scores[:2] == (1, 2 * count) and offsets == (1, 4 * count, *scores[2:])
        require(fits, f"{count} anchors need one image with {2 * count} channels of scores and {4 * count} of offsets")
        require(math.prod(image) >= 3, "the third input must hold the image's height, width and zoom")
        most = min(self.kept, self.candidates, count * math.prod(scores[2:]))
        require(most > 0, "it must keep at least one region")
        return [(most, 5), (most, 1)]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        (rows, columns), (height, width, zoom) = inputs[0].shape[2:], inputs[2].ravel()[:3]
        scores = inputs[0][0, len(self.anchors) :].transpose(1, 2, 0).ravel()
        offsets = inputs[1][0].transpose(1, 2, 0).reshape(rows, columns, -1, 4)
        boxes = shifted(self.centre + self.step * _cells(rows, columns), np.array(self.anchors), offsets)
        boxes = boxes.reshape(-1, 4).clip(0, (width - 1, height - 1) * 2)
        found = np.flatnonzero((boxes[:, 2:] - boxes[:, :2] + 1 >= self.least_side * zoom).all(1))
        found = found[_best(boxes[found], scores[found], self.candidates, self.overlap, self.kept)]
        return [np.pad(boxes[found], ((0, 0), (1, 0))).astype(np.float32), scores[found, None]]


@record("cascade_proposals")
class CascadeProposals(HostOp):
    """Cascade R-CNN's proposals, from a pair of inputs for each level: probabilities and offsets.

    Both have images * anchors rows, and channel 0 is the background. Offsets are scaled by `deviation`, moved by
    `mean` and held within `bounds`. The outputs are rows of (image, x0, y0, x1, y1), and the same with the score.
    Where nothing is found there is one small region.
    """

    anchors: tuple[Anchors, ...]
    strides: tuple[int, ...]
    mean: Four
    deviation: Four
    bounds: Four
    threshold: float
    least_side: float
    overlap: float
    candidates: int | None
    kept: int | None

    def infer(self, inputs: Shapes) -> Shapes:
        require(len(inputs) == 2 * len(self.anchors), "it needs two inputs for each level of anchors")
        images = inputs[0][0] // max(len(self.anchors[0]), 1)
        for scores, offsets, anchors in zip(inputs[::2], inputs[1::2], self.anchors, strict=True):
            fits = len(scores) == 4 and offsets == (images * len(anchors), 4, *scores[2:]) and scores[0] == offsets[0]
            require(fits and images, f"{len(anchors)} anchors need as many rows of scores and offsets for each image")
        count = sum(shape[0] * shape[2] * shape[3] for shape in inputs[::2]) // images
        most = images * min(count, self.candidates or count, self.kept or count)
        return [(most, 5, 1, 1), (most, 6, 1, 1)]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        levels = [self.level(*each) for each in zip(inputs[::2], inputs[1::2], self.anchors, self.strides, strict=True)]
        rows = []
        for image, found in enumerate(np.concatenate(levels, 1)):
            large = (found[:, 2:4] - found[:, :2] + 1 >= self.least_side).all(1)
            found = found[large & (found[:, 4] >= np.float32(self.threshold))]
            found = found[_best(found[:, :4], found[:, 4], self.candidates, self.overlap, self.kept)]
            rows.append(np.pad(found, ((0, 0), (1, 0)), constant_values=image))
        table = np.concatenate(rows)[..., None, None]
        if not len(table):
            return [np.reshape([0, 1, 1, 10, 10], (1, 5, 1, 1)), np.zeros((1, 6, 1, 1))]
        return [table[:, :5], table]

    def level(self, scores: np.ndarray, offsets: np.ndarray, anchors: Anchors, stride: int) -> np.ndarray:
        """Return (images, candidates, 5): each box and its score."""
        rows, columns = scores.shape[2:]
        offsets = offsets.reshape(-1, len(anchors), 4, rows, columns).transpose(0, 3, 4, 1, 2)
        offsets = (offsets * self.deviation + self.mean).clip(np.negative(self.bounds), self.bounds)
        boxes = shifted((_cells(rows, columns) + 0.5) * stride, np.array(anchors), offsets) - PAST_END
        objectness = 1 - scores[:, 0].reshape(-1, len(anchors), rows, columns, 1).transpose(0, 2, 3, 1, 4)
        boxes = _cut_at(boxes, rows * stride, columns * stride)
        return np.concatenate([boxes, objectness], -1).reshape(len(boxes), -1, 5)


def _cut_at(boxes: np.ndarray, height: float, width: float) -> np.ndarray:
    return boxes.clip((0, 0, -np.inf, -np.inf), (np.inf, np.inf, width, height))


@record("refined_regions")
class RefinedRegions(HostOp):
    """From (offsets, regions), the regions moved by the second four of their offsets."""

    mean: Four
    deviation: Four

    def infer(self, inputs: Shapes) -> Shapes:
        offsets, regions = inputs
        fits = offsets[0] == regions[0] and math.prod(offsets[1:]) == 8 and math.prod(regions[1:]) == 5
        require(fits, "it needs eight offsets for each region of five numbers")
        return [regions]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        offsets, regions = inputs
        boxes = refined(regions, offsets.reshape(-1, 2, 4)[:, 1:] * self.deviation + self.mean)[:, 0] - PAST_END
        return [np.column_stack([regions.reshape(-1, 5)[:, 0], boxes]).reshape(regions.shape)]


@record("regions_by_scale")
class RegionsByScale(HostOp):
    """The rows of all inputs whose region, in the first, has a side in [`low`, `high`); else that nearest `middle`.

    Where several `routes` divide the rows, each is planned for its share. Planning each for all of them would
    multiply the rows at every stage of a cascade.
    """

    low: float
    high: float
    middle: float
    routes: int = 1

    def infer(self, inputs: Shapes) -> Shapes:
        fits = math.prod(inputs[0][1:]) >= 5 and len({shape[0] for shape in inputs}) == 1
        require(fits, "it needs regions, and as many rows of each further input")
        require(self.routes > 0, "it needs a route")
        return [(math.ceil(shape[0] / self.routes), *shape[1:]) for shape in inputs]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        rows = inputs[0].reshape(len(inputs[0]), -1)
        extents = rows[:, 3:5] - rows[:, 1:3]
        sides = np.sqrt(np.where((extents >= 0).all(1), (extents + 1).prod(1), 1e-30))
        chosen = np.flatnonzero((sides >= self.low) & (sides < self.high))
        chosen = chosen if len(chosen) else np.argmin(np.abs(np.log(sides / self.middle)), keepdims=True)
        return [each[chosen] for each in inputs]


@record("cascade_detections")
class CascadeDetections(HostOp):
    """One image's detections, from (probabilities, offsets, regions, (height, width, ...)).

    The output has a row of (0, -1, ...), and then rows of (0, class, score, x0, y0, x1, y1) by class and score.
    """

    mean: Four
    deviation: Four
    by_class: bool
    threshold: float
    overlap: float
    kept: int | None

    def infer(self, inputs: Shapes) -> Shapes:
        scores, offsets, regions, _ = inputs
        wanted = 4 * scores[1] if self.by_class else 8
        fits = scores[0] == offsets[0] == regions[0] and math.prod(offsets[1:]) == wanted
        require(fits, f"it needs scores and {wanted} offsets for each region")
        return [(1 + (self.kept or scores[0] * scores[1]), 7, 1, 1)]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        scores, offsets, regions, size = inputs
        scores = scores.reshape(len(scores), -1)
        boxes = refined(regions, offsets.reshape(len(scores), -1, 4) * self.deviation + self.mean) - PAST_END
        rows, classes = np.nonzero(scores[:, 1:] >= np.float32(self.threshold))
        boxes = _cut_at(boxes[rows, classes + 1 if self.by_class else 1], *size.ravel()[:2])
        found = Detections(boxes + PAST_END, scores[rows, classes + 1], classes + 1)
        found = found.take(nms(found, self.overlap)[: self.kept])
        found = found.take(np.argsort(found.classes, kind="stable"))
        table = np.column_stack([0 * found.classes, found.classes, found.scores, found.boxes - PAST_END])
        return [np.concatenate([[[0] + [-1] * 6], table])[..., None, None]]


@record("region_grid")
class ROIAlignCorners(Op):
    """Sample (maps, regions) bilinearly at the corners of each region's `bins`, so (rows + 1) x (columns + 1) times.

    Regions grow by `margin` of their size on each side. A point outside the map, or of an empty region, gives 0.
    """

    bins: tuple[int, int]
    scale: float = 1.0
    margin: float = 0.0

    def infer(self, inputs: Shapes) -> Shapes:
        shape, regions = inputs
        require(len(shape) == 4 and math.prod(regions[1:]) == 5, "it needs N x C x H x W maps and rows of five numbers")
        require(min(self.bins) > 0, "the number of bins must be positive")
        return [(regions[0], shape[1], self.bins[0] + 1, self.bins[1] + 1)]
