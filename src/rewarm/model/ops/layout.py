"""Ops that move elements without changing them, and resampling."""

import math
from typing import Literal

from rewarm.model.op import AlongAxis, Op, Padding, PerSampleOp, SampleRule, Shapes, axis_of, require, with_size
from rewarm.model.record import Shape, record


class Rearrangement(Op):
    @property
    def selects(self) -> bool:
        return True

    def flops(self, inputs: Shapes) -> int:
        return 0


@record("reshape")
class Reshape(Rearrangement):
    """Replace `span` axes from `axis` (-1: all that follow) by `sizes`.

    A size of 0 copies the axis in that place, and one size of -1 takes what is left. Flattening from
    axis 1 is `Reshape((-1,), axis=1)`. A negative `axis` counts from just past the end.
    """

    sizes: Shape
    axis: int = 0
    span: int = -1

    def replaced(self, shape: Shape) -> tuple[int, int]:
        first = self.axis if self.axis >= 0 else len(shape) + self.axis + 1
        last = len(shape) if self.span < 0 else first + self.span
        require(0 <= first <= last <= len(shape), f"the axes to reshape do not exist in {shape}")
        return first, last

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        first, last = self.replaced(shape)
        misfit = f"{shape} cannot be reshaped to {self.sizes}"
        require(0 not in self.sizes[len(shape) - first :] and min(self.sizes, default=0) >= -1, misfit)
        sizes = [size or shape[first + at] for at, size in enumerate(self.sizes)]
        count = math.prod(shape[first:last])
        if sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = count // max(-math.prod(sizes), 1)
        require(-1 not in sizes and math.prod(sizes) == count, misfit)
        return [(*shape[:first], *sizes, *shape[last:])]

    def samples(self, inputs: Shapes) -> SampleRule:
        follows_batch = self.replaced(inputs[0])[0] > 0 or self.sizes[:1] in ((0,), (-1,))
        return "apart" if follows_batch and self.infer(inputs)[0][:1] == inputs[0][:1] else "mixed"


@record("permute")
class Permute(Rearrangement):
    order: Shape

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        require(sorted(self.order) == list(range(len(shape))), f"{self.order} is no order for {shape}")
        return [tuple(shape[axis] for axis in self.order)]

    def samples(self, inputs: Shapes) -> SampleRule:
        return "apart" if self.order[:1] == (0,) else "mixed"


@record("concat")
class Concat(AlongAxis, Rearrangement):
    axis: int = 1

    def infer(self, inputs: Shapes) -> Shapes:
        require(inputs, "it needs at least one input")
        axis = axis_of(self.axis, inputs[0])
        rests = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in inputs}
        require(len(rests) == 1, f"{', '.join(map(str, inputs))} cannot be joined along axis {axis}")
        return [with_size(inputs[0], axis, sum(shape[axis] for shape in inputs))]


@record("slice")
class Slice(AlongAxis, Rearrangement):
    """x[start:stop:step] along one axis. Negative bounds count from the end."""

    axis: int
    start: int = 0
    stop: int | None = None
    step: int = 1

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        axis = axis_of(self.axis, shape)
        require(self.step > 0, "the step must be positive")
        size = len(range(shape[axis])[self.start : self.stop : self.step])
        inside = max(abs(self.start), abs(self.stop or 0)) <= shape[axis]
        require(size and inside, f"[{self.start}:{self.stop}] does not fit axis {axis} of {shape}")
        return [with_size(shape, axis, size)]


@record("flip")
class Flip(AlongAxis, Rearrangement):
    axis: int

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        axis_of(self.axis, shape)
        return [shape]


@record("pad")
class Pad(Rearrangement):
    """Pad the last `len(amounts)` axes; negative amounts crop. Only "constant" pads more than two."""

    amounts: Padding
    mode: Literal["constant", "reflect", "replicate"] = "constant"
    value: float = 0.0

    @property
    def selects(self) -> bool:
        return not self.value

    def infer(self, inputs: Shapes) -> Shapes:
        [shape] = inputs
        kept = len(shape) - len(self.amounts)
        require(kept >= 0, f"{shape} has fewer than {len(self.amounts)} axes to pad")
        axes = list(zip(shape[kept:], self.amounts, strict=True))
        require(all(size + min(*pad, sum(pad)) > 0 for size, pad in axes), f"{shape} is too small to crop")
        if self.mode == "reflect":
            require(all(max(pad) < size for size, pad in axes), f"{shape} is too small to reflect")
        return [(*shape[:kept], *(size + sum(pad) for size, pad in axes))]

    def samples(self, inputs: Shapes) -> SampleRule:
        return "apart" if len(self.amounts) < len(inputs[0]) or self.amounts[0] == (0, 0) else "mixed"


@record("depth_to_space")
class DepthToSpace(Rearrangement, PerSampleOp):
    """Pixel shuffle: channels ordered (c, dy, dx) become `factor` x `factor` blocks."""

    factor: int

    def infer(self, inputs: Shapes) -> Shapes:
        [shape], factor = inputs, self.factor
        fits = len(shape) == 4 and factor > 0 and shape[1] % factor**2 == 0
        require(fits, f"the channels of {shape} do not make {factor} x {factor} blocks")
        return [(shape[0], shape[1] // factor**2, shape[2] * factor, shape[3] * factor)]


def reorg_steps(channels: int, stride: int, reverse: bool = False) -> list[Op]:
    """YOLOv2's reorg. No step names H or W, so any input size works."""
    phases = stride * stride
    if reverse:
        return [Reshape((phases, -1), 1, 1), Permute((0, 2, 1, 3, 4)), Reshape((-1,), 1, 2), DepthToSpace(stride)]
    # It takes the phases of space-to-depth from its input misread as [C / s^2, H * s, W * s].
    return [
        Reshape((0, -1, stride, 0, stride)),
        Permute((0, 2, 4, 1, 3)),
        Reshape((phases,), 1, 2),
        Reshape((-1, stride), 3, 1),
        Reshape((0, channels * phases, -1, 0)),
    ]


@record("resize")
class Resize(PerSampleOp):
    """Resample the last two axes to a second input's size, to `size`, or to `factor` * (old - `inset`) + `inset`.

    "nearest" reads floor(i * old / new). "bilinear" aligns the corner pixels' centres, or, without
    `align_corners`, the outer edges.
    """

    mode: Literal["nearest", "bilinear"]
    factor: tuple[float, float] = (1.0, 1.0)
    size: Shape = ()
    inset: int = 0
    align_corners: bool = True

    def infer(self, inputs: Shapes) -> Shapes:
        shape = inputs[0]
        require(len(shape) == 4, f"it needs an N x C x H x W input, not {shape}")
        scaled = tuple(
            # The small term keeps a factor such as 1 / 3 from rounding a whole size down.
            math.floor(factor * (old - self.inset) + 1e-6) + self.inset
            for old, factor in zip(shape[2:], self.factor, strict=True)
        )
        size = inputs[1][-2:] if len(inputs) > 1 else self.size or scaled
        require(len(size) == 2 and min(size) > 0, f"{shape} cannot be resized to {size}")
        return [(*shape[:2], *size)]


@record("centred_concat")
class CentredConcat(AlongAxis, Rearrangement):
    """Join along `axis`. On the other axes smaller inputs are centred in zeros, an odd one going after."""

    axis: int = 1

    def paddings(self, inputs: Shapes) -> list[Padding]:
        """Return what each input gets on each of its axes."""
        axis = axis_of(self.axis, inputs[0])
        largest = [max(sizes) for sizes in zip(*inputs, strict=True)]
        gaps = [[0 if at == axis else largest[at] - size for at, size in enumerate(shape)] for shape in inputs]
        return [tuple((gap // 2, gap - gap // 2) for gap in each) for each in gaps]

    def infer(self, inputs: Shapes) -> Shapes:
        require(len({len(shape) for shape in inputs}) == 1, "it needs inputs with equally many axes")
        axis = axis_of(self.axis, inputs[0])
        return [tuple((sum if at == axis else max)(sizes) for at, sizes in enumerate(zip(*inputs, strict=True)))]
