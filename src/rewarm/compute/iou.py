"""How boxes overlap, and the ways to move one onto another. All arguments broadcast."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

TINY = 1e-30  # keeps 0 / 0 out of rows that hold no box


class Span(NamedTuple):
    """A box along one axis."""

    centre: Tensor
    size: Tensor

    @property
    def low(self) -> Tensor:
        return self.centre - self.size / 2

    @property
    def high(self) -> Tensor:
        return self.centre + self.size / 2

    def shared(self, other: "Span") -> Tensor:
        """The length in common; negative where there is a gap."""
        return torch.minimum(self.high, other.high) - torch.maximum(self.low, other.low)

    def enclosing(self, other: "Span") -> Tensor:
        return torch.maximum(self.high, other.high) - torch.minimum(self.low, other.low)


class Boxes(NamedTuple):
    x: Span
    y: Span

    @classmethod
    def of(cls, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> "Boxes":
        return cls(Span(x, width), Span(y, height))

    @property
    def area(self) -> Tensor:
        return self.x.size * self.y.size


def intersection(first: Boxes, second: Boxes) -> Tensor:
    return first.x.shared(second.x).clamp(min=0) * first.y.shared(second.y).clamp(min=0)


def iou(first: Boxes, second: Boxes) -> Tensor:
    common = intersection(first, second)
    return common / (first.area + second.area - common).clamp(min=TINY)


def generalised_iou(first: Boxes, second: Boxes) -> Tensor:
    hull = (first.x.enclosing(second.x) * first.y.enclosing(second.y)).clamp(min=TINY)
    union = first.area + second.area - intersection(first, second)
    return iou(first, second) - (hull - union) / hull


def shape_iou(width: Tensor, height: Tensor, other: Boxes) -> Tensor:
    """The IoU of boxes that share a centre."""
    common = torch.minimum(width, other.x.size) * torch.minimum(height, other.y.size)
    return common / (width * height + other.area - common).clamp(min=TINY)


def iou_deltas(kind: str, box: Boxes, truth: Boxes) -> list[Tensor]:
    """Return the steps in x, y, width and height that Darknet takes to raise an IoU of this `kind`.

    They are not the derivatives: sizes are not halved, the enclosing box enters the sizes with the opposite
    sign, and the overlap of boxes that lie apart is not clamped. Published rates were tuned to these.
    """
    shared = [box.x.shared(truth.x), box.y.shared(truth.y)]
    hull = [box.x.enclosing(truth.x), box.y.enclosing(truth.y)]
    common = shared[0] * shared[1]
    union = box.area + truth.area - common
    # Plain IoU is the one kind for which Darknet keeps the formula where the boxes lie apart.
    counts = union > 0 if kind == "iou" else (shared[0] > 0) & (shared[1] > 0)
    diagonal = hull[0] * hull[0] + hull[1] * hull[1]
    gaps = [truth.x.centre - box.x.centre, truth.y.centre - box.y.centre]
    distance = gaps[0] * gaps[0] + gaps[1] * gaps[1]

    centres, sizes = [], []
    for axis, across in ((0, 1), (1, 0)):
        own, wanted = box[axis], truth[axis]
        inside = [(own.low > wanted.low).float(), (own.high < wanted.high).float()]
        outside = [(own.low < wanted.low).float(), (own.high > wanted.high).float()]
        growth = []  # by moving the low edge, then the high edge, outwards
        for within, beyond in zip(inside, outside, strict=True):
            by_common = within * shared[across]
            by_union = box[across].size - by_common
            gain = torch.where(counts, (union * by_common - common * by_union) / (union * union), 0.0)
            if kind == "giou":
                area = hull[0] * hull[1]
                gain = gain + (area * by_union - union * beyond * hull[across]) / (area * area)
            growth.append(gain)
        centre, size = growth[1] - growth[0], growth[1] + growth[0]
        if kind in ("diou", "ciou"):
            pull = hull[axis] * distance / (diagonal * diagonal)
            centre = centre + 2 * gaps[axis] / diagonal - 2 * pull * (outside[1] - outside[0])
            size = size + pull * (outside[1] + outside[0])
        centres.append(centre)
        sizes.append(size)

    if kind == "ciou":
        angle = torch.atan(truth.x.size / truth.y.size) - torch.atan(box.x.size / box.y.size)
        misfit = 4 / math.pi**2 * angle * angle
        turn = misfit / (1 - common / union + misfit + 1e-6) * (8 / math.pi**2) * angle
        sizes = [sizes[0] + turn * box.y.size, sizes[1] - turn * box.x.size]
    return [*centres, *sizes]
