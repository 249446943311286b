"""Matmuls and convolutions on a GPU: work-groups share tiles in local memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, Launch, MatMulProblem, Routine
from rewarm.compiler.kernels.geometry import Walk, blocks, problem_constants, steps
from rewarm.compiler.kernels.sources import Constants, launch
from rewarm.compiler.target import Settings, Target

# Work-groups for each compute unit, so that some compute while others wait for memory.
GROUPS_PER_UNIT = 4
# The fewest pixels that are worth a slice of a weight gradient.
SHORTEST_SLICE = 128


class GroupTiling(NamedTuple):
    """A work-group of `threads`, `threads_n` of them across; each holds `each_m` x `each_n` sums."""

    threads: int
    threads_n: int
    each_m: int
    each_n: int
    step: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.threads // self.threads_n * self.each_m, self.threads_n * self.each_n

    @property
    def local_bytes(self) -> int:
        return 4 * self.step * (sum(self.shape) + 2)

    def groups(self, rows: int, columns: int) -> int:
        return blocks(rows, self.shape[0]) * blocks(columns, self.shape[1])

    def constants(self) -> dict[str, int]:
        return {name.upper(): value for name, value in self._asdict().items()}


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _threads(target: Target, most: int) -> int:
    return 1 << (min(most, target.group_limit, target.group_sizes[0]).bit_length() - 1)


def _tiling(rows: int, columns: int, repeats: int, target: Target, settings: Settings) -> GroupTiling:
    """The largest tile that fits the result and local memory, and leaves every compute unit some work."""
    tall, wide = _power_above(rows), _power_above(columns)
    threads = _threads(target, min(settings.get("threads", 256), tall * wide))
    threads_n = min(threads, wide, max(_power_above(math.isqrt(threads)), threads // tall))
    for each in (settings.get("each", 4), 2, 1):
        each_m, each_n = max(min(each, tall * threads_n // threads), 1), min(each, wide // threads_n)
        tiling = GroupTiling(threads, threads_n, each_m, each_n, settings.get("step", 16))
        if "each" in settings or repeats * tiling.groups(rows, columns) >= target.compute_units:
            break
    while tiling.local_bytes > target.local_memory and tiling.step > 1:
        tiling = tiling._replace(step=tiling.step // 2)
    if tiling.local_bytes > target.local_memory and threads > 1:
        return _tiling(rows, columns, repeats, target, {**settings, "threads": threads // 2})
    return tiling


def _huge(*counts: int) -> dict[str, int]:
    """Whether an index could pass 32 bits, with room to round a count up to whole tiles."""
    return {"HUGE_ARRAYS": max(counts) >= 1 << 30}


def _array_sizes(problem: ConvolutionProblem, row_stride: int = 0) -> dict[str, int]:
    pixels = problem.batch * max(math.prod(problem.size), math.prod(problem.output))
    reach = math.prod((*problem.window, *problem.dilation, *problem.stride))
    weights = problem.filters * problem.channels // problem.groups * reach
    return _huge(pixels * max(problem.channels, problem.filters, row_stride), weights)


def _spread(
    file: str,
    constants: Constants,
    reads: Sequence[str],
    write: str,
    counts: Sequence[int],
    target: Target,
    epilogue: Epilogue | None = None,
) -> Launch[str]:
    """A launch with one work-item for each of `counts`."""
    threads = _threads(target, 64)
    grid, group = (blocks(counts[0], threads) * threads, *counts[1:]), (threads, *(1 for _ in counts[1:]))
    return launch(file, {**constants, "THREADS": threads}, reads, write, grid, group=group, epilogue=epilogue)


def _tiled(
    file: str,
    constants: Constants,
    reads: Sequence[str],
    write: str,
    tiling: GroupTiling,
    parts: Sequence[int],
    epilogue: Epilogue,
) -> Launch[str]:
    grid = (tiling.groups(constants["M"], constants["N"]) * tiling.threads, *parts)
    group = (tiling.threads, *(1 for _ in parts))
    return launch(file, {**constants, **tiling.constants()}, reads, write, grid, group=group, epilogue=epilogue)


def _is_narrow(problem: ConvolutionProblem) -> bool:
    return problem.groups > 1 and max(problem.channels, problem.filters) <= 4 * problem.groups


def matmul(problem: MatMulProblem, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    pitch = epilogue.row_stride or problem.columns
    a_size = sum(map(math.prod, zip((problem.batch, problem.rows, problem.depth), problem.a_strides, strict=True)))
    b_size = sum(map(math.prod, zip((problem.batch, problem.depth, problem.columns), problem.b_strides, strict=True)))
    constants = {
        **_huge(a_size, b_size, problem.batch * problem.rows * pitch),
        **dict(zip(("A_BATCH", "A_ROW", "A_DEPTH"), problem.a_strides, strict=True)),
        **dict(zip(("B_BATCH", "B_DEPTH", "B_COLUMN"), problem.b_strides, strict=True)),
        "M": problem.rows,
        "N": problem.columns,
        "DEPTH": problem.depth,
        "OUT_PITCH": pitch,
    }
    tiling = _tiling(problem.rows, problem.columns, problem.batch, target, settings)
    return Routine(
        "tiled matmul", (_tiled("gpu/matmul.cl", constants, ["a", "b"], "c", tiling, [problem.batch], epilogue),)
    )


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, (y, x) = walk.problem, walk.axes
    constants = {**walk.constants(), **_array_sizes(problem, epilogue.row_stride)}
    pitch = {"OUT_PITCH": epilogue.row_stride or walk.columns * problem.groups}
    if _is_narrow(problem):
        constants |= {**pitch, **steps(STRIDE=problem.stride, PAD=problem.padding)}
        results = problem.batch * y.result * x.result * problem.groups * walk.columns
        main = _spread("gpu/narrow.cl", constants, [walk.source, "w"], walk.result, [results], target, epilogue)
        return Routine("narrow", (main,))
    parts, rows = problem.groups * y.spread * x.spread, problem.batch * y.grid * x.grid
    size = parts * y.taps * x.taps * walk.depth * walk.columns
    packing = _spread("gpu/pack.cl", constants, ["w"], "packed", [size], target)
    constants |= {**pitch, "M": rows, "N": walk.columns}
    tiling = _tiling(rows, walk.columns, parts, target, settings)
    main = _tiled("gpu/convolution.cl", constants, [walk.source, "packed"], walk.result, tiling, [parts], epilogue)
    return Routine("tiled", (packing, main), {"packed": size})


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    pixels, filters = problem.batch * math.prod(problem.output), problem.filters // problem.groups
    filter_size = problem.channels // problem.groups * math.prod(problem.window)
    size, most = problem.filters * filter_size, blocks(pixels, SHORTEST_SLICE)
    narrow = _is_narrow(problem)
    tiling = _tiling(filters, filter_size, problem.groups * most, target, settings)
    groups = blocks(size, 256) if narrow else problem.groups * tiling.groups(filters, filter_size)
    length = blocks(pixels, min(most, blocks(GROUPS_PER_UNIT * target.compute_units, groups)))
    slices = blocks(pixels, length)
    constants = {**problem_constants(problem), **_array_sizes(problem), "SLICE": length, "M": filters, "N": filter_size}
    label, result = "narrow" if narrow else "tiled", "partial" if slices > 1 else "dw"
    if narrow:
        main = _spread("gpu/narrow_gradient.cl", constants, ["x", "dy"], result, [size, slices], target)
    else:
        main = _tiled(
            "gpu/weight_gradient.cl", constants, ["x", "dy"], result, tiling, [problem.groups, slices], Epilogue()
        )
    if slices == 1:
        return Routine(label, (main,))
    total = _spread("add_slices.cl", {"SIZE": size, "SLICES": slices, "SPAN": 1}, ["partial"], "dw", [size], target)
    return Routine(label, (main, total), {"partial": slices * size})
