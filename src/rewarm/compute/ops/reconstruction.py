"""Ops for training without class labels."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.ops.convolution import linear
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.reconstruction import BorrowedLinear, ContrastiveDivergence, TransportLoss


@computes(BorrowedLinear)
def borrowed_linear(op: BorrowedLinear, call: Call) -> Tensor:
    return linear(op, replace(call, parameters=[call.parameters[0].detach(), *call.parameters[1:]]))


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


@computes(TransportLoss)
def transport_loss(op: TransportLoss, call: Call) -> Tensor:
    predicted, target = (each.reshape(each.shape[0], -1) for each in call.inputs)
    source, target = predicted.detach(), target.detach()
    kernel = call.constant(lambda: np.exp(np.float32(-op.sharpness) * op.cost.array), "kernel")
    scaling = torch.ones_like(source) / source.shape[1]
    for _ in range(op.rounds):
        scaling = source / F.linear(target / (scaling @ kernel), kernel)
    moved = F.linear(target / (scaling @ kernel), kernel * call.constant(lambda: op.cost.array, "cost"))
    slope = scaling.clamp(min=1e-30).log() / op.sharpness
    return (scaling * moved + (predicted - source) * slope).sum() / source.shape[0]
