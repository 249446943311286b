"""Normalisations and softmax."""

import math

from rewarm.formats.torch7.layers.pointwise import NEGATE, SUBTRACT, always
from rewarm.formats.torch7.translation import ModuleCall, Translations
from rewarm.model.fillers import ConstantFiller, UniformFiller
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm, Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise, Scale
from rewarm.model.ops.pooling import Reduce

RANKS = {"BatchNormalization": 2, "SpatialBatchNormalization": 4, "VolumetricBatchNormalization": 5}


def batch_norm(layer: ModuleCall, value: str) -> str:
    layer.demand(value, (None, layer.tensor("running_mean").size, *[None] * (RANKS[layer.kind] - 2)))
    variance = "running_var" if layer.has("running_var") or not layer.has("running_std") else "running_std"
    affine = layer.has("weight")
    by_batch = layer.training or layer.translation.weights.batch_statistics
    op = BatchNorm(
        layer.number("eps", 1e-5), affine, "batch" if by_batch else "stored", 1 - layer.number("momentum", 0.1)
    )
    value = layer.apply(op, value, fields=["running_mean", variance, *["weight", "bias"] * affine])
    layer.configure("running_mean", role="statistic")
    layer.configure(variance, role="statistic", filler=ConstantFiller(1.0))
    if affine:
        layer.configure("weight", filler=UniformFiller(0.0, 1.0))
    return value


def instance_norm(layer: ModuleCall, value: str) -> str:
    """Each channel of each sample, by its own moments, whether training or not."""
    layer.demand(value, (None, layer.integer("nOutput", least=1), None, None))
    mean = Reduce("mean", (2, 3))
    centred = layer.apply(SUBTRACT, value, layer.apply(mean, value))
    factor = always(Affine(power=2.0), mean, Affine(shift=layer.number("eps", 1e-5), power=-0.5))(layer, centred)
    value = layer.apply(Elementwise("product"), centred, factor)
    return layer.apply(Scale(), value, fields=["weight", "bias"]) if layer.has("weight") else value


def cross_map_norm(layer: ModuleCall, value: str) -> str:
    settings = (layer.number("alpha", 1e-4), layer.number("beta", 0.75), layer.number("k", 1))
    return layer.apply(LocalResponseNorm(layer.integer("size"), *settings), value)


def normalise(layer: ModuleCall, value: str) -> str:
    """x / (sum(|x| ** p) + eps) ** (1 / p), or x / (max(|x|) + eps)."""
    power, epsilon = layer.number("p"), layer.number("eps", 1e-10)
    if power <= 0:
        layer.refuse("p", "a positive number")
    if len(layer.shape(value)) > 2:
        layer.demand(value, (None, None))
    if power == math.inf:
        ops = [Reduce("max", (-1,)), Affine(shift=epsilon, power=-1.0)]
    else:
        ops = [Affine(power=power), Reduce("sum", (-1,)), Affine(shift=epsilon, power=-1 / power)]
    return layer.apply(Elementwise("product"), value, always(Activation("abs"), *ops)(layer, value))


def softmax(layer: ModuleCall, value: str) -> str:
    """Over the channels; a tensor of one or three axes is a single sample."""
    value = layer.apply(NEGATE, value) if layer.kind == "SoftMin" else value
    return layer.apply(Softmax(int(len(layer.shape(value)) not in (1, 3)), log="Log" in layer.kind), value)


FOR_TENSORS: Translations = {
    **dict.fromkeys(RANKS, batch_norm),
    "InstanceNormalization": instance_norm,
    "SpatialCrossMapLRN": cross_map_norm,
    "Normalize": normalise,
    **dict.fromkeys(("SoftMax", "SoftMin", "LogSoftMax", "SpatialSoftMax", "SpatialLogSoftMax"), softmax),
}
