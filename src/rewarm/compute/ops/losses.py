"""Losses and scores. Classes are picked by comparing, which needs no scatter in the backward pass."""

import math

import torch
from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.losses import Accuracy, Divisor, LabelledOp, SoftmaxLoss, SquaredError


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


def stated(value: Tensor, gradient_of: Tensor) -> Tensor:
    """Return `value`, with the gradient of another expression."""
    return value.detach() + (gradient_of - gradient_of.detach())


@computes(SoftmaxLoss)
def softmax_loss(op: SoftmaxLoss, call: Call) -> Tensor:
    scores, labels, valid, classes = by_class(op, call)
    terms = -torch.where((classes == labels) & valid, scores.log_softmax(1), 0.0).sum(1)
    if op.floor:
        # The cap changes the value alone, and lets NaN and infinity through for the run to notice.
        terms = stated(terms.detach().clamp(max=-math.log(op.floor)), terms)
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
