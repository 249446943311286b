"""Which module each op is. An op without a form here still runs in `to_torch()`, but cannot be written as source."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from rewarm.compute.module import detectors, layers
from rewarm.compute.module.constructors import New, new
from rewarm.model.op import Op, Shapes
from rewarm.model.ops import convolution, layout, normalisation, pointwise, pooling, selection, sequences, ssd, windows
from rewarm.model.ops.yolo import YoloHead
from rewarm.model.record import Shape

_NARROW = 16  # channels; see the convolution's own form


def _one(sizes: Shape) -> int | Shape:
    return sizes[0] if len(set(sizes)) == 1 else sizes


@dataclass(frozen=True)
class Site:
    """The shapes of a node's inputs as declared, and the ops that the recipe trains its layer with."""

    shapes: Shapes
    trained: tuple[Op, ...] = ()
    open_rank: bool = False  # the input is the user's own, who may add axes

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def dim(self, axis: int) -> int:
        return axis % len(self.shape)


Modules = New | list[New] | None  # a list runs in turn, and its last holds the parameters
Form = TypeVar("Form", bound=Callable[[Any, Site], Modules])
_FORMS: dict[type[Op], Callable[[Any, Site], Modules]] = {}


def modules_of(op: Op, site: Site) -> list[New]:
    """Return nothing if the op, or these settings of it, have no form."""
    found = _FORMS[type(op)](op, site) if type(op) in _FORMS else None
    return [found] if isinstance(found, New) else found or []


def form(op_class: type[Op]) -> Callable[[Form], Form]:
    def register(function: Form) -> Form:
        _FORMS[op_class] = function
        return function

    return register


def _filter_bank(kind: str, op: convolution.FilterBank, site: Site, padding: Shape, **options: Any) -> New | None:
    rank = len(op.window)
    if rank > 3 or len(site.shape) != rank + 2:
        return None
    dilation = tuple(gap if size > 1 else 1 for size, gap in zip(op.window, op.dilation, strict=True))
    options = {"stride": _one(op.stride), "padding": _one(padding), **options, "dilation": _one(dilation)}
    factory = getattr(nn, f"{kind}{rank}d")
    return new(factory, site.shape[1], op.filters, _one(op.window), **options, groups=op.groups, bias=op.bias)


@form(convolution.Convolution)
def _convolution(op: convolution.Convolution, site: Site) -> Modules:
    first, padding = [], tuple(before for before, _ in op.padding)
    if any(before != after or before < 0 for before, after in op.padding):
        first, padding = [_constant_pad(op.padding)], (0,)
    if op.window == (1, 1) != op.stride and site.shape[1] // op.groups < _NARROW and not any(padding):
        first, op = [*first, new(nn.AvgPool2d, 1, _one(op.stride))], replace(op, stride=(1, 1))
    module = _filter_bank("Conv", op, site, padding)
    return [*first, module] if module else None


@form(convolution.TransposedConvolution)
def _transposed_convolution(op: convolution.TransposedConvolution, site: Site) -> Modules:
    cut, extra = zip(*((before, before - after) for before, after in op.trim), strict=True)
    if min(cut) < 0 or not all(0 <= more < step for more, step in zip(extra, op.stride, strict=True)):
        return None
    return _filter_bank("ConvTranspose", op, site, cut, output_padding=_one(extra))


@form(convolution.Linear)
def _linear(op: convolution.Linear, site: Site) -> Modules:
    axis, factory = site.dim(op.axis), layers.TransposedLinear if op.transposed else nn.Linear
    module = new(factory, int(np.prod(site.shape[axis:])), op.outputs, bias=op.bias)
    return replace(module, flatten=axis if site.open_rank or axis + 1 < len(site.shape) else None)


@form(normalisation.BatchNorm)
def _batch_norm(op: normalisation.BatchNorm, site: Site) -> Modules:
    trained = next((each for each in site.trained if isinstance(each, type(op))), replace(op, statistics="batch"))
    if len(site.shape) < 2 or (op.statistics == "batch" and op.unbiased):
        return None
    options = {"eps": op.epsilon, "momentum": round(1 - trained.keep, 6), "affine": op.affine}
    if op.statistics == "stored" != trained.statistics and len(site.shape) <= 5:
        module = new(getattr(nn, f"BatchNorm{max(len(site.shape) - 2, 1)}d"), site.shape[1], **options)
    else:
        module = new(layers.FixedBatchNorm, site.shape[1], op.statistics, **options)
    # The total of sums has no place of its own: the mean and the variance are divided by it.
    return replace(module, arrays=("running_mean", "running_var", *[""] * (op.averaging == "sums"), "weight", "bias"))


@form(normalisation.LocalResponseNorm)
def _local_response_norm(op: normalisation.LocalResponseNorm, site: Site) -> Modules:
    if op.across == "channels" and op.size % 2 == 0:
        return None
    factory = nn.LocalResponseNorm if op.across == "channels" else layers.SpatialLRN
    return new(factory, op.size, alpha=op.alpha, beta=op.beta, k=op.offset)


@form(normalisation.Softmax)
def _softmax(op: normalisation.Softmax, site: Site) -> Modules:
    return new(nn.LogSoftmax if op.log else nn.Softmax, dim=op.axis)


@form(normalisation.Standardise)
def _standardise(op: normalisation.Standardise, site: Site) -> Modules:
    return new(layers.Standardise, *range(site.dim(op.axis), len(site.shape)), eps=op.epsilon)


def _dropout(site: Site) -> list[New]:
    """A graph for prediction has an identity or a scaling where its recipe has dropout."""
    match site.trained:
        case [pointwise.Dropout(ratio=ratio, whole_channels=whole)]:
            rank = len(site.shape) - 2
            return [new(getattr(nn, f"Dropout{rank}d") if whole and 0 < rank <= 3 else nn.Dropout, ratio)]
    return []


@form(pointwise.Identity)
def _identity(op: pointwise.Identity, site: Site) -> Modules:
    return _dropout(site) or new(nn.Identity)


@form(pointwise.Affine)
def _affine(op: pointwise.Affine, site: Site) -> Modules:
    return [*_dropout(site), new(layers.Affine, scale=op.scale, shift=op.shift, power=op.power)]


@form(pointwise.Activation)
def _activation(op: pointwise.Activation, site: Site) -> Modules:
    plain = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh, "softplus": nn.Softplus, "mish": nn.Mish}
    match op.kind:
        case "leaky":
            return new(nn.LeakyReLU, op.alpha)
        case "elu":
            return new(nn.ELU, alpha=op.alpha)
        case "swish":
            return new(nn.SiLU) if op.alpha == 1 else new(layers.Swish, op.alpha)
        case "abs" | "exp" | "log" | "sqrt":
            return new(layers.Apply, getattr(torch, op.kind))
    return new(plain[op.kind]) if op.kind in plain else None


@form(pointwise.Clip)
def _clip(op: pointwise.Clip, site: Site) -> Modules:
    if op.low >= op.high:
        return new(layers.Apply, torch.clamp, op.low, op.high)
    if (op.low, op.high, op.transparent) == (0, 6, False):
        return new(nn.ReLU6)
    return new(layers.StraightThroughClip if op.transparent else nn.Hardtanh, op.low, op.high)


@form(pointwise.StopGradient)
def _stop_gradient(op: pointwise.StopGradient, site: Site) -> Modules:
    return new(layers.Apply, torch.detach)


@form(pointwise.PReLU)
def _prelu(op: pointwise.PReLU, site: Site) -> Modules:
    return new(nn.PReLU, *op.parameters(site.shapes)[0])


@form(pointwise.Scale)
def _scale(op: pointwise.Scale, site: Site) -> Modules:
    shape = op.parameters(site.shapes)[0]
    trailing = len(site.shape) - site.dim(op.axis) - len(shape) if op.span else 0
    module = new(layers.Scale, *shape, trailing=trailing, weight=op.multiply, bias=op.add)
    return module if op.multiply else replace(module, arrays=("bias",))


@form(pointwise.Elementwise)
def _elementwise(op: pointwise.Elementwise, site: Site) -> Modules:
    name = {"sum": "add", "product": "mul", "quotient": "div", "max": "maximum", "min": "minimum"}.get(op.kind)
    return new(layers.Fold, getattr(torch, name), *(op.weights if set(op.weights) != {1} else ())) if name else None


@form(pointwise.Variable)
def _variable(op: pointwise.Variable, site: Site) -> Modules:
    return new(layers.Variable, *op.shape)


@form(pointwise.Constant)
def _constant(op: pointwise.Constant, site: Site) -> Modules:
    return replace(new(layers.Variable, *op.table.shape, learned=False), tables={"weight": op.table.array})


def _native_pool(op: pooling.Pool) -> dict[str, Any] | None:
    """Return the options under which PyTorch makes the same windows at every input size, if there are any."""
    axes = list(zip(op.padding, op.window, op.stride, strict=True))
    if any(not 0 <= before <= window // 2 for (before, _), window, _ in axes):
        return None
    if all(before == after for before, after in op.padding):
        # Unpadded, the op keeps a last window that starts past the edge, and PyTorch drops it.
        ceil = op.rounding == "up"
        if ceil and not any(map(any, op.padding)) and any(window < stride for _, window, stride in axes):
            return None
    else:
        ceil = all(after - before == stride - 1 and after < window for (before, after), window, stride in axes)
        if not ceil or op.rounding == "up" or (op.kind == "average" and op.divisor == "padded"):
            return None
    return {"stride": _one(op.stride), "padding": _one(tuple(pad[0] for pad in op.padding)), "ceil_mode": ceil}


@form(pooling.Pool)
def _pool(op: pooling.Pool, site: Site) -> Modules:
    if (options := _native_pool(op)) is None:
        options = {"padding": op.padding, "ceil": op.rounding == "up"}
        options |= {"divisor": op.divisor} if op.kind == "average" else {}
        return new(layers.Pool, op.kind, op.window, op.stride, **options)
    if op.kind == "max":
        return new(nn.MaxPool2d, _one(op.window), **options)
    area = op.window[0] * op.window[1] if op.divisor == "window" else None
    return new(
        nn.AvgPool2d, _one(op.window), **options, count_include_pad=op.divisor != "inside", divisor_override=area
    )


@form(pooling.AdaptivePool)
def _adaptive_pool(op: pooling.AdaptivePool, site: Site) -> Modules:
    return new(nn.AdaptiveMaxPool2d if op.kind == "max" else nn.AdaptiveAvgPool2d, _one(op.size))


@form(pooling.Reduce)
def _reduce(op: pooling.Reduce, site: Site) -> Modules:
    axes = op.resolved(site.shape)
    if (axes, op.keep, len(site.shape)) == ((2, 3), True, 4) and op.kind in ("mean", "max"):
        return new(nn.AdaptiveMaxPool2d if op.kind == "max" else nn.AdaptiveAvgPool2d, 1)
    function = getattr(torch, {"max": "amax", "min": "amin"}.get(op.kind, op.kind))
    return new(layers.Apply, function, axes, op.keep) if axes else new(nn.Identity)


@form(windows.SpatialPyramidPool)
def _pyramid_pool(op: windows.SpatialPyramidPool, site: Site) -> Modules:
    return new(layers.PyramidPool, op.kind, op.bins)


@form(windows.PoolIndices)
def _pool_indices(op: windows.PoolIndices, site: Site) -> Modules:
    options = _native_pool(op.pool)
    return new(layers.MaxIndices, _one(op.pool.window), **options, return_indices=True) if options else None


@form(windows.Unpool)
def _unpool(op: windows.Unpool, site: Site) -> Modules:
    return new(layers.Unpool, op.factor, trim=op.trim, size=op.size)


@form(windows.Im2Col)
def _im2col(op: windows.Im2Col, site: Site) -> Modules:
    sliding = op.convolution
    if len(sliding.window) != 2 or len(site.shape) != 4 or any(before != after for before, after in sliding.padding):
        return None
    padding = tuple(before for before, _ in sliding.padding)
    return new(layers.Im2Col, sliding.window, dilation=sliding.dilation, padding=padding, stride=sliding.stride)


@form(layout.Reshape)
def _reshape(op: layout.Reshape, site: Site) -> Modules:
    first, last = op.replaced(site.shape)
    if op.sizes == (-1,) and first < last:
        return new(nn.Flatten, start_dim=first, end_dim=-1 if op.span < 0 else last - 1)
    if op.span == 1 and op.sizes and 0 not in op.sizes:
        return new(nn.Unflatten, first, op.sizes)
    return new(layers.Reshape, *op.sizes, first=first, last=None if op.span < 0 else last)


@form(layout.Permute)
def _permute(op: layout.Permute, site: Site) -> Modules:
    return new(layers.Apply, torch.permute, op.order)


@form(layout.Flip)
def _flip(op: layout.Flip, site: Site) -> Modules:
    return new(layers.Apply, torch.flip, (op.axis,))


@form(layout.Concat)
def _concat(op: layout.Concat, site: Site) -> Modules:
    return new(layers.Concat, dim=op.axis)


@form(layout.CentredConcat)
def _centred_concat(op: layout.CentredConcat, site: Site) -> Modules:
    return new(layers.CentredConcat, dim=op.axis)


@form(layout.Slice)
def _slice(op: layout.Slice, site: Site) -> Modules:
    return new(layers.Slice, op.start, op.stop, step=op.step, dim=site.dim(op.axis))


def _constant_pad(amounts: tuple[tuple[int, int], ...], value: float = 0.0) -> New:
    rank, flat = min(max(len(amounts), 1), 3), tuple(each for pair in reversed(amounts) for each in pair) or (0, 0)
    return new(getattr(nn, f"ConstantPad{rank}d"), flat, value) if value else new(getattr(nn, f"ZeroPad{rank}d"), flat)


@form(layout.Pad)
def _pad(op: layout.Pad, site: Site) -> Modules:
    if op.mode == "constant":
        return _constant_pad(op.amounts, op.value)
    rows, columns = ((0, 0), *op.amounts)[-2:]
    factory = nn.ReflectionPad2d if op.mode == "reflect" else nn.ReplicationPad2d
    grown, cut = (tuple(bound(each, 0) for each in (*columns, *rows)) for bound in (max, min))
    return [new(factory, _one(grown)), *[new(nn.ZeroPad2d, cut)] * any(cut)]


@form(layout.DepthToSpace)
def _depth_to_space(op: layout.DepthToSpace, site: Site) -> Modules:
    return new(nn.PixelShuffle, op.factor)


@form(layout.Resize)
def _resize(op: layout.Resize, site: Site) -> Modules:
    options = {"mode": op.mode, **({"align_corners": op.align_corners} if op.mode == "bilinear" else {})}
    if len(site.shapes) == 1 and op.size:
        return new(nn.Upsample, op.size, **options)
    if len(site.shapes) == 1 and not op.inset and all(each == int(each) for each in op.factor):
        return new(nn.Upsample, scale_factor=_one(tuple(map(int, op.factor))), **options)
    # A factor keeps all its digits, as a size is rounded from it.
    return replace(new(layers.Resize, inset=op.inset, **options), arguments=(op.factor,))


@form(selection.Chunk)
def _chunk(op: selection.Chunk, site: Site) -> Modules:
    return new(layers.Apply, torch.chunk, op.parts, op.axis) if op.parts > 1 else new(nn.Identity)


@form(selection.Repeat)
def _repeat(op: selection.Repeat, site: Site) -> Modules:
    return new(layers.Apply, torch.tile, (op.count, *[1] * (len(site.shape) - 1 - site.dim(op.axis))))


@form(selection.CropLike)
def _crop_like(op: selection.CropLike, site: Site) -> Modules:
    return new(layers.Crop, dim=site.dim(op.axis), offsets=op.offsets or ())


@form(selection.CropTo)
def _crop_to(op: selection.CropTo, site: Site) -> Modules:
    return None if op.random or op.mirror else new(layers.Crop, size=op.size)


@form(selection.TakeRows)
def _take_rows(op: selection.TakeRows, site: Site) -> Modules:
    return new(layers.TakeRows)


@form(selection.FilterRows)
def _filter_rows(op: selection.FilterRows, site: Site) -> Modules:
    return replace(new(layers.FilterRows), source_only=True)


@form(selection.TopK)
def _top_k(op: selection.TopK, site: Site) -> Modules:
    return new(layers.TopK, op.count, dim=op.axis, ties=op.ties)


@form(selection.Threshold)
def _threshold(op: selection.Threshold, site: Site) -> Modules:
    return new(layers.Threshold, op.threshold)


@form(sequences.Recurrence)
def _recurrence(op: sequences.Recurrence, site: Site) -> Modules:
    return replace(new(layers.Recurrence, op.cell, op.width, streams=op.streams), arrays=("weight", "hidden", "cell"))


@form(YoloHead)
def _yolo_head(op: YoloHead, site: Site) -> Modules:
    return new(detectors.YoloHead, anchors=op.anchors, squash=op.squash, scale_xy=op.stretch)


@form(ssd.PriorBoxes)
def _prior_boxes(op: ssd.PriorBoxes, site: Site) -> Modules:
    options = {"variances": op.variances, "offset": op.offset, "clip": op.clip, "step": op.step, "image": op.picture}
    return None if op.doubled or op.shifts else new(detectors.PriorBoxes, op.sizes, **options)


@form(ssd.SSDDetectionOutput)
def _detection_output(op: ssd.SSDDetectionOutput, site: Site) -> Modules:
    module = new(
        detectors.DetectionOutput,
        op.coding,
        threshold=op.threshold,
        iou=op.overlap,
        top_k=op.candidates,
        keep_top_k=op.kept,
        background=op.background,
        eta=op.tightening,
        use_variances=not op.scaled_offsets,
        clip=op.clip,
    )
    return None if op.across_classes else replace(module, source_only=True)


@form(windows.ROIPool)
def _roi_pool(op: windows.ROIPool, site: Site) -> Modules:
    return replace(new(detectors.ROIPool, op.bins, scale=op.scale), source_only=True) if op.kind == "max" else None
