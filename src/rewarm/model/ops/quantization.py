"""Ops of a model in 8-bit integers."""

import math
from collections.abc import Callable
from dataclasses import replace

from rewarm.model.graph import Graph
from rewarm.model.op import Op, Pixelwise, PointwiseOp, SampleRule, Shapes, require
from rewarm.model.ops.convolution import Convolution, FilterBank, Linear, TransposedConvolution
from rewarm.model.record import Shape, record

WeightedOp = Convolution | TransposedConvolution | Linear


@record("quantize")
class Quantize(Pixelwise, PointwiseOp):
    """Round to the nearest of the 256 values (code - `zero_point`) * `scale`, with codes from 0 to 255."""

    scale: float
    zero_point: int

    def infer(self, inputs: Shapes) -> Shapes:
        require(0 < self.scale < math.inf and 0 <= self.zero_point <= 255, "its scale or zero point is impossible")
        return super().infer(inputs)


@record("int8")
class Int8(Op):
    """`op`, which has no bias, with integer weights; then a scale and a bias for each output channel.

    Parameters: int8 weights shaped as `op`'s, scales, bias. Its input has been rounded by `input`, and since then
    has only been moved or pooled.
    """

    op: WeightedOp
    input: Quantize

    def infer(self, inputs: Shapes) -> Shapes:
        require(not self.op.bias, "it has two biases")
        return self.op.infer(inputs)

    def parameters(self, inputs: Shapes) -> Shapes:
        channels = self.op.filters if isinstance(self.op, FilterBank) else self.op.outputs
        return [*self.op.parameters(inputs), (channels,), (channels,)]

    def flops(self, inputs: Shapes) -> int:
        return self.op.flops(inputs)

    def samples(self, inputs: Shapes) -> SampleRule:
        return self.op.samples(inputs)

    @property
    def pixel_stride(self) -> Shape | None:
        return self.op.pixel_stride

    def restrided(self, stride_of: Callable[[Shape], Shape]) -> "Int8 | None":
        op = self.op.restrided(stride_of)
        return replace(self, op=op) if isinstance(op, Convolution) else None


def is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, Int8) for node in graph.nodes)


def channel_axis_of_weights(op: WeightedOp) -> int:
    """Return the axis of the weights that runs along the output channels."""
    return int(op.transposed if isinstance(op, Linear) else isinstance(op, TransposedConvolution))


def axes_after_channels(op: WeightedOp) -> int:
    """Count the axes of the output that follow its channels."""
    return len(op.window) if isinstance(op, FilterBank) else 0
