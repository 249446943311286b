"""Ops for training without class labels. None of their gradients is a plain derivative."""

import math
from typing import Literal

from rewarm.model.op import Shapes, require
from rewarm.model.ops.convolution import Linear
from rewarm.model.ops.losses import BatchMeanLoss
from rewarm.model.record import Table, record

_MOST_ROUNDS = 1000  # every round is unrolled into the program


@record("borrowed_linear")
class BorrowedLinear(Linear):
    """A dense layer that leaves the training of its weights, though not of its bias, to their owner."""


@record("contrastive_divergence")
class ContrastiveDivergence(BatchMeanLoss):
    """Train a restricted Boltzmann machine on (visible units, and perhaps a weight for each sample).

    Parameters: weights (hidden, visible), hidden bias, visible bias. Each of the `rounds` samples the hidden
    units and takes the visible ones' activations. The output is the mean squared distance from the data v0 to
    the chain's end vk. Its gradient is stated as the mean of hk vk' - h0 v0', hk - h0 and vk - v0.
    """

    hidden: int
    activation: Literal["sigmoid", "relu"] = "sigmoid"
    rounds: int = 1

    def infer(self, inputs: Shapes) -> Shapes:
        visible, *weighing = inputs
        require(len(visible) == 2 and self.hidden > 0, "it needs rows of features and at least one hidden unit")
        require([math.prod(each) for each in weighing] in ([], [visible[0]]), "it needs one weight for each sample")
        require(0 < self.rounds <= _MOST_ROUNDS, f"it takes 1 to {_MOST_ROUNDS} rounds, not {self.rounds}")
        return [()]

    def parameters(self, inputs: Shapes) -> Shapes:
        return [(self.hidden, inputs[0][1]), (self.hidden,), (inputs[0][1],)]

    def flops(self, inputs: Shapes) -> int:
        return 2 * (2 * self.rounds + 1) * math.prod(inputs[0]) * self.hidden


@record("transport_loss")
class TransportLoss(BatchMeanLoss):
    """The mean cost of moving each predicted distribution onto its target, by Sinkhorn's iteration.

    With K = exp(-sharpness * cost) and the scalings u and v, the value is u' (K * cost) v. The gradient by
    the prediction is stated as log(u) / sharpness, and the target gets none.
    """

    cost: Table
    sharpness: float
    rounds: int = 50

    def infer(self, inputs: Shapes) -> Shapes:
        predicted, target = inputs
        wanted = (math.prod(predicted[1:]), math.prod(target[1:]))
        require(self.cost.shape == wanted, f"the cost matrix must be {wanted}, not {self.cost.shape}")
        require(predicted[0] == target[0] and self.sharpness > 0, "it needs equal batches and a positive sharpness")
        require(0 < self.rounds <= _MOST_ROUNDS, f"it takes 1 to {_MOST_ROUNDS} rounds, not {self.rounds}")
        return [()]

    def flops(self, inputs: Shapes) -> int:
        return 4 * (self.rounds + 1) * inputs[0][0] * math.prod(self.cost.shape)
