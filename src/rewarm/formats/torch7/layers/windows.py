"""Convolutions, dense layers and pooling."""

import functools
import math
from typing import Literal

import numpy as np

from rewarm.formats.torch7.translation import ModuleCall, Translations
from rewarm.formats.torch7.tree import Module
from rewarm.model.fillers import GaussianFiller, UniformFiller
from rewarm.model.op import Padding
from rewarm.model.ops.convolution import Convolution, Linear, TransposedConvolution
from rewarm.model.ops.layout import Pad, Permute, Reshape, Slice
from rewarm.model.ops.pointwise import Affine, Constant, Elementwise, Scale, Variable
from rewarm.model.ops.pooling import AdaptivePool, Pool, Reduce
from rewarm.model.ops.selection import CropLike, TakeRows
from rewarm.model.ops.windows import PoolIndices, Unpool
from rewarm.model.record import Shape, Table

FIXED_FILTERS = ("EdgeFilter", "RandomBinaryConvolution")


def each_axis(module: Module, prefix: str, axes: str, default: int | None = None, least: int = 1) -> Shape:
    return tuple(module.integer(prefix + axis, default, least) for axis in axes)


def padding_of(module: Module, axes: str) -> Padding:
    """Files of 2015 have one `padding` for all axes, or none."""
    if module.has("padding"):
        return ((module.integer("padding", least=0),) * 2,) * len(axes)
    return tuple((amount, amount) for amount in each_axis(module, "pad", axes, 0, least=0))


def convolution(layer: ModuleCall, value: str) -> str:
    axes = "THW" if layer.kind.startswith("Volumetric") else "HW"
    channels, filters = layer.integer("nInputPlane", least=1), layer.integer("nOutputPlane", least=1)
    layer.demand(value, (None, channels, *[None] * len(axes)))
    window, stride = each_axis(layer, "k", axes), each_axis(layer, "d", axes, 1)
    dilation, groups = each_axis(layer, "dilation", axes, 1), layer.integer("groups", 1, least=1)
    settings = (filters, window, stride, padding_of(layer, axes), dilation, groups, layer.has("bias"))
    if "Full" in layer.kind:
        op: Convolution | TransposedConvolution = TransposedConvolution(
            *settings, extra=each_axis(layer, "adj", axes, 0, least=0)
        )
    else:
        op = Convolution(*settings)
    rate = float(layer.kind not in FIXED_FILTERS)
    value = layer.apply(op, value, fields=["weight", *layer.present("bias")], rate=rate)
    # waifu2x's rule: He's for a slope of 0.1, over the mean of the two fans.
    layer.configure("weight", filler=GaussianFiller(math.sqrt(4 / (1.01 * math.prod(window) * (channels + filters)))))
    return value


def convolution_map(layer: ModuleCall, value: str) -> str:
    """Each row of `connTable` joins an input plane to an output plane, with a filter of its own."""
    planes, links = layer.integer("nOutputPlane", least=1), layer.tensor("connTable").array
    if (
        links.ndim != 2
        or links.shape[1] != 2
        or not ((links >= 1) & (links <= (layer.integer("nInputPlane"), planes))).all()
    ):
        layer.refuse("connTable", "a pair of plane numbers in each row")
    layer.demand(value, (None, layer.integer("nInputPlane"), None, None))

    def picked(value: str, channels: np.ndarray) -> str:
        by_channel = layer.apply(Permute((1, 0, 2, 3)), value)
        return layer.apply(TakeRows(), by_channel, layer.apply(Constant(Table.of(channels))))

    op = Convolution(
        len(links), each_axis(layer, "k", "HW"), each_axis(layer, "d", "HW", 1), groups=len(links), bias=False
    )
    value = layer.apply(op, layer.apply(Permute((1, 0, 2, 3)), picked(value, links[:, 0] - 1)), fields=["weight"])
    # Planes with fewer links than the most are made up with a channel of zeros.
    members = [np.flatnonzero(links[:, 1] == plane + 1) for plane in range(planes)]
    table = np.array(
        [np.pad(each, (0, max(map(len, members)) - len(each)), constant_values=len(links)) for each in members]
    )
    value = picked(layer.apply(Pad(((0, 1), (0, 0), (0, 0))), value), table)
    value = layer.apply(Permute((1, 0, 2, 3)), layer.apply(Reduce("sum", (1,), keep=False), value))
    return layer.apply(Scale(multiply=False), value, fields=["bias"])


def linear(layer: ModuleCall, value: str) -> str:
    shape = layer.tensor("weight").shape
    if len(shape) != 2:
        layer.refuse("weight", "a matrix")
    batched = len(layer.shape(value)) != 1
    layer.demand(value, (None, shape[1]) if batched else shape[1:])
    op, bound = Linear(shape[0], layer.has("bias"), int(batched)), shape[1] ** -0.5
    return layer.apply(op, value, fields=["weight", *layer.present("bias")], filler=UniformFiller(-bound, bound))


def lookup_table(layer: ModuleCall, value: str) -> str:
    """The input holds row numbers, counted from 1."""
    if len(layer.shape(value)) > 2:
        layer.demand(value, (None, None))
    rows = layer.apply(Affine(shift=-1.0), value)
    return layer.apply(TakeRows(), layer.apply(Variable(layer.tensor("weight").shape), fields=["weight"]), rows)


def temporal_convolution(layer: ModuleCall, value: str) -> str:
    """N x frames x features, as an image of one channel under a window as wide as it."""
    features = layer.integer("inputFrameSize", least=1)
    layer.demand(value, (None, None, features))
    window, stride = (layer.integer("kW", least=1), features), (layer.integer("dW", 1, least=1), 1)
    op: Convolution | TransposedConvolution = Convolution(
        layer.integer("outputFrameSize"), window, stride, bias=layer.has("bias")
    )
    value = layer.apply(op, layer.apply(Reshape((1,), 1, 0), value), fields=["weight", *layer.present("bias")])
    return layer.apply(Permute((0, 2, 1)), layer.apply(Reshape((), 3, 1), value))


def temporal_pooling(layer: ModuleCall, value: str) -> str:
    layer.demand(value, (None, None, None))
    op = Pool("max", (layer.integer("kW", least=1), 1), (layer.integer("dW", least=1), 1))
    return layer.apply(Reshape((), 1, 1), layer.apply(op, layer.apply(Reshape((1,), 1, 0), value)))


def pool_of(kind: Literal["max", "average"], module: Module) -> Pool:
    counted = module.flag("count_include_pad", module.get("mode") != "CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING")
    return Pool(
        kind,
        each_axis(module, "k", "HW"),
        each_axis(module, "d", "HW"),
        padding_of(module, "HW"),
        "up" if module.flag("ceil_mode") else "down",
        "padded" if counted else "inside",
    )


def max_pooling(layer: ModuleCall, value: str) -> str:
    layer.translation.pooled[layer.instance] = value
    return layer.apply(pool_of("max", layer), value)


def average_pooling(layer: ModuleCall, value: str) -> str:
    op = pool_of("average", layer)
    value = layer.apply(op, value)
    return value if layer.flag("divide", True) else layer.apply(Affine(math.prod(op.window)), value)


def subsampling(layer: ModuleCall, value: str) -> str:
    """A window's sum, with a learned scale and shift for each channel."""
    planes, held = layer.tensor("bias").size, layer.tensor("weight").size
    layer.demand(value, (None, planes, None, None))
    op = pool_of("average", layer)
    value = layer.apply(Affine(math.prod(op.window)), layer.apply(op, value))
    if held > planes:  # early files hold more weights than Torch reads
        weights = layer.apply(Slice(0, 0, planes), layer.apply(Variable((held,)), fields=["weight"]))
        value = layer.apply(Elementwise("product"), value, layer.apply(Reshape((-1, 1, 1)), weights))
        return layer.apply(Scale(multiply=False), value, fields=["bias"])
    return layer.apply(Scale(), value, fields=["weight", "bias"])


def unpooling(layer: ModuleCall, value: str) -> str:
    if layer.get("pooling") not in layer.translation.pooled:
        layer.refuse("pooling", "an earlier max pooling")
    pool = pool_of("max", Module(layer.get("pooling"), layer.file, layer.steps))
    if pool.window != pool.stride or any(map(any, pool.padding)) or pool.rounding == "up":
        raise layer.fail("only a pooling whose windows lie side by side can be undone")
    pooled = layer.translation.pooled[layer.get("pooling")]
    value = layer.apply(Unpool(pool.window), value, layer.apply(PoolIndices(pool), pooled))
    # The indices hold only for a plane that the windows tile exactly. This refuses any other.
    return layer.apply(CropLike(2, (0, 0)), value, pooled)


def adaptive_pooling(kind: Literal["max", "average"], layer: ModuleCall, value: str) -> str:
    return layer.apply(AdaptivePool(kind, each_axis(layer, "", "HW")), value)


FOR_TENSORS: Translations = {
    **{
        f"{space}{variant}Convolution": convolution
        for space in ("Spatial", "Volumetric")
        for variant in ("", "Dilated", "Full")
    },
    **dict.fromkeys(FIXED_FILTERS, convolution),
    **dict.fromkeys(("Linear", "LinearNoBias"), linear),
    "SpatialConvolutionMap": convolution_map,
    "LookupTable": lookup_table,
    "TemporalConvolution": temporal_convolution,
    "TemporalMaxPooling": temporal_pooling,
    "SpatialMaxPooling": max_pooling,
    "SpatialAveragePooling": average_pooling,
    "SpatialSubSampling": subsampling,
    "SpatialMaxUnpooling": unpooling,
    "SpatialAdaptiveMaxPooling": functools.partial(adaptive_pooling, "max"),
    "SpatialAdaptiveAveragePooling": functools.partial(adaptive_pooling, "average"),
}
