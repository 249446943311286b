"""Products and convolutions of any shape on a CPU."""

import math
from dataclasses import replace

from rewarm.engines.opencl.kernels.contract import ConvolutionProblem, Epilogue, Launch, ProductProblem, Routine, Target
from rewarm.engines.opencl.kernels.cpu_tiles import CORE_CACHE, Settings, Tile, divide, register_tile, wanted_items
from rewarm.engines.opencl.kernels.geometry import Walk, blocks, even_block, problem_constants, sizes, steps
from rewarm.engines.opencl.kernels.sources import launch

# With so few channels, checking each tap against the border costs more than copying the picture.
FEW_CHANNELS = 4

_PACKING = ("BACKWARD", "GROUPS", "DEPTH", "COLUMNS", "W_", "WINDOW_", "TAPS_", "STEP_", "SPREAD_", "DILATION_")


def pack(constants: dict[str, int], source: str, panels: int, vectors: int, zeros: int = 0) -> tuple[Launch, int]:
    """The launch that lays `source` out in panels, and their size. Left-out constants describe a matrix."""
    known = {
        "BACKWARD": 0,
        "MERGED": 0,
        "VECTORS": vectors,
        "ZEROS": zeros,
        **sizes(WINDOW=(1, 1)),
        **steps(TAPS=(1, 1), STEP=(1, 1), SPREAD=(1, 1), DILATION=(1, 1)),
        **{name: value for name, value in constants.items() if name.startswith((*_PACKING, "MERGED"))},
    }
    size = known["GROUPS"] * panels * known["TAPS_Y"] * known["TAPS_X"] * known["DEPTH"] * 8 * vectors
    return launch("cpu/pack.cl", known, [source], "packed", (panels, known["GROUPS"])), size + zeros


def product(
    problem: ProductProblem,
    epilogue: Epilogue,
    target: Target,
    settings: Settings,
    names: tuple[str, str, str] = ("a", "b", "c"),
) -> Routine:
    a, b, c = names
    tile = register_tile(problem.rows, problem.columns, settings)
    panels = blocks(problem.columns, tile.width)
    b_batch, b_depth, b_column = problem.b_strides
    loops, grid = divide(tile, problem.rows, panels, problem.depth, problem.batch, target, settings)
    in_place = b_column == 1 and problem.columns >= tile.width and problem.rows <= 16 and not problem.fixed_weights
    launches, scratch = [], {}
    if not in_place:
        copies = problem.batch if b_batch else 1
        matrix = {"GROUPS": copies, "DEPTH": problem.depth, "COLUMNS": problem.columns}
        strides = {"W_GROUP": b_batch, "W_DEPTH": b_depth, "W_COLUMN": b_column}
        packing, scratch["packed"] = pack(matrix | strides, b, panels, tile.vectors)
        launches.append(packing)
        b, b_batch, b_depth = "packed", scratch["packed"] // copies if b_batch else 0, tile.width
    constants = {
        **loops,
        **dict(zip(("A_BATCH", "A_ROW", "A_DEPTH"), problem.a_strides, strict=True)),
        "ALL_ROWS": problem.rows,
        "COLUMNS": problem.columns,
        "DEPTH": problem.depth,
        "B_BATCH": b_batch,
        "B_DEPTH": b_depth,
        "PACKED": not in_place,
        "FETCH_AHEAD": loops["FETCH_AHEAD"] and not in_place,
        "OUT_PITCH": epilogue.row_stride or problem.columns,
    }
    launches.append(launch("cpu/product.cl", constants, [a, b], c, grid, epilogue=epilogue))
    return Routine("product", tuple(launches), scratch)


def _pointwise(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, constants = walk.problem, walk.constants()
    rows = problem.batch * math.prod(problem.size)
    strides = (0, walk.depth, 1), (0, constants["W_DEPTH"], constants["W_COLUMN"])
    matrices = ProductProblem(1, rows, walk.columns, walk.depth, *strides, problem.fixed_weights)
    return replace(product(matrices, epilogue, target, settings, (walk.source, "w", walk.result)), label="pointwise")


def _pad(walk: Walk) -> tuple[Launch, int]:
    y, x = walk.axes
    constants = {
        "CHANNELS": walk.depth,
        **sizes(IN=(y.source, x.source), PADDED=(y.extent, x.extent)),
        **steps(ORIGIN=(y.origin, x.origin)),
    }
    padding = launch("cpu/pad.cl", constants, [walk.source], "padded", (y.extent, walk.problem.batch))
    return padding, walk.problem.batch * y.extent * x.extent * walk.depth


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    problem, (y, x) = walk.problem, walk.axes
    plain = problem.window == problem.stride == (1, 1) and problem.padding == (0, 0) and problem.size == problem.output
    if plain and problem.groups == 1 and not epilogue.pool:
        return _pointwise(walk, epilogue, target, settings)
    phases, pool = y.spread * x.spread, 2 if epilogue.pool else 1
    merged = phases > 1 and walk.columns < 8
    rows = problem.batch * (y.grid // pool) * (x.grid // pool)
    columns = walk.columns * phases if merged else walk.columns
    tile = register_tile(rows, columns, settings, widest=3)
    panels = blocks(columns, tile.width) * (1 if merged else phases)
    loops, grid = divide(tile, rows, panels, y.taps * x.taps * walk.depth, problem.groups, target, settings)
    constants = {
        **walk.constants(),
        **loops,
        "MERGED": merged,
        "POOL": pool,
        "CHECKED": y.padded or x.padded,
        "OUT_PITCH": epilogue.row_stride or walk.columns * problem.groups,
    }
    packing, size = pack(constants, "w", panels, tile.vectors, zeros=walk.depth)
    launches, scratch, source = [packing], {"packed": size}, walk.source
    thin_frame = y.extent * x.extent <= 2 * y.source * x.source
    if constants["CHECKED"] and problem.groups == 1 and walk.depth <= FEW_CHANNELS and thin_frame:
        padding, scratch["padded"] = _pad(walk)
        launches.append(padding)
        source = "padded"
        constants |= {"CHECKED": False, **sizes(IN=(y.extent, x.extent)), **steps(ORIGIN=(0, 0))}
    launches.append(launch("cpu/direct.cl", constants, [source, "packed"], walk.result, grid, epilogue=epilogue))
    return Routine("direct", tuple(launches), scratch)


def sum_slices(
    groups: int, channels: int, filters: int, taps: int, block: int, tile: Tile, slices: int
) -> tuple[Launch, int]:
    """The launch that turns slices of partial sums into `dw`, and their size."""
    patch = blocks(taps * block, tile.rows) * tile.rows
    constants = {"GROUPS": groups, "CHANNELS": channels, "FILTERS": filters, "TAPS": taps}
    constants |= {"BLOCK": block, "PATCH": patch, "VECTORS": tile.vectors, "SLICES": slices}
    size = slices * groups * blocks(channels, block) * blocks(filters, tile.width) * patch * tile.width
    return launch("cpu/sum_slices.cl", constants, ["partial"], "dw", (blocks(filters, 8), groups)), size


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    channels, filters = problem.channels // problem.groups, problem.filters // problem.groups
    taps, pixels = math.prod(problem.window), problem.batch * math.prod(problem.output)
    most = settings.get("patch", 256) // taps
    block = min(channels, even_block(channels, max(most, 8), 8) if taps <= 128 else max(most, 1))
    tile = register_tile(taps * block, filters, settings, widest=3)
    panels = blocks(filters, tile.width)
    item_panels = even_block(panels, 128 // tile.width)
    grid = (blocks(panels, item_panels), problem.groups * blocks(channels, block))
    chunk = 4 * max(1, min(32, CORE_CACHE // 8 // (taps * block), blocks(pixels, 4)))
    items = wanted_items(pixels * taps * channels * problem.filters, target)
    slices = max(1, min(blocks(items, 2 * math.prod(grid)), pixels // chunk))
    constants = {**problem_constants(problem), **tile.constants()}
    constants |= {"BLOCK": block, "ITEM_PANELS": item_panels, "CHUNK": chunk, "SLICES": slices}
    partial = launch("cpu/weight_gradient.cl", constants, ["x", "dy"], "partial", (*grid, slices))
    total, size = sum_slices(problem.groups, channels, filters, taps, block, tile, slices)
    return Routine("direct", (partial, total), {"partial": size})
