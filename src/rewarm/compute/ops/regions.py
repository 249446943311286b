"""Bilinear sampling of regions that are data."""

import torch
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.regions import ROIAlignCorners


@computes(ROIAlignCorners)
def roi_align_corners(op: ROIAlignCorners, call: Call) -> Tensor:
    count, channels, height, width = call.x.shape
    image, left, top, right, bottom = call.inputs[1].detach().reshape(-1, 5, 1).unbind(1)
    table, first_row = call.x.permute(0, 2, 3, 1).reshape(-1, channels), image.int().clamp(0, count - 1) * height
    terms = []
    for row, down in _neighbours(op, top, bottom, op.bins[0], height):
        for column, across in _neighbours(op, left, right, op.bins[1], width):
            places = (first_row + row)[:, :, None] * width + column[:, None, :]
            weights = (down[:, :, None] * across[:, None, :])[..., None]
            terms.append(table.index_select(0, places.reshape(-1)).reshape(*places.shape, channels) * weights)
    return sum(terms[1:], terms[0]).permute(0, 3, 1, 2)


def _neighbours(op: ROIAlignCorners, first: Tensor, last: Tensor, bins: int, size: int) -> list[tuple[Tensor, Tensor]]:
    """Return the place before each point and the place after it, each with its weight, as (regions, bins + 1)."""
    margin = (last - first + 1) * op.margin
    start, length = (first - margin) * op.scale - 0.5, (last - first + 2 * margin) * op.scale
    points = start + torch.arange(bins + 1, device=first.device).float() * (length / bins)
    counts = ((length > 0) & (points >= -0.5) & (points <= size - 0.5)).float()
    points = points.clamp(0, size - 1)
    before = points.floor()
    share = points - before
    return [(before.int(), (1 - share) * counts), ((before.int() + 1).clamp(max=size - 1), share * counts)]
