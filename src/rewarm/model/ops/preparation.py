"""Ops that prepare samples and labels inside a graph."""

from rewarm.model.op import PerSampleOp, Shapes, axis_of, require, with_size
from rewarm.model.ops.layout import Rearrangement
from rewarm.model.record import Shape, record


@record("crop_to")
class CropTo(Rearrangement, PerSampleOp):
    """Cut a window of `size` (H, W) from the centre of each picture, with its offsets rounded down.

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
