"""YOLO's heads, and their losses.

Every target (a ground-truth box) is tried against every anchor at its cell, and masks pick the pairs that count, so
that no shape depends on the data. Per-entry tensors are N x anchors x cells, and per-target ones N x anchors x targets.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rewarm.compute.iou import Boxes, generalised_iou, iou, iou_deltas, shape_iou
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.yolo import YoloHead, YoloV2Loss, YoloV3Loss

PRIOR_WEIGHT = 0.01
CONFIDENT_CLASS = 0.25


@computes(YoloHead)
def yolo_head(op: YoloHead, call: Call) -> Tensor:
    return squashed(op, call.x, call)


def squashed(head: YoloHead, logits: Tensor, call: Call) -> Tensor:
    def entries() -> np.ndarray:
        return (np.arange(head.channels, dtype=np.float32) % (5 + head.classes)).reshape(1, -1, 1, 1)

    if head.squash == "softmax":
        batch, _, height, width = logits.shape
        rows = logits.reshape(batch, head.anchors, -1, height, width)
        parts = [rows[:, :, :2].sigmoid(), rows[:, :, 2:4], rows[:, :, 4:5].sigmoid(), rows[:, :, 5:].softmax(2)]
        outputs = torch.cat(parts, 2).reshape(logits.shape)
    elif head.squash == "logistic":
        sizes = call.constant(lambda: np.isin(entries(), (2, 3)).astype(np.float32), "sizes")
        outputs = torch.where(sizes > 0, logits, logits.sigmoid())
    else:
        outputs = logits
    if head.stretch == 1:
        return outputs
    return torch.where(call.constant(entries, "entries") < 2, outputs * head.stretch - (head.stretch - 1) / 2, outputs)


class Grid:
    """A head's outputs beside the ground truth, with the cell that each target falls in."""

    def __init__(self, head: YoloHead, call: Call, anchors: np.ndarray) -> None:
        """`anchors` are this head's, in normalised coordinates."""
        self.call, self.head = call, head
        self.logits = call.x.float()
        batch, _, self.height, self.width = self.logits.shape
        cells = self.height * self.width
        self.outputs = squashed(head, self.logits.detach(), call).reshape(batch, head.anchors, -1, cells)
        self.anchor_width, self.anchor_height = (self.column(anchors[:, axis], f"anchor{axis}") for axis in (0, 1))

        x, y, width, height, self.label = (each.unsqueeze(1) for each in call.inputs[1].unbind(2))
        self.order = self.range(x.shape[2])
        self.real = self.order < torch.where(x == 0, self.order, float(len(self.order))).amin(2, keepdim=True)
        # Rows past the end get a harmless box, so that no infinity meets a zero of the masks.
        self.truth = Boxes.of(*(torch.where(self.real, each, 0.5) for each in (x, y, width, height)))
        self.truth_column = (self.truth.x.centre * self.width).floor().clamp(0, self.width - 1)
        self.truth_row = (self.truth.y.centre * self.height).floor().clamp(0, self.height - 1)
        self.cell = self.truth_row * self.width + self.truth_column
        self.placement = (self.cell.transpose(1, 2) == self.range(cells)).float()
        index = self.cell.long().unsqueeze(1).expand(-1, head.anchors, 4, -1)
        self.at_truth = self.outputs[:, :, :4].gather(3, index).unbind(2)

    def range(self, count: int) -> Tensor:
        return self.call.constant(lambda: np.arange(count, dtype=np.float32), f"range{count}")

    def column(self, values: Sequence[float] | np.ndarray, name: str) -> Tensor:
        return self.call.constant(lambda: np.asarray(values, np.float32).reshape(-1, 1), name)

    def decoded(self, outputs: Sequence[Tensor], column: Tensor, row: Tensor) -> Boxes:
        x, y, *sizes = outputs
        width, height = (4 * each * each if self.head.squash == "none" else each.exp() for each in sizes)
        return Boxes.of(
            (column + x) / self.width, (row + y) / self.height, width * self.anchor_width, height * self.anchor_height
        )

    def boxes_at_targets(self) -> Boxes:
        return self.decoded(self.at_truth, self.truth_column, self.truth_row)

    def best_overlaps(self) -> Tensor:
        """Return each entry's highest IoU with a target."""
        cells = np.arange(self.height * self.width)
        column, row = self.column(cells % self.width, "columns"), self.column(cells // self.width, "rows")
        x, y = self.decoded(self.outputs[:, :, :4].unbind(2), column[:, 0], row[:, 0])
        boxes = Boxes.of(*(each.unsqueeze(2) for each in (x.centre, y.centre, x.size, y.size)))
        x, y = self.truth
        targets = Boxes.of(*(each.unsqueeze(3) for each in (x.centre, y.centre, x.size, y.size)))
        return torch.where(self.real.unsqueeze(3), iou(boxes, targets), 0.0).amax(2)

    def squared_error_deltas(self) -> list[Tensor]:
        x, y = self.truth
        ratios = (x.size / self.anchor_width, y.size / self.anchor_height)
        targets = [x.centre * self.width - self.truth_column, y.centre * self.height - self.truth_row]
        targets += [(each / 4).sqrt() if self.head.squash == "none" else each.log() for each in ratios]
        return [(2 - self.truth.area) * (target - found) for target, found in zip(targets, self.at_truth, strict=True)]

    def spread(self, values: Sequence[Tensor], chosen: Tensor) -> Tensor:
        """Add the `chosen` per-target values up in their cells: N x anchors x len(values) x cells."""
        return self.placed(torch.stack([torch.where(chosen, each, 0.0) for each in values], 2))

    def placed(self, rows: Tensor) -> Tensor:
        # A product with one-hot rows is a scatter that adds in a fixed order on every device.
        return torch.bmm(rows.flatten(1, 2), self.placement).float().reshape(*rows.shape[:3], -1)

    def class_targets(self, chosen: Tensor) -> Tensor:
        """Return 1 for each class that a chosen target gives an entry: N x anchors x classes x cells."""
        own = self.label.unsqueeze(2) == self.range(self.head.classes).unsqueeze(1)
        return self.placed((own & chosen.unsqueeze(2)).float()).clamp(max=1)

    def last_at_entry(self, chosen: Tensor) -> Tensor:
        later = (self.cell.unsqueeze(3) == self.cell.unsqueeze(2)) & (self.order > self.order.unsqueeze(1))
        return chosen & ((later & chosen.unsqueeze(2)).float().amax(3) == 0)

    def objective(self, deltas: Sequence[Tensor]) -> Tensor:
        return -(self.logits * torch.cat(list(deltas), 2).reshape(self.logits.shape)).sum()


def sum_of_squares(*deltas: Tensor) -> Tensor:
    first, *others = ((each * each).sum() for each in deltas)
    return sum(others, first)


@computes(YoloV2Loss)
def yolo_v2_loss(op: YoloV2Loss, call: Call) -> tuple[Tensor, Tensor]:
    grid = Grid(op.head, call, np.array(op.anchors) / (call.x.shape[3], call.x.shape[2]))
    box, objectness, classes = grid.outputs.split([4, 1, op.head.classes], 2)
    predicted = grid.boxes_at_targets()
    shapes = (grid.anchor_width, grid.anchor_height) if op.match_anchors else (predicted.x.size, predicted.y.size)
    best = shape_iou(*shapes, grid.truth).argmax(1, keepdim=True).float()
    assigned = grid.real & (best == grid.range(op.head.anchors).unsqueeze(1))
    kept = grid.last_at_entry(assigned)

    ones = torch.ones_like(predicted.area)
    rows = [*grid.squared_error_deltas(), iou(predicted, grid.truth) if op.rescore else ones, ones]
    box_deltas, wanted, count = grid.spread(rows, kept).split([4, 1, 1], 2)
    taken = count > 0

    seen = call.context.samples_seen
    prior = PRIOR_WEIGHT if seen is None else (seen < op.prior_samples).float() * PRIOR_WEIGHT
    box_deltas = torch.where(taken, op.box_weight * box_deltas, prior * (grid.column((0.5, 0.5, 0, 0), "rest") - box))
    spared = grid.best_overlaps().unsqueeze(2) > op.ignore_above
    background = torch.where(spared, 0.0, -op.background_weight * objectness)
    object_deltas = torch.where(taken, op.object_weight * (wanted - objectness), background)
    targets = grid.class_targets(kept if op.head.squash == "softmax" else assigned)
    class_deltas = torch.where(taken, op.class_weight * (targets - classes), 0.0)

    slopes = torch.where(grid.range(4).unsqueeze(1) < 2, box * (1 - box), 1.0)
    stated = [box_deltas * slopes, object_deltas * objectness * (1 - objectness), class_deltas]
    return grid.objective(stated), sum_of_squares(box_deltas, object_deltas, class_deltas)


@computes(YoloV3Loss)
def yolo_v3_loss(op: YoloV3Loss, call: Call) -> tuple[Tensor, Tensor]:
    image = call.inputs[2].shape
    anchors = np.array(op.anchors) / (image[3], image[2])
    grid = Grid(op.head, call, anchors[list(op.mask)])
    _, objectness, classes = grid.outputs.split([4, 1, op.head.classes], 2)
    assigned = assignments(op, grid, anchors)
    predicted = grid.boxes_at_targets()

    weights = torch.ones_like(predicted.area)
    by_class = grid.column(op.class_weights, "class weights") if op.class_weights else None
    if by_class is not None:
        own = grid.label.unsqueeze(2) == grid.range(op.head.classes).unsqueeze(1)
        weights = weights * (own * by_class).sum(2)
    box_deltas = grid.spread(pyramid_box_deltas(op, grid, predicted, weights * op.box_weight), assigned)
    entry_weights = grid.spread([weights], assigned if by_class is None else grid.last_at_entry(assigned))
    taken = entry_weights > 0

    wanted = 1 - objectness if by_class is None else entry_weights * (1 - objectness)
    object_deltas = op.object_weight * pyramid_object_deltas(op, grid, taken, wanted)
    targets = grid.class_targets(assigned)
    class_deltas = torch.where(taken, targets * (1 - op.label_smoothing) + op.label_smoothing / 2 - classes, 0.0)
    if by_class is not None:
        class_deltas = class_deltas * torch.where(targets > 0, by_class * op.class_weight, 1.0)
    if op.also_above < 1:
        box_deltas = box_deltas / (class_deltas > 0).float().sum(2, keepdim=True).clamp(min=1)

    objective = grid.objective([box_deltas, object_deltas, class_deltas])
    if op.box_loss == "mse":
        return objective, sum_of_squares(box_deltas, object_deltas, class_deltas)
    overlap = (generalised_iou if op.box_loss == "giou" else iou)(predicted, grid.truth)
    shortfall = torch.where(assigned, 1 - overlap, 0.0).sum() / assigned.float().sum().clamp(min=1)
    return objective, op.box_weight * shortfall + op.object_weight * sum_of_squares(object_deltas, class_deltas)


def assignments(op: YoloV3Loss, grid: Grid, anchors: np.ndarray) -> Tensor:
    widths, heights = (grid.column(anchors[:, axis], f"every anchor{axis}") for axis in (0, 1))
    assigned = shape_iou(widths, heights, grid.truth).argmax(1, keepdim=True).float() == grid.column(op.mask, "mask")
    if op.also_above < 1:
        assigned = assigned | (shape_iou(grid.anchor_width, grid.anchor_height, grid.truth) > op.also_above)
    return assigned & grid.real


def pyramid_box_deltas(op: YoloV3Loss, grid: Grid, predicted: Boxes, weights: Tensor) -> list[Tensor]:
    if op.box_loss == "mse":
        return [each * weights for each in grid.squared_error_deltas()]
    deltas = iou_deltas(op.box_loss, predicted, grid.truth)
    if op.head.squash != "none":
        deltas[2:] = [delta * size.exp() for delta, size in zip(deltas[2:], grid.at_truth[2:], strict=True)]
    # A box that has collapsed or overflowed gives no usable direction, and Darknet drops it.
    deltas = [torch.where(each.abs() < float("inf"), each * weights, 0.0) for each in deltas]
    return deltas if op.max_delta is None else [each.clamp(-op.max_delta, op.max_delta) for each in deltas]


def pyramid_object_deltas(op: YoloV3Loss, grid: Grid, taken: Tensor, if_taken: Tensor) -> Tensor:
    objectness, overlaps = grid.outputs[:, :, 4:5], grid.best_overlaps().unsqueeze(2)
    spared = overlaps > op.ignore_above
    if not op.smooth_objectness:
        return torch.where(taken, if_taken, torch.where(spared, 0.0, -objectness))
    confident = grid.outputs[:, :, 5:].amax(2, keepdim=True) > CONFIDENT_CLASS
    deltas = torch.where(spared & confident, overlaps, 0.0) - objectness
    return torch.where(taken & (deltas == 0), if_taken, deltas)
