"""The layers that turn blobs into blobs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from rewarm.formats.mocha.network import MochaNetwork, axis_of_dim
from rewarm.formats.mocha.topology import MochaLayer
from rewarm.model import custom
from rewarm.model.op import Op, Padding
from rewarm.model.ops.convolution import BorrowedLinear, Convolution, Linear
from rewarm.model.ops.layout import Concat, Permute, Reshape
from rewarm.model.ops.normalisation import LocalResponseNorm, Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Dropout, Elementwise
from rewarm.model.ops.pooling import Pool
from rewarm.model.ops.selection import CropTo, OneHot, TopK
from rewarm.model.record import Shape

_NEURONS: dict[str, Op | None] = {
    "Neurons.Identity": None,
    "Neurons.ReLU": Activation("relu"),
    "Neurons.LReLU": Activation("leaky", 0.01),
    "Neurons.Sigmoid": Activation("sigmoid"),
    "Neurons.Tanh": Activation("tanh"),
    "Neurons.Exponential": Activation("exp"),
}
_OPERATIONS = {
    "ElementWiseFunctors.Add": Elementwise("sum"),
    "ElementWiseFunctors.Subtract": Elementwise("sum", (1.0, -1.0)),
    "ElementWiseFunctors.Multiply": Elementwise("product"),
    "ElementWiseFunctors.Divide": Elementwise("quotient"),
}
_POOLINGS: dict[str, Literal["max", "average"]] = {"Pooling.Max": "max", "Pooling.Mean": "average"}


def add_layer(net: MochaNetwork, layer: MochaLayer) -> None:
    if layer.is_custom:
        _add_custom(net, layer)
    elif layer.is_data:
        net.awaited |= dict.fromkeys(layer.tops, layer)
    elif layer.kind == "RandomNormal":
        sample = layer.wholes("output_dims")[::-1]
        for top, batch in zip(layer.tops, layer.wholes("batch_sizes", len(layer.tops)), strict=True):
            net.blobs[top] = net.declare(layer, top, (batch, *sample))
    elif layer.in_place:
        dropout = Dropout(layer.number("ratio", 0, 1), rescale=layer.kind == "Dropout" and layer.flag("auto_scale"))
        net.blobs |= {blob: net.apply(layer, dropout, net.read(blob)) for blob in layer.bottoms}
    elif layer.kind == "Split":
        layer.require_ends(1, len(layer.tops))
        net.blobs |= dict.fromkeys(layer.tops, net.read(layer.bottoms[0]))
    elif layer.kind in ("Concat", "ElementWise"):
        layer.require_ends(max(len(layer.bottoms), 2) if layer.kind == "Concat" else 2, 1)
        net.blobs[layer.tops[0]] = _joined(net, layer, [net.read(blob) for blob in layer.bottoms])
    else:
        layer.require_ends(len(layer.tops), len(layer.tops))
        for bottom, top in zip(layer.bottoms, layer.tops, strict=True):
            value = net.read(bottom, (1,) if layer.kind == "Index2Onehot" else None)
            net.blobs[top] = _activated(net, layer, _ONE_TO_ONE[layer.kind](net, layer, value))


def _plain(kinds: Any) -> dict[str, dict[str, Any]]:
    return {kind: {} for kind in kinds}


def _activated(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    if "neuron" not in layer.values:
        return value
    neuron = layer.choice("neuron", _plain(_NEURONS) | {"Neurons.ReLU": {"epsilon": 0.0}})
    floor = neuron.number("epsilon") if neuron.values else 0.0
    op = Clip(floor, float(np.finfo(np.float32).max)) if floor else _NEURONS[neuron.kind]
    return net.apply(layer, op, value) if op else value


def _joined(net: MochaNetwork, layer: MochaLayer, values: list[str]) -> str:
    shapes = [net.shape(value) for value in values]
    if layer.kind == "Concat":
        return net.apply(layer, Concat(axis_of_dim(layer, "dim", shapes[0], may_be_batch=True)), *values)
    if shapes[0] != shapes[1]:
        raise layer.refusal(f"its bottoms differ in size: {shapes[0][::-1]} and {shapes[1][::-1]}")
    return net.apply(layer, _OPERATIONS[layer.choice("operation", _plain(_OPERATIONS)).kind], *values)


def _window(layer: MochaLayer) -> tuple[Shape, Shape, Padding]:
    """Mocha's pairs are (width, height)."""
    padding = tuple((size, size) for size in layer.wholes("pad", 2, least=0)[::-1])
    return layer.wholes("kernel", 2)[::-1], layer.wholes("stride", 2)[::-1], padding


def _convolution(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    if len(net.shape(value)) != 4:
        raise layer.refusal(f"it needs a W x H x C x N blob, not one of size {net.shape(value)[::-1]}")
    return net.learned(
        layer, Convolution(layer.whole("n_filter"), *_window(layer), groups=layer.whole("n_group")), value
    )


def _tied(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    tied_to = layer.text("tied_param_key")
    key = f"{net.shared.owners.get(tied_to)}/weight"
    if key not in net.shared.shapes:
        raise layer.refusal(f"no InnerProductLayer before it has the param_key or the name {tied_to!r}")
    borrowed = key not in net.builder.parameters
    op = (BorrowedLinear if net.phase == "train" else Linear)(net.shared.shapes[key][1], transposed=True)
    result = net.learned(layer, op, value, [key])
    if borrowed:
        net.builder.configure(key, rate=0.0)
    return result


def _pooling_kind(layer: MochaLayer) -> Literal["max", "average"]:
    return _POOLINGS[layer.choice("pooling", _plain(_POOLINGS)).kind]


def _channel_pooling(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    before, after = layer.wholes("pad", 2, least=0)
    window, stride = (layer.whole("kernel"), 1), (layer.whole("stride"), 1)
    return _pooled_along_channels(
        net, layer, value, Pool(_pooling_kind(layer), window, stride, ((before, after), (0, 0)))
    )


def _pooled_along_channels(net: MochaNetwork, layer: MochaLayer, value: str, pool: Pool) -> str:
    """Pool along `channel_dim` by making it the height of an image."""
    shape = net.shape(value)
    axis = axis_of_dim(layer, "channel_dim", shape)
    pool = replace(pool, rounding="up", divisor="window")
    if (pool.extent((shape[axis], 1))[0] - 1) * pool.stride[0] >= shape[axis] + pool.padding[0][0]:
        pool = replace(pool, rounding="down")
    if len(shape) == 4 and axis == 1:
        swap = Permute((0, 2, 1, 3))
        steps: tuple[Op, ...] = (swap, pool, swap)
    else:
        spread = Reshape((math.prod(shape[1:axis]), shape[axis], -1), axis=1)
        steps = (spread, pool, Reshape((*shape[1:axis], -1, *shape[axis + 1 :]), axis=1))
    return net.chain(layer, value, *steps)


def _local_response_norm(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    size, scale, power, shift = layer.whole("kernel"), *(layer.number(name) for name in ("scale", "power", "shift"))
    if layer.choice("mode", _plain(("LRNMode.AcrossChannel", "LRNMode.WithinChannel"))).kind == "LRNMode.WithinChannel":
        return net.apply(layer, LocalResponseNorm(size, scale, power, shift, "pixels"), value)
    if axis_of_dim(layer, "channel_dim", net.shape(value)) == 1:
        return net.apply(layer, LocalResponseNorm(size, scale, power, shift), value)
    window = Pool("average", (size, 1), (1, 1), (((size - 1) // 2, size // 2), (0, 0)))
    mean = _pooled_along_channels(net, layer, net.apply(layer, Affine(power=2), value), window)
    return net.apply(layer, Elementwise("product"), value, net.apply(layer, Affine(scale, shift, -power), mean))


def _crop(net: MochaNetwork, layer: MochaLayer, value: str) -> str:
    random, mirror = (layer.flag(name) and net.phase == "train" for name in ("random_crop", "random_mirror"))
    return net.apply(layer, CropTo(layer.wholes("crop_size", 2)[::-1], random, mirror), value)


def _single(make: Callable[[MochaLayer, Shape], Op]) -> Callable[[MochaNetwork, MochaLayer, str], str]:
    return lambda net, layer, value: net.apply(layer, make(layer, net.shape(value)), value)


_ONE_TO_ONE: dict[str, Callable[[MochaNetwork, MochaLayer, str], str]] = {
    "Convolution": _convolution,
    "InnerProduct": lambda net, layer, value: net.learned(layer, Linear(layer.whole("output_dim")), value),
    "TiedInnerProduct": _tied,
    "Pooling": _single(lambda layer, _: Pool(_pooling_kind(layer), *_window(layer), rounding="up", divisor="window")),
    "ChannelPooling": _channel_pooling,
    "LRN": _local_response_norm,
    "Crop": _crop,
    "Identity": lambda net, layer, value: value,
    "Softmax": _single(lambda layer, shape: Softmax(axis_of_dim(layer, "dim", shape))),
    "Argmax": _single(lambda layer, shape: TopK(axis_of_dim(layer, "dim", shape))),
    "Index2Onehot": _single(lambda layer, shape: OneHot(layer.whole("n_class"), axis_of_dim(layer, "dim", shape))),
    "Power": _single(lambda layer, _: Affine(layer.number("scale"), layer.number("shift"), layer.number("power"))),
    "Reshape": _single(lambda layer, _: Reshape(layer.wholes("shape")[::-1], axis=1)),
}


def _add_custom(net: MochaNetwork, layer: MochaLayer) -> None:
    inputs, kind = [net.read(blob) for blob in layer.bottoms], f"{layer.kind}Layer"
    settings = {name: value for name, value in layer.values.items() if _is_plain(value)}
    declaration = custom.Declaration(kind, layer.name, settings, list(map(net.shape, inputs)), net.phase == "train")
    built = custom.registered()[kind].build(declaration)
    layer.roles = tuple(built.fillers)
    net.shared.owners.setdefault(layer.shared_as, layer.name)
    keys = [net.shared.key(layer, role) for role in layer.roles]
    net.apply(layer, built.op, *inputs, parameters=keys)
    for key, filler in zip(keys, built.fillers.values(), strict=True):
        net.builder.configure(key, filler=filler)
    outputs = net.builder.nodes[-1].outputs
    layer.require_ends(len(inputs), len(outputs))
    net.blobs.update(zip(layer.tops, outputs, strict=True))


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, str | int | float)
