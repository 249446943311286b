"""Normalisations."""

import numpy as np

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor, product
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm, Softmax, Standardise


@exports(BatchNorm)
def batch_norm(op: BatchNorm, call: ExportCall) -> Tensor:
    x = call.x if call.rank > 1 else call.x.reshape(-1, 1)
    y = _by_batch(op, call, x) if op.statistics == "batch" else _by_stored(op, call, x)
    return y if call.rank > 1 else y.reshape(*call.sizes())


def _by_stored(op: BatchNorm, call: ExportCall, x: Tensor) -> Tensor:
    moments, channels = call.parameters[:2], call.array(0).shape
    if op.averaging == "sums":
        share = 1 / call.array(2) if call.array(2).any() else np.float32(0)
        moments = [Tensor(call.net, name=moments[at].name, array=call.array(at) * share) for at in (0, 1)]
    affine = call.parameters[-2:] if op.affine else [call.net.tensor(np.full(channels, each)) for each in (1, 0)]
    return x.then("BatchNormalization", *affine, *moments, epsilon=float(op.epsilon))


def _by_batch(op: BatchNorm, call: ExportCall, x: Tensor) -> Tensor:
    axes, sizes = [0, *range(2, call.rank)], call.sizes()
    centred = x - x.reduce("mean", axes, True)
    variance = (centred * centred).reduce("mean", axes, True)
    if op.unbiased:
        count = call.net.number(product(sizes[:1] + sizes[2:]))
        variance = variance * (count / (count - 1).at_least(1))
    y = centred / (variance + op.epsilon).then("Sqrt")
    by_channel = (-1, *[1] * (call.rank - 2))
    return y * call.reshaped(-2, *by_channel) + call.reshaped(-1, *by_channel) if op.affine else y


@exports(LocalResponseNorm)
def local_response_norm(op: LocalResponseNorm, call: ExportCall) -> Tensor:
    x, around = call.x, ((op.size - 1) // 2, op.size // 2)
    if op.across == "pixels":
        mean = (x * x).pad(4, [around, around]).then("AveragePool", kernel_shape=(op.size, op.size))
    elif op.size % 2 and min(op.alpha, op.beta) > 0:
        return x.then("LRN", size=op.size, alpha=float(op.alpha), beta=float(op.beta), bias=float(op.offset))
    else:
        planes = (x * x).reshape(0, 0, -1).unsqueeze(1).pad(4, [around, (0, 0)])
        mean = planes.then("AveragePool", kernel_shape=(op.size, 1)).reshape_like(x)
    return x * (mean * op.alpha + op.offset) ** -op.beta


@exports(Softmax)
def softmax(op: Softmax, call: ExportCall) -> Tensor:
    return call.x.then("LogSoftmax" if op.log else "Softmax", axis=op.axis % call.rank)


@exports(Standardise)
def standardise(op: Standardise, call: ExportCall) -> Tensor:
    axes = range(op.axis % call.rank, call.rank)
    centred = call.x - call.x.reduce("mean", axes, True)
    return centred / ((centred * centred).reduce("mean", axes, True).then("Sqrt") + op.epsilon)
