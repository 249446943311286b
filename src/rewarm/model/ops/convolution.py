"""Convolutions and matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace

from rewarm.model.op import AlongAxis, Padding, PerSampleOp, Shapes, axis_of, require
from rewarm.model.record import Shape, frozen, record


@frozen
class FilterBank(PerSampleOp):
    """What a convolution and its adjoint share: filters over the last `len(window)` axes, after the channels."""

    filters: int
    window: Shape
    stride: Shape = (1, 1)
    padding: Padding = ((0, 0), (0, 0))
    dilation: Shape = (1, 1)
    groups: int = 1
    bias: bool = True

    def channels(self, shape: Shape) -> int:
        rank = len(self.window)
        require(len(shape) > rank, f"a {rank}-d window needs more axes than {shape}")
        settings = (self.stride, self.padding, self.dilation)
        require(all(len(each) == rank for each in settings), f"stride, pad and dilation need {rank} values")
        sizes = (self.filters, self.groups, *self.window, *self.stride, *self.dilation)
        require(min(sizes) > 0, "filters, groups, window, stride and dilation must all be positive")
        channels = shape[-rank - 1]
        require(
            channels % self.groups == 0 and self.filters % self.groups == 0,
            f"{self.groups} groups do not divide {channels} channels and {self.filters} filters",
        )
        return channels

    @property
    def reach(self) -> Shape:
        """The extent of the dilated window."""
        return tuple(gap * (size - 1) + 1 for size, gap in zip(self.window, self.dilation, strict=True))

    def extent(self, sizes: Shape) -> Shape:
        raise NotImplementedError

    def infer(self, inputs: Shapes) -> Shapes:
        [shape], rank = inputs, len(self.window)
        self.channels(shape)
        extent = self.extent(shape[-rank:])
        require(min(extent) > 0, f"the input {shape} is too small for a {self.window} window")
        return [(*shape[: -rank - 1], self.filters, *extent)]


@record("convolution")
class Convolution(FilterBank):
    """Cross-correlation. Parameters: weights (filters, channels / groups, *window), then bias (filters,)."""

    def extent(self, sizes: Shape) -> Shape:
        axes = zip(sizes, self.reach, self.stride, self.padding, strict=True)
        return tuple((size + sum(pad) - reach) // stride + 1 for size, reach, stride, pad in axes)

    def parameters(self, inputs: Shapes) -> Shapes:
        weights = (self.filters, self.channels(inputs[0]) // self.groups, *self.window)
        return [weights, (self.filters,)] if self.bias else [weights]

    def flops(self, inputs: Shapes) -> int:
        return 2 * math.prod(self.infer(inputs)[0]) * math.prod(self.parameters(inputs)[0][1:])

    @property
    def pixel_stride(self) -> Shape | None:
        return self.stride if self.window == (1, 1) and not any(map(any, self.padding)) else None

    def restrided(self, stride_of: Callable[[Shape], Shape]) -> "Convolution | None":
        return replace(self, stride=stride_of(self.stride)) if len(self.window) == 2 else None


@record("transposed_convolution")
class TransposedConvolution(FilterBank):
    """The adjoint of a convolution. `padding` is cut from the output and `extra` added at its end.

    Parameters: weights (channels, filters / groups, *window), then bias (filters,).
    """

    extra: Shape = ()

    @property
    def trim(self) -> Padding:
        """What is cut from each end of the full output; negative where it grows."""
        extra = self.extra or (0,) * len(self.window)
        return tuple((pad[0], pad[1] - more) for pad, more in zip(self.padding, extra, strict=True))

    def extent(self, sizes: Shape) -> Shape:
        axes = zip(sizes, self.reach, self.stride, self.trim, strict=True)
        return tuple((size - 1) * stride + reach - sum(trim) for size, reach, stride, trim in axes)

    def parameters(self, inputs: Shapes) -> Shapes:
        weights = (self.channels(inputs[0]), self.filters // self.groups, *self.window)
        return [weights, (self.filters,)] if self.bias else [weights]

    def flops(self, inputs: Shapes) -> int:
        return 2 * math.prod(inputs[0]) * math.prod(self.parameters(inputs)[0][1:])


@record("linear")
class Linear(AlongAxis):
    """A dense layer over the axes from `axis` on, flattened.

    Parameters: weights (outputs, inputs), or (inputs, outputs) if `transposed`; then bias (outputs,).
    """

    outputs: int
    bias: bool = True
    axis: int = 1
    transposed: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(self.outputs > 0, "the number of outputs must be positive")
        return [(*shape[: axis_of(self.axis, shape)], self.outputs)]

    def parameters(self, inputs: Shapes) -> Shapes:
        width = math.prod(inputs[0][self.axis :])
        weights = (width, self.outputs) if self.transposed else (self.outputs, width)
        return [weights, (self.outputs,)] if self.bias else [weights]

    def flops(self, inputs: Shapes) -> int:
        return 2 * math.prod(inputs[0]) * self.outputs


@record("borrowed_linear")
class BorrowedLinear(Linear):
    """A dense layer that leaves the training of its weights, though not of its bias, to their owner."""


@record("binary_convolution")
class BinaryConvolution(PerSampleOp):
    """`convolution` with each weight replaced by its sign times its filter's mean magnitude, as in XNOR-Net."""

    convolution: Convolution

    def infer(self, inputs: Shapes) -> Shapes:
        return self.convolution.infer(inputs)

    def parameters(self, inputs: Shapes) -> Shapes:
        return self.convolution.parameters(inputs)

    def flops(self, inputs: Shapes) -> int:
        return self.convolution.flops(inputs)
