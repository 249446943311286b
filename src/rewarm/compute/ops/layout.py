"""Rearrangement and resampling."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.op import Padding
from rewarm.model.ops.layout import CentredConcat, Concat, DepthToSpace, Flip, Pad, Permute, Reshape, Resize, Slice


def padded(x: Tensor, amounts: Padding, value: float = 0.0) -> Tensor:
    """Pad the last axes with a constant; negative amounts crop."""
    if not any(map(any, amounts)):
        return x
    return F.pad(x, [amount for pair in reversed(amounts) for amount in pair], value=value)


@computes(Reshape)
def reshape(op: Reshape, call: Call) -> Tensor:
    return call.x.reshape(op.infer(call.shapes)[0])


@computes(Flip)
def flip(op: Flip, call: Call) -> Tensor:
    return call.x.flip(op.axis)


@computes(Permute)
def permute(op: Permute, call: Call) -> Tensor:
    return call.x.permute(op.order)


@computes(Concat)
def concat(op: Concat, call: Call) -> Tensor:
    return torch.cat(list(call.inputs), op.axis) if len(call.inputs) > 1 else call.x


@computes(Slice)
def slice_(op: Slice, call: Call) -> Tensor:
    return call.x[(*[slice(None)] * (op.axis % call.x.ndim), slice(op.start, op.stop, op.step))]


@computes(Pad)
def pad(op: Pad, call: Call) -> Tensor:
    if op.mode == "constant":
        return padded(call.x, op.amounts, op.value)
    rows, columns = ((0, 0), *op.amounts)[-2:]
    grown = F.pad(call.x, [max(amount, 0) for amount in (*columns, *rows)], op.mode)
    return padded(grown, tuple((min(before, 0), min(after, 0)) for before, after in (rows, columns)))


@computes(DepthToSpace)
def depth_to_space(op: DepthToSpace, call: Call) -> Tensor:
    return F.pixel_shuffle(call.x, op.factor)


@computes(Resize)
def resize(op: Resize, call: Call) -> Tensor:
    size = op.infer(call.shapes)[0][2:]
    return F.interpolate(call.x, size, mode=op.mode, align_corners=op.align_corners if op.mode == "bilinear" else None)


@computes(CentredConcat)
def centred_concat(op: CentredConcat, call: Call) -> Tensor:
    parts = [padded(x, amounts) for x, amounts in zip(call.inputs, op.paddings(call.shapes), strict=True)]
    return torch.cat(parts, op.axis)
