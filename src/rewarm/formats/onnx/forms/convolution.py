"""Convolutions and matrix products."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.op import Padding
from rewarm.model.ops.convolution import (
    BinaryConvolution,
    BorrowedLinear,
    Convolution,
    FilterBank,
    Linear,
    TransposedConvolution,
)


def pads(padding: Padding) -> list[int]:
    """Return the amounts that are not negative, in ONNX's order."""
    return [max(pair[end], 0) for end in (0, 1) for pair in padding]


def crops(padding: Padding) -> Padding:
    return tuple((min(before, 0), min(after, 0)) for before, after in padding)


def convolve(op: Convolution, x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    cropped = x.pad(len(op.window) + 2, crops(op.padding))
    return cropped.then("Conv", *parameters, pads=pads(op.padding), **_geometry(op))


def _geometry(op: FilterBank) -> dict[str, Any]:
    return {"kernel_shape": op.window, "strides": op.stride, "dilations": op.dilation, "group": op.groups}


@exports(Convolution)
def convolution(op: Convolution, call: ExportCall) -> Tensor:
    return _own_batch_axes(op, call, convolve(op, _one_batch_axis(op, call), call.parameters))


@exports(BinaryConvolution)
def binary_convolution(op: BinaryConvolution, call: ExportCall) -> Tensor:
    weights = call.array(0)
    size = np.abs(weights).mean(tuple(range(1, weights.ndim)), keepdims=True)
    signs = call.net.tensor(np.where(weights > 0, size, -size))
    return convolution(op.convolution, replace(call, parameters=[signs, *call.parameters[1:]]))


@exports(TransposedConvolution)
def transposed_convolution(op: TransposedConvolution, call: ExportCall) -> Tensor:
    x, rank = _one_batch_axis(op, call), len(op.window)
    growth = tuple((-before, -after) for before, after in crops(op.trim))
    if not any(map(any, growth)):
        y = x.then("ConvTranspose", *call.parameters, pads=pads(op.trim), **_geometry(op))
    else:
        y = x.then("ConvTranspose", call.parameters[0], pads=pads(op.trim), **_geometry(op)).pad(rank + 2, growth)
        y = y + call.reshaped(1, -1, *[1] * rank) if op.bias else y
    return _own_batch_axes(op, call, y)


def _one_batch_axis(op: FilterBank, call: ExportCall) -> Tensor:
    own = len(op.window) + 1
    return call.x if call.rank == own + 1 else call.x.reshape(-1, *call.sizes()[-own:])


def _own_batch_axes(op: FilterBank, call: ExportCall, y: Tensor) -> Tensor:
    own = len(op.window) + 1
    return y if call.rank == own + 1 else y.reshape(*call.sizes()[:-own], y.then("Shape").slice(0, 1))


@exports(Linear)
def linear(op: Linear, call: ExportCall) -> Tensor:
    axis = op.axis % call.rank
    rows = call.x if (call.rank, axis) == (2, 1) else call.x.then("Flatten", axis=axis)
    y = rows.then("Gemm", *call.parameters, transB=not op.transposed)
    return y if axis == 1 else y.reshape(*call.sizes()[:axis], op.outputs)


exports(BorrowedLinear)(linear)
