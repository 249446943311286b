"""Ops that work element by element."""

from typing import Literal

import numpy as np

from rewarm.model.op import Op, PerSampleOp, Pixelwise, PointwiseOp, SampleRule, ShapeError, Shapes, axis_of, require
from rewarm.model.record import Shape, Table, record

ActivationKind = Literal[
    "relu", "leaky", "elu", "sigmoid", "tanh", "softplus", "swish", "mish", "abs", "exp", "log", "sqrt"
]


@record("identity")
class Identity(Pixelwise, PointwiseOp):
    @property
    def selects(self) -> bool:
        return True


@record("stop_gradient")
class StopGradient(PointwiseOp):
    pass


@record("activation")
class Activation(Pixelwise, PointwiseOp):
    """`alpha` is the negative slope of "leaky", the depth of "elu" and the sharpness of "swish"."""

    kind: ActivationKind
    alpha: float = 1.0


@record("clip")
class Clip(Pixelwise, PointwiseOp):
    """Clamp to [low, high]. Gradients pass strictly inside the range, or everywhere if `transparent`."""

    low: float
    high: float
    transparent: bool = False


@record("affine")
class Affine(Pixelwise, PointwiseOp):
    """(scale * x + shift) ** power, with constants."""

    scale: float = 1.0
    shift: float = 0.0
    power: float = 1.0


@record("prelu")
class PReLU(Pixelwise, PointwiseOp):
    """Parameter: the negative slopes, (C,), or (1,) if `shared`."""

    shared: bool = False

    def parameters(self, inputs: Shapes) -> Shapes:
        require(len(inputs[0]) > 1, f"it needs a channel axis, which {inputs[0]} lacks")
        return [(1,) if self.shared else (inputs[0][1],)]


@record("scale")
class Scale(PointwiseOp):
    """x * scale + shift, both learned and spanning `span` axes from `axis` (-1: all that follow).

    Parameters: scale if `multiply`, then shift if `add`.
    """

    multiply: bool = True
    add: bool = True
    axis: int = 1
    span: int = 1

    def parameters(self, inputs: Shapes) -> Shapes:
        shape = inputs[0]
        first = axis_of(self.axis, shape) if self.span else 0
        last = len(shape) if self.span < 0 else first + self.span
        require(last <= len(shape), f"{self.span} axes from axis {self.axis} do not fit {shape}")
        return [shape[first:last]] * (self.multiply + self.add)

    def samples(self, inputs: Shapes) -> SampleRule:
        return "mixed" if self.span and not axis_of(self.axis, inputs[0]) else "apart"

    @property
    def pixelwise(self) -> bool:
        return (self.axis, self.span) == (1, 1)


@record("combine")
class Elementwise(Pixelwise, PerSampleOp):
    """Fold inputs that broadcast to one shape. `weights`, if given, multiply the terms of a sum.

    Of equal extremes, the first takes the gradient.
    """

    kind: Literal["sum", "product", "quotient", "max", "min"]
    weights: tuple[float, ...] = ()

    def infer(self, inputs: Shapes) -> Shapes:
        require(inputs, "it needs at least one input")
        require(len(self.weights) in (0, len(inputs)), f"{len(self.weights)} weights for {len(inputs)} inputs")
        try:
            return [tuple(np.broadcast_shapes(*inputs))]
        except ValueError:
            raise ShapeError(f"its inputs have different shapes: {', '.join(map(str, inputs))}") from None


@record("dropout")
class Dropout(PointwiseOp):
    """Zero a random `ratio` of the elements, or of whole channels. It belongs in training graphs only."""

    ratio: float
    rescale: bool = True
    whole_channels: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        require(0 <= self.ratio < 1, f"the dropout ratio must lie in [0, 1), not {self.ratio}")
        return super().infer(inputs)


@record("uniform_noise")
class UniformNoise(PointwiseOp):
    """Numbers in [0, 1) of the input's shape. One that `counts` draws anew in each prediction too.

    Its parameter is then the number of runs so far, which is carried.
    """

    counts: bool = False

    def parameters(self, inputs: Shapes) -> Shapes:
        return [(1,)] * self.counts


@record("constant")
class Constant(Op):
    """A fixed array."""

    table: Table

    def infer(self, inputs: Shapes) -> Shapes:
        return [self.table.shape]


@record("variable")
class Variable(Op):
    """Its one parameter, as a value."""

    shape: Shape

    def infer(self, inputs: Shapes) -> Shapes:
        return [self.shape]

    def parameters(self, inputs: Shapes) -> Shapes:
        return [self.shape]


@record("delayed_gradient")
class DelayedGradient(PointwiseOp):
    """The identity, which passes no gradient until more than `samples_before` samples have been seen."""

    samples_before: int
