"""Convolutions by Winograd's F(4x4, 3x3), F(3x3, 4x4) and F(2x2, 5x5) on a CPU, in all three passes."""

import math
from collections.abc import Iterator

from rewarm.compiler.kernels.contract import ConvolutionProblem, Epilogue, Launch, Routine
from rewarm.compiler.kernels.cpu.direct import pack
from rewarm.compiler.kernels.cpu.tiles import CORE_CACHE, register_tile, wanted_items
from rewarm.compiler.kernels.geometry import Walk, blocks, even_block, steps
from rewarm.compiler.kernels.sources import Constants, launch
from rewarm.compiler.target import Settings, Target

POSITIONS = 36
WINDOWS = ((3, 3), (4, 4), (5, 5))
MAX_GROUPS = 4  # so many are worth splitting into convolutions of their own
# Channels times filters up to which transformed weights, or their gradient's sums, stay in a shared cache.
SMALL_WEIGHTS = 256 * 256
SMALL_GRADIENT = 128 * 128
# Floats of transformed tiles that are held at a time; but enough tiles to repay a pass over the weights.
STAGE_LIMIT = 3 << 20
MIN_CHUNK = 128


def _odd_lines(count: int) -> int:
    return (blocks(count, 16) | 1) * 16


def _side(walk: Walk) -> int:
    """The results along each axis of a tile."""
    return 7 - walk.problem.window[0]


def _taps(walk: Walk) -> int:
    return math.prod(walk.problem.window)


def _tiles(walk: Walk) -> int:
    return walk.problem.batch * math.prod(blocks(axis.result, _side(walk)) for axis in walk.axes)


def _lanes(walk: Walk, target: Target) -> int:
    """Vectors run along the channels that are read and along those that are written, unless those are very few."""
    return target.lanes_for(walk.depth if walk.columns < 8 else min(walk.depth, walk.columns))


def _constants(walk: Walk, shift: bool = False) -> dict[str, int]:
    y, x = (shift and -axis.result % _side(walk) >= 2 for axis in walk.axes)
    return {**walk.constants(), "SIDE": _side(walk), **steps(SHIFT=(y, x))}


def suits(walk: Walk, against: float = 1.0) -> bool:
    """Whether it beats a direct convolution that multiplies `against` times as fast.

    The batch has no say, so that it cannot change a sample's result.
    """
    problem = walk.problem
    if problem.window not in WINDOWS or max(*problem.stride, *problem.dilation) > 1 or problem.groups > 1:
        return False
    if walk.depth % 8 and walk.depth > 512:
        return False
    # Multiply-adds for each tile; transforming one channel of it costs as much as 200 of them.
    depth, columns = walk.depth, 8 * blocks(walk.columns, 8)
    tiles = _tiles(walk) // problem.batch
    saved = _taps(walk) * depth * columns * math.prod(axis.result * axis.real_share for axis in walk.axes)
    work = 1.2 * tiles * (POSITIONS * depth * columns + 200 * (depth + columns))
    # On small maps, reading and transforming float weights costs much that narrow ones do not.
    return depth >= 8 and work + 150 * depth * columns * (against > 1) < saved / against


def _chunks(tiles: int, block: int, channels: int, target: Target) -> Iterator[Constants]:
    """The first tile and the count of each chunk that is staged at a time."""
    limit = STAGE_LIMIT * blocks(target.compute_units, 8)
    size = even_block(tiles, max(limit // (POSITIONS * channels * block), blocks(MIN_CHUNK, block)) * block, block)
    return ({"first": first, "count": min(size, tiles - first)} for first in range(0, tiles, size))


def _stage(
    shapes: Constants, source: str, name: str, tiles: int, block: int, chunk: Constants, gradient: bool = False
) -> tuple[Launch[str], int]:
    """The launch that transforms a chunk of `source` into `name`, and the size of that."""
    constants = {**shapes, "GRADIENT": gradient, "TILES": tiles, "BLOCK": block}
    grid = (blocks(shapes["COLUMNS" if gradient else "DEPTH"], block), blocks(chunk["count"], tiles))
    size = math.prod(grid) * POSITIONS * _odd_lines(tiles * block)
    return launch("cpu/winograd_stage.cl", constants, [source], name, grid, variables=chunk), size


def _fused(walk: Walk, constants: dict[str, int], epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    tiles = _tiles(walk)
    lanes = _lanes(walk, target)
    if walk.columns % (2 * lanes) == 0:
        settings = {"vectors": 2, **settings}
    tile = register_tile(tiles, walk.columns, lanes, settings)
    panels, step = blocks(walk.columns, tile.width), _odd_lines(walk.depth * tile.width)
    rounds = min(settings.get("tiles", 2), max(4 * CORE_CACHE // (POSITIONS * tile.rows * walk.depth), 1), 4)
    size = panels * POSITIONS * step
    items = min(wanted_items(tiles * size, target), blocks(tiles, rounds * tile.rows))
    if items > target.compute_units:
        items -= items % target.compute_units
    constants = {**constants, **tile.constants(), "U_STEP": step}
    shapes = {name: constants[name] for name in ("DEPTH", "COLUMNS", "W_COLUMN", "W_DEPTH", "U_STEP", "VECTORS")}
    packing = launch(
        "cpu/winograd_pack.cl",
        {"BACKWARD": walk.backward, "SIDE": _side(walk), "LANES": lanes},
        ["w"],
        "packed",
        (panels,),
        variables=shapes,
    )
    constants |= {"TILES": rounds * tile.rows, "ITEMS": items, "FETCH_AHEAD": size > CORE_CACHE}
    main = launch("cpu/winograd_fused.cl", constants, [walk.source, "packed"], walk.result, (items,), epilogue=epilogue)
    return Routine("winograd", (packing, main), {"packed": size})


def _on_small_maps(lanes: int, tiles: int, depth: int) -> Settings:
    """Short register tiles gain more from the positions that tiles at the image's edge skip.

    With vectors of sixteen, the block must also be small enough for its weights to stay in the first cache.
    """
    if lanes == 8:
        return {"vectors": 3}
    return {"vectors": 4, "rows": 4, "block": 32} if tiles > 8 and depth > 256 else {"vectors": 2, "block": 16}


def _staged(walk: Walk, constants: dict[str, int], epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    tiles = _tiles(walk)
    most = even_block(tiles, settings.get("held", 72))
    lanes = 8 if walk.depth % 16 else _lanes(walk, target)
    if max(axis.result for axis in walk.axes) <= 15 and walk.columns >= 256:
        settings = {**_on_small_maps(lanes, most, walk.depth), **settings}
    tile = register_tile(most, walk.columns, lanes, settings)
    held = blocks(most, tile.rows) * tile.rows
    # With few tiles the weights' transform dominates, and small blocks keep it in the first cache.
    deepest = settings.get("block", 16 if held <= 8 else 64)
    block = max(each for each in range(lanes, deepest + 1, lanes) if walk.depth % each == 0)
    constants = {**constants, **tile.constants(), "TILES": held, "BLOCK": block}
    launches, scratch, panels = [], {}, blocks(walk.columns, tile.width)
    constants["PACKED"] = walk.problem.fixed_weights and not walk.backward
    if constants["PACKED"]:
        matrix = {"GROUPS": 1, "DEPTH": _taps(walk) * walk.depth, "COLUMNS": walk.columns}
        strides = {"W_GROUP": 0, "W_DEPTH": 1, "W_COLUMN": _taps(walk) * walk.depth}
        packing, scratch["packed"] = pack(matrix | strides, "w", panels, tile, fixed=True)
        launches.append(packing)
    reads = ["staged", "packed" if constants["PACKED"] else "w"]
    for chunk in _chunks(tiles, held, walk.depth, target):
        stage, needed = _stage(constants, walk.source, "staged", held, block, chunk)
        grid = (panels, blocks(chunk["count"], held))
        main = launch("cpu/winograd_staged.cl", constants, reads, walk.result, grid, epilogue=epilogue, variables=chunk)
        launches += [stage, main]
        scratch.setdefault("staged", needed)
    return Routine("winograd staged", tuple(launches), scratch)


def convolution(walk: Walk, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    constants = {
        **_constants(walk, shift=not epilogue.pool),
        "POOL": 1 + epilogue.pool,
        "OUT_PITCH": epilogue.row_stride or walk.columns,
    }
    weights = walk.depth * walk.columns
    few_tiles = _tiles(walk) < max(16 * target.compute_units, weights // 400) and weights >= 64 * 64
    staged = settings.get("staged", weights > SMALL_WEIGHTS or few_tiles) or walk.depth > 512
    return (_staged if staged and walk.depth % 8 == 0 else _fused)(walk, constants, epilogue, target, settings)


def _gradient_fused(walk: Walk, target: Target, settings: Settings) -> Routine:
    tiles, size = _tiles(walk), _taps(walk) * walk.depth * walk.columns
    lanes = _lanes(walk, target)
    block = even_block(walk.depth, settings.get("block", 64), lanes)
    tile = register_tile(block, walk.columns, lanes, settings)
    panels = blocks(walk.columns, tile.width)
    item_panels = even_block(panels, 64 // tile.width)
    grid = (blocks(walk.depth, block), blocks(panels, item_panels))
    held = settings.get("held", 32)
    slices = max(1, min(blocks(wanted_items(4 * tiles * size, target), 4 * math.prod(grid)), tiles // held))
    constants = {**_constants(walk), **tile.constants()}
    constants |= {"BLOCK": block, "ITEM_PANELS": item_panels, "TILES": held, "SLICES": slices}
    result = "partial" if slices > 1 else "dw"
    main = launch("cpu/winograd_gradient_fused.cl", constants, ["x", "dy"], result, (*grid, slices))
    if slices == 1:
        return Routine("winograd", (main,))
    span, shapes = 4096, {"SIZE": size, "SLICES": slices}
    total = launch("add_slices.cl", {"SPAN": span}, ["partial"], "dw", (blocks(size, span),), variables=shapes)
    return Routine("winograd", (main, total), {"partial": slices * size})


def _gradient_staged(walk: Walk, target: Target, settings: Settings) -> Routine:
    lanes = _lanes(walk, target)
    # Whole vectors and whole register tiles, whose sums stay in the core's cache.
    block, settings = (32, {"vectors": 2, **settings}) if lanes > 8 else (48, settings)
    tile = register_tile(block, walk.columns, lanes, settings)
    tiles = _tiles(walk)
    held = even_block(tiles, settings.get("held", 64), 4)
    constants = {**_constants(walk), **tile.constants(), "TILES": held, "BLOCK": block}
    grid = (blocks(walk.columns, tile.width), blocks(walk.depth, block))
    launches: list[Launch[str]] = []
    scratch: dict[str, int] = {}
    for chunk in _chunks(tiles, held, walk.depth + walk.columns, target):
        for source, name, width in (("x", "inputs", block), ("dy", "gradients", tile.width)):
            stage, size = _stage(constants, source, name, held, width, chunk, gradient=source == "dy")
            launches.append(stage)
            scratch.setdefault(name, size)
        launches.append(
            launch("cpu/winograd_gradient_staged.cl", constants, list(scratch), "dw", grid, variables=chunk)
        )
    return Routine("winograd staged", tuple(launches), scratch)


def weight_gradient(problem: ConvolutionProblem, target: Target, settings: Settings) -> Routine:
    staged = settings.get("staged", problem.channels * problem.filters > SMALL_GRADIENT)
    return (_gradient_staged if staged else _gradient_fused)(Walk(problem), target, settings)
