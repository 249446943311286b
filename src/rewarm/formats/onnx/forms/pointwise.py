"""Element-wise ops."""

import functools
from collections.abc import Callable

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops import pointwise as ops
from rewarm.model.ops.pointwise import DelayedGradient

_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "leaky": lambda x, slope: x.then("LeakyRelu", alpha=slope),
    "elu": lambda x, depth: x.then("Elu", alpha=depth),
    "swish": lambda x, sharpness: x * _times(x, sharpness).then("Sigmoid"),
    "mish": lambda x, _: x * x.then("Softplus").then("Tanh"),
}
_COMBINATIONS = {"sum": "Add", "product": "Mul", "quotient": "Div", "max": "Max", "min": "Min"}


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


@exports(ops.Identity, ops.StopGradient)
def identity(op: object, call: ExportCall) -> Tensor:
    return call.x


@exports(ops.Activation)
def activation(op: ops.Activation, call: ExportCall) -> Tensor:
    if op.kind in _ACTIVATIONS:
        return _ACTIVATIONS[op.kind](call.x, float(op.alpha))
    return call.x.then(op.kind.title())


@exports(ops.Clip)
def clip(op: ops.Clip, call: ExportCall) -> Tensor:
    return call.x.then("Clip", op.low, op.high)


@exports(ops.Affine)
def affine(op: ops.Affine, call: ExportCall) -> Tensor:
    x = _times(call.x, op.scale)
    x = x + op.shift if op.shift else x
    return x if op.power == 1 else x**op.power


@exports(ops.PReLU)
def prelu(op: ops.PReLU, call: ExportCall) -> Tensor:
    return call.x.then("PRelu", call.reshaped(0, -1, *[1] * (call.rank - 2)))


@exports(ops.Scale)
def scale(op: ops.Scale, call: ExportCall) -> Tensor:
    x = call.x
    for index, kind in enumerate(["Mul"] * op.multiply + ["Add"] * op.add):
        shape = call.array(index).shape
        after = call.rank - op.axis % call.rank - len(shape) if op.span else 0
        x = x.then(kind, call.reshaped(index, *shape, *[1] * after))
    return x


@exports(ops.Elementwise)
def elementwise(op: ops.Elementwise, call: ExportCall) -> Tensor:
    terms = map(_times, call.inputs, op.weights or (1.0,) * len(call.inputs))
    return functools.reduce(lambda first, second: first.then(_COMBINATIONS[op.kind], second), terms)


@exports(ops.Constant)
def constant(op: ops.Constant, call: ExportCall) -> Tensor:
    return call.net.tensor(op.table.array)


@exports(ops.Variable)
def variable(op: ops.Variable, call: ExportCall) -> Tensor:
    return call.parameters[0]


exports(DelayedGradient)(identity)
