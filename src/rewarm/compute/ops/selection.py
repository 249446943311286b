"""Picking, repeating and ranking."""

import math

import torch
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.selection import Chunk, CropLike, CropTo, OneHot, Repeat, TakeRows, Threshold, TopK


def positions(x: Tensor, axis: int) -> Tensor:
    """Return the indices along an axis, as floats that broadcast against `x`."""
    return torch.arange(x.shape[axis], device=x.device).float().reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))


@computes(Chunk)
def chunk(op: Chunk, call: Call) -> list[Tensor]:
    size = call.x.shape[op.axis] // op.parts
    return [call.x.narrow(op.axis, part * size, size) for part in range(op.parts)]


@computes(Repeat)
def repeat(op: Repeat, call: Call) -> Tensor:
    x, axis = call.x, op.axis % call.x.ndim
    return x.unsqueeze(axis).expand(*x.shape[:axis], op.count, *x.shape[axis:]).reshape(op.infer(call.shapes)[0])


@computes(CropLike)
def crop_like(op: CropLike, call: Call) -> Tensor:
    x, reference = call.inputs
    for axis, start in enumerate(op.starts(call.shapes), op.axis % x.ndim):
        x = x.narrow(axis, start, reference.shape[axis])
    return x


@computes(TakeRows)
def take_rows(op: TakeRows, call: Call) -> Tensor:
    table, indices = call.inputs
    rows = indices.detach().reshape(-1).int().clamp(0, table.shape[0] - 1)
    return table.index_select(0, rows).reshape(op.infer(call.shapes)[0])


@computes(TopK)
def top_k(op: TopK, call: Call) -> list[Tensor]:
    # torch.topk leaves the order of equal elements open, so the ranks are taken one at a time.
    x = call.x.detach()
    sign = 1.0 if op.ties == "last" else -1.0
    preference = positions(x, op.axis) * sign
    left = torch.ones_like(x, dtype=torch.bool)
    indices, values = [], []
    for _ in range(op.count):
        best = torch.where(left, x, -math.inf).amax(op.axis, keepdim=True)
        chosen = torch.where(left & ~(x < best), preference, -math.inf).amax(op.axis, keepdim=True)
        left = left & (preference != chosen)
        indices.append(chosen.abs())
        values.append(best)
    return [torch.cat(each, op.axis) for each in (indices, values)]


@computes(Threshold)
def threshold(op: Threshold, call: Call) -> Tensor:
    return (call.x > op.threshold).float()


@computes(CropTo)
def crop_to(op: CropTo, call: Call) -> Tensor:
    x, (height, width) = call.x, op.size
    count, channels, old_height, old_width = x.shape
    top, left = (old_height - height) // 2, (old_width - width) // 2
    if not op.random and not op.mirror:
        return x[:, :, top : top + height, left : left + width]
    rows, columns = (torch.arange(size, dtype=torch.int32, device=x.device) for size in op.size)
    rows, columns = rows.reshape(1, 1, -1, 1), columns.reshape(1, 1, 1, -1)
    each = (count, 1, 1, 1)
    if op.mirror:
        columns = torch.where(call.uniform(each, 2) < 0.5, width - 1 - columns, columns)
    rows = rows + ((call.uniform(each, 0) * (old_height - height + 1)).int() if op.random else top)
    columns = columns + ((call.uniform(each, 1) * (old_width - width + 1)).int() if op.random else left)
    planes = torch.arange(count * channels, dtype=torch.int32, device=x.device).reshape(count, channels, 1, 1)
    index = (planes * old_height + rows) * old_width + columns
    return x.reshape(-1).index_select(0, index.reshape(-1)).reshape(count, channels, height, width)


@computes(OneHot)
def one_hot(op: OneHot, call: Call) -> Tensor:
    spread = call.x.detach().trunc().expand(op.infer(call.shapes)[0])
    return (spread == positions(spread, op.axis)).float()
