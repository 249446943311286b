"""The base of all ops."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

import numpy as np

from rewarm.model.record import Shape

Shapes = Sequence[Shape]
Padding = tuple[tuple[int, int], ...]  # (before, after) for each axis
SampleRule = Literal["apart", "averaged", "summed", "mixed"]


class ShapeError(ValueError):
    """An op cannot take these inputs. The graph adds the layer's name and place."""


def require(holds: object, cause: str) -> None:
    if not holds:
        raise ShapeError(cause)


def axis_of(axis: int, shape: Shape) -> int:
    """Resolve an axis that may count from the end."""
    require(-len(shape) <= axis < len(shape), f"axis {axis} does not exist in the shape {shape}")
    return axis % len(shape)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    axis = axis_of(axis, shape)
    return (*shape[:axis], size, *shape[axis + 1 :])


class Op:
    """A pure function of input values and parameters, all float32 but for the weights of `Int8`."""

    def infer(self, inputs: Shapes) -> Shapes:
        """Return the shapes of the outputs, or raise `ShapeError`."""
        raise NotImplementedError

    def parameters(self, inputs: Shapes) -> Shapes:
        """Return the shapes of the parameters, in the order that the node names them."""
        return ()

    def flops(self, inputs: Shapes) -> int:
        """Count the arithmetic of a forward pass; a multiply-add is two."""
        return sum(math.prod(shape) for shape in self.infer(inputs))

    def samples(self, inputs: Shapes) -> SampleRule:
        """Say what happens along axis 0, which decides whether a batch can be split exactly.

        "apart": row n of each output depends on row n of the inputs alone. "averaged" or "summed": the
        outputs are the mean or the sum of such rows. "mixed": anything else, and always safe to answer.
        """
        return "mixed"

    @property
    def revision(self) -> str:
        """Whatever its results depend on besides its fields and rewarm's own code. Cache keys include it."""
        return ""

    @property
    def pixelwise(self) -> bool:
        """Whether it does the same to every pixel of N x C x H x W inputs, and to each alone."""
        return False

    @property
    def selects(self) -> bool:
        """Whether every element of its outputs is an element of its inputs, or zero. Rounding commutes with it."""
        return False

    @property
    def pixel_stride(self) -> Shape | None:
        """The (a, b) with which output pixel (y, x) depends on input pixel (a y, b x) alone, if there is one."""
        return None

    def restrided(self, stride_of: Callable[[Shape], Shape]) -> "Op | None":
        """Return the op with another stride, if a stride n times as long gives just every nth output pixel."""
        return None


class PerSampleOp(Op):
    """An op that keeps the samples of a batch apart."""

    def samples(self, inputs: Shapes) -> SampleRule:
        return "apart"


class AlongAxis(Op):
    """An op that keeps the samples apart unless `axis` is theirs."""

    axis: int

    def samples(self, inputs: Shapes) -> SampleRule:
        return "apart" if axis_of(self.axis, inputs[0]) else "mixed"


class PointwiseOp(PerSampleOp):
    """An op with one output of its first input's shape."""

    def infer(self, inputs: Shapes) -> Shapes:
        require(len(inputs) == 1, f"it takes 1 input(s), not {len(inputs)}")
        return [inputs[0]]


class Pixelwise(Op):
    """An op that is `pixelwise` whatever its settings."""

    @property
    def pixelwise(self) -> bool:
        return True


class HostOp(Op):
    """An op in NumPy, on the host: its output size depends on the data, or its code is the user's.

    `infer` gives the shapes to plan for, as a rule the largest if there are any. `run` may give others.
    A `stateful` one is no function of its inputs alone, so a step cannot be repeated, nor resumed exactly.
    """

    differentiable: ClassVar[bool] = False
    stateful: ClassVar[bool] = False

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """`inputs` are followed by the parameters, and must be left as they are. It is called once for a batch."""
        raise NotImplementedError

    def backward(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        gradients: Sequence[np.ndarray],
        wanted: Sequence[bool],
    ) -> Sequence[np.ndarray | None]:
        """From the outputs' `gradients`, return one or None for each of `inputs`. Only those `wanted` are used.

        A `differentiable` op has this, and it is called at most once, before the next `run`.
        """
        raise NotImplementedError
