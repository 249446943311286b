"""Pooling and reductions."""

import math
from typing import Literal

import numpy as np

from rewarm.model.op import Op, Padding, PerSampleOp, SampleRule, Shapes, axis_of, require
from rewarm.model.record import Shape, record


@record("pool")
class Pool(PerSampleOp):
    """Pooling over the last two axes. Padding never wins a maximum.

    With `rounding="up"` a last window may hang over the edge; where there is padding it must still start
    inside the input. An average divides by the whole `window`, by the part of it within the `padded`
    input, or by the part `inside` the input itself.
    """

    kind: Literal["max", "average"]
    window: Shape
    stride: Shape
    padding: Padding = ((0, 0), (0, 0))
    rounding: Literal["down", "up"] = "down"
    divisor: Literal["window", "padded", "inside"] = "padded"

    @property
    def selects(self) -> bool:
        return self.kind == "max"

    def extent(self, sizes: Shape) -> Shape:
        padded = any(map(any, self.padding))
        extent = []
        for size, window, stride, pad in zip(sizes, self.window, self.stride, self.padding, strict=True):
            room = size + sum(pad) - window
            count = (-(-room // stride) if self.rounding == "up" else room // stride) + 1
            if self.rounding == "up" and padded and (count - 1) * stride >= size + pad[0]:
                count -= 1
            extent.append(count)
        return tuple(extent)

    def covered(self, sizes: Shape) -> Padding:
        """The padding that the windows really reach; negative where they stop short of the edge."""
        axes = zip(sizes, self.extent(sizes), self.window, self.stride, self.padding, strict=True)
        return tuple(
            (pad[0], (count - 1) * stride + window - size - pad[0]) for size, count, window, stride, pad in axes
        )

    def divisors(self, sizes: Shape) -> np.ndarray:
        """What each output of an average is divided by."""
        lengths = []
        axes = zip(sizes, self.extent(sizes), self.window, self.stride, self.padding, strict=True)
        for size, count, window, stride, (before, after) in axes:
            starts = np.arange(count) * stride - before
            low, high = {"window": (-np.inf, np.inf), "padded": (-before, size + after), "inside": (0, size)}[
                self.divisor
            ]
            lengths.append(np.maximum(np.minimum(starts + window, high) - np.maximum(starts, low), 1))
        return np.outer(*lengths).astype(np.float32)

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(len(shape) == 4, f"pooling needs an N x C x H x W input, not {shape}")
        require(min(*self.window, *self.stride) > 0, "the window and the stride must be positive")
        extent = self.extent(shape[2:])
        require(min(extent) > 0, f"the input {shape} is too small for a {self.window} window")
        return [(*shape[:2], *extent)]

    def flops(self, inputs: Shapes) -> int:
        return super().flops(inputs) * math.prod(self.window)


@record("reduce")
class Reduce(Op):
    """Reduce `axes`, leaving them with size 1 if `keep` (keepdims). Global pooling is this over axes (2, 3).

    Of equal extremes, the first takes the gradient.
    """

    kind: Literal["sum", "mean", "max", "min"]
    axes: Shape
    keep: bool = True

    def resolved(self, shape: Shape) -> Shape:
        return tuple(sorted({axis_of(axis, shape) for axis in self.axes}))

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        axes = self.resolved(shape)
        sizes = (1 if axis in axes else size for axis, size in enumerate(shape))
        return [tuple(size for axis, size in enumerate(sizes) if self.keep or axis not in axes)]

    def flops(self, inputs: Shapes) -> int:
        return math.prod(inputs[0])

    def samples(self, inputs: Shapes) -> SampleRule:
        if 0 not in self.resolved(inputs[0]):
            return "apart"
        return "summed" if self.kind == "sum" else "averaged" if self.kind == "mean" else "mixed"


@record("adaptive_pool")
class AdaptivePool(PerSampleOp):
    """Pool planes to `size`. Cell i of n, over a length l, spans floor(i l / n) to ceil((i + 1) l / n)."""

    kind: Literal["max", "average"]
    size: Shape

    def spans(self, axis: int, length: int) -> list[tuple[int, int]]:
        """Return the cells along axis 0 (rows) or 1 (columns)."""
        cells = self.size[axis]
        return [(cell * length // cells, -(-(cell + 1) * length // cells)) for cell in range(cells)]

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(len(shape) == 4, f"pooling needs an N x C x H x W input, not {shape}")
        require(len(self.size) == 2 and min(self.size) > 0, f"{self.size} is no size to pool to")
        return [(*shape[:2], *self.size)]

    def flops(self, inputs: Shapes) -> int:
        return math.prod(inputs[0])
