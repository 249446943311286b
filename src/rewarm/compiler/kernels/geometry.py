"""A convolution or its input gradient, restated as one kind of walk over an image."""

from dataclasses import dataclass
from typing import NamedTuple

from rewarm.compiler.dtypes import DotProduct
from rewarm.compiler.kernels.contract import ConvolutionProblem


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def even_block(count: int, most: int, multiple: int = 1) -> int:
    """The size of the fewest equal blocks that cover `count`: a `multiple`, and about `most` at most."""
    return blocks(blocks(count, blocks(count, max(most, 1))), multiple) * multiple


class Axis(NamedTuple):
    """Position p of `grid` reads `p * stride + origin + tap * step`, and writes `p * spread + phase - crop`."""

    source: int
    result: int
    grid: int
    taps: int
    stride: int
    step: int
    origin: int
    spread: int = 1
    crop: int = 0

    @property
    def extent(self) -> int:
        """How far the reads reach from the origin."""
        return (self.grid - 1) * self.stride + (self.taps - 1) * self.step + 1

    @property
    def real_share(self) -> float:
        """The share of reads that fall on the image and not on its padding."""
        starts = (self.origin + tap * self.step for tap in range(self.taps))
        spans = ((blocks(-start, self.stride), blocks(self.source - start, self.stride)) for start in starts)
        return sum(max(min(end, self.grid) - max(first, 0), 0) for first, end in spans) / (self.grid * self.taps)

    @property
    def padded(self) -> bool:
        return self.origin < 0 or self.origin + self.extent > self.source


def _axis(problem: ConvolutionProblem, index: int, backward: bool) -> Axis:
    size, output, window = problem.size[index], problem.output[index], problem.window[index]
    stride, padding, dilation = problem.stride[index], problem.padding[index], problem.dilation[index]
    if not backward:
        return Axis(size, output, output, window, stride, dilation, -padding)
    if stride == 1:
        return Axis(output, size, size, window, 1, dilation, padding - (window - 1) * dilation)
    taps = (window - 1) * dilation // stride + 1
    first, crop = divmod(padding, stride)
    return Axis(output, size, blocks(size + crop, stride), taps, 1, 1, first - taps + 1, stride, crop)


@dataclass(frozen=True)
class Walk:
    """The forward pass of `problem` or, if `backward`, its input gradient."""

    problem: ConvolutionProblem
    backward: bool = False

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return _axis(self.problem, 0, self.backward), _axis(self.problem, 1, self.backward)

    @property
    def source(self) -> str:
        return "dy" if self.backward else "x"

    @property
    def result(self) -> str:
        return "dx" if self.backward else "y"

    @property
    def depth(self) -> int:
        """The channels that a group reads; in a narrow type, the words that hold them."""
        problem = self.problem
        return (problem.filters if self.backward else problem.channels) // problem.groups // problem.dot.pack

    @property
    def columns(self) -> int:
        """The channels that a group writes."""
        return (self.problem.channels if self.backward else self.problem.filters) // self.problem.groups

    def constants(self) -> dict[str, int]:
        problem, (y, x) = self.problem, self.axes
        taps = problem.window[0] * problem.window[1]
        filter_size = problem.channels // problem.groups * taps
        return {
            **dot_constants(problem.dot),
            "BACKWARD": self.backward,
            "BATCH": problem.batch,
            "GROUPS": problem.groups,
            "DEPTH": self.depth,
            "COLUMNS": self.columns,
            "IN_PITCH": self.depth * problem.groups,
            "W_GROUP": problem.filters // problem.groups * filter_size,
            "W_COLUMN": taps if self.backward else filter_size,
            "W_DEPTH": filter_size if self.backward else taps,
            **sizes(IN=(y.source, x.source), OUT=(y.result, x.result), GRID=(y.grid, x.grid), WINDOW=problem.window),
            **steps(TAPS=(y.taps, x.taps), STRIDE=(y.stride, x.stride), STEP=(y.step, x.step)),
            **steps(ORIGIN=(y.origin, x.origin), SPREAD=(y.spread, x.spread), CROP=(y.crop, x.crop)),
            **steps(DILATION=problem.dilation),
        }


def dot_constants(dot: DotProduct) -> dict[str, int]:
    """The form of cpu/dot.cl. With ZERO_POINTED, sums start from an offset and padding is not zero."""
    form = ("float32", "bfloat16", "int16", "uint8", "int8").index(dot.a)
    return {"DOT": form, "HALF_WORDS": dot.half_words, "ZERO_POINTED": dot.zero_point != 0}


def sizes(**pairs: tuple[int, int]) -> dict[str, int]:
    return {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("HW", pair, strict=True)}


def steps(**pairs: tuple[int, int]) -> dict[str, int]:
    return {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("YX", pair, strict=True)}


def problem_constants(problem: ConvolutionProblem) -> dict[str, int]:
    """The problem as stated, with CHANNELS and FILTERS counted within a group."""
    return {
        "BATCH": problem.batch,
        "GROUPS": problem.groups,
        "CHANNELS": problem.channels // problem.groups,
        "FILTERS": problem.filters // problem.groups,
        **sizes(IN=problem.size, OUT=problem.output, WINDOW=problem.window),
        **steps(STRIDE=problem.stride, PAD=problem.padding, DILATION=problem.dilation),
    }
