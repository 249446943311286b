"""Share a product out among a GPU's work-groups, whatever its matrices stand for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rewarm.compiler.kernels.contract import Epilogue, Launch, Routine
from rewarm.compiler.kernels.geometry import blocks
from rewarm.compiler.kernels.sources import Constants, launch
from rewarm.compiler.target import Settings, Target

# Work-groups for each compute unit, so that some compute while others wait for memory.
GROUPS_PER_UNIT = 4
# The least depth of a slice, by the sums that a work-item holds along each axis. Below it, storing them costs too much.
_SHORTEST_SLICE = {8: 256, 4: 128, 2: 64, 1: 32}
_MOST_PADDING = 1.35  # tiles' area over the result's
_FEW_ROWS = 4
_WARP = 32


class Operand(NamedTuple):
    """`run` elements lie side by side, along the depth or else across it, and are all real or all padding."""

    name: str
    by_depth: bool
    run: int


class Product(NamedTuple):
    """`parts` products of `rows` x `columns`. `file` tells gpu/product.cl where their elements are."""

    file: str
    constants: Constants
    a: Operand
    b: Operand
    result: str
    parts: int
    rows: int
    columns: int
    depth: int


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
        return 4 * self.step * sum(4 * blocks(side, 4) + 4 for side in self.shape)

    def groups(self, product: Product) -> int:
        return blocks(product.rows, self.shape[0]) * blocks(product.columns, self.shape[1])


def _power_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _threads(target: Target, most: int) -> int:
    return 1 << (max(min(most, target.group_limit, target.group_sizes[0]), 1).bit_length() - 1)


def slices_to_fill(groups: int, target: Target) -> int:
    return blocks(GROUPS_PER_UNIT * target.compute_units, groups)


def _tiling(product: Product, target: Target, settings: Settings) -> GroupTiling:
    """The largest tile that is mostly full, fits local memory, and can give every compute unit its work-groups."""
    tall, wide = _power_above(product.rows), _power_above(product.columns)
    threads = _threads(target, min(settings.get("threads", 256), tall * wide))
    threads_n = min(threads, wide, max(_power_above(math.isqrt(threads)), threads // tall))
    for each in [settings["each"]] if "each" in settings else _SHORTEST_SLICE:
        each_m, each_n = max(min(each, tall * threads_n // threads), 1), min(each, wide // threads_n)
        tiling = GroupTiling(threads, threads_n, each_m, each_n, settings.get("step", 8 if each == 8 else 16))
        groups = tiling.groups(product)
        is_full = each <= 2 or groups * math.prod(tiling.shape) <= _MOST_PADDING * product.rows * product.columns
        if is_full and slices_to_fill(product.parts * groups, target) <= max(product.depth // _SHORTEST_SLICE[each], 1):
            break
    while tiling.local_bytes > target.local_memory and tiling.step > 1:
        tiling = tiling._replace(step=tiling.step // 2)
    if tiling.local_bytes > target.local_memory and threads > 1:
        return _tiling(product, target, {**settings, "threads": threads // 2})
    return tiling


class _Division(NamedTuple):
    """A slice of the depth is a `multiple`, and at least `shortest`. `held` is a step's depth, rows and columns."""

    constants: Constants
    groups: int
    multiple: int
    shortest: int
    held: tuple[int, int, int]


def _by_tiles(product: Product, target: Target, settings: Settings) -> _Division:
    tiling = _tiling(product, target, settings)
    constants = {name.upper(): value for name, value in tiling._asdict().items()}
    shortest = _SHORTEST_SLICE[max(tiling.each_m, tiling.each_n)]
    return _Division(constants, tiling.groups(product), tiling.step, shortest, (tiling.step, *tiling.shape))


def _by_columns(product: Product, target: Target, settings: Settings) -> _Division:
    """A warp runs along whichever way b lies in memory."""
    threads = _threads(target, min(settings.get("threads", 256), target.local_memory // (4 * product.rows)))
    along = min(_WARP, threads, _power_above(product.depth if product.b.by_depth else product.columns))
    threads_n = threads // along if product.b.by_depth else along
    turn = 4 * threads // threads_n
    constants = {"FEW_ROWS": True, "THREADS": threads, "THREADS_N": threads_n}
    return _Division(constants, blocks(product.columns, threads_n), turn, 2 * turn, (4, 4, 4))


def multiply(product: Product, epilogue: Epilogue, target: Target, settings: Settings) -> Routine:
    few = product.rows <= _FEW_ROWS
    division = (_by_columns if few else _by_tiles)(product, target, settings)
    wanted = slices_to_fill(product.parts * division.groups, target) if settings.get("split", True) else 1
    length = max(product.depth // wanted // division.multiple * division.multiple, division.shortest)
    slices = blocks(product.depth, length) if wanted > 1 else 1
    constants = {**product.constants, "M": product.rows, "N": product.columns, "PARTS": product.parts, "SLICES": slices}
    own = {**division.constants, "ALL_DEPTH": product.depth, "SLICE": length if slices > 1 else product.depth}
    for letter, operand, across in zip("AB", (product.a, product.b), division.held[1:], strict=True):
        whole = operand.run % 4 == (division.held[0] if operand.by_depth else across) % 4 == 0
        own |= {f"{letter}_BY_DEPTH": operand.by_depth, f"{letter}_WIDTH": 4 if whole else 1}
    threads, reads, label = own["THREADS"], [product.a.name, product.b.name], "matvec" if few else "tiled"
    grid, group = (division.groups * threads, product.parts, slices), (threads, 1, 1)
    result, after = ("partial", Epilogue()) if slices > 1 else (product.result, epilogue)
    main = launch(product.file, constants | own, reads, result, grid, group=group, epilogue=after)
    if slices == 1:
        return Routine(label, (main,))
    counts = product.rows * product.columns, product.parts
    total = spread(
        product.file, constants | {"ADDS_SLICES": True}, ["partial"], product.result, counts, target, epilogue
    )
    return Routine(f"{label} split", (main, total), {"partial": slices * math.prod(counts)})


def spread(
    file: str,
    constants: Constants,
    reads: Sequence[str],
    write: str,
    counts: Sequence[int],
    target: Target,
    epilogue: Epilogue | None = None,
    variables: Constants | None = None,
) -> Launch[str]:
    """A launch with one work-item for each of `counts`."""
    threads = _threads(target, 64)
    grid, group = (blocks(counts[0], threads) * threads, *counts[1:]), (threads, *(1 for _ in counts[1:]))
    constants = {**constants, "THREADS": threads}
    return launch(file, constants, reads, write, grid, group=group, epilogue=epilogue, variables=variables)
