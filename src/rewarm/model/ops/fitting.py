"""Ops whose geometry follows the size of their inputs."""

import math
from typing import Literal

from rewarm.model.op import AlongAxis, Padding, PerSampleOp, Shapes, axis_of, require
from rewarm.model.ops.layout import Rearrangement
from rewarm.model.record import Shape, record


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
