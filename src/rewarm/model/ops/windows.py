"""Ops over sliding windows and regions, beyond plain pooling."""

import math
from typing import Literal

from rewarm.model.op import Op, PerSampleOp, Shapes, require
from rewarm.model.ops.convolution import Convolution
from rewarm.model.ops.pooling import Pool
from rewarm.model.record import Shape, record

_LARGEST_WINDOW = 4096  # these ops take one step for each place in the window


def _require_small(window: Shape) -> None:
    require(math.prod(window) <= _LARGEST_WINDOW, f"a {window} window has over {_LARGEST_WINDOW} elements")


@record("patches")
class Im2Col(PerSampleOp):
    """The elements under each window of `convolution`, as channels ordered (channel, *window)."""

    convolution: Convolution

    def infer(self, inputs: Shapes) -> Shapes:
        [shape], window = self.convolution.infer(inputs), self.convolution.window
        _require_small(window)
        axis = len(shape) - len(window) - 1
        return [(*shape[:axis], inputs[0][axis] * math.prod(window), *shape[axis + 1 :])]

    def flops(self, inputs: Shapes) -> int:
        return 0


@record("pool_indices")
class PoolIndices(PerSampleOp):
    """Where each maximum of `pool` lies, as row * width + column; the first of equal ones. No gradient."""

    pool: Pool

    def infer(self, inputs: Shapes) -> Shapes:
        _require_small(self.pool.window)
        return self.pool.infer(inputs)


@record("unpool")
class Unpool(PerSampleOp):
    """Put values at the places that `PoolIndices` gave, in planes of zeros.

    The planes have `size`, or else `factor` times the input's size less `trim`.
    """

    factor: Shape = (2, 2)
    trim: Shape = (0, 0)
    size: Shape = ()

    def infer(self, inputs: Shapes) -> Shapes:
        shape, indices = inputs
        require(len(shape) == 4 and shape == indices, "it needs values and indices of one N x C x H x W shape")
        scaled = (old * factor - trim for old, factor, trim in zip(shape[2:], self.factor, self.trim, strict=True))
        size = self.size or tuple(scaled)
        require(len(size) == 2 and min(size) > 0, f"{shape} cannot be unpooled to {size}")
        return [(*shape[:2], *size)]


@record("stochastic_pool")
class StochasticPool(PerSampleOp):
    """One element of each window of `pool`, drawn in proportion to its value. For training graphs only."""

    pool: Pool

    def infer(self, inputs: Shapes) -> Shapes:
        _require_small(self.pool.window)
        return self.pool.infer(inputs)


@record("binned_pool")
class SpatialPyramidPool(PerSampleOp):
    """Pool planes of any size with disjoint windows of ceil(size / `bins`), padded evenly to fit."""

    kind: Literal["max", "average"]
    bins: int

    def pool(self, shape: Shape) -> Pool:
        window = tuple(-(-size // self.bins) for size in shape[-2:])
        pads = [(each * self.bins - size + 1) // 2 for each, size in zip(window, shape[-2:], strict=True)]
        require(all(pad < each for pad, each in zip(pads, window, strict=True)), f"{self.bins} bins are too many")
        return Pool(self.kind, window, window, tuple((pad, pad) for pad in pads), "up")

    def infer(self, inputs: Shapes) -> Shapes:
        require(self.bins > 0, "the number of bins must be positive")
        return self.pool(inputs[0]).infer(inputs)


@record("region_pool")
class ROIPool(Op):
    """Pool each region into a grid of `bins`. Regions are rows of (image, x0, y0, x1, y1), ends included.

    "max" scales the corners and then rounds them. "position_sensitive" rounds first, and averages each
    bin over a group of channels of its own, ordered (output, row, column). An empty bin gives 0.
    """

    kind: Literal["max", "position_sensitive"]
    bins: tuple[int, int]
    scale: float = 1.0

    def infer(self, inputs: Shapes) -> Shapes:
        shape, regions = inputs
        require(len(shape) == 4, f"it needs an N x C x H x W input, not {shape}")
        require(math.prod(regions) % 5 == 0, f"regions are rows of five numbers, not {regions}")
        require(min(self.bins) > 0, "the number of bins must be positive")
        group = 1 if self.kind == "max" else math.prod(self.bins)
        require(shape[1] % group == 0, f"{shape[1]} channels do not make groups of {group}")
        return [(math.prod(regions) // 5, shape[1] // group, *self.bins)]
