"""Losses on probabilities, margins and pairs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.losses import by_class, divided_sum, stated
from rewarm.compute.ops.selection import positions
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.criteria import ContrastiveLoss, GainLoss, OneAgainstAllLoss, SigmoidLoss, SmoothL1Loss


@computes(GainLoss)
def gain_loss(op: GainLoss, call: Call) -> Tensor:
    scores, labels, valid, classes = by_class(op, call)
    if op.logits:
        exact = scores.log_softmax(1)
        logarithms = stated(exact.clamp(min=math.log(op.floor)), exact)
    else:
        logarithms = stated(scores.clamp(min=op.floor), scores).log()
    gains = ((classes == labels) & valid).float()
    if len(call.inputs) > 2:
        matrix = call.inputs[2].detach().reshape(scores.shape[1], -1)
        gains = (gains.transpose(1, 2) @ matrix).transpose(1, 2)
    return divided_sum(op.divisor, op.ignore, -gains * logarithms, valid)


@computes(SigmoidLoss)
def sigmoid_loss(op: SigmoidLoss, call: Call) -> Tensor:
    scores, targets = call.x, call.inputs[1].detach().reshape(call.x.shape)
    valid = torch.ones_like(targets, dtype=torch.bool) if op.ignore is None else targets.trunc() != op.ignore
    return divided_sum(op.divisor, op.ignore, torch.where(valid, F.softplus(scores) - scores * targets, 0.0), valid)


@computes(OneAgainstAllLoss)
def one_against_all_loss(op: OneAgainstAllLoss, call: Call) -> Tensor:
    scores = call.x.reshape(call.x.shape[0], -1)
    labelled = positions(scores, 1) == call.inputs[1].detach().reshape(-1, 1).trunc()
    margins = (1 + torch.where(labelled, -scores, scores)).relu()
    return (margins * margins if op.squared else margins).sum() / scores.shape[0]


@computes(ContrastiveLoss)
def contrastive_loss(op: ContrastiveLoss, call: Call) -> Tensor:
    first, second, similar = (each.reshape(call.x.shape[0], -1) for each in call.inputs)
    squares = ((first - second) * (first - second)).sum(1, keepdim=True)
    if op.squared_margin:
        apart = (op.margin - squares).relu()
    else:
        distance = squares.detach().sqrt()
        shortfall = (op.margin - distance).relu()
        apart = stated(shortfall * shortfall, squares * (-shortfall / (distance + 1e-4)))
    return torch.where(similar.detach().trunc() != 0, squares, apart).sum() / (2 * first.shape[0])


@computes(SmoothL1Loss)
def smooth_l1_loss(op: SmoothL1Loss, call: Call) -> Tensor:
    first, second, *weights = (each.reshape(call.x.shape) for each in call.inputs)
    difference = (first - second) * weights[0].detach() if weights else first - second
    size = difference.abs()
    terms = torch.where(size < op.knee, difference * difference / (2 * op.knee), size - op.knee / 2)
    return (terms * weights[1].detach() if len(weights) > 1 else terms).sum() / first.shape[0]
