"""Activations, dropout, and learned scales and shifts."""

import math
from collections.abc import Callable

from rewarm.formats.torch7.translation import ModuleCall, Translations
from rewarm.model.op import Op
from rewarm.model.ops.layout import Concat
from rewarm.model.ops.pointwise import (
    Activation,
    Affine,
    Clip,
    Dropout,
    Elementwise,
    Identity,
    PReLU,
    Scale,
    StopGradient,
    Variable,
)
from rewarm.model.ops.selection import Threshold

NEGATE = Affine(-1.0)
SUBTRACT = Elementwise("sum", (1.0, -1.0))


def chain(make: Callable[[ModuleCall], list[Op]]) -> Callable[[ModuleCall, str], str]:
    """Translate a module that is these ops, one after another."""

    def translate(layer: ModuleCall, value: str) -> str:
        for op in make(layer):
            value = layer.apply(op, value)
        return value

    return translate


def always(*ops: Op) -> Callable[[ModuleCall, str], str]:
    return chain(lambda layer: list(ops))


def cut_off(layer: ModuleCall, value: str, level: float, below: float = 0.0) -> str:
    """x where it is above `level`, and `below` elsewhere."""
    above = layer.apply(Threshold(level), value)
    kept = layer.apply(Elementwise("product"), value, above)
    return layer.apply(Elementwise("sum"), kept, layer.apply(Affine(-below, below), above)) if below else kept


def threshold(layer: ModuleCall, value: str) -> str:
    level, below = layer.number("threshold", 0), layer.number("val", 0)
    return cut_off(layer, value, level, below) if level or below else layer.apply(Activation("relu"), value)


def leaky(layer: ModuleCall) -> list[Op]:
    return [Activation("leaky", layer.number("negative_scale" if layer.has("negative_scale") else "negval"))]


def softplus(layer: ModuleCall) -> list[Op]:
    beta = layer.number("beta", 1) or 1.0
    return [Activation("softplus")] if beta == 1 else [Affine(beta), Activation("softplus"), Affine(1 / beta)]


def dropout(layer: ModuleCall) -> list[Op]:
    """The first version of Dropout, and the spatial one, rescale when evaluating instead of in training."""
    ratio, rescale = layer.number("p"), layer.flag("v2")
    if layer.training and ratio:
        return [Dropout(ratio, rescale, whole_channels=layer.kind != "Dropout")]
    return [Identity() if rescale else Affine(1 - ratio)]


def soft_sign(layer: ModuleCall, value: str) -> str:
    return layer.apply(Elementwise("quotient"), value, always(Activation("abs"), Affine(shift=1.0))(layer, value))


def soft_shrink(layer: ModuleCall, value: str) -> str:
    width = layer.number("lambda", 0.5)
    return layer.apply(SUBTRACT, value, layer.apply(Clip(-width, width), value))


def hard_shrink(layer: ModuleCall, value: str) -> str:
    outside = always(Activation("abs"), Threshold(layer.number("lambda", 0.5)))(layer, value)
    return layer.apply(Elementwise("product"), value, outside)


def tanh_shrink(layer: ModuleCall, value: str) -> str:
    return layer.apply(SUBTRACT, value, layer.apply(Activation("tanh"), value))


def concatenated_relu(layer: ModuleCall, value: str) -> str:
    axis = max(len(layer.shape(value)) - layer.integer("nInputDims"), 0)
    both = layer.apply(Concat(axis), value, layer.apply(NEGATE, value))
    return layer.apply(Activation("relu"), both)


def scaled_gradient(layer: ModuleCall, value: str) -> str:
    if not layer.training:
        return layer.apply(Identity(), value)
    factor = layer.number("constant_scalar") if layer.kind == "GradWeight" else -layer.number("lambda", 1)
    return layer.apply(Elementwise("sum", (factor, 1 - factor)), value, layer.apply(StopGradient(), value))


def prelu(layer: ModuleCall, value: str) -> str:
    slopes = layer.tensor("weight").size
    if slopes > 1:
        layer.demand_size(value, 1, slopes)
    return layer.apply(PReLU(shared=slopes == 1), value, fields=["weight"])


def learned(layer: ModuleCall, value: str) -> str:
    """One number, an array that broadcasts, or one with as many elements as a sample."""
    multiply = layer.kind.endswith("Mul")
    name = "weight" if multiply else "bias"
    shape, rank = layer.tensor(name).shape, len(layer.shape(value))
    if math.prod(shape) == 1:
        return layer.apply(Scale(multiply, not multiply, span=0), value, fields=[name])
    if len(shape) == rank:
        layer.demand(value, [size if size > 1 else None for size in shape])
        op = Elementwise("product" if multiply else "sum")
        return layer.apply(op, value, layer.apply(Variable(shape), fields=[name]))
    if len(shape) == rank - 1 and math.prod(layer.shape(value)[1:]) != math.prod(shape):
        layer.demand(value, (None, *shape))
    layer.demand_count(value, math.prod(shape))
    return layer.apply(Scale(multiply, not multiply, span=-1), value, fields=[name])


FOR_TENSORS: Translations = {
    **dict.fromkeys(("ReLU", "Threshold"), threshold),
    "LeakyReLU": chain(leaky),
    "RReLU": chain(lambda layer: [Activation("leaky", (layer.number("lower") + layer.number("upper")) / 2)]),
    "ELU": chain(lambda layer: [Activation("elu", layer.number("alpha", 1))]),
    "PReLU": prelu,
    "CReLU": concatenated_relu,
    "Sigmoid": always(Activation("sigmoid")),
    "LogSigmoid": always(NEGATE, Activation("softplus"), NEGATE),
    "Tanh": always(Activation("tanh")),
    "SoftPlus": chain(softplus),
    "SoftSign": soft_sign,
    "SoftShrink": soft_shrink,
    "HardShrink": hard_shrink,
    "TanhShrink": tanh_shrink,
    **dict.fromkeys(
        ("HardTanh", "Clamp"), chain(lambda layer: [Clip(layer.number("min_val", -1), layer.number("max_val", 1))])
    ),
    "ReLU6": always(Clip(0.0, 6.0)),
    "ClippedReLU": chain(lambda layer: [Clip(0.0, layer.number("ceiling"))]),
    "InplaceClip01": always(Clip(0.0, 1.0, transparent=True)),
    "Abs": always(Activation("abs")),
    "Exp": always(Activation("exp")),
    "Log": always(Activation("log")),
    "Sqrt": always(Activation("sqrt")),
    "Square": always(Affine(power=2.0)),
    "Power": chain(lambda layer: [Affine(power=layer.number("pow"))]),
    "MulConstant": chain(lambda layer: [Affine(layer.number("constant_scalar"))]),
    "AddConstant": chain(lambda layer: [Affine(shift=layer.number("constant_scalar"))]),
    **dict.fromkeys(("Mul", "CMul", "Add", "CAdd"), learned),
    **dict.fromkeys(("Dropout", "SpatialDropout", "VolumetricDropout"), chain(dropout)),
    **dict.fromkeys(("GradWeight", "GradientReversal"), scaled_gradient),
    "ZeroGrad": always(StopGradient()),
    **dict.fromkeys(("Copy", "Contiguous", "TotalVariation", "L1Penalty", "WhiteNoise"), always(Identity())),
}
# What these add in training alone is left out, and a run says so.
PLAIN_IN_TRAINING = ("RReLU", "TotalVariation", "L1Penalty", "WhiteNoise")
