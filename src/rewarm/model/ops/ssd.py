"""The layers of SSD: prior boxes, detections and the loss."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rewarm.model.boxes import Detections, nms
from rewarm.model.op import HostOp, Op, Shapes, require
from rewarm.model.ops.losses import Divisor
from rewarm.model.record import Shape, record


@record("prior_boxes")
class PriorBoxes(Op):
    """Boxes of `sizes` (width, height in pixels) around each cell, for the inputs (feature map, image).

    Only the inputs' shapes matter. The output is (1, 2, 4 * boxes): corners (x0, y0, x1, y1) in 0..1 by
    row, column and size, then `variances` for each box. `image` (H, W) and `step` (down, across)
    replace what the shapes imply. If `doubled`, each box is followed by a copy half a cell lower.
    `shifts` has, for each size, the pixels (across, down) by which its box is moved.
    """

    sizes: tuple[tuple[float, float], ...]
    variances: tuple[float, float, float, float] = (0.1, 0.1, 0.1, 0.1)
    offset: float = 0.5
    clip: bool = False
    step: tuple[float, ...] = ()
    picture: Shape = ()
    doubled: bool = False
    shifts: tuple[tuple[float, float], ...] = ()

    def infer(self, inputs: Shapes) -> Shapes:
        require([len(shape) for shape in inputs] == [4, 4], "it needs a feature map and an image, N x C x H x W")
        require(self.sizes, "it has no box sizes")
        require(not self.shifts or (len(self.shifts) == len(self.sizes) and not self.doubled), "its shifts do not fit")
        return [(1, 2, inputs[0][2] * inputs[0][3] * len(self.sizes) * (8 if self.doubled else 4))]

    def flops(self, inputs: Shapes) -> int:
        return 0

    def table(self, inputs: Shapes) -> np.ndarray:
        (rows, columns), (height, width) = inputs[0][2:], self.picture or inputs[1][2:]
        down, across = self.step or (height / rows, width / columns)
        grid = np.meshgrid((np.arange(columns) + self.offset) * across, (np.arange(rows) + self.offset) * down)
        centres, halves = np.stack(grid, -1)[:, :, None] + np.array(self.shifts or 0), np.array(self.sizes) / 2
        if self.doubled:
            centres, halves = centres + np.tile([[0, 0], [0, down / 2]], (len(halves), 1)), halves.repeat(2, 0)
        boxes = np.concatenate([centres - halves, centres + halves], -1) / (width, height, width, height)
        planes = [boxes.clip(0, 1) if self.clip else boxes, np.broadcast_to(self.variances, boxes.shape)]
        return np.stack(planes).reshape(1, 2, -1).astype(np.float32)


@record("prior_detections")
class SSDDetectionOutput(HostOp):
    """Decode (offsets, class scores, prior boxes) and suppress overlaps within each class.

    The output is (1, 1, detections, 7): rows of (image, class, score, x0, y0, x1, y1), by image,
    class and falling score. Each class has at most `candidates` (top_k) before NMS and each image at most `kept`
    (keep_top_k) after it. `overlap` is NMS's IoU threshold. It shrinks by `tightening` (eta) with each box kept,
    down to 0.5. With `across_classes` each box counts for its best class alone, and all suppress each other;
    the rows of an image are then by score.
    """

    classes: int
    coding: Literal["corner", "centre_size", "corner_size"] = "corner"
    background: int = 0
    threshold: float = -math.inf
    overlap: float = 0.3
    tightening: float = 1.0
    candidates: int | None = None
    kept: int | None = None
    shared_boxes: bool = True
    scaled_offsets: bool = False
    clip: bool = False
    across_classes: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        offsets, scores, priors = inputs
        require(len(priors) > 2 and priors[1] == 2 and self.classes > 0, "it needs classes and (1, 2, 4 n) priors")
        count, batch = math.prod(priors[2:]) // 4, offsets[0]
        wanted = count * 4 * (1 if self.shared_boxes else self.classes)
        require(math.prod(offsets[1:]) == wanted, f"{count} priors need {wanted} offsets for each image")
        fits = math.prod(scores) == batch * count * self.classes
        require(fits, f"{count} priors and {self.classes} classes need {count * self.classes} scores for each image")
        require(self.shared_boxes or not self.across_classes, "NMS across classes needs boxes that they share")
        most = (1 if self.across_classes else self.classes) * min(
            count, count if self.candidates is None else self.candidates
        )
        return [(1, 1, batch * min(most, most if self.kept is None else self.kept), 7)]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        priors, variances = inputs[2][0].reshape(2, -1, 1, 4)
        offsets = inputs[0].reshape(len(inputs[0]), len(priors), -1, 4)
        scores = inputs[1].reshape(len(offsets), len(priors), self.classes)
        rows = [np.zeros((0, 7))]
        for image in range(len(offsets)):
            boxes = self.decoded(offsets[image] if self.scaled_offsets else offsets[image] * variances, priors)
            found = (self.of_best_classes if self.across_classes else self.detections)(boxes, scores[image])
            rows.append(np.column_stack([np.full(len(found), image), found]))
        return [np.concatenate(rows).astype(np.float32)[None, None]]

    def decoded(self, offsets: np.ndarray, priors: np.ndarray) -> np.ndarray:
        low, size = priors[..., :2], priors[..., 2:] - priors[..., :2]
        if self.coding == "centre_size":
            centre, half = low + size * (0.5 + offsets[..., :2]), size * np.exp(offsets[..., 2:].clip(max=40)) / 2
            boxes = np.concatenate([centre - half, centre + half], -1)
        else:
            boxes = priors + (offsets if self.coding == "corner" else offsets * np.tile(size, 2))
        return boxes.clip(0, 1) if self.clip else boxes

    def of_best_classes(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        scores = np.where(np.arange(self.classes) == self.background, -np.inf, scores)
        best = scores.max(1)
        found = self.survivors(boxes[:, 0], best)
        return np.column_stack([scores[found].argmax(1), best[found], boxes[found, 0]])

    def survivors(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        found = np.flatnonzero(scores > np.float32(self.threshold))
        found = found[np.argsort(-scores[found], kind="stable")[: self.candidates]]
        ranked = Detections(boxes[found].astype(np.float64), scores[found], np.zeros(len(found)))
        return found[nms(ranked, self.overlap, most=self.kept, eta=self.tightening)]

    def detections(self, boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return one image's rows of (class, score, box)."""
        rows = [np.zeros((0, 6))]
        for label in np.flatnonzero((scores > np.float32(self.threshold)).any(0)):
            if label != self.background:
                own = boxes[:, 0 if self.shared_boxes else label]
                found = self.survivors(own, scores[:, label])
                rows.append(np.column_stack([np.full(len(found), label), scores[found, label], own[found]]))
        table = np.concatenate(rows)
        return table[np.sort(np.argsort(-table[:, 1], kind="stable")[: self.kept])]


@record("multibox_loss")
class MultiBoxLoss(Op):
    """SSD's loss, of (offsets, class scores, prior boxes, ground truth).

    The ground truth is N x T x (x, y, w, h, class) with zeros as padding, or Caffe's rows of (image, class, instance,
    x0, y0, x1, y1, difficult). Each box takes its best free prior, best pairs first, and each other prior the box
    that it overlaps most, if by `overlap` or more. Matched priors pay for their offsets and their class. Of those
    that overlap no box by `negative_overlap`, the worst `negative_ratio` for each match pay for not saying
    `background`; without a ratio all others do. "valid" divides by the number of matches.
    """

    classes: int
    coding: Literal["corner", "centre_size", "corner_size"] = "centre_size"
    background: int = 0
    overlap: float | None = 0.5
    negative_ratio: float | None = 3.0
    negative_overlap: float = 0.5
    box_weight: float = 1.0
    smooth: bool = True
    logistic: bool = False
    scaled_offsets: bool = False
    uses_difficult: bool = True
    divisor: Divisor = "valid"

    def infer(self, inputs: Shapes) -> Shapes:
        offsets, scores, priors, truth = inputs
        SSDDetectionOutput(self.classes).infer([offsets, scores, priors])
        fits = truth[-1:] == (8,) or (len(truth) == 3 and truth[::2] == (offsets[0], 5))
        require(fits, "the ground truth must be N x T x (x, y, w, h, class), or Caffe's rows of eight numbers")
        return [()]
