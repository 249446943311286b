"""Pooling, reductions and resampling."""

import operator
from dataclasses import replace
from typing import Literal

from rewarm.formats.caffe.layer import Layer, translates
from rewarm.model.op import Op
from rewarm.model.ops.layout import Concat, Pad, Permute, Reshape, Resize
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise
from rewarm.model.ops.pooling import Pool, Reduce
from rewarm.model.ops.selection import TopK
from rewarm.model.ops.windows import PoolIndices, SpatialPyramidPool, StochasticPool, Unpool
from rewarm.model.record import Shape

_TINY = 1e-30
_TALLEST_PYRAMID = 16


def _by_axis(layer: Layer, name: str) -> Shape:
    settings, stem, axes = layer.spec.pooling_param, name.removesuffix("_size"), len(layer.shape) - 2
    stated = getattr(settings, name)
    *depth, height, width = sizes = stated if isinstance(stated, list) else [stated] * axes
    layer.require(len(sizes) == axes, f"has {len(sizes)} values of {name}. Give one, or {axes}.")
    return *depth, settings.values.get(f"{stem}_h", height), settings.values.get(f"{stem}_w", width)


@translates("Pooling", tops=(1, 2))
def pooling(layer: Layer) -> None:
    settings, with_mask = layer.spec.pooling_param, len(layer.spec.top) == 2
    volume = len(layer.shape) == 5 and not with_mask and settings.pool != "STOCHASTIC"
    layer.require(volume or len(layer.shape) == 4, f"needs an N x C x H x W input, not {layer.shape}.")
    layer.require(not with_mask or settings.pool == "MAX", "has a second top, which only MAX pooling gives.")
    if settings.global_pooling and settings.pool != "STOCHASTIC":
        layer.top(Reduce("max" if settings.pool == "MAX" else "mean", (2, 3, 4)[: 2 + volume]), layer.x)
        if with_mask:
            layer.top(TopK(2), layer.step(Reshape((-1, 1), axis=2), layer.x), index=1)
        return
    window = layer.shape[2:] if settings.global_pooling else _by_axis(layer, "kernel_size")
    pads = _by_axis(layer, "pad")
    layer.require(all(window), "needs a kernel_size, or kernel_h and kernel_w, or global_pooling.")
    layer.require(all(map(operator.lt, pads, window)), "needs a pad that is smaller than its kernel.")
    floors = settings.round_mode == "FLOOR" or not settings.ceil_mode or settings.torch_pooling
    kind: Literal["max", "average"] = "max" if settings.pool == "MAX" else "average"
    op = Pool(kind, window, _by_axis(layer, "stride"), tuple((pad, pad) for pad in pads), "down" if floors else "up")
    if volume:
        _pool_volume(layer, op)
    elif settings.pool != "STOCHASTIC":
        layer.top(op, layer.x)
        if with_mask:
            layer.top(PoolIndices(op), layer.x, index=1)
    else:
        layer.top(*_stochastic(layer, op))


def _stochastic(layer: Layer, op: Pool | SpatialPyramidPool) -> tuple[Op, *tuple[str, ...]]:
    """Return the last op and its inputs. Training draws from each window of `op`, and testing takes the expectation."""
    if layer.training:
        return StochasticPool(op if isinstance(op, Pool) else op.pool(layer.shape)), layer.x
    squares = layer.step(op, layer.step(Elementwise("product"), layer.x, layer.x))
    return Elementwise("quotient"), squares, layer.step(Affine(shift=_TINY), layer.step(op, layer.x))


@translates("SPP")
def pyramid_pooling(layer: Layer) -> None:
    settings = layer.spec.spp_param
    layer.require(
        0 < settings.pyramid_height <= _TALLEST_PYRAMID, f"needs a pyramid_height of 1 to {_TALLEST_PYRAMID}."
    )
    pools = [
        SpatialPyramidPool("max" if settings.pool == "MAX" else "average", 2**at)
        for at in range(settings.pyramid_height)
    ]
    levels = [_stochastic(layer, pool) if settings.pool == "STOCHASTIC" else (pool, layer.x) for pool in pools]
    if len(levels) == 1:
        layer.top(*levels[0])
    else:
        layer.top(Concat(), *(layer.step(Reshape((-1,), axis=1), layer.step(*level)) for level in levels))


@translates("Pooling3D")
def pooling_3d(layer: Layer) -> None:
    """C3D's."""
    settings = layer.spec.stated("pooling3d_param") or layer.spec.pooling_param
    layer.require(len(layer.shape) == 5, f"needs an N x C x T x H x W input, not {layer.shape}.")
    layer.require(settings.pool != "STOCHASTIC", "takes MAX or AVE as its pool.")
    kind: Literal["max", "average"] = "max" if settings.pool == "MAX" else "average"
    side, stride, pad = settings.kernel_size, settings.stride, settings.pad
    layer.require(not any(isinstance(each, list) for each in (side, stride, pad)), "takes one value for each field.")
    window, strides = (settings.kernel_depth, side, side), (settings.temporal_stride, stride, stride)
    _pool_volume(layer, Pool(kind, window, strides, ((0, 0), (pad, pad), (pad, pad)), "up"))


def _pool_volume(layer: Layer, op: Pool) -> None:
    """Pool each frame, and then along time."""
    in_space = replace(op, window=op.window[1:], stride=op.stride[1:], padding=op.padding[1:])
    in_time = replace(op, window=(op.window[0], 1), stride=(op.stride[0], 1), padding=(op.padding[0], (0, 0)))
    join, part, swap = Reshape((-1,), 1, 2), Reshape((layer.shape[1], -1), 1, 1), Permute((0, 1, 3, 2, 4))
    layer.top(swap, layer.chain(layer.x, join, in_space, part, swap, join, in_time, part))


@translates("Unpooling", bottoms=(2, 2))
def unpooling(layer: Layer) -> None:
    settings = layer.spec.unpooling_param
    layer.require(settings.unpool == "MAX", "is implemented for unpool: MAX only.")
    trim, size = settings.stride - settings.kernel_size + 2 * settings.pad, settings.unpool_size
    layer.top(Unpool((settings.stride,) * 2, (trim, trim), (size, size) if size else ()), *layer.inputs)


@translates("Reduction")
def reduction(layer: Layer) -> None:
    settings, x = layer.spec.reduction_param, layer.x
    if settings.operation == "ASUM":
        x = layer.step(Activation("abs"), x)
    elif settings.operation == "SUMSQ":
        x = layer.step(Elementwise("product"), x, x)
    axes = tuple(range(layer.axis(settings.axis), len(layer.shape)))
    total = layer.step(Reduce("mean" if settings.operation == "MEAN" else "sum", axes, keep=False), x)
    layer.top(Affine(settings.coeff), total)


@translates("ArgMax")
def argmax(layer: Layer) -> None:
    settings = layer.spec.argmax_param
    if "axis" in settings:
        ranked = layer.add(TopK(layer.axis(settings.axis), settings.top_k, "last"), layer.x)
        layer.builder.names[layer.spec.top[0]] = ranked[settings.out_max_val]
        return
    rows = layer.step(Reshape((1, -1, *[1] * (len(layer.shape) - 3)), axis=1), layer.x)
    layer.top(Concat(), *layer.add(TopK(2, settings.top_k, "last"), rows)[: 1 + settings.out_max_val])


@translates("Interp", bottoms=(1, 2))
def interp(layer: Layer) -> None:
    settings, x = layer.spec.interp_param, layer.x
    zoom, shrink = settings.zoom_factor, settings.shrink_factor
    layer.require(min(zoom, shrink) >= 1, "needs a zoom_factor and a shrink_factor of at least 1.")
    layer.require(max(settings.pad_beg, settings.pad_end) <= 0, "takes only negative pads, which crop.")
    if settings.pad_beg or settings.pad_end:
        x = layer.step(Pad(((settings.pad_beg, settings.pad_end),) * 2), x)
    if len(layer.inputs) == 2:
        layer.top(Resize("bilinear"), x, layer.inputs[1])
    elif zoom > 1 and shrink > 1:
        # The shrunken size is rounded down before it is zoomed, but the image is resampled only once.
        shrunk = layer.step(Resize("nearest", (1 / shrink,) * 2, inset=1), x)
        layer.top(Resize("bilinear"), x, layer.step(Resize("nearest", (zoom, zoom), inset=1), shrunk))
    elif "height" in settings and "width" in settings and zoom == shrink:
        layer.top(Resize("bilinear", size=(settings.height, settings.width)), x)
    else:
        layer.require(
            "zoom_factor" in settings or "shrink_factor" in settings, "needs a factor, or a height and a width."
        )
        layer.top(Resize("bilinear", (zoom / shrink,) * 2, inset=1), x)


@translates("Upsample", bottoms=(1, 2))
def upsample(layer: Layer) -> None:
    """With one bottom it repeats pixels. With a pooling mask as the second it is SegNet's unpooling."""
    settings = layer.spec.upsample_param
    factor = (settings.scale_h or settings.scale, settings.scale_w or settings.scale)
    size = (settings.upsample_h, settings.upsample_w) if "upsample_h" in settings else ()
    if len(layer.inputs) == 1:
        layer.top(Resize("nearest", factor, size), layer.x)
    else:
        layer.top(Unpool(factor, (int(settings.pad_out_h), int(settings.pad_out_w)), size), *layer.inputs)
