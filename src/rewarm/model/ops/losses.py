"""Losses and scores. Each gives one number, of shape ()."""

import math
from typing import Literal

from rewarm.model.op import Op, SampleRule, Shapes, axis_of, require
from rewarm.model.record import Table, record

_MAX_ROUNDS = 1000  # every round is unrolled into the program

Divisor = Literal["valid", "labels", "batch", "one"]  # see `SoftmaxLoss`


def sample_rule(divisor: Divisor, ignore: int | None) -> SampleRule:
    if divisor == "valid" and ignore is not None:
        return "mixed"
    return "summed" if divisor == "one" else "averaged"


def require_labels(inputs: Shapes, axis: int) -> None:
    require(len(inputs) == 2, f"it takes scores and labels, not {len(inputs)} input(s)")
    scores, labels = inputs
    wanted = math.prod(scores) // max(scores[axis_of(axis, scores)], 1)
    require(math.prod(labels) == wanted, f"scores {scores} need {wanted} labels, not {labels}")


class BatchMeanLoss(Op):
    def samples(self, inputs: Shapes) -> SampleRule:
        return "averaged"


class LabelledOp(Op):
    """An op on (scores, class numbers), with the classes along `axis`."""

    axis: int
    ignore: int | None

    def infer(self, inputs: Shapes) -> Shapes:
        require_labels(inputs, self.axis)
        return [()]


@record("softmax_loss")
class SoftmaxLoss(LabelledOp):
    """The sum of -log(softmax(scores)[label]), each term at most -log(`floor`) in value.

    It is divided by the number of labels that are not `ignore` ("valid"), of all "labels", of the
    entries before the class axis ("batch"), or by "one".
    """

    axis: int = 1
    ignore: int | None = None
    divisor: Divisor = "valid"
    floor: float = 0.0

    def samples(self, inputs: Shapes) -> SampleRule:
        return sample_rule(self.divisor, self.ignore) if axis_of(self.axis, inputs[0]) else "mixed"


@record("accuracy")
class Accuracy(LabelledOp):
    """The share of labels whose class is among the `top` best; a second output has it by class.

    `ties` says what an equal score of another class does: it always counts "against" the label, or the
    "first" or the "last" of the equal classes wins.
    """

    top: int = 1
    axis: int = 1
    ignore: int | None = None
    by_class: bool = False
    ties: Literal["against", "first", "last"] = "against"

    def infer(self, inputs: Shapes) -> Shapes:
        return [*super().infer(inputs), *[(inputs[0][self.axis],)] * self.by_class]

    def samples(self, inputs: Shapes) -> SampleRule:
        plain = self.ignore is None and not self.by_class and axis_of(self.axis, inputs[0])
        return "averaged" if plain else "mixed"


@record("squared_error")
class SquaredError(BatchMeanLoss):
    """The sum of (a - b) ** 2 / 2, divided by the batch size."""

    def infer(self, inputs: Shapes) -> Shapes:
        require(len(inputs) == 2, f"it takes two inputs, not {len(inputs)}")
        first, second = inputs
        require(math.prod(first) == math.prod(second), f"{first} and {second} differ in size")
        return [()]


def _require_equal_sizes(inputs: Shapes) -> None:
    require(inputs[0] and len({math.prod(shape) for shape in inputs}) == 1, "its inputs differ in size")


@record("gain_loss")
class InfogainLoss(LabelledOp):
    """The sum of -gain[label, k] * log(p[k]) over the classes k, with p at least `floor` in value.

    The inputs are p (or its `logits`), the labels, and a square gain matrix unless that is the identity.
    """

    axis: int = 1
    ignore: int | None = None
    divisor: Divisor = "valid"
    logits: bool = False
    floor: float = 1e-20

    def infer(self, inputs: Shapes) -> Shapes:
        require_labels(inputs[:2], self.axis)
        classes = inputs[0][self.axis]
        fits = [math.prod(shape) for shape in inputs[2:]] in ([], [classes**2])
        require(fits, f"the gain matrix must be {classes} x {classes}")
        return [()]

    def samples(self, inputs: Shapes) -> SampleRule:
        plain = len(inputs) == 2 and axis_of(self.axis, inputs[0])
        return sample_rule(self.divisor, self.ignore) if plain else "mixed"


@record("sigmoid_loss")
class SigmoidLoss(Op):
    """The cross-entropy between sigmoid(scores) and targets in 0..1, summed over all elements."""

    ignore: int | None = None
    divisor: Divisor = "batch"

    def infer(self, inputs: Shapes) -> Shapes:
        require(len(inputs) == 2, f"it takes scores and targets, not {len(inputs)} input(s)")
        _require_equal_sizes(inputs)
        return [()]

    def samples(self, inputs: Shapes) -> SampleRule:
        return sample_rule(self.divisor, self.ignore)


@record("one_against_all_loss")
class HingeLoss(BatchMeanLoss):
    """The sum of max(0, 1 - t * score), perhaps `squared`, for each sample; t is 1 at the label and else -1."""

    squared: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        scores, labels = inputs
        require(scores[:1] == (math.prod(labels),), f"scores {scores} need one label each, not {labels}")
        return [()]


@record("contrastive_loss")
class ContrastiveLoss(BatchMeanLoss):
    """For inputs (a, b, similar) at distance d: d ** 2 / 2 if similar, and else max(0, margin - d) ** 2 / 2.

    The gradient of the second divides by d + 1e-4. With `squared_margin` it is max(0, margin - d ** 2) / 2.
    """

    margin: float = 1.0
    squared_margin: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        first, second, similar = inputs
        _require_equal_sizes([first, second])
        require(first[0] == math.prod(similar), f"{first[0]} pairs need one flag each, not {similar}")
        return [()]


@record("smooth_l1_loss")
class SmoothL1Loss(BatchMeanLoss):
    """The sum of outer * f(inner * (a - b)) for each sample, for the inputs (a, b[, inner[, outer]]).

    f(d) is d ** 2 / (2 * knee) where |d| < knee, and |d| - knee / 2 beyond.
    """

    knee: float = 1.0

    def infer(self, inputs: Shapes) -> Shapes:
        require(2 <= len(inputs) <= 4 and self.knee > 0, "it takes two to four inputs and a positive knee")
        _require_equal_sizes(inputs)
        return [()]


@record("distribution_loss")
class DistributionLoss(Op):
    """On (logits, target probabilities): an objective, and the summed cross-entropy.

    A sample's logits form `groups` softmaxes at `temperature`. The objective's gradient is softmax - target,
    whatever the temperature.
    """

    groups: int = 1
    temperature: float = 1.0

    def infer(self, inputs: Shapes) -> Shapes:
        logits, target = inputs
        width = math.prod(logits[1:])
        fits = target[:1] == logits[:1] and math.prod(target[1:]) == width
        require(fits, f"the truth must be {logits[0]} x {width} (one-hot), not {target}")
        require(self.groups > 0 and width % self.groups == 0, f"{self.groups} groups do not divide {width} classes")
        return [(), ()]

    def samples(self, inputs: Shapes) -> SampleRule:
        return "summed"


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
        require(0 < self.rounds <= _MAX_ROUNDS, f"it takes 1 to {_MAX_ROUNDS} rounds, not {self.rounds}")
        return [()]

    def parameters(self, inputs: Shapes) -> Shapes:
        return [(self.hidden, inputs[0][1]), (self.hidden,), (inputs[0][1],)]

    def flops(self, inputs: Shapes) -> int:
        return 2 * (2 * self.rounds + 1) * math.prod(inputs[0]) * self.hidden


@record("transport_loss")
class WassersteinLoss(BatchMeanLoss):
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
        require(0 < self.rounds <= _MAX_ROUNDS, f"it takes 1 to {_MAX_ROUNDS} rounds, not {self.rounds}")
        return [()]

    def flops(self, inputs: Shapes) -> int:
        return 4 * (self.rounds + 1) * inputs[0][0] * math.prod(self.cost.shape)
