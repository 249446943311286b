"""Element-wise ops."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops import pointwise as ops
from rewarm.model.ops.pointwise import DelayedGradient


class Leaky(torch.autograd.Function):
    """Keeps its output, which the next layer holds anyway, where PyTorch's own would keep the input too."""

    @staticmethod
    def forward(context: Any, x: Tensor, slope: float) -> Tensor:
        y = F.leaky_relu(x, slope)
        context.save_for_backward(y)
        context.slope = slope
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.leaky_relu_backward(gradient, context.saved_tensors[0], context.slope, True), None


_ACTIVATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "relu": lambda x, _: x.relu(),
    "leaky": lambda x, slope: Leaky.apply(x, slope) if slope > 0 and x.requires_grad else F.leaky_relu(x, slope),
    "elu": F.elu,
    "sigmoid": lambda x, _: x.sigmoid(),
    "tanh": lambda x, _: x.tanh(),
    "softplus": lambda x, _: F.softplus(x),
    "swish": lambda x, sharpness: F.silu(x) if sharpness == 1 else x * (x * sharpness).sigmoid(),
    "mish": lambda x, _: F.mish(x),
    "abs": lambda x, _: x.abs(),
    "exp": lambda x, _: x.exp(),
    "log": lambda x, _: x.log(),
    "sqrt": lambda x, _: x.sqrt(),
}
_COMBINATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": torch.add,
    "product": torch.mul,
    "quotient": torch.div,
    "max": lambda first, second: torch.where(second > first, second, first),
    "min": lambda first, second: torch.where(second < first, second, first),
}


@computes(ops.Identity)
def identity(op: ops.Identity, call: Call) -> Tensor:
    return call.x


@computes(ops.StopGradient)
def stop_gradient(op: ops.StopGradient, call: Call) -> Tensor:
    return call.x.detach()


@computes(ops.Activation)
def activation(op: ops.Activation, call: Call) -> Tensor:
    return _ACTIVATIONS[op.kind](call.x, op.alpha)


@computes(ops.Clip)
def clip(op: ops.Clip, call: Call) -> Tensor:
    x = call.x
    if op.transparent and x.requires_grad:
        return F.hardtanh(x.detach(), op.low, op.high) + (x - x.detach())
    return F.hardtanh(x, op.low, op.high)


@computes(ops.Affine)
def affine(op: ops.Affine, call: Call) -> Tensor:
    x = call.x if op.scale == 1 else call.x * op.scale
    x = x + op.shift if op.shift else x
    return x if op.power == 1 else x.pow(op.power)


@computes(ops.PReLU)
def prelu(op: ops.PReLU, call: Call) -> Tensor:
    x = call.x
    return torch.where(x > 0, x, x * call.parameters[0].reshape(-1, *[1] * (x.ndim - 2)))


@computes(ops.Scale)
def scale(op: ops.Scale, call: Call) -> Tensor:
    x = call.x
    after = x.ndim - op.axis % x.ndim - call.parameters[0].ndim if op.span else 0
    terms = [each.reshape((*each.shape, *[1] * after)) for each in call.parameters]
    if op.multiply and op.add:
        return torch.addcmul(terms[1], x, terms[0])
    return x * terms[0] if op.multiply else x + terms[0]


@computes(ops.Elementwise)
def elementwise(op: ops.Elementwise, call: Call) -> Tensor:
    weights = op.weights or (1.0,) * len(call.inputs)
    terms = [each if weight == 1 else each * weight for each, weight in zip(call.inputs, weights, strict=True)]
    return functools.reduce(_COMBINATIONS[op.kind], terms)


@computes(ops.Dropout)
def dropout(op: ops.Dropout, call: Call) -> Tensor:
    x = call.x
    shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if op.whole_channels else x.shape
    kept = x * (call.uniform(shape) >= op.ratio)
    return kept * (1 / (1 - op.ratio)) if op.rescale else kept


@computes(ops.UniformNoise)
def uniform_noise(op: ops.UniformNoise, call: Call) -> Tensor:
    if not op.counts:
        return call.uniform(call.x.shape)
    runs = call.parameters[0].detach()
    call.stored[0] = (runs + 1) % 2**24  # as far as float32 counts
    noise = call.context.noise
    return replace(noise, key=runs.int() ^ noise.key).uniform(call.x.shape, call.identity)


@computes(ops.Constant)
def constant(op: ops.Constant, call: Call) -> Tensor:
    return call.constant(lambda: op.table.array)


@computes(ops.Variable)
def variable(op: ops.Variable, call: Call) -> Tensor:
    return call.parameters[0]


@computes(DelayedGradient)
def delayed_gradient(op: DelayedGradient, call: Call) -> Tensor:
    seen = call.context.samples_seen
    return call.x if seen is None else torch.where(seen > op.samples_before, call.x, call.x.detach())
