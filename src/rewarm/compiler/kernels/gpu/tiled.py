"""Matmuls and convolutions on a GPU, stated as products where they fill a tile."""

import math

from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, MatMulProblem, Routine
from rewarm.compiler.kernels.geometry import Walk, blocks, even_block, problem_constants, steps
from rewarm.compiler.kernels.gpu.products import Operand, Product, multiply, slices_to_fill, spread
from rewarm.compiler.kernels.sources import Constants
from rewarm.compiler.target import Settings, Target

_FEWEST_PIXELS = 128  # that are worth a slice of a narrow weight gradient
_WINOGRAD_SCRATCH = 2**23  # floats
_SHORTEST_CHUNK = 256  # tiles
_WINOGRAD_CHANNELS = 32  # with fewer, the transforms cost what the products save
# Transformed weights are four times as large, and must be used often enough to repay reading them, or making them.
_WINOGRAD_TILES = {True: 32, False: 128}


def _huge(*counts: int) -> dict[str, int]:
    """Whether an index could pass 32 bits, with room to round a count up to whole tiles."""
    return {"HUGE_ARRAYS": max(counts) >= 1 << 30}


def _array_sizes(problem: ConvolutionProblem, row_stride: int = 0) -> dict[str, int]:
    pixels = problem.batch * max(math.prod(problem.size), math.prod(problem.output))
    reach = math.prod((*problem.window, *problem.dilation, *problem.stride))
    weights = problem.filters * problem.channels // problem.groups * reach
    return _huge(pixels * max(problem.channels, problem.filters, row_stride), weights)


def _is_narrow(problem: ConvolutionProblem) -> bool:
    return problem.groups > 1 and max(problem.channels, problem.filters) <= 4 * problem.groups


def _operand(name: str, depth: tuple[int, int], across: tuple[int, int]) -> Operand:
    """Each axis is (size, stride). One of size 1 has no stride that means anything."""
    by_depth = across[0] == 1 or (depth[0] > 1 and depth[1] <= across[1])
    size, stride = depth if by_depth else across
    return Operand(name, by_depth, size if stride == 1 else 1)


def matmul(
    problem: MatMulProblem,
    epilogue: Epilogue,
    target: Target,
    settings: Settings,
    names: tuple[str, str, str] = ("a", "b", "c"),
) -> Routine:
    batch, rows, columns, depth = problem.batch, problem.rows, problem.columns, problem.depth
    pitch = epilogue.row_stride or columns
    a_size = sum(map(math.prod, zip((batch, rows, depth), problem.a_strides, strict=True)))
    b_size = sum(map(math.prod, zip((batch, depth, columns), problem.b_strides, strict=True)))
    constants = {
        **_huge(a_size, b_size, batch * rows * pitch),
        **dict(zip(("A_BATCH", "A_ROW", "A_DEPTH"), problem.a_strides, strict=True)),
        **dict(zip(("B_BATCH", "B_DEPTH", "B_COLUMN"), problem.b_strides, strict=True)),
        "OUT_PITCH": pitch,
    }
    a = _operand(names[0], (depth, problem.a_strides[2]), (rows, problem.a_strides[1]))
    b = _operand(names[1], (depth, problem.b_strides[1]), (columns, problem.b_strides[2]))
    product = Product("gpu/matmul.cl", constants, a, b, names[2], batch, rows, columns, depth)
    return multiply(product, epilogue, target, settings)


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, (y, x) = walk.problem, walk.axes
    constants = {**walk.constants(), **_array_sizes(problem, epilogue.row_stride)}
    constants["OUT_PITCH"] = epilogue.row_stride or walk.columns * problem.groups
    if _is_narrow(problem):
        constants |= steps(STRIDE=problem.stride, PAD=problem.padding)
        results = problem.batch * y.result * x.result * problem.groups * walk.columns
        only = spread("gpu/narrow.cl", constants, [walk.source, "w"], walk.result, [results], target, epilogue)
        return Routine("narrow", (only,))
    if target.winograd and settings.get("winograd", True) and _winograd_suits(walk):
        return _winograd(walk, constants, epilogue, target, settings)
    parts, rows, depth = (
        problem.groups * y.spread * x.spread,
        problem.batch * y.grid * x.grid,
        y.taps * x.taps * walk.depth,
    )
    size = parts * depth * walk.columns
    packing = spread("gpu/pack.cl", constants, ["w"], "packed", [size], target)
    a, b = Operand(walk.source, True, walk.depth), Operand("packed", False, walk.columns)
    product = Product("gpu/convolution.cl", constants, a, b, walk.result, parts, rows, walk.columns, depth)
    main = multiply(product, epilogue, target, settings)
    return Routine(main.label, (packing, *main.launches), {"packed": size, **main.scratch})


def _tiles(walk: Walk) -> int:
    return walk.problem.batch * math.prod(blocks(axis.result, 4) for axis in walk.axes)


def _winograd_suits(walk: Walk) -> bool:
    problem, pixels = walk.problem, walk.problem.batch * math.prod(axis.result for axis in walk.axes)
    plain = (problem.window, problem.stride, problem.dilation, problem.groups) == ((3, 3), (1, 1), (1, 1), 1)
    large = (
        min(walk.depth, walk.columns) >= _WINOGRAD_CHANNELS and _tiles(walk) >= _WINOGRAD_TILES[problem.fixed_weights]
    )
    return plain and large and 2 * 36 * _tiles(walk) < 9 * pixels


def _winograd(walk: Walk, constants: Constants, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    depth, columns, file = walk.depth, walk.columns, "gpu/winograd.cl"
    chunk = even_block(_tiles(walk), max(_WINOGRAD_SCRATCH // (36 * (depth + columns)), _SHORTEST_CHUNK))
    constants = {**constants, "CHUNK": chunk}
    strides = (chunk * depth, depth, 1), (depth * columns, columns, 1)
    problem = MatMulProblem(36, chunk, columns, depth, *strides, fixed_weights=False)
    main = matmul(problem, Epilogue(), target, settings, ("spread", "packed", "products"))
    launches = [spread(file, {**constants, "OF_WEIGHTS": 1}, ["w"], "packed", [depth * columns], target)]
    for first in range(0, _tiles(walk), chunk):
        of_inputs, at = {**constants, "OF_INPUTS": 1}, {"first": first}
        launches += [
            spread(file, of_inputs, [walk.source], "spread", [chunk * depth], target, variables=at),
            *main.launches,
            spread(file, constants, ["products"], walk.result, [chunk * columns], target, epilogue, at),
        ]
    scratch = {"packed": 36 * depth * columns, "spread": 36 * chunk * depth, "products": 36 * chunk * columns}
    return Routine("winograd", tuple(launches), {**scratch, **main.scratch})


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    pixels, filters = problem.batch * math.prod(problem.output), problem.filters // problem.groups
    channels, constants = problem.channels // problem.groups, {**problem_constants(problem), **_array_sizes(problem)}
    filter_size = channels * math.prod(problem.window)
    if not _is_narrow(problem):
        a, b = Operand("dy", False, filters), Operand("x", False, channels)
        product = Product("gpu/weight_gradient.cl", constants, a, b, "dw", problem.groups, filters, filter_size, pixels)
        return multiply(product, Epilogue(), target, settings)
    size = problem.filters * filter_size
    length = blocks(pixels, min(blocks(pixels, _FEWEST_PIXELS), slices_to_fill(blocks(size, 256), target)))
    slices = blocks(pixels, length)
    result = "partial" if slices > 1 else "dw"
    main = spread("gpu/narrow_gradient.cl", {**constants, "SLICE": length}, ["x", "dy"], result, [size, slices], target)
    if slices == 1:
        return Routine("narrow", (main,))
    total = spread("add_slices.cl", {"SIZE": size, "SLICES": slices, "SPAN": 1}, ["partial"], "dw", [size], target)
    return Routine("narrow", (main, total), {"partial": slices * size})
