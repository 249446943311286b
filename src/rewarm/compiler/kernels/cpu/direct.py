"""Matmuls and convolutions of any shape on a CPU."""

import math
from dataclasses import replace
from enum import IntEnum

from rewarm.compiler.dtypes import FLOAT32, DotProduct, is_float, size_of
from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, Launch, MatMulProblem, Routine
from rewarm.compiler.kernels.cpu.tiles import CORE_CACHE, Tile, divide, register_tile, wanted_items
from rewarm.compiler.kernels.geometry import Walk, blocks, dot_constants, even_block, problem_constants, sizes, steps
from rewarm.compiler.kernels.sources import launch
from rewarm.compiler.target import Settings, Target

# With so few channels, checking each tap against the border costs more than copying the image.
FEW_CHANNELS = 4
LARGE_PACK = 1 << 16

_PACKING = ("BACKWARD", "GROUPS", "DEPTH", "COLUMNS", "W_", "WINDOW_", "TAPS_", "STEP_", "SPREAD_", "DILATION_")


def _padding_word(dot: DotProduct) -> int:
    return (dot.zero_point & 255) * 0x01010101


def pack(
    constants: dict[str, int],
    source: str,
    panels: int,
    tile: Tile,
    fixed: bool,
    zeros: int = 0,
    dot: DotProduct = FLOAT32,
) -> tuple[Launch[str], int]:
    """The launch that lays `source` out in panels, and their size. Left-out constants describe a matrix."""
    known = {
        "BACKWARD": 0,
        "MERGED": 0,
        "VECTORS": tile.vectors,
        "ZEROS": zeros,
        "ZERO_POINT": dot.zero_point,
        "PADDING": _padding_word(dot),
        **sizes(WINDOW=(1, 1)),
        **steps(TAPS=(1, 1), STEP=(1, 1), SPREAD=(1, 1), DILATION=(1, 1)),
        **{name: value for name, value in constants.items() if name.startswith((*_PACKING, "MERGED"))},
    }
    size = known["GROUPS"] * panels * known["TAPS_Y"] * known["TAPS_X"] * known["DEPTH"] * tile.width
    size //= 1 + dot.half_words
    offsets = known["GROUPS"] * panels * tile.width if dot.zero_point else 0
    known["DEPTH"] *= dot.pack
    matrix = known["TAPS_Y"] == known["TAPS_X"] == known["SPREAD_Y"] == known["SPREAD_X"] == 1
    known["SPAN"] = (
        16 if matrix and known["W_COLUMN"] == 1 and known["COLUMNS"] >= tile.lanes and is_float(dot.b) else 0
    )
    grid = (blocks(known["DEPTH"], known["SPAN"]) if known["SPAN"] else panels, known["GROUPS"])
    # One kernel serves all shapes, except large ones that are packed at every step.
    compiled, variables = ({}, dict(sorted(known.items()))) if fixed or matrix or size < LARGE_PACK else (known, {})
    compiled |= {"LANES": tile.lanes, "PACK": dot.pack, "BITS": 8 * size_of(dot.b), "INTEGERS": not is_float(dot.b)}
    return launch("cpu/pack.cl", compiled, [source], "packed", grid, variables=variables), size + zeros + offsets


def _worth_fetching(floats: int, depth: int) -> bool:
    """Whether an array is beyond the cores' own caches, and a tile takes long enough to hide its fetching."""
    return floats > 2 * CORE_CACHE and depth >= 32


def matmul(
    problem: MatMulProblem,
    epilogue: Epilogue,
    target: Target,
    settings: Settings,
    names: tuple[str, str, str] = ("a", "b", "c"),
) -> Routine:
    a, b, c = names
    dot, depth = problem.dot, problem.depth // problem.dot.pack
    tile = register_tile(problem.rows, problem.columns, target.lanes_for(problem.columns), settings, 8, problem.dot)
    panels = blocks(problem.columns, tile.width)
    b_batch, b_depth, b_column = problem.b_strides
    loops, grid = divide(tile, blocks(problem.rows, tile.rows), panels, depth, problem.batch, target, settings)
    in_place = b_column == 1 and problem.columns >= tile.width and problem.rows <= 16 and not problem.fixed_weights
    in_place &= dot == FLOAT32
    launches, scratch = [], {}
    if not in_place:
        copies = problem.batch if b_batch else 1
        matrix = {"GROUPS": copies, "DEPTH": depth, "COLUMNS": problem.columns}
        strides = {"W_GROUP": b_batch, "W_DEPTH": b_depth, "W_COLUMN": b_column}
        packing, scratch["packed"] = pack(matrix | strides, b, panels, tile, problem.fixed_weights, dot=dot)
        launches.append(packing)
        b, b_depth = "packed", tile.width // (1 + dot.half_words)
        b_batch = panels * depth * b_depth if b_batch else 0
    a_batch, a_row, a_depth = problem.a_strides
    constants = {
        **loops,
        **dot_constants(dot),
        "A_BATCH": a_batch // dot.pack,
        "A_ROW": a_row // dot.pack,
        "A_DEPTH": a_depth,
        "ALL_ROWS": problem.rows,
        "COLUMNS": problem.columns,
        "DEPTH": depth,
        "B_BATCH": b_batch,
        "B_DEPTH": b_depth,
        "PACKED": not in_place,
        "FETCH_AHEAD": loops["FETCH_AHEAD"] and not in_place,
        "OUT_PITCH": epilogue.row_stride or problem.columns,
        "FETCH_RESULTS": _worth_fetching(problem.rows * problem.columns, depth),
        "FETCH_ROWS": loops["TILES"] == 1 and a_row == problem.depth and _worth_fetching(problem.rows * depth, depth),
    }
    launches.append(launch("cpu/matmul.cl", constants, [a, b], c, grid, epilogue=epilogue))
    return Routine("matmul", tuple(launches), scratch)


def _pointwise(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, constants = walk.problem, walk.constants()
    rows = problem.batch * math.prod(problem.size)
    depth = walk.depth * problem.dot.pack
    strides = (0, depth, 1), (0, constants["W_DEPTH"], constants["W_COLUMN"])
    matrices = MatMulProblem(1, rows, walk.columns, depth, *strides, problem.fixed_weights, problem.dot)
    return replace(matmul(matrices, epilogue, target, settings, (walk.source, "w", walk.result)), label="pointwise")


def _worth_framing(walk: Walk) -> bool:
    y, x = walk.axes
    thin_frame = y.extent * x.extent <= 2 * y.source * x.source
    return (y.padded or x.padded) and walk.problem.groups == 1 and walk.depth <= FEW_CHANNELS and thin_frame


def _is_pointwise(problem: ConvolutionProblem) -> bool:
    single = problem.window == problem.stride == (1, 1) and problem.groups == 1
    return single and problem.padding == (0, 0) and problem.size == problem.output


def _pad(walk: Walk) -> tuple[Launch[str], int]:
    y, x = walk.axes
    shapes = {
        "CHANNELS": walk.depth,
        "PADDING": _padding_word(walk.problem.dot),
        **sizes(IN=(y.source, x.source), PADDED=(y.extent, x.extent)),
        **steps(ORIGIN=(y.origin, x.origin)),
    }
    padding = launch(
        "cpu/pad.cl", {"LANES": 8}, [walk.source], "padded", (y.extent, walk.problem.batch), variables=shapes
    )
    return padding, walk.problem.batch * y.extent * x.extent * walk.depth


class PanelOrder(IntEnum):
    """How `direct.cl` chooses a tile's rows."""

    CONSECUTIVE = 0
    IN_A_LINE = 1
    ACROSS_IMAGES = 2


def _arrange(
    walk: Walk, pool: int, columns: int, lanes: int, checked: bool, settings: Settings
) -> tuple[PanelOrder, Tile, int]:
    """The cheapest order of rows, with its tile and the number of tiles."""
    (y, x), batch = walk.axes, walk.problem.batch
    height, width = y.grid // pool, x.grid // pool
    taps = y.taps * x.taps
    real_y, real_x = (y.real_share, x.real_share) if checked else (1.0, 1.0)
    # Each order's run of rows, and its cost in steps of depth: the taps not skipped, and finding the rows.
    options = {
        PanelOrder.CONSECUTIVE: (batch * height * width, taps * (walk.depth + checked) + 12),
        PanelOrder.IN_A_LINE: (width, real_y * taps * (walk.depth + checked) + 3),
        PanelOrder.ACROSS_IMAGES: (batch, real_y * real_x * taps * walk.depth + 3),
    }
    if height * width > 256:
        del options[PanelOrder.ACROSS_IMAGES]  # the images of a tile would not stay in the cache together
    if checked and walk.problem.dot.zero_point:  # the other orders skip padding, which then is not zero
        options = {PanelOrder.CONSECUTIVE: options[PanelOrder.CONSECUTIVE]}
    ranked = []
    for order, (run, depth) in options.items():
        tile, runs = register_tile(run, columns, lanes, settings, dot=walk.problem.dot), batch * height * width // run
        ranked.append((runs * depth * tile.cycles(run, columns), order, tile, runs * blocks(run, tile.rows)))
    return min(ranked)[1:]


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, (y, x) = walk.problem, walk.axes
    if _is_pointwise(problem) and not epilogue.pool:
        return _pointwise(walk, epilogue, target, settings)
    phases, pool, depth = y.spread * x.spread, 1 + epilogue.pool, y.taps * x.taps * walk.depth
    merged = phases > 1 and walk.columns < 8
    thin, framed = problem.groups == 1 and walk.depth <= FEW_CHANNELS, _worth_framing(walk)
    checked = (y.padded or x.padded) and not framed
    columns = walk.columns * phases if merged else walk.columns
    lanes = target.lanes if merged and columns > 8 else target.lanes_for(columns)
    order, tile, tiles = _arrange(walk, pool, columns, lanes, checked, settings)
    panels = blocks(columns, tile.width) * (1 if merged else phases)
    loops, grid = divide(tile, tiles, panels, depth, problem.groups, target, settings)
    constants = {
        **walk.constants(),
        **loops,
        "ORDER": order,
        "MERGED": merged,
        "FETCH_RESULTS": pool == 1 and not merged and _worth_fetching(tiles * tile.rows * columns, depth),
        "POOL": pool,
        "CHECKED": checked,
        "SHORT_RUNS": thin and y.taps <= 7 and x.step == phases == 1 and not checked,
        "OUT_PITCH": epilogue.row_stride or walk.columns * problem.groups,
    }
    packing, size = pack(constants, "w", panels, tile, problem.fixed_weights, walk.depth, problem.dot)
    launches, scratch, source = [packing], {"packed": size}, walk.source
    if framed:
        padding, scratch["padded"] = _pad(walk)
        launches.append(padding)
        source = "padded"
        constants |= {**sizes(IN=(y.extent, x.extent)), **steps(ORIGIN=(0, 0))}
    launches.append(launch("cpu/direct.cl", constants, [source, "packed"], walk.result, grid, epilogue=epilogue))
    return Routine("direct", tuple(launches), scratch)


def sum_slices(
    groups: int, channels: int, filters: int, taps: int, block: int, tile: Tile, slices: int
) -> tuple[Launch[str], int]:
    """The launch that turns slices of partial sums into `dw`, and their size."""
    patch = blocks(taps * block, tile.rows) * tile.rows
    shapes = {"GROUPS": groups, "CHANNELS": channels, "FILTERS": filters, "TAPS": taps}
    shapes |= {"BLOCK": block, "PATCH": patch, "VECTORS": tile.vectors, "SLICES": slices}
    size = slices * groups * blocks(channels, block) * blocks(filters, tile.width) * patch * tile.width
    grid = (blocks(filters, tile.lanes), groups)
    return launch("cpu/sum_slices.cl", {"LANES": tile.lanes}, ["partial"], "dw", grid, variables=shapes), size


def _gradient_by_patches(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    channels, filters = problem.channels // problem.groups, problem.filters // problem.groups
    taps, pixels = math.prod(problem.window), problem.batch * math.prod(problem.output)
    most = settings.get("patch", 256) // taps
    block = min(channels, even_block(channels, max(most, 8), 8) if taps <= 128 else max(most, 1))
    tile = register_tile(taps * block, filters, target.lanes_for(filters), settings)
    panels = blocks(filters, tile.width)
    item_panels = even_block(panels, 128 // tile.width)
    grid = (blocks(panels, item_panels), problem.groups * blocks(channels, block))
    chunk = 4 * max(1, min(32, CORE_CACHE // 8 // (taps * block), blocks(pixels, 4)))
    items = wanted_items(pixels * taps * channels * problem.filters, target)
    slices = max(1, min(blocks(items, 2 * math.prod(grid)), pixels // chunk))
    constants = {**problem_constants(problem), **tile.constants(), **dot_constants(problem.dot)}
    constants |= {"BLOCK": block, "ITEM_PANELS": item_panels, "CHUNK": chunk, "SLICES": slices}
    partial = launch("cpu/weight_gradient.cl", constants, ["x", "dy"], "partial", (*grid, slices))
    total, size = sum_slices(problem.groups, channels, filters, taps, block, tile, slices)
    return Routine("direct", (partial, total), {"partial": size})


def _gradient_by_lines(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    walk, taps, pixels = Walk(problem), math.prod(problem.window), problem.batch * math.prod(problem.output)
    launches, scratch, source = [], {}, "x"
    if _worth_framing(walk):
        padding, scratch["padded"] = _pad(walk)
        launches.append(padding)
        problem, source = replace(problem, size=(walk.axes[0].extent, walk.axes[1].extent)), "padded"
    elif _is_pointwise(problem):
        problem = replace(problem, batch=1, size=(1, pixels), output=(1, pixels))
    tile = register_tile(taps * problem.channels, problem.filters, target.lanes_for(problem.filters), settings)
    panels = blocks(problem.filters, tile.width)
    item_panels = even_block(panels, 128 // tile.width)
    run = min(even_block(problem.output[1], 128, 4), problem.output[1])
    all_runs = problem.batch * problem.output[0] * blocks(problem.output[1], run)
    items = wanted_items(pixels * taps * problem.channels * max(problem.filters, 8), target)
    slices = max(1, min(blocks(items, 2 * blocks(panels, item_panels)), pixels // 128, all_runs))
    constants = {**problem_constants(problem), **tile.constants()}
    constants |= {"ITEM_PANELS": item_panels, "RUN": run, "RUNS": 128 // run, "SLICES": slices}
    grid = (blocks(panels, item_panels), 1, slices)
    launches.append(launch("cpu/weight_gradient_lines.cl", constants, [source, "dy"], "partial", grid))
    total, scratch["partial"] = sum_slices(1, problem.channels, problem.filters, taps, problem.channels, tile, slices)
    return Routine("direct", (*launches, total), scratch)


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    if problem.dot != FLOAT32:
        return _gradient_by_patches(problem, target, settings)
    walk = Walk(problem)
    unpadded = _worth_framing(walk) or not any(axis.padded for axis in walk.axes)
    # Pixels further apart than this, or a large power of two apart, would fight over the same cache sets.
    pitch = problem.channels * problem.stride[1]
    close = pitch <= 256 and pitch % 128 and problem.channels * math.prod(problem.window) <= 1024
    by_lines = unpadded and close and problem.groups == 1 and (problem.output[1] >= 8 or _is_pointwise(problem))
    return (_gradient_by_lines if by_lines else _gradient_by_patches)(problem, target, settings)
