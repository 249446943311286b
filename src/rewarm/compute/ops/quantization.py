"""Ops of a model in 8-bit integers. PyTorch multiplies them as floats, and the compiler finds the integers again."""

from dataclasses import replace

import torch
from torch import Tensor

from rewarm.compute.registry import Call, computes, form_of
from rewarm.model.ops.quantization import Int8, Quantize, axes_after_channels


@computes(Quantize)
def quantize(op: Quantize, call: Call) -> Tensor:
    return torch.fake_quantize_per_tensor_affine(call.x.float(), op.scale, op.zero_point, 0, 255)


@computes(Int8)
def int8(op: Int8, call: Call) -> Tensor:
    weights, scales, bias = call.parameters
    sums = form_of(op.op)(op.op, replace(call, parameters=[weights.float()]))
    assert isinstance(sums, Tensor)
    by_channel = (-1, *[1] * axes_after_channels(op.op))
    return torch.addcmul(bias.reshape(by_channel), sums, scales.reshape(by_channel))
