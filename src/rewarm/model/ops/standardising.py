"""Normalisation by each sample's own moments."""

from rewarm.model.op import AlongAxis, PointwiseOp, Shapes, axis_of
from rewarm.model.record import record


@record("standardise")
class Standardise(AlongAxis, PointwiseOp):
    """(x - mean) / (deviation + epsilon) over the axes from `axis` on.

    With y the output, the gradient is (dy - mean(dy) - y * mean(dy * y)) / (deviation + epsilon), which
    stays finite where the input is constant.
    """

    axis: int
    epsilon: float = 1e-9

    def infer(self, inputs: Shapes) -> Shapes:
        axis_of(self.axis, inputs[0])
        return super().infer(inputs)
