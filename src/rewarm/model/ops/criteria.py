"""Losses on probabilities, margins and pairs. Each gives one number, of shape ()."""

import math

from rewarm.model.op import Op, SampleRule, Shapes, axis_of, require
from rewarm.model.ops.losses import BatchMeanLoss, Divisor, LabelledOp, require_labels, sample_rule
from rewarm.model.record import record


def _require_equal_sizes(inputs: Shapes) -> None:
    require(inputs[0] and len({math.prod(shape) for shape in inputs}) == 1, "its inputs differ in size")


@record("gain_loss")
class GainLoss(LabelledOp):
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
class OneAgainstAllLoss(BatchMeanLoss):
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
