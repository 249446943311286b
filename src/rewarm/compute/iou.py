"""How boxes overlap, and the ways to move one onto another. All arguments broadcast."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

TINY = 1e-30  # keeps 0 / 0 out of rows that hold no box


@dataclass
class Span:
    """A box along one axis."""

    centre: Tensor
    size: Tensor

    @cached_property
    def low(self) -> Tensor:
        return self.centre.sub(self.size, alpha=0.5)

    @cached_property
    def high(self) -> Tensor:
        return self.centre.add(self.size, alpha=0.5)

    def shared(self, other: "Span") -> Tensor:
        """The length in common; negative where there is a gap."""
        return torch.minimum(self.high, other.high) - torch.maximum(self.low, other.low)

    def enclosing(self, other: "Span") -> Tensor:
        return torch.maximum(self.high, other.high) - torch.minimum(self.low, other.low)


@dataclass
class Boxes:
    x: Span
    y: Span

    @classmethod
    def of(cls, x: Tensor, y: Tensor, width: Tensor, height: Tensor) -> "Boxes":
        return cls(Span(x, width), Span(y, height))

    @cached_property
    def area(self) -> Tensor:
        return self.x.size * self.y.size

    @cached_property
    def stacked(self) -> Span:
        """Both axes in one, along a new first axis, so that a GPU gets half as many operators."""
        return Span(*torch.stack([self.x.centre, self.y.centre, self.x.size, self.y.size]).split(2))


def intersection(first: Boxes, second: Boxes) -> Tensor:
    return first.x.shared(second.x).clamp(min=0) * first.y.shared(second.y).clamp(min=0)


def iou(first: Boxes, second: Boxes) -> Tensor:
    common = intersection(first, second)
    return common / (first.area + second.area - common).clamp(min=TINY)


def paired_iou(first: Boxes, second: Boxes) -> Tensor:
    """`iou` of boxes whose four tensors are of one shape."""
    sides = first.stacked.shared(second.stacked).clamp(min=0)
    common = sides[0] * sides[1]
    return common / (first.area + second.area - common).clamp(min=TINY)


def generalised_iou(first: Boxes, second: Boxes) -> Tensor:
    hull = (first.x.enclosing(second.x) * first.y.enclosing(second.y)).clamp(min=TINY)
    union = first.area + second.area - intersection(first, second)
    return iou(first, second) - (hull - union) / hull


def shape_iou(width: Tensor, height: Tensor, other: Boxes) -> Tensor:
    """The IoU of boxes that share a centre."""
    common = torch.minimum(width, other.x.size) * torch.minimum(height, other.y.size)
    return common / (other.area.addcmul(width, height) - common).clamp(min=TINY)


def iou_deltas(kind: str, box: Boxes, truth: Boxes) -> Tensor:
    """Return the steps in x, y, width and height that Darknet takes to raise an IoU of this `kind`, stacked.

    They are not the derivatives: sizes are not halved, the enclosing box enters the sizes with the opposite
    sign, and the overlap of boxes that lie apart is not clamped. Published rates were tuned to these.
    """
    own, wanted = box.stacked, truth.stacked
    shared, hull = own.shared(wanted), own.enclosing(wanted)
    common = shared[0] * shared[1]
    union = box.area + truth.area - common
    # Plain IoU is the one kind for which Darknet keeps the formula where the boxes lie apart.
    counts = union > 0 if kind == "iou" else torch.minimum(shared[0], shared[1]) > 0

    # These have a further first axis: moving the low edge, then the high edge, outwards.
    reach = torch.stack([wanted.low - own.low, own.high - wanted.high])
    within, beyond, across = reach < 0, (reach > 0).float(), own.size.flip(0)
    by_common = within * shared.flip(0)
    by_union = across - by_common
    growth = torch.where(counts, (union * by_common).addcmul(common, by_union, value=-1) / (union * union), 0.0)
    if kind == "giou":
        area = hull[0] * hull[1]
        growth = growth + (area * by_union - union * beyond * hull.flip(0)) / (area * area)
    centre, size = growth[1] - growth[0], growth[1] + growth[0]

    if kind in ("diou", "ciou"):
        gaps, diagonal = wanted.centre - own.centre, _squared_length(hull)
        pull = hull * _squared_length(gaps) / (diagonal * diagonal)
        centre = centre.addcdiv(gaps, diagonal, value=2).addcmul(pull, beyond[1] - beyond[0], value=-2)
        size = size.addcmul(pull, beyond[1] + beyond[0])
    if kind == "ciou":
        angle = torch.atan(truth.x.size / truth.y.size) - torch.atan(box.x.size / box.y.size)
        misfit = 4 / math.pi**2 * angle * angle
        turn, pace = misfit / (1 - common / union + misfit + 1e-6) * angle, 8 / math.pi**2
        sizes = size[0].addcmul(turn, across[0], value=pace), size[1].addcmul(turn, across[1], value=-pace)
        return torch.stack([*centre, *sizes])
    return torch.cat([centre, size])


def _squared_length(vector: Tensor) -> Tensor:
    return (vector[0] * vector[0]).addcmul(vector[1], vector[1])
