"""Convolutions with one channel and one filter to a group, on a CPU."""

import math

from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, Routine
from rewarm.compiler.kernels.cpu.direct import pack, sum_slices
from rewarm.compiler.kernels.cpu.tiles import Tile, wanted_items
from rewarm.compiler.kernels.geometry import Walk, blocks, even_block, problem_constants, sizes, steps
from rewarm.compiler.kernels.sources import launch
from rewarm.compiler.target import Settings, Target


def suits(problem: ConvolutionProblem) -> bool:
    """There must be a whole vector of channels, and a window's row short enough to unroll."""
    short = problem.window[1] * problem.dilation[1] <= 16 and problem.stride[1] <= 4 and problem.padding[1] >= 0
    return problem.groups == problem.channels == problem.filters >= 8 and short


def _items(problem: ConvolutionProblem, target: Target) -> int:
    # Memory sets the pace here, so each multiply-add takes several times longer than in a matmul.
    work = 4 * problem.batch * problem.channels * math.prod((*problem.output, *problem.window))
    return wanted_items(work, target)


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, (y, x) = walk.problem, walk.axes
    layout = {"GROUPS": 1, "DEPTH": 1, "COLUMNS": problem.groups, **sizes(WINDOW=problem.window)}
    layout |= {"W_GROUP": 0, "W_DEPTH": 0, "W_COLUMN": math.prod(problem.window), **steps(TAPS=problem.window)}
    lanes = target.lanes_for(problem.groups)
    vectors = 16 // lanes if problem.groups % 16 == 0 else 1
    span = settings.get("span", 10 if problem.window[1] <= 3 else 8) // vectors
    tile = Tile(even_block(x.result, span, x.spread), vectors, lanes)
    packing, size = pack(layout, "w", blocks(problem.groups, tile.width), tile, problem.fixed_weights)
    lines = blocks(problem.batch * y.result, 4 * _items(problem, target))
    constants = {
        **problem_constants(problem),
        **sizes(IN=(y.source, x.source), OUT=(y.result, x.result)),
        "BACKWARD": walk.backward,
        "COLUMNS": problem.groups,
        "OUT_PITCH": epilogue.row_stride or problem.groups,
        "SPAN": tile.rows,
        **tile.constants(),
        "LINES": lines,
    }
    grid = (blocks(problem.batch * y.result, lines),)
    main = launch("cpu/depthwise.cl", constants, [walk.source, "packed"], walk.result, grid, epilogue=epilogue)
    return Routine("depthwise", (packing, main), {"packed": size})


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    slices = min(_items(problem, target), problem.batch * problem.output[0])
    tile = Tile(1, 1, target.lanes_for(problem.groups))
    constants = {
        **problem_constants(problem),
        **tile.constants(),
        "SLICES": slices,
        "SPAN": even_block(problem.output[1], 10 if problem.window[1] <= 3 else 8),
    }
    partial = launch("cpu/depthwise_gradient.cl", constants, ["x", "dy"], "partial", (slices,))
    total, size = sum_slices(1, 1, problem.groups, math.prod(problem.window), 1, tile, slices)
    return Routine("depthwise", (partial, total), {"partial": size})
