"""Optimizers. The formulas are in `rewarm.compute.optimizers`; momentum comes from the stage's schedule."""

import math
from typing import ClassVar, Literal

from rewarm.model.record import record


class Optimizer:
    slots: ClassVar[tuple[str, ...]] = ()  # the arrays kept for each trained parameter

    def rate_factor(self, step: int, momentum: float) -> float:
        """A correction of the rate that depends on the step, worked out on the host in float64."""
        return 1.0


@record("descent")
class SGD(Optimizer):
    pass


@record("momentum")
class Momentum(Optimizer):
    """With `rate_inside` the velocity holds past rates, so that a change of rate takes effect gradually."""

    slots = ("velocity",)
    rate_inside: bool = True


@record("nesterov")
class Nesterov(Optimizer):
    slots = ("velocity",)


@record("adagrad")
class AdaGrad(Optimizer):
    slots = ("squares",)
    epsilon: float = 1e-8


@record("adagrad_norm")
class AdaGradNorm(Optimizer):
    """AdaGrad with one divisor for a whole parameter."""

    slots = ("squares",)
    epsilon: float = 1e-8


@record("rmsprop")
class RMSProp(Optimizer):
    """`keep` is the decay of the mean square (rho)."""

    slots = ("squares",)
    keep: float = 0.99
    epsilon: float = 1e-8


@record("adadelta")
class AdaDelta(Optimizer):
    slots = ("squares", "step_squares")
    epsilon: float = 1e-8


@record("adam")
class Adam(Optimizer):
    """The stage's momentum is beta 1, and `keep` is beta 2. `epsilon` is added to the uncorrected root."""

    slots = ("mean", "squares")
    keep: float = 0.999
    epsilon: float = 1e-8

    def rate_factor(self, step: int, momentum: float) -> float:
        return math.sqrt(1 - self.keep ** (step + 1)) / (1 - momentum ** (step + 1))


@record("update")
class Update:
    """Scale the mean gradient to an L2 norm of at most `clip`, add the penalty's gradient, apply `rule`.

    The penalty's gradient is decay * w for "l2" and decay * sign(w) for "l1".
    """

    rule: Optimizer
    decay: float = 0.0
    penalty: Literal["l1", "l2"] = "l2"
    clip: float | None = None
