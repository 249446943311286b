"""Convolutions and matrix products."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.convolution import (
    BinaryConvolution,
    BorrowedLinear,
    Convolution,
    FilterBank,
    Linear,
    TransposedConvolution,
)

_WIDEST_VECTOR = 16
_CONVOLVE: dict[int, Callable[..., Tensor]] = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
_TRANSPOSED: dict[int, Callable[..., Tensor]] = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


@computes(Convolution)
def convolution(op: Convolution, call: Call) -> Tensor:
    x, rank = _one_batch_axis(op, call.x), len(op.window)
    weights, bias = call.parameters[0], call.parameters[1] if op.bias else None
    padding = op.padding
    dilation = tuple(gap if size > 1 else 1 for size, gap in zip(op.window, op.dilation, strict=True))
    if _may_miss(op, x.shape[2:]):
        # oneDNN crashes on some dilated windows that hold nothing but its own padding.
        x, padding = padded(x, padding), ((0, 0),) * rank
    if op.window == (1, 1) != op.stride and weights.shape[1] < _WIDEST_VECTOR and not any(map(any, padding)):
        # With fewer channels than a vector holds, oneDNN's backward pass of this writes out of bounds.
        y = F.conv2d(x[:, :, :: op.stride[0], :: op.stride[1]], weights, bias, groups=op.groups)
    elif rank in _CONVOLVE and all(before == after >= 0 for before, after in padding):
        y = _CONVOLVE[rank](x, weights, bias, op.stride, [pad[0] for pad in padding], dilation, op.groups)
    else:
        y = _biased(_convolve(padded(x, padding), weights, op.stride, dilation, op.groups), bias)
    return _own_batch_axes(y, call.x)


@computes(BinaryConvolution)
def binary_convolution(op: BinaryConvolution, call: Call) -> Tensor:
    weights, *bias = call.parameters
    size = weights.abs().mean(tuple(range(1, weights.ndim)), keepdim=True)
    return convolution(op.convolution, replace(call, parameters=[size.where(weights > 0, -size), *bias]))


def _may_miss(op: Convolution, sizes: Sequence[int]) -> bool:
    """Whether a dilated window can lie beside the input, or have it between two taps."""
    axes = zip(sizes, op.reach, op.dilation, op.padding, strict=True)
    return max(op.dilation) > 1 and any(max(pad) >= reach or size < gap < reach for size, reach, gap, pad in axes)


@computes(TransposedConvolution)
def transposed_convolution(op: TransposedConvolution, call: Call) -> Tensor:
    x, rank = _one_batch_axis(op, call.x), len(op.window)
    weights, bias = call.parameters[0], call.parameters[1] if op.bias else None
    cut = [before for before, _ in op.trim]
    extra = [before - after for before, after in op.trim]
    if (
        rank in _TRANSPOSED
        and min(cut) >= 0
        and all(0 <= more < step for more, step in zip(extra, op.stride, strict=True))
    ):
        y = _TRANSPOSED[rank](x, weights, bias, op.stride, cut, extra, op.groups, op.dilation)
    else:
        full = _spread(x, weights, op.stride, op.dilation, op.groups)
        y = _biased(padded(full, tuple((-before, -after) for before, after in op.trim)), bias)
    return _own_batch_axes(y, call.x)


def _convolve(x: Tensor, weights: Tensor, stride: tuple[int, ...], dilation: tuple[int, ...], groups: int) -> Tensor:
    """Unpadded, in any rank: above three, the first spatial axis joins the batch, one tap at a time."""
    if len(stride) in _CONVOLVE:
        return _CONVOLVE[len(stride)](x, weights, None, stride, 0, dilation, groups)
    span = x.shape[2] - dilation[0] * (weights.shape[2] - 1)
    planes = []
    for tap in range(weights.shape[2]):
        taken = x[:, :, tap * dilation[0] : tap * dilation[0] + span : stride[0]].transpose(1, 2)
        planes.append(_convolve(taken.flatten(0, 1), weights[:, :, tap], stride[1:], dilation[1:], groups))
    return sum(planes[1:], planes[0]).unflatten(0, (x.shape[0], -1)).transpose(1, 2)


def _spread(x: Tensor, weights: Tensor, stride: tuple[int, ...], dilation: tuple[int, ...], groups: int) -> Tensor:
    """The adjoint of `_convolve`."""
    if len(stride) in _TRANSPOSED:
        return _TRANSPOSED[len(stride)](x, weights, None, stride, 0, 0, groups, dilation)
    taps, planes = weights.shape[2], []
    for tap in range(taps):
        plane = _spread(x.transpose(1, 2).flatten(0, 1), weights[:, :, tap], stride[1:], dilation[1:], groups)
        plane = plane.unflatten(0, (x.shape[0], -1)).transpose(1, 2)
        rest = ((0, 0),) * (len(stride) - 1)
        spaced = padded(plane.unsqueeze(3), ((0, stride[0] - 1), *rest)).flatten(2, 3)
        planes.append(padded(spaced, ((tap * dilation[0], (taps - 1 - tap) * dilation[0] - stride[0] + 1), *rest)))
    return sum(planes[1:], planes[0])


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _one_batch_axis(op: FilterBank, x: Tensor) -> Tensor:
    rank = len(op.window)
    return x if x.ndim == rank + 2 else x.reshape(-1, *x.shape[-rank - 1 :])


def _own_batch_axes(y: Tensor, x: Tensor) -> Tensor:
    return y if y.ndim == x.ndim else y.reshape(*x.shape[: x.ndim - y.ndim + 1], *y.shape[1:])


@computes(Linear)
def linear(op: Linear, call: Call) -> Tensor:
    weights = call.parameters[0].t() if op.transposed else call.parameters[0]
    leading = call.x.shape[: op.axis]
    y = F.linear(call.x.reshape(math.prod(leading), -1), weights, call.parameters[1] if op.bias else None)
    return y if len(leading) == 1 else y.reshape(*leading, op.outputs)


@computes(BorrowedLinear)
def borrowed_linear(op: BorrowedLinear, call: Call) -> Tensor:
    return linear(op, replace(call, parameters=[call.parameters[0].detach(), *call.parameters[1:]]))
