"""Losses and scores. Classes are picked by comparing, which needs no scatter in the backward pass."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.selection import positions
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.losses import (
    Accuracy,
    ContrastiveDivergence,
    ContrastiveLoss,
    DistributionLoss,
    Divisor,
    HingeLoss,
    InfogainLoss,
    LabelledOp,
    SigmoidLoss,
    SmoothL1Loss,
    SoftmaxLoss,
    SquaredError,
    WassersteinLoss,
)


def by_class(op: LabelledOp, call: Call) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return scores (outer, classes, inner), labels and validity (outer, 1, inner), and the class numbers."""
    scores, labels = call.inputs[:2]
    axis = op.axis % scores.ndim
    scores = scores.reshape(math.prod(scores.shape[:axis]), scores.shape[axis], -1)
    labels = labels.detach().reshape(scores.shape[0], 1, -1).trunc()
    valid = torch.ones_like(labels, dtype=torch.bool) if op.ignore is None else labels != op.ignore
    return scores, labels, valid, torch.arange(scores.shape[1], device=scores.device).float().reshape(1, -1, 1)


def divided_sum(divisor: Divisor, ignore: int | None, terms: Tensor, valid: Tensor) -> Tensor:
    if divisor == "valid" and ignore is not None:
        return terms.sum() / valid.float().sum().clamp(min=1)
    return terms.sum() / {"batch": terms.shape[0], "one": 1}.get(divisor, valid.numel())


def custom_gradient(value: Tensor, gradient_of: Tensor) -> Tensor:
    """Return `value`, with the gradient of another expression."""
    return value.detach() + (gradient_of - gradient_of.detach())


@computes(SoftmaxLoss)
def softmax_loss(op: SoftmaxLoss, call: Call) -> Tensor:
    scores, labels, valid, classes = by_class(op, call)
    terms = -torch.where((classes == labels) & valid, scores.log_softmax(1), 0.0).sum(1)
    if op.floor:
        # The cap changes the value alone, and lets NaN and infinity through for the run to notice.
        terms = custom_gradient(terms.detach().clamp(max=-math.log(op.floor)), terms)
    return divided_sum(op.divisor, op.ignore, terms, valid)


@computes(Accuracy)
def accuracy(op: Accuracy, call: Call) -> list[Tensor]:
    scores, labels, valid, classes = by_class(op, call)
    scores, labelled = scores.detach(), (classes == labels) & valid
    own = torch.where(labelled, scores, 0.0).sum(1, keepdim=True)
    wins_ties = {"against": torch.ne, "first": torch.lt, "last": torch.gt}[op.ties](classes, labels)
    ahead = (~(scores <= own) | ((scores == own) & wins_ties)).float().sum(1, keepdim=True)
    right = (labelled & (ahead < op.top)).float()
    overall = right.sum() / valid.float().sum().clamp(min=1)
    return [overall, right.sum((0, 2)) / labelled.float().sum((0, 2)).clamp(min=1)] if op.by_class else [overall]


@computes(SquaredError)
def squared_error(op: SquaredError, call: Call) -> Tensor:
    first, second = call.inputs
    difference = first - second.reshape(first.shape)
    return (difference * difference).sum() / (2 * math.prod(first.shape[:1]))


@computes(InfogainLoss)
def infogain_loss(op: InfogainLoss, call: Call) -> Tensor:
    scores, labels, valid, classes = by_class(op, call)
    if op.logits:
        exact = scores.log_softmax(1)
        logarithms = custom_gradient(exact.clamp(min=math.log(op.floor)), exact)
    else:
        logarithms = custom_gradient(scores.clamp(min=op.floor), scores).log()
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


@computes(HingeLoss)
def hinge_loss(op: HingeLoss, call: Call) -> Tensor:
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
        apart = custom_gradient(shortfall * shortfall, squares * (-shortfall / (distance + 1e-4)))
    return torch.where(similar.detach().trunc() != 0, squares, apart).sum() / (2 * first.shape[0])


@computes(SmoothL1Loss)
def smooth_l1_loss(op: SmoothL1Loss, call: Call) -> Tensor:
    first, second, *weights = (each.reshape(call.x.shape) for each in call.inputs)
    difference = (first - second) * weights[0].detach() if weights else first - second
    size = difference.abs()
    terms = torch.where(size < op.knee, difference * difference / (2 * op.knee), size - op.knee / 2)
    return (terms * weights[1].detach() if len(weights) > 1 else terms).sum() / first.shape[0]


@computes(DistributionLoss)
def distribution_loss(op: DistributionLoss, call: Call) -> tuple[Tensor, Tensor]:
    logits, target = (each.float().reshape(len(each), op.groups, -1) for each in call.inputs)
    logarithms = (logits.detach() / op.temperature).log_softmax(2)
    return (logits * (logarithms.exp() - target)).sum(), -(target * logarithms).sum()


class ChainGradient(torch.autograd.Function):
    """Gives `value` the gradient of sum(share * (h' W v + h' c + v' b)) by (W, c, b), over the rows of h and v.

    With both ends of the chain stacked, the gradient of the weights is one product where autograd would make two.
    """

    @staticmethod
    def forward(context: Any, value: Tensor, hidden: Tensor, visible: Tensor, share: Tensor, *_: Tensor) -> Tensor:
        context.save_for_backward(hidden, visible, share)
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, visible, share = context.saved_tensors
        share = share * gradient
        hidden = hidden * share
        return None, None, None, None, hidden.t() @ visible, hidden.sum(0), (visible * share).sum(0)


@computes(ContrastiveDivergence)
def contrastive_divergence(op: ContrastiveDivergence, call: Call) -> Tensor:
    weights, hidden_bias, visible_bias = (each.detach() for each in call.parameters)
    activate = torch.sigmoid if op.activation == "sigmoid" else torch.relu
    visible = data = call.x.detach()
    hidden = data_hidden = activate(F.linear(data, weights, hidden_bias))
    for draw in range(op.rounds):
        sampled = (call.uniform(hidden.shape, draw) < hidden).float()
        visible = activate(torch.addmm(visible_bias, sampled, weights))
        hidden = activate(F.linear(visible, weights, hidden_bias))
    count = data.shape[0]
    share = (call.inputs[1].detach().reshape(count, 1) if call.inputs[1:] else torch.ones_like(data[:, :1])) / count
    distance = ((visible - data).square().sum(1, keepdim=True) * share).sum()
    ends = torch.cat([hidden, data_hidden]), torch.cat([visible, data]), torch.cat([share, -share])
    result: Tensor = ChainGradient.apply(distance, *ends, *call.parameters)
    return result


@computes(WassersteinLoss)
def wasserstein_loss(op: WassersteinLoss, call: Call) -> Tensor:
    predicted, target = (each.reshape(each.shape[0], -1) for each in call.inputs)
    source, target = predicted.detach(), target.detach()
    kernel = call.constant(lambda: np.exp(np.float32(-op.sharpness) * op.cost.array), "kernel")
    scaling = torch.ones_like(source) / source.shape[1]
    for _ in range(op.rounds):
        scaling = source / F.linear(target / (scaling @ kernel), kernel)
    moved = F.linear(target / (scaling @ kernel), kernel * call.constant(lambda: op.cost.array, "cost"))
    slope = scaling.clamp(min=1e-30).log() / op.sharpness
    return (scaling * moved + (predicted - source) * slope).sum() / source.shape[0]
