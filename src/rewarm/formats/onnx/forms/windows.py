"""Sliding windows, and pooling over regions that are data."""

import math
from dataclasses import replace

import numpy as np

from rewarm.formats.onnx.forms.convolution import convolve, pads
from rewarm.formats.onnx.forms.pooling import is_native, rounded_down
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import LOWEST, Size, Tensor
from rewarm.model.ops.windows import Im2Col, PoolIndices, ROIPool, SpatialPyramidPool, Unpool


@exports(Im2Col)
def patches(op: Im2Col, call: ExportCall) -> Tensor:
    window, sizes = op.convolution.window, call.sizes()
    taps, rank = math.prod(window), len(window)
    picks = call.net.tensor(np.eye(taps).reshape(taps, 1, *window))
    y = convolve(replace(op.convolution, groups=1), call.x.reshape(-1, 1, *sizes[-rank:]), [picks])
    return y.reshape(*sizes[: -rank - 1], -1, y.then("Shape").slice(0, 2))


@exports(PoolIndices, unless=lambda op: not is_native(op.pool, rounded_down(op.pool)))
def pool_indices(op: PoolIndices, call: ExportCall) -> Tensor:
    geometry = {"kernel_shape": op.pool.window, "strides": op.pool.stride, "pads": pads(rounded_down(op.pool))}
    _, places = call.net.node("MaxPool", [call.x], ["float32", "int64"], **geometry)
    height, width = call.sizes()[2:]
    return places.then("Mod", height * width).cast()


@exports(Unpool)
def unpool(op: Unpool, call: ExportCall) -> Tensor:
    sizes, x = call.sizes(), call.x.reshape(0, 0, -1)
    height, width = op.size or (
        old * factor - trim for old, factor, trim in zip(sizes[2:], op.factor, op.trim, strict=True)
    )
    places = call.inputs[1].reshape(0, 0, -1).cast("int64").at_least(0).at_most(height * width - 1)
    planes = call.net.full([*sizes[:2], height * width], 0)
    sums, counts = (planes.then("ScatterElements", places, each, axis=2, reduction="add") for each in (x, x.filled(1)))
    return (sums / counts.at_least(1)).reshape(0, 0, height, width)


@exports(SpatialPyramidPool)
def spatial_pyramid_pool(op: SpatialPyramidPool, call: ExportCall) -> Tensor:
    sizes = call.sizes()[2:]
    window = [(size + op.bins - 1) // op.bins for size in sizes]
    gaps = [each * op.bins - size for each, size in zip(window, sizes, strict=True)]
    x = call.x.pad(4, [((gap + 1) // 2, gap // 2) for gap in gaps], LOWEST if op.kind == "max" else 0)
    return x.reshape(0, 0, op.bins, window[0], op.bins, window[1]).reduce("max" if op.kind == "max" else "mean", (3, 5))


@exports(ROIPool)
def roi_pool(op: ROIPool, call: ExportCall) -> Tensor:
    regions, (count, _, height, width) = call.inputs[1].reshape(-1, 5), call.sizes()
    image, left, top, right, bottom = (regions.slice(1, at, at + 1) for at in range(5))
    image = image.then("Floor").at_least(0).at_most(call.net.number(count - 1))
    if op.kind == "max":
        regions = call.net.concat([image, regions.slice(1, 1)], 1)
        return call.x.then("MaxRoiPool", regions, pooled_shape=op.bins, spatial_scale=float(op.scale))
    down, across = _shares(op, top, bottom, op.bins[0], height), _shares(op, left, right, op.bins[1], width)
    own = image.equals(call.net.range(count)).cast()
    rows = call.x.reshape(0, -1, *op.bins, height, width).then("Einsum", across, equation="noabhw,rbw->rnoabh")
    return rows.then("Einsum", own.unsqueeze(2, 3) * down.unsqueeze(1), equation="rnoabh,rnah->roab")


def _shares(op: ROIPool, first: Tensor, last: Tensor, bins: int, size: Size) -> Tensor:
    """Return what each place along an axis contributes to the mean of each bin, as (regions, bins, size)."""
    index, places = first.net.range(bins), first.net.range(size)
    start = _rounded(first) * op.scale
    width = ((_rounded(last) + 1) * op.scale - start).at_least(0.1) / bins
    low, high = (index * width + start).then("Floor"), ((index + 1) * width + start).then("Ceil")
    inside = ((low.unsqueeze(2) <= places) & (places < high.unsqueeze(2))).cast()
    return inside / inside.reduce("sum", [2], True).at_least(1)


def _rounded(x: Tensor) -> Tensor:
    """Halves go away from zero, where ONNX's Round takes them to the even neighbour."""
    return x.then("Sign") * (x.then("Abs") + 0.5).then("Floor")
