"""Activations and arithmetic."""

import math
from typing import Literal

from rewarm.formats.caffe.layer import MANY, Blob, Layer, Slot, translates
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.python_settings import python_settings
from rewarm.model.custom import literal
from rewarm.model.graph import Parameter
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.pointwise import (
    Activation,
    ActivationKind,
    Affine,
    Clip,
    Dropout,
    Elementwise,
    Identity,
    PReLU,
    Scale,
    UniformNoise,
)
from rewarm.model.ops.selection import Threshold

_PLAIN: dict[str, ActivationKind] = {
    "AbsVal": "abs",
    "BNLL": "softplus",
    "Mish": "mish",
    "Sigmoid": "sigmoid",
    "TanH": "tanh",
}
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_COMBINATIONS: dict[str, Literal["sum", "product", "max"]] = {"SUM": "sum", "PROD": "product", "MAX": "max"}


@translates(*_PLAIN)
def plain_activation(layer: Layer) -> None:
    layer.top(Activation(_PLAIN[layer.spec.type]), layer.x)


@translates("ReLU")
def relu(layer: Layer) -> None:
    slope = layer.spec.relu_param.negative_slope
    layer.top(Activation("leaky", slope) if slope else Activation("relu"), layer.x)


@translates("ReLU6")
def relu6(layer: Layer) -> None:
    slope = layer.spec.relu6_param.negative_slope or layer.spec.relu_param.negative_slope
    if slope:
        layer.top(Clip(-math.inf, 6.0), layer.step(Activation("leaky", slope), layer.x))
    else:
        layer.top(Clip(0.0, 6.0), layer.x)


@translates("ELU")
def elu(layer: Layer) -> None:
    layer.top(Activation("elu", layer.spec.elu_param.alpha), layer.x)


@translates("SeLu", "SeLU", "SELU")
def selu(layer: Layer) -> None:
    layer.top(Affine(_SELU_SCALE), layer.step(Activation("elu", _SELU_ALPHA), layer.x))


@translates("Insanity")
def randomised_relu(layer: Layer) -> None:
    """Negative inputs are divided by a number drawn from lb..ub, and in a test multiplied by its mean reciprocal."""
    low, high = layer.spec.insanity_param.lb, layer.spec.insanity_param.ub
    layer.require(0 < low < high, "needs a positive lb and a larger ub.")
    if not layer.training:
        layer.top(Activation("leaky", math.log(high / low) / (high - low)), layer.x)
        return
    slopes = layer.chain(layer.x, UniformNoise(), Affine(high - low, low, -1))
    negative = layer.times(layer.step(Clip(-math.inf, 0.0), layer.x), slopes)
    layer.top(Elementwise("sum"), layer.step(Activation("relu"), layer.x), negative)


@translates("ChannelScale", bottoms=(2, 2))
def channel_scale(layer: Layer) -> None:
    settings = layer.spec.channel_scale_param
    backward = settings.do_backward_feature and settings.do_backward_scale
    plain = settings.do_forward and not settings.global_scale and (backward or not layer.training)
    layer.require(plain, "is implemented with its default settings only.")
    missing = len(layer.shape) - len(layer.builder.shapes[layer.inputs[1]])
    scale = layer.step(Reshape((1,) * missing, axis=-1), layer.inputs[1]) if missing > 0 else layer.inputs[1]
    layer.top(Elementwise("product"), layer.x, scale)


@translates("Swish")
def swish(layer: Layer) -> None:
    layer.top(Activation("swish", layer.spec.swish_param.beta), layer.x)


@translates("Clip")
def clip(layer: Layer) -> None:
    settings = layer.spec.clip_param
    layer.require(
        "min" in settings and "max" in settings and settings.min <= settings.max, "needs a min and a larger max."
    )
    layer.top(Clip(settings.min, settings.max), layer.x)


@translates("Threshold")
def threshold(layer: Layer) -> None:
    layer.top(Threshold(layer.spec.threshold_param.threshold), layer.x)


@translates("PReLU")
def prelu(layer: Layer) -> None:
    settings = layer.spec.prelu_param
    layer.top(PReLU(settings.channel_shared), layer.x, blobs=[Blob("slopes", settings.stated("filler"), 0.25)])
    if settings.channel_shared:
        slots = layer.net.holders[layer.label].slots
        slots[0] = Slot(slots[0].key, ())


@translates("Power")
def power(layer: Layer) -> None:
    settings = layer.spec.power_param
    layer.top(Affine(settings.scale, settings.shift, settings.power), layer.x)


def _log_of_base(layer: Layer, settings: Message) -> float:
    layer.require(settings.base == -1 or settings.base > 0, "needs a positive base, or -1 for e.")
    return 1.0 if settings.base == -1 else math.log(settings.base)


@translates("Exp")
def exp(layer: Layer) -> None:
    settings = layer.spec.exp_param
    factor = _log_of_base(layer, settings)
    layer.top(Activation("exp"), layer.step(Affine(factor * settings.scale, factor * settings.shift), layer.x))


@translates("Log")
def log(layer: Layer) -> None:
    settings = layer.spec.log_param
    divisor = _log_of_base(layer, settings)
    layer.require(divisor, "cannot take logarithms to the base 1. Choose another base.")
    natural = layer.step(Activation("log"), layer.step(Affine(settings.scale, settings.shift), layer.x))
    layer.top(Affine(1 / divisor), natural)


@translates("Dropout")
def dropout(layer: Layer) -> None:
    settings = layer.spec.dropout_param
    if layer.training and settings.dropout_ratio:
        layer.top(Dropout(settings.dropout_ratio, settings.scale_train), layer.x)
    elif settings.sample_weights_test and settings.dropout_ratio:  # Bayesian SegNet
        key = f"{layer.spec.name}/runs@{layer.net.title}"
        layer.builder.parameters[key] = Parameter((1,), role="carried")
        kept = layer.step(Threshold(settings.dropout_ratio), layer.add(UniformNoise(True), layer.x, keys=[key])[0])
        layer.require(settings.dropout_ratio < 1, "needs a dropout_ratio below 1.")
        layer.top(Affine(1 / (1 - settings.dropout_ratio)), layer.times(layer.x, kept))
    else:
        layer.top(Identity() if settings.scale_train else Affine(1 - settings.dropout_ratio), layer.x)


@translates("Python spatial_dropout.SpatialDropoutLayer")
def spatial_dropout(layer: Layer) -> None:
    """ENet's goes by the phase in its param_str, and scales by 1 / (1 - p) in a test too."""
    settings = python_settings(layer.spec)
    ratio = literal(str(settings.get("p")))
    layer.require(isinstance(ratio, float) and 0 < ratio < 1, "needs a p between 0 and 1 in its param_str.")
    drops = layer.training and settings.get("phase") == "TRAIN"
    layer.top(Dropout(ratio, whole_channels=True) if drops else Affine(1 / (1 - ratio)), layer.x)


@translates("SeLuDropout")
def alpha_dropout(layer: Layer) -> None:
    """Dropped elements become alpha, and the result is brought back to a mean of 0 and a variance of 1."""
    ratio, alpha = layer.spec.selu_dropout_param.dropout_ratio, layer.spec.selu_dropout_param.alpha
    if not layer.training:
        layer.top(Identity(), layer.x)
        return
    above_alpha = layer.chain(layer.x, Affine(shift=-alpha), Dropout(ratio, rescale=False))
    scale = ((1 - ratio) * (1 + alpha**2 * ratio)) ** -0.5
    layer.top(Affine(scale, scale * alpha * (1 - ratio)), above_alpha)


@translates("Eltwise", bottoms=(2, MANY))
def eltwise(layer: Layer) -> None:
    settings, shapes = layer.spec.eltwise_param, [layer.builder.shapes[value] for value in layer.inputs]
    layer.require(len(set(map(len, shapes))) == 1, f"has bottoms of different shapes: {shapes}. Reshape them first.")
    layer.require(not settings.coeff or settings.operation != "PROD", "takes coefficients only for SUM.")
    weights = tuple(settings.coeff) if settings.operation == "SUM" else ()
    layer.top(Elementwise(_COMBINATIONS[settings.operation], weights), *layer.inputs)


def _aligned(layer: Layer, value: str, axis: int) -> str:
    """Caffe lines a second bottom up with the first at `axis`, where broadcasting does so at the end."""
    shape = layer.builder.shapes[value]
    if not shape:
        return value
    first = layer.axis(axis)
    spanned = layer.shape[first : first + len(shape)]
    fits = len(spanned) == len(shape) and all(own in (1, size) for own, size in zip(shape, spanned, strict=True))
    layer.require(fits, f"cannot line {shape} up with {layer.shape} at axis {first}. Correct the axis.")
    missing = len(layer.shape) - first - len(shape)
    return layer.step(Reshape((1,) * missing, axis=len(shape)), value) if missing else value


@translates("Scale", bottoms=(1, 2))
def scale(layer: Layer) -> None:
    settings = layer.spec.scale_param
    bias = Blob("bias", settings.stated("bias_filler"))
    if len(layer.inputs) == 1:
        op = Scale(True, settings.bias_term, settings.axis, settings.num_axes)
        layer.top(op, layer.x, blobs=[Blob("scale", settings.stated("filler"), 1.0), bias])
        return
    factors = (layer.x, _aligned(layer, layer.inputs[1], settings.axis))
    if settings.bias_term:
        span = len(layer.builder.shapes[layer.inputs[1]])
        layer.top(Scale(False, True, settings.axis, span), layer.step(Elementwise("product"), *factors), blobs=[bias])
    else:
        layer.top(Elementwise("product"), *factors)


@translates("Bias", bottoms=(1, 2))
def bias(layer: Layer) -> None:
    settings = layer.spec.bias_param
    if len(layer.inputs) == 1:
        op = Scale(False, True, settings.axis, settings.num_axes)
        layer.top(op, layer.x, blobs=[Blob("bias", settings.stated("filler"))])
    else:
        layer.top(Elementwise("sum"), layer.x, _aligned(layer, layer.inputs[1], settings.axis))


@translates("Axpy", bottoms=(3, 3))
def axpy(layer: Layer) -> None:
    factor, x, y = layer.inputs
    missing = len(layer.builder.shapes[x]) - len(layer.shape)
    if missing > 0:
        factor = layer.step(Reshape((1,) * missing, axis=len(layer.shape)), factor)
    layer.top(Elementwise("sum"), layer.step(Elementwise("product"), x, factor), y)
