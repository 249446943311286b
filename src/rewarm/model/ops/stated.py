"""Ops whose gradient is stated, and is not the derivative of what they give."""

import math

from rewarm.model.op import Op, PointwiseOp, SampleRule, Shapes, require
from rewarm.model.record import record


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


@record("delayed_gradient")
class DelayedGradient(PointwiseOp):
    """The identity, which passes no gradient until more than `samples_before` samples have been seen."""

    samples_before: int
