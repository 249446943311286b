"""Pooling and reductions."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.pooling import AdaptivePool, Pool, Reduce


@computes(Pool)
def pool(op: Pool, call: Call) -> Tensor:
    x, sizes = call.x, call.shapes[0][2:]
    padding, ceil = [before for before, _ in op.padding], _native_rounding(op, sizes)
    if ceil is None:
        x = padded(x, op.covered(sizes), torch.finfo(x.dtype).min if op.kind == "max" else 0.0)
        padding, ceil = [0, 0], False
    if op.kind == "max":
        return F.max_pool2d(x, op.window, op.stride, padding, ceil_mode=ceil)
    counts, area = op.divisors(sizes), op.window[0] * op.window[1]
    if (counts == area).all():
        return F.avg_pool2d(x, op.window, op.stride, padding, ceil, divisor_override=area)
    return F.avg_pool2d(x, op.window, op.stride, padding, ceil, divisor_override=1) / call.constant(lambda: counts)


def _native_rounding(op: Pool, sizes: tuple[int, ...]) -> bool | None:
    """Return the `ceil_mode` under which PyTorch makes the same windows without a padded copy, if any."""
    padding = tuple((before, before) for before, _ in op.padding)
    if any(not 0 <= before <= window // 2 for (before, _), window in zip(padding, op.window, strict=True)):
        return None
    extent = op.extent(sizes)
    starts = zip(extent, op.stride, sizes, padding, strict=True)
    if any((count - 1) * stride >= size + pad[0] for count, stride, size, pad in starts):
        return None
    for rounding in ("down", "up"):
        if Pool(op.kind, op.window, op.stride, padding, rounding).extent(sizes) == extent:
            return rounding == "up"
    return None


@computes(Reduce)
def reduce(op: Reduce, call: Call) -> Tensor:
    x, axes = call.x, op.resolved(call.shapes[0])
    if not axes:
        return x
    if op.kind in ("sum", "mean"):
        return (torch.sum if op.kind == "sum" else torch.mean)(x, axes, op.keep)
    # One axis at a time and innermost first, so that the first of equal extremes takes the gradient.
    for axis in reversed(axes):
        x = (x.max(axis, op.keep) if op.kind == "max" else x.min(axis, op.keep)).values
    return x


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
