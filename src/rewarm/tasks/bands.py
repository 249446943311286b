"""Images that are computed a band of rows at a time, so that none is ever whole in floating point."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from rewarm.model.tasks.upscaling import UpscaleGeometry, next_side

LANCZOS_REACH = 3
BAND_ROWS = 64
OVERLAP = 16  # of fitted tiles, where the network pads its input and so has no margin to hide their seams


@dataclass(frozen=True)
class Bands:
    """`rows(top, bottom)` gives C x rows x width float32 in 0..1. Readers go from the top down."""

    height: int
    width: int
    rows: Callable[[int, int], np.ndarray]

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Bands":
        full = np.float32(np.iinfo(pixels.dtype).max)
        return cls(len(pixels), pixels.shape[1], lambda top, bottom: pixels[top:bottom].transpose(2, 0, 1) / full)

    def map(self, function: Callable[..., np.ndarray], *others: "Bands") -> "Bands":
        """Apply a function that works pixel by pixel."""
        return Bands(self.height, self.width, lambda *span: function(*(each.rows(*span) for each in (self, *others))))

    def around(self, top: int, bottom: int, reach: int) -> tuple[np.ndarray, int]:
        """Return the rows with up to `reach` more on each side, and the number of the first."""
        first = max(top - reach, 0)
        return self.rows(first, min(bottom + reach, self.height)), first


def mixed(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    return np.einsum("oc,chw->ohw", np.asarray(matrix, np.float32), planes)


def nearest(source: Bands, factor: int) -> Bands:
    def rows(top: int, bottom: int) -> np.ndarray:
        small = source.rows(top // factor, math.ceil(bottom / factor))
        return small.repeat(factor, 1)[:, top % factor :][:, : bottom - top].repeat(factor, 2)

    return source if factor == 1 else Bands(source.height * factor, source.width * factor, rows)


def lanczos(source: Bands, height: int, width: int) -> Bands:
    step = source.height / height

    def rows(top: int, bottom: int) -> np.ndarray:
        reach = math.ceil(LANCZOS_REACH * max(step, 1)) + 1
        given, first = source.around(int(top * step), math.ceil(bottom * step), reach)
        box = (0, top * step - first, source.width, min(bottom * step - first, given.shape[1]))
        planes = (Image.fromarray(np.ascontiguousarray(plane, np.float32)) for plane in given)
        made = [np.asarray(plane.resize((width, bottom - top), Image.Resampling.LANCZOS, box)) for plane in planes]
        return np.stack(made).clip(0, 1)

    return source if (height, width) == (source.height, source.width) else Bands(height, width, rows)


def gathered(planes: Sequence[Bands], dtype: np.dtype) -> np.ndarray:
    """Return H x W x C integers."""
    height, width = planes[0].height, planes[0].width
    result = None
    for top in range(0, height, BAND_ROWS):
        band = np.concatenate([each.rows(top, min(top + BAND_ROWS, height)) for each in planes])
        result = np.empty((height, width, len(band)), dtype) if result is None else result
        result[top : top + BAND_ROWS] = np.rint(band.clip(0, 1) * np.iinfo(dtype).max).transpose(1, 2, 0)
    assert result is not None
    return result


def bled(colour: Bands, alpha: Bands, rounds: int) -> Bands:
    """Spread the visible colours into transparent parts, a pixel each round, so that edges get no fringe."""

    def rows(top: int, bottom: int) -> np.ndarray:
        (planes, first), known = colour.around(top, bottom, rounds), alpha.around(top, bottom, rounds)[0][0] > 0
        # The last plane counts known neighbours, and the frame of zeros stands for what lies outside.
        framed = np.pad(np.concatenate([planes * known, known[None]], dtype=np.float32), ((0, 0), (1, 1), (1, 1)))
        flat, stride = framed.reshape(len(framed), -1), framed.shape[2]
        steps = np.array([down * stride + across for down in (-1, 0, 1) for across in (-1, 0, 1)])
        unknown = np.pad(~known, 1).ravel()
        edge = np.flatnonzero(unknown)
        edge = edge[np.any([flat[-1, edge + step] > 0 for step in steps], axis=0)]
        for _ in range(rounds):
            sums = np.sum([flat[:, edge + step] for step in steps], axis=0)
            flat[:, edge], unknown[edge] = sums / sums[-1], False
            neighbours = (edge[:, None] + steps).ravel()
            edge = np.unique(neighbours[unknown[neighbours]])
        return framed[:-1, 1 + top - first : 1 + bottom - first, 1:-1]

    return Bands(colour.height, colour.width, rows)


@dataclass(frozen=True)
class Orientation:
    """Flips, then a transposition. Each is undone on the result."""

    flip_rows: bool = False
    flip_columns: bool = False
    transpose: bool = False

    def flipped(self, planes: np.ndarray) -> np.ndarray:
        return planes[:, :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def transposed(self, planes: np.ndarray) -> np.ndarray:
        return planes.swapaxes(1, 2) if self.transpose else planes

    def applied(self, network: Callable[[np.ndarray], np.ndarray], planes: np.ndarray) -> np.ndarray:
        return self.flipped(self.transposed(network(self.transposed(self.flipped(planes)))))


class Tiling:
    """Run a network over overlapping tiles, the image's edge repeated outwards to fill them.

    The grid starts at the corner that the orientation puts first. Finished rows of tiles are kept until
    the reader is `slack` rows past them.
    """

    def __init__(
        self,
        source: Bands,
        network: Callable[[np.ndarray], np.ndarray],
        geometry: UpscaleGeometry,
        tile: int,
        orientation: Orientation,
        slack: int,
    ) -> None:
        self.source, self.network, self.geometry = source, network, geometry
        self.tile, self.orientation, self.slack = tile, orientation, slack
        self.margin = geometry.margin
        self.step = tile - 2 * self.margin
        self.top = -(-source.height % self.step) if orientation.flip_rows else 0
        self.left = -(-source.width % self.step) if orientation.flip_columns else 0
        self.finished: dict[int, np.ndarray] = {}

    def bands(self) -> Bands:
        return Bands(self.source.height * self.geometry.scale, self.source.width * self.geometry.scale, self.rows)

    def rows(self, top: int, bottom: int) -> np.ndarray:
        origin, height = self.top * self.geometry.scale, self.step * self.geometry.scale
        self.finished = {at: band for at, band in self.finished.items() if at + height + self.slack > top}
        parts = []
        for at in range(top - (top - origin) % height, bottom, height):
            if at not in self.finished:
                self.finished[at] = self.row_of_tiles(at // self.geometry.scale)
            parts.append(self.finished[at][:, max(top - at, 0) : bottom - at])
        return np.concatenate(parts, axis=1)

    def row_of_tiles(self, top: int) -> np.ndarray:
        source, scale = self.source, self.geometry.scale
        reach = np.arange(self.tile) - self.margin
        rows = (top + reach).clip(0, source.height - 1)
        band = source.rows(int(rows[0]), int(rows[-1]) + 1)[:, rows - rows[0]]
        starts, side = range(self.left, source.width, self.step), self.step * scale
        spare = self.margin * scale - self.geometry.border
        result = np.empty((len(band), side, len(starts) * side), np.float32)
        for number, left in enumerate(starts):
            given = band.take((left + reach).clip(0, source.width - 1), axis=2)
            made = self.orientation.applied(self.network, given)
            result[:, :, number * side : (number + 1) * side] = made[:, spare : spare + side, spare : spare + side]
        return result.clip(0, 1, out=result)[:, :, -self.left * scale :][:, :, : source.width * scale]


class FittedTiling(Tiling):
    """Tiles that cover `tile` pixels each, or what is left, with the least padding that gives one of `sides`."""

    def __init__(self, sides: range, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.sides, self.step, self.top, self.left = sides, self.tile, 0, 0

    def span(self, start: int, length: int) -> tuple[np.ndarray, slice]:
        """Return the input's positions along one axis, and the part of the output that is kept."""
        stop, scale, overlap = min(start + self.step, length), self.geometry.scale, OVERLAP * (not self.margin)
        first, last = max(start - overlap, 0) - self.margin, min(stop + overlap, length) + self.margin
        offset = (start - first) * scale - self.geometry.border
        positions = first + np.arange(next_side(self.sides, last - first))
        return positions.clip(0, length - 1), slice(offset, offset + (stop - start) * scale)

    def row_of_tiles(self, top: int) -> np.ndarray:
        rows, kept_rows = self.span(top, self.source.height)
        band = self.source.rows(int(rows[0]), int(rows[-1]) + 1)[:, rows - rows[0]]
        spans = (self.span(left, self.source.width) for left in range(0, self.source.width, self.step))
        made = [
            self.orientation.applied(self.network, band.take(columns, axis=2))[:, kept_rows, kept]
            for columns, kept in spans
        ]
        return np.concatenate(made, axis=2).clip(0, 1)
