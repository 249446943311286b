"""YOLO's heads, and their losses.

Every target (a ground-truth box) is tried against every anchor at its cell, and masks pick the pairs that count, so
that no shape depends on the data. Per-entry tensors are N x anchors x cells, and per-target ones N x anchors x targets.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rewarm.compute.iou import Boxes, generalised_iou, iou, iou_deltas, paired_iou, shape_iou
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
    stretch = call.constant(lambda: np.where(entries() < 2, head.stretch, 1).astype(np.float32), "stretch")
    shift = call.constant(lambda: np.where(entries() < 2, (1 - head.stretch) / 2, 0).astype(np.float32), "shift")
    return shift.addcmul(outputs, stretch)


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

        fields = call.inputs[1].permute(2, 0, 1).unsqueeze(2)
        self.label, self.order = fields[4], self.range(fields.shape[3])
        self.real = self.order < torch.where(fields[0] == 0, self.order, float(len(self.order))).amin(2, keepdim=True)
        # Rows past the end get a harmless box, so that no infinity meets a zero of the masks.
        self.truth = Boxes.of(*torch.where(self.real, fields[:4], 0.5))
        self.truth_column = (self.truth.x.centre * self.width).floor().clamp(0, self.width - 1)
        self.truth_row = (self.truth.y.centre * self.height).floor().clamp(0, self.height - 1)
        self.cell = self.truth_column.add(self.truth_row, alpha=self.width)
        self.placement = (self.cell.transpose(1, 2) == self.range(cells)).float()
        index = self.cell.long().unsqueeze(1).expand(-1, head.anchors, 4, -1)
        self.at_truth = self.outputs[:, :, :4].gather(3, index).permute(2, 0, 1, 3)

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
        return self.decoded(self.at_truth.unbind(), self.truth_column, self.truth_row)

    def best_overlaps(self) -> Tensor:
        """Return each entry's highest IoU with a target."""
        cells = np.arange(self.height * self.width)
        column, row = self.column(cells % self.width, "columns"), self.column(cells // self.width, "rows")
        decoded = self.decoded(self.outputs[:, :, :4].unbind(2), column[:, 0], row[:, 0])
        x, y = decoded.x, decoded.y
        boxes = Boxes.of(*(each.unsqueeze(2) for each in (x.centre, y.centre, x.size, y.size)))
        x, y = self.truth.x, self.truth.y
        targets = Boxes.of(*(each.unsqueeze(3) for each in (x.centre, y.centre, x.size, y.size)))
        return (iou(boxes, targets) * self.real.unsqueeze(3)).amax(2)

    def squared_error_deltas(self) -> list[Tensor]:
        x, y = self.truth.x, self.truth.y
        ratios = (x.size / self.anchor_width, y.size / self.anchor_height)
        targets = [x.centre * self.width - self.truth_column, y.centre * self.height - self.truth_row]
        targets += [(each / 4).sqrt() if self.head.squash == "none" else each.log() for each in ratios]
        return [(2 - self.truth.area) * (target - found) for target, found in zip(targets, self.at_truth, strict=True)]

    def spread(self, values: Tensor, chosen: Tensor) -> Tensor:
        """Add the `chosen` of the stacked per-target values up in their cells: N x anchors x len(values) x cells."""
        return self.placed(torch.where(chosen, values, 0.0).permute(1, 2, 0, 3))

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
    box_deltas, wanted, count = grid.spread(torch.stack(rows), kept).split([4, 1, 1], 2)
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
    predicted, counted = grid.boxes_at_targets(), assigned.float()

    by_class = grid.column(op.class_weights, "class weights") if op.class_weights else None
    weights: Tensor | float = op.box_weight
    if by_class is None:
        entry_weights, wanted = grid.placed(counted.unsqueeze(2)), 1 - objectness
    else:
        own = ((grid.label.unsqueeze(2) == grid.range(op.head.classes).unsqueeze(1)) * by_class).sum(2)
        entry_weights, weights = grid.spread(own.unsqueeze(0), grid.last_at_entry(assigned)), own * op.box_weight
        wanted = entry_weights * (1 - objectness)
    box_deltas = grid.spread(pyramid_box_deltas(op, grid, predicted, weights), assigned)
    taken = entry_weights > 0

    object_deltas = _times(op.object_weight, pyramid_object_deltas(op, grid, taken, wanted))
    targets = grid.class_targets(assigned)
    smoothed = targets * (1 - op.label_smoothing) + op.label_smoothing / 2 if op.label_smoothing else targets
    class_deltas = torch.where(taken, smoothed - classes, 0.0)
    if by_class is not None:
        class_deltas = class_deltas * torch.where(targets > 0, by_class * op.class_weight, 1.0)
    if op.also_above < 1:
        box_deltas = box_deltas / (class_deltas > 0).float().sum(2, keepdim=True).clamp(min=1)

    objective = grid.objective([box_deltas, object_deltas, class_deltas])
    if op.box_loss == "mse":
        return objective, sum_of_squares(box_deltas, object_deltas, class_deltas)
    overlap = (generalised_iou if op.box_loss == "giou" else paired_iou)(predicted, grid.truth)
    shortfall = torch.where(assigned, 1 - overlap, 0.0).sum() / counted.sum().clamp(min=1)
    return objective, _times(op.object_weight, sum_of_squares(object_deltas, class_deltas)).add(
        shortfall, alpha=op.box_weight
    )


def _times(factor: float, x: Tensor) -> Tensor:
    return x if factor == 1 else x * factor


def assignments(op: YoloV3Loss, grid: Grid, anchors: np.ndarray) -> Tensor:
    widths, heights = (grid.column(anchors[:, axis], f"every anchor{axis}") for axis in (0, 1))
    fits = shape_iou(widths, heights, grid.truth)
    assigned = fits.argmax(1, keepdim=True).float() == grid.column(op.mask, "mask")
    if op.also_above < 1:
        assigned = assigned | (torch.stack([fits[:, each] for each in op.mask], 1) > op.also_above)
    return assigned & grid.real


def pyramid_box_deltas(op: YoloV3Loss, grid: Grid, predicted: Boxes, weights: Tensor | float) -> Tensor:
    if op.box_loss == "mse":
        return torch.stack(grid.squared_error_deltas()) * weights
    deltas = iou_deltas(op.box_loss, predicted, grid.truth)
    if op.head.squash != "none":
        deltas = torch.cat([deltas[:2], deltas[2:] * grid.at_truth[2:].exp()])
    # A box that has collapsed or overflowed gives no usable direction, and Darknet drops it.
    deltas = deltas.nan_to_num(0.0, 0.0, 0.0) * weights
    return deltas if op.max_delta is None else deltas.clamp(-op.max_delta, op.max_delta)


def pyramid_object_deltas(op: YoloV3Loss, grid: Grid, taken: Tensor, if_taken: Tensor) -> Tensor:
    objectness, overlaps = grid.outputs[:, :, 4:5], grid.best_overlaps().unsqueeze(2)
    spared = overlaps > op.ignore_above
    if not op.smooth_objectness:
        return torch.where(taken, if_taken, torch.where(spared, 0.0, -objectness))
    confident = grid.outputs[:, :, 5:].amax(2, keepdim=True) > CONFIDENT_CLASS
    deltas = torch.where(spared & confident, overlaps, 0.0) - objectness
    return torch.where(taken & (deltas == 0), if_taken, deltas)
