"""Ops whose gradient is stated."""

import torch
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.stated import DelayedGradient, DistributionLoss


@computes(DistributionLoss)
def distribution_loss(op: DistributionLoss, call: Call) -> tuple[Tensor, Tensor]:
    logits, target = (each.float().reshape(len(each), op.groups, -1) for each in call.inputs)
    logarithms = (logits.detach() / op.temperature).log_softmax(2)
    return (logits * (logarithms.exp() - target)).sum(), -(target * logarithms).sum()


@computes(DelayedGradient)
def delayed_gradient(op: DelayedGradient, call: Call) -> Tensor:
    seen = call.context.samples_seen
    return call.x if seen is None else torch.where(seen > op.samples_before, call.x, call.x.detach())
