"""Normalisations."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm, Softmax, Standardise

# Values in a channel up to which a running float32 sum stays within about 1e-5 in the result.
_LONGEST_FORWARD_SUM = 2**15
_LONGEST_BACKWARD_SUM = 2**19


@computes(BatchNorm)
def batch_norm(op: BatchNorm, call: Call) -> Tensor:
    x = call.x if call.x.ndim > 1 else call.x.reshape(-1, 1)
    mean, variance = call.parameters[:2]
    scale, shift = call.parameters[-2:] if op.affine else (None, None)
    if op.statistics == "batch":
        y = _by_batch(op, call, x, scale, shift)
    else:
        if op.averaging == "sums":
            total = call.parameters[2]
            share = torch.where(total == 0, 0.0, 1 / total)
            mean, variance = mean * share, variance * share
        factor = (variance + op.epsilon).rsqrt() if scale is None else (variance + op.epsilon).rsqrt() * scale
        offset = -mean * factor if shift is None else shift - mean * factor
        by_channel = (-1, *[1] * (x.ndim - 2))
        y = torch.addcmul(offset.reshape(by_channel), x, factor.reshape(by_channel))
    return y if call.x.ndim > 1 else y.reshape(call.x.shape)


def _by_batch(op: BatchNorm, call: Call, x: Tensor, scale: Tensor | None, shift: Tensor | None) -> Tensor:
    count = x.numel() // x.shape[1]
    shrink = (count - 1) / count if count > 1 else 1.0
    settings = op.epsilon, shrink if op.unbiased else 1.0
    if _on_gpu(x) and count > 1:
        sums = op.averaging == "sums"
        running = list(call.parameters[:2])
        y = NormaliseBatchOnGpu.apply(x, scale, shift, running, 1.0 if sums else 1 - op.keep, *settings)
        if sums:
            olds = call.parameters
            running = [*(new.add(olds[at], alpha=op.keep) for at, new in enumerate(running)), olds[2] * op.keep + 1]
        call.stored.update(enumerate(running))
        return y
    y, mean, variance = NormaliseBatch.apply(x, scale, shift, *settings)
    new = 1.0 if op.averaging == "sums" else 1 - op.keep
    call.stored[0] = call.parameters[0] * op.keep + mean * new
    call.stored[1] = call.parameters[1] * op.keep + variance * (new / shrink)
    if op.averaging == "sums":
        call.stored[2] = call.parameters[2] * op.keep + 1
    return y


def _on_gpu(x: Tensor) -> bool:
    return type(x) is Tensor and not (x.is_cpu or x.is_mps)


class NormaliseBatchOnGpu(torch.autograd.Function):
    """As `NormaliseBatch`, by the kernel that `F.batch_norm` would pick, cuDNN's as a rule.

    It replaces the mean and the variance in the list `running` by moved copies.
    """

    @staticmethod
    def forward(
        context: Any,
        x: Tensor,
        scale: Tensor | None,
        shift: Tensor | None,
        running: list[Tensor],
        momentum: float,
        epsilon: float,
        shrink: float,
    ) -> Tensor:
        root = math.sqrt(shrink)
        if not x.is_contiguous(memory_format=torch.channels_last):
            x = x.contiguous()  # cuDNN's backward pass refuses a slice
        used = torch.ones_like(running[0]) if scale is None else scale
        # The kernel moves the statistics in place. One operator copies both, and scales the scale.
        running[0], running[1], used = torch._foreach_mul([*running, used], [1.0, 1.0, root])
        y, mean, inverse, reserve, context.library = torch._batch_norm_impl_index(
            x, used, shift, running[0], running[1], True, momentum, epsilon * shrink, True
        )
        context.save_for_backward(x, scale, mean, inverse if shrink == 1 else inverse * root, reserve)
        context.epsilon = epsilon * shrink
        return y

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, mean, inverse, reserve = context.saved_tensors
        wanted = list(context.needs_input_grad[:3])
        found = torch.ops.aten._batch_norm_impl_index_backward(
            context.library, x, gradient, scale, None, None, mean, inverse, True, context.epsilon, wanted, reserve
        )
        return *(each if needed else None for each, needed in zip(found, wanted, strict=True)), *[None] * 4


class NormaliseBatch(torch.autograd.Function):
    """Divide by sqrt(variance / shrink + epsilon); return the batch's mean and biased variance too.

    That is PyTorch's own kernel with epsilon * shrink and scale * sqrt(shrink).
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, scale: Tensor | None, shift: Tensor | None, epsilon: float, shrink: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        root, used = math.sqrt(shrink), scale
        if shrink != 1:
            used = x.new_full(x.shape[1:2], root, dtype=torch.float32) if scale is None else scale * root
        if _sums_drift(x, _LONGEST_FORWARD_SUM):
            mean = x.mean(_other_axes(x), keepdim=True)
            variance, mean = (x - mean).square_().mean(_other_axes(x)), mean.flatten()
            inverse = (variance + epsilon * shrink).rsqrt()
            y = F.batch_norm(x, mean, variance, used, shift, eps=epsilon * shrink)
        else:
            y, mean, inverse = torch.native_batch_norm(x, used, shift, None, None, True, 0.0, epsilon * shrink)
            variance = (1 / (inverse * inverse) - epsilon * shrink).clamp(min=0)
        context.save_for_backward(x, scale, mean, inverse * root)
        context.epsilon = epsilon
        context.mark_non_differentiable(mean, variance)
        return y, mean, variance

    @staticmethod
    def backward(context: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, mean, inverse = context.saved_tensors
        wanted = list(context.needs_input_grad[:3])
        if _sums_drift(x, _LONGEST_BACKWARD_SUM):
            found = _gradients_by_pairwise_sums(gradient, x, scale, mean, inverse)
        else:
            found = torch.ops.aten.native_batch_norm_backward(
                gradient, x, scale, None, None, mean, inverse, True, context.epsilon, wanted
            )
        return *(each if needed else None for each, needed in zip(found, wanted, strict=True)), None, None


def _sums_drift(x: Tensor, longest: int) -> bool:
    """With the channels innermost, PyTorch's CPU kernel adds a channel's values one by one in float32.

    A traced tensor is of a subclass, and never meets that kernel.
    """
    on_cpu = type(x) is Tensor and x.is_cpu and x.dtype == torch.float32
    return on_cpu and x.numel() > longest * x.shape[1] and x.stride(1) == 1


def _other_axes(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def _gradients_by_pairwise_sums(
    gradient: Tensor, x: Tensor, scale: Tensor | None, mean: Tensor, inverse: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    count, by_channel = x.numel() // x.shape[1], (-1, *[1] * (x.ndim - 2))
    normalised = (x - mean.reshape(by_channel)).mul_(inverse.reshape(by_channel))
    by_scale, by_shift = (gradient * normalised).sum(_other_axes(x)), gradient.sum(_other_axes(x))
    by_x = normalised.mul_(by_scale.reshape(by_channel) / -count).add_(gradient)
    by_x.sub_(by_shift.reshape(by_channel) / count)
    return by_x.mul_((inverse if scale is None else inverse * scale).reshape(by_channel)), by_scale, by_shift


@computes(LocalResponseNorm)
def local_response_norm(op: LocalResponseNorm, call: Call) -> Tensor:
    x, around = call.x, ((op.size - 1) // 2, op.size // 2)
    if op.across == "channels":
        squares = padded(x * x, (around, (0, 0), (0, 0)))
        shifted = [squares[:, first : first + x.shape[1]] for first in range(op.size)]
        mean = sum(shifted[1:], shifted[0]) * (1 / op.size)
    else:
        mean = F.avg_pool2d(padded(x * x, (around, around)), op.size, 1)
    return x * (mean * op.alpha + op.offset).pow(-op.beta)


@computes(Softmax)
def softmax(op: Softmax, call: Call) -> Tensor:
    return call.x.log_softmax(op.axis) if op.log else call.x.softmax(op.axis)


@computes(Standardise)
def standardise(op: Standardise, call: Call) -> Tensor:
    axes = tuple(range(op.axis % call.x.ndim, call.x.ndim))
    centred = call.x - call.x.mean(axes, keepdim=True)
    variance = (centred * centred).mean(axes, keepdim=True)
    # (deviation + epsilon) ** 2 = variance + margin. Holding the margin still gives the stated gradient.
    margin = (2 * variance.detach().sqrt() + op.epsilon) * op.epsilon
    return centred / (variance + margin).sqrt()
