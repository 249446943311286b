"""Losses and scores that several families share. Each gives one number, of shape ()."""

import math
from typing import Literal

from rewarm.model.op import Op, SampleRule, Shapes, axis_of, require
from rewarm.model.record import record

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
