"""Modules that view, cut, pad, resize or reduce a tensor. Axis 0 is always taken for the batch."""

import functools
import math
from typing import Literal

from rewarm import limits
from rewarm.formats.torch7.translation import ModuleCall, Translations
from rewarm.formats.torch7.tree import whole_numbers
from rewarm.model.ops.layout import Concat, DepthToSpace, Pad, Permute, Reshape, Resize, Slice
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import Repeat


def sizes_of(layer: ModuleCall) -> tuple[int, ...]:
    sizes = layer.integers("size")
    if not sizes or 0 in sizes or min(sizes) < -1:
        layer.refuse("size", "a shape")
    return sizes


def view(layer: ModuleCall, value: str) -> str:
    """Without a size of -1, whatever is left over becomes the batch."""
    sizes = sizes_of(layer)
    leading = len(layer.shape(value)) - layer.integer("numInputDims", limits.AXES)
    if -1 in sizes and leading > 0:
        value = layer.apply(Reshape((-1,), span=leading), value) if leading > 1 else value
        return layer.apply(Reshape(sizes, axis=1), value)
    if -1 not in sizes:
        sizes = (-1, *sizes[1:]) if len(sizes) == 4 and sizes[0] == 1 and leading <= 0 else (-1, *sizes)
    if sizes[0] == -1 and len(sizes) > 1 and layer.translation.keeps_batch:
        layer.demand_count(value, math.prod(sizes[1:]))
    return layer.apply(Reshape(sizes), value)


def reshape(layer: ModuleCall, value: str) -> str:
    sizes = sizes_of(layer)
    if not layer.flag("batchMode", True) or len(layer.shape(value)) == 1:
        return layer.apply(Reshape(sizes), value)
    if -1 not in sizes:
        layer.demand_count(value, math.prod(sizes))
    return layer.apply(Reshape(sizes, axis=1), value)


def collapse(layer: ModuleCall, value: str) -> str:
    return layer.apply(Reshape((-1,), max(len(layer.shape(value)) - layer.integer("nInputDim"), 0)), value)


def squeeze(layer: ModuleCall, value: str) -> str:
    shape = layer.shape(value)
    axes = [layer.axis(value, "dim", "numInputDims")] if layer.has("dim") else range(len(shape) - 1, 0, -1)
    for axis in axes:
        value = layer.apply(Reshape((), axis, 1), value) if shape[axis] == 1 else value
    return value


def unsqueeze(layer: ModuleCall, value: str) -> str:
    rank = len(layer.shape(value))
    axis = layer.integer("pos", least=1) - 1 + rank - layer.integer("numInputDims", rank)
    return layer.apply(Reshape((1,), axis, 0), value)


def replicate(layer: ModuleCall, value: str) -> str:
    axis = layer.integer("dim", 1, least=1) - 1 + (len(layer.shape(value)) > layer.integer("ndim", limits.AXES))
    copies = layer.integer("nfeatures", least=1)
    return layer.apply(Repeat(axis, copies), layer.apply(Reshape((1,), axis, 0), value))


def transpose(layer: ModuleCall, value: str) -> str:
    order = list(range(len(layer.shape(value))))
    leading = len(order) - layer.integer("numInputDims", len(order))
    for pair in layer.table("permutations").sequence():
        axes = [dimension - 1 + leading for dimension in whole_numbers(pair, 2) or ()]
        if len(axes) != 2 or not set(axes) <= set(order):
            raise layer.fail(f"it swaps dimensions that a tensor of shape {layer.shape(value)} lacks")
        order[axes[0]], order[axes[1]] = order[axes[1]], order[axes[0]]
    return layer.apply(Permute(tuple(order)), value)


def at_least(layer: ModuleCall, value: str, axis: int, size: int) -> None:
    layer.demand_size(value, axis, max(size, layer.shape(value)[axis]))


def narrow(layer: ModuleCall, value: str) -> str:
    """A negative length counts from the end."""
    axis, index, length = layer.axis(value, "dimension"), layer.integer("index"), layer.integer("length", 1)
    if index < 0:
        # Torch then starts at the first element, and takes all but `length`.
        return layer.apply(Slice(axis, 0, -length if length > 0 else index - length - 2), value)
    at_least(layer, value, axis, index - 1 + abs(length))
    return layer.apply(Slice(axis, index - 1, index - 1 + length if length >= 0 else (length + 1 or None)), value)


def selected(layer: ModuleCall, value: str, axis: int, index: int) -> str:
    return layer.apply(Reshape((), axis, 1), layer.apply(Slice(axis, index, index + 1 or None), value))


def select(layer: ModuleCall, value: str) -> str:
    axis, index = layer.axis(value, "dimension"), layer.integer("index")
    at_least(layer, value, axis, abs(index))
    return selected(layer, value, axis, index - (index > 0))


def padding(layer: ModuleCall, value: str) -> str:
    """A negative amount goes before the `index`th element, a positive one after the `index`th from the end."""
    layer.expect_samples(value, "nInputDim")
    rank, amount, inset = len(layer.shape(value)), layer.integer("pad"), layer.integer("index", 1, least=1) - 1
    axis = layer.integer("dim", least=1) - 1 + (rank != layer.integer("nInputDim", rank))
    if axis >= rank:
        raise layer.fail(f"a tensor of shape {layer.shape(value)} has no dimension {axis + 1}")

    def padded(part: str, before: bool) -> str:
        amounts = ((abs(amount), 0) if before else (0, abs(amount)), *[(0, 0)] * (rank - axis - 1))
        return layer.apply(Pad(amounts, value=layer.number("value", 0)), part)

    if not inset:
        return padded(value, before=amount < 0)
    at_least(layer, value, axis, inset + 1)
    cut = inset if amount < 0 else -inset
    head, tail = layer.apply(Slice(axis, 0, cut), value), layer.apply(Slice(axis, cut), value)
    return layer.apply(Concat(axis), padded(head, before=False), tail)


def border(mode: Literal["constant", "reflect", "replicate"], layer: ModuleCall, value: str) -> str:
    top, bottom, left, right = (layer.integer(f"pad_{side}") for side in "tblr")
    return layer.apply(Pad(((top, bottom), (left, right)), mode), value)


def shave(layer: ModuleCall, value: str) -> str:
    size = layer.integer("size", least=0)
    return layer.apply(Pad(((-size, -size),) * 2), value)


def pixel_shuffle(layer: ModuleCall, value: str) -> str:
    factor, shape = layer.integer("upscaleFactor", least=1), layer.shape(value)
    if len(shape) == 4 and shape[1] % factor**2:
        layer.demand_size(value, 1, shape[1] * factor**2)
    return layer.apply(DepthToSpace(factor), value)


def upsample(layer: ModuleCall, value: str) -> str:
    nearest = layer.kind == "SpatialUpSamplingNearest" or layer.get("mode") == "nearest"
    mode: Literal["nearest", "bilinear"] = "nearest" if nearest else "bilinear"
    if layer.has("scale_factor"):
        return layer.apply(Resize(mode, (layer.integer("scale_factor", least=1),) * 2), value)
    size = layer.integers("osize") if layer.has("osize") else (layer.integer("oheight"), layer.integer("owidth"))
    return layer.apply(Resize(mode, size=size), value)


def reduction(kind: Literal["sum", "mean", "max", "min"], layer: ModuleCall, value: str) -> str:
    kind = "mean" if kind == "sum" and layer.flag("sizeAverage") else kind
    keep = not layer.flag("squeeze", True) or len(layer.shape(value)) == 1
    return layer.apply(Reduce(kind, (layer.axis(value, "dimension", "nInputDims"),), keep), value)


FOR_TENSORS: Translations = {
    "View": view,
    "Reshape": reshape,
    "Collapse": collapse,
    "Squeeze": squeeze,
    "Unsqueeze": unsqueeze,
    "Replicate": replicate,
    "Transpose": transpose,
    "Narrow": narrow,
    "Select": select,
    "Padding": padding,
    "SpatialZeroPadding": functools.partial(border, "constant"),
    "SpatialReflectionPadding": functools.partial(border, "reflect"),
    "SpatialReplicationPadding": functools.partial(border, "replicate"),
    "ShaveImage": shave,
    "PixelShuffle": pixel_shuffle,
    **dict.fromkeys(("SpatialUpSamplingNearest", "SpatialUpSamplingBilinear", "UpSampling"), upsample),
    "Sum": functools.partial(reduction, "sum"),
    "Mean": functools.partial(reduction, "mean"),
    "Max": functools.partial(reduction, "max"),
    "Min": functools.partial(reduction, "min"),
}
