"""Normalisations."""

from typing import Literal

from rewarm.model.op import AlongAxis, PointwiseOp, SampleRule, Shapes, axis_of, require
from rewarm.model.record import record


@record("batch_norm")
class BatchNorm(PointwiseOp):
    """(x - mean) / sqrt(variance + epsilon) for each channel (axis 1), then scale and shift if `affine`.

    Parameters: mean (C,), variance (C,), then total (1,) if `averaging="sums"`, then scale (C,) and
    shift (C,) if `affine`.

    With `statistics="batch"` the batch's own moments normalise it, and the stored ones follow the mean
    and the variance over m - 1: "moving" as keep * old + (1 - keep) * new, "sums" as keep * old + new,
    to be divided by `total`. `unbiased` normalises by the variance over m - 1 too, yet keeps the
    usual backward formula. `keep` is the running statistics' momentum, as Keras defines it.
    """

    epsilon: float = 1e-5
    affine: bool = True
    statistics: Literal["stored", "batch"] = "stored"
    keep: float = 0.9
    averaging: Literal["moving", "sums"] = "moving"
    unbiased: bool = False

    def parameters(self, inputs: Shapes) -> Shapes:
        channels = inputs[0][1:2] or (1,)
        return [channels] * 2 + [(1,)] * (self.averaging == "sums") + [channels] * (2 * self.affine)

    def samples(self, inputs: Shapes) -> SampleRule:
        return "apart" if self.statistics == "stored" else "mixed"

    @property
    def pixelwise(self) -> bool:
        return self.statistics == "stored"


@record("local_response_norm")
class LocalResponseNorm(PointwiseOp):
    """x * (offset + alpha * mean of the squares in a window) ** -beta, the window padded with zeros.

    The window spans `size` channels, or `size` x `size` pixels of one channel.
    """

    size: int
    alpha: float
    beta: float
    offset: float = 1.0
    across: Literal["channels", "pixels"] = "channels"

    def infer(self, inputs: Shapes) -> Shapes:
        require(len(inputs[0]) == 4, f"it needs an N x C x H x W input, not {inputs[0]}")
        require(0 < self.size < 1024, f"a window of {self.size} makes no sense")
        return super().infer(inputs)


@record("softmax")
class Softmax(AlongAxis, PointwiseOp):
    axis: int = 1
    log: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        axis_of(self.axis, inputs[0])
        return super().infer(inputs)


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
