"""Ops that pick, repeat or rank elements."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from rewarm.model.op import AlongAxis, HostOp, PerSampleOp, PointwiseOp, Shapes, axis_of, require, with_size
from rewarm.model.ops.layout import Rearrangement
from rewarm.model.record import Shape, record

_MAX_RANKS = 1000


@record("chunk")
class Chunk(AlongAxis, Rearrangement):
    """Cut an axis into `parts` equal pieces, one for each output."""

    axis: int
    parts: int

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        size = shape[axis_of(self.axis, shape)]
        require(0 < self.parts <= size and size % self.parts == 0, f"{size} does not make {self.parts} equal parts")
        return [with_size(shape, self.axis, size // self.parts)] * self.parts


@record("repeat")
class Repeat(AlongAxis, Rearrangement):
    """Join `count` copies of the input along an axis."""

    axis: int
    count: int

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(self.count > 0, "the number of copies must be positive")
        return [with_size(shape, self.axis, shape[axis_of(self.axis, shape)] * self.count)]


@record("crop_like")
class CropLike(AlongAxis, Rearrangement):
    """Crop the axes from `axis` on to the sizes of the second input, at `offsets` or else centrally."""

    axis: int
    offsets: Shape | None = None

    def starts(self, inputs: Shapes) -> Shape:
        """Return the first index kept on each axis from `axis` on."""
        if self.offsets is not None:
            return self.offsets
        return tuple((size - kept) // 2 for size, kept in zip(*inputs, strict=True))[self.axis :]

    def infer(self, inputs: Shapes) -> Shapes:
        shape, reference = inputs
        require(len(shape) == len(reference), "the two inputs need the same number of axes")
        axis, starts = axis_of(self.axis, shape), self.starts(inputs)
        require(len(starts) == len(shape) - axis, f"{len(starts)} offsets for {len(shape) - axis} cropped axes")
        for start, size, kept in zip(starts, shape[axis:], reference[axis:], strict=True):
            require(0 <= start <= size - kept, f"{kept} elements from offset {start} do not fit into {size}")
        return [(*shape[:axis], *reference[axis:])]


@record("take_rows")
class TakeRows(Rearrangement):
    """table[indices], for the inputs (table, indices). An index beyond the table reads its nearest row."""

    def infer(self, inputs: Shapes) -> Shapes:
        table, indices = inputs
        require(table and table[0], "the table has no rows")
        return [(*indices, *table[1:])]


@record("top_k")
class TopK(AlongAxis):
    """The indices, then the values, of the `count` largest along an axis, in falling order. No gradient.

    `ties` says which of equal elements comes ahead.
    """

    axis: int
    count: int = 1
    ties: Literal["first", "last"] = "first"

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        most = min(shape[axis_of(self.axis, shape)], _MAX_RANKS)
        require(0 < self.count <= most, f"it can rank 1 to {most} elements, not {self.count}")
        return [with_size(shape, self.axis, self.count)] * 2

    def flops(self, inputs: Shapes) -> int:
        return self.count * math.prod(inputs[0])


@record("exceeds")
class Threshold(PointwiseOp):
    """1 where x > `threshold`, and 0 elsewhere."""

    threshold: float = 0.0


@record("filter_rows")
class FilterRows(HostOp):
    """The rows of every input but the last, for which the last is not zero."""

    differentiable = True

    def infer(self, inputs: Shapes) -> Shapes:
        *tables, selector = inputs
        fits = tables and all(table[:1] == (math.prod(selector),) for table in tables)
        require(fits, "the last input needs one number for each row of the others")
        return tables

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [table[inputs[-1].reshape(-1) != 0] for table in inputs[:-1]]

    def backward(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        gradients: Sequence[np.ndarray],
        wanted: Sequence[bool],
    ) -> Sequence[np.ndarray | None]:
        tables = [np.zeros_like(table) for table in inputs[:-1]]
        for table, gradient in zip(tables, gradients, strict=True):
            table[inputs[-1].reshape(-1) != 0] = gradient
        return [*tables, None]


@record("crop_to")
class CropTo(Rearrangement, PerSampleOp):
    """Cut a window of `size` (H, W) from the centre of each image, with its offsets rounded down.

    `random` places each window anywhere and `mirror` flips half of them. Both are for training graphs only.
    """

    size: Shape
    random: bool = False
    mirror: bool = False

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(len(shape) == 4, f"cropping needs an N x C x H x W input, not {shape}")
        fits = all(0 < kept <= size for kept, size in zip(self.size, shape[2:], strict=True))
        require(fits, f"a window of {self.size} does not fit {shape}")
        return [(*shape[:2], *self.size)]


@record("one_hot")
class OneHot(PerSampleOp):
    """Turn class numbers, along an `axis` of size 1, into `classes` indicators."""

    classes: int
    axis: int = 1

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        axis = axis_of(self.axis, shape)
        require(axis and shape[axis] == 1, f"axis {axis} of {shape} must hold one class number for each sample")
        require(self.classes > 0, "the number of classes must be positive")
        return [with_size(shape, axis, self.classes)]
