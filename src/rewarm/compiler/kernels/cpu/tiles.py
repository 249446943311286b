"""Register tiles and the division of work on a CPU."""

from typing import NamedTuple

from rewarm.compiler.dtypes import FLOAT32, DotProduct
from rewarm.compiler.kernels.geometry import blocks, even_block
from rewarm.compiler.target import Settings, Target

# Floats that may be counted on to stay in a core's own cache.
CORE_CACHE = 64 * 1024
# Multiply-adds below which a work-item is not worth its dispatch, and a kernel not worth unrolling.
SMALL_ITEM = 1 << 17
SMALL_KERNEL = 1 << 19


class Tile(NamedTuple):
    """Sums held in registers: `rows` by `vectors` of `lanes` columns."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    def cycles(self, rows: int, columns: int) -> float:
        """Twice the estimated cycles for each step of depth over a result of this size."""
        sums, loads = self.rows * self.vectors, self.rows + self.vectors
        # Ten sums in flight hide the latency of two multiply-add units. Wide panels crowd the cache.
        step = max(sums, loads, 9.5) + 0.2 * loads + 0.5 * max(self.vectors - 2, 0)
        return blocks(rows, self.rows) * blocks(columns, self.width) * step

    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "VECTORS": self.vectors, "LANES": self.lanes}


# Most rows for each number of vectors. Vectors of eight have sixteen registers, and those of sixteen have 32.
_ROWS = {8: {1: 8, 2: 6, 3: 4, 4: 2, 8: 1}, 16: {1: 10, 2: 8, 3: 8, 4: 6, 8: 2}}
_WIDEST = {8: 3, 16: 4}


def register_tile(
    rows: int, columns: int, lanes: int, settings: Settings, widest: int = 0, dot: DotProduct = FLOAT32
) -> Tile:
    """The tile that covers the result in the fewest cycles."""
    most_rows = {vectors: min(most, settings.get("rows", most)) for vectors, most in _ROWS[lanes].items()}
    if dot.a == "int16" and lanes == 8:
        most_rows[3] = min(most_rows[3], 3)  # the products need a register before they are added
    widest = widest or _WIDEST[lanes]
    choices = [vectors for vectors in most_rows if vectors <= min(widest, blocks(columns, lanes))]
    if settings.get("vectors") in choices:
        choices = [settings["vectors"]]
    tiles = (Tile(count, each, lanes) for each in choices for count in range(1, min(most_rows[each], rows) + 1))
    return min(tiles, key=lambda tile: tile.cycles(rows, columns))


def wanted_items(work: int, target: Target, per_core: int = 8) -> int:
    """Enough work-items to even out the cores' loads, unless that would make them trivial."""
    return max(1, min(per_core * target.compute_units, work // SMALL_ITEM))


def divide(
    tile: Tile, tiles: int, panels: int, depth: int, repeats: int, target: Target, settings: Settings
) -> tuple[dict[str, int], tuple[int, int, int]]:
    """The loop bounds and the grid for `repeats` products of `tiles` by `panels`."""
    rows, panel_size = tiles * tile.rows, depth * tile.width
    work = repeats * rows * panels * panel_size
    items = blocks(wanted_items(work, target, per_core=32), repeats)
    # Small weights are swept by one tile at a time, so activations stream in order. A block of tiles shares others.
    resident = panels * panel_size <= CORE_CACHE
    most = settings.get("tiles") or (1 if resident else min(max(CORE_CACHE // (tile.rows * depth), 10), 16))
    block = even_block(tiles, most)
    row_blocks = blocks(tiles, block)
    sweeps = max(1, row_blocks // items)
    row_items = blocks(row_blocks, sweeps)
    item_panels = even_block(panels, blocks(panels, blocks(items, row_items)))
    # Neighbouring work-items share the larger factor, which is then read from memory once.
    tile_axis = int(rows >= panels * tile.width)
    counts = (row_items, blocks(panels, item_panels))
    constants = {
        **tile.constants(),
        "ALL_TILES": tiles,
        "TILES": block,
        "SWEEPS": sweeps,
        "ITEM_PANELS": item_panels,
        "TILE_AXIS": tile_axis,
        "FETCH_AHEAD": panels * panel_size > CORE_CACHE and block > 1,
        "UNROLL_STORES": depth <= 160 and work > SMALL_KERNEL,
    }
    return constants, (counts[tile_axis], counts[1 - tile_axis], repeats)
