"""Ops whose geometry follows the size of their inputs."""

import torch
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.fitting import AdaptivePool, CentredConcat


@computes(CentredConcat)
def centred_concat(op: CentredConcat, call: Call) -> Tensor:
    parts = [padded(x, amounts) for x, amounts in zip(call.inputs, op.paddings(call.shapes), strict=True)]
    return torch.cat(parts, op.axis)


@computes(AdaptivePool)
def adaptive_pool(op: AdaptivePool, call: Call) -> Tensor:
    """Columns first, then rows, so that of equal maxima the first in reading order takes the gradient."""
    x = call.x
    for axis in (3, 2):
        length, cells = x.shape[axis], op.size[axis - 2]
        if length % cells == 0:
            x = _reduced(op, x.unflatten(axis, (cells, -1)), axis + 1)
        else:
            spans = op.spans(axis - 2, length)
            x = torch.stack([_reduced(op, x.narrow(axis, start, stop - start), axis) for start, stop in spans], axis)
    return x


def _reduced(op: AdaptivePool, x: Tensor, axis: int) -> Tensor:
    return x.max(axis).values if op.kind == "max" else x.mean(axis)
