"""Denoise and enlarge images as waifu2x does."""

import math
import re
from collections.abc import Sequence

import numpy as np

from rewarm import limits
from rewarm.errors import ModelError, RewarmError, warn
from rewarm.files.images import DecodedImage, ImageLike, open_image
from rewarm.model.graph import Graph
from rewarm.model.op import Op
from rewarm.model.ops.convolution import Convolution, TransposedConvolution
from rewarm.model.ops.layout import Pad, Reshape
from rewarm.model.ops.pointwise import Activation, Clip, Elementwise, Identity, PReLU
from rewarm.model.ops.selection import CropLike
from rewarm.model.tasks.upscaling import LUMA, Upscaling, geometry_of, output_side, standardised
from rewarm.tasks.bands import Bands, Orientation, Tiling, bled, lanczos, mixed, nearest
from rewarm.tasks.predictor import Predictor

DEFAULT_TILE = 256
ALPHA_TILE = 128
# For networks whose result does not depend on the tile. They are few, as each is a program to compile.
FREE_TILES = (64, 128, 192, 256)
BAND_ROWS = 64
HIDDEN_COLOUR = 0.5

TO_YUV = np.array([LUMA, (-0.14713, -0.28886, 0.436), (0.615, -0.51499, -0.10001)])
FROM_YUV = np.array([(1, 0, 1.13983), (1, -0.39465, -0.58060), (1, 2.03211, 0)])
# Level n averages the first n.
ORIENTATIONS = tuple(Orientation(bool(n & 4), bool(n & 2), bool(n & 1)) for n in range(8))
TTA_LEVELS = (1, 2, 4, 8)


def upscale(predictor: Predictor, image: ImageLike, tile: int | None = None, tta: int = 1) -> np.ndarray:
    """Return H x W [x C] integers, with the channels and the depth of the image given."""
    pixels = convert(open_image(image), [Upscaler(predictor, tile, tta)]).pixels
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


class Upscaler:
    """One network with its tiling. `scale` is the factor wanted, where the model does not settle it."""

    def __init__(self, predictor: Predictor, tile: int | None = None, tta: int = 1, scale: int | None = None) -> None:
        model = predictor.model
        self.predictor, self.graph, self.name = predictor, model.graph, model.origin.name or "The model"
        self.task = model.task if isinstance(model.task, Upscaling) else Upscaling()
        geometry = geometry_of(model.graph)
        if geometry is None:
            raise ModelError(
                f"{self.name} does not turn grey or RGB images of any size into images, so it cannot upscale. "
                "Use a waifu2x model, or call predict."
            )
        if tta not in TTA_LEVELS:
            raise RewarmError(f"tta is {tta!r}. Give 1 (none), 2, 4 or 8.")
        if tile is not None and not (isinstance(tile, int | np.integer) and 0 < tile <= 2**14):
            raise RewarmError(f"tile is {tile!r}. Give a side in pixels, such as {DEFAULT_TILE}.")
        self.geometry, self.tta = geometry, tta
        self.margin = math.ceil(geometry.border / geometry.scale)
        self.scale = self.total_scale(scale)
        self.tile = self.nearest_tile(tile or DEFAULT_TILE)
        if self.tile != (tile or DEFAULT_TILE):
            warn(f"{self.name} takes no tiles of {tile or DEFAULT_TILE} pixels, so they are {self.tile}.")
        self.is_free = tile is None and not (self.task.tiles or self.task.standardise) and is_local(self.graph)

    def total_scale(self, asked: int | None) -> int:
        """A network that keeps the size may have learnt to sharpen enlarged images. Only its name tells."""
        inner = self.geometry.scale
        if asked is not None and not (0 < asked <= 8 and inner in (1, asked)):
            raise ModelError(f"{self.name} enlarges by {inner} and cannot give a scale of {asked}. Use another model.")
        named = re.search(r"scale([2-8])\.0x", self.name)
        return inner if inner > 1 else asked or self.task.enlarge or (int(named[1]) if named else 1)

    def nearest_tile(self, wanted: int) -> int:
        sizes = self.task.tiles or range(max(wanted - 64, 1), max(wanted, 2 * self.margin) + 65)
        for tile in sorted(sizes, key=lambda size: abs(size - wanted)):
            if tile > 2 * self.margin and output_side(self.graph, tile) == self.geometry.side(tile):
                return tile
        raise ModelError(f"{self.name} takes no tile of about {wanted} pixels. Choose another size.")

    def tile_count(self, height: int, width: int, tile: int) -> int:
        step, factor = tile - 2 * self.margin, self.scale // self.geometry.scale
        return math.ceil(height * factor / step) * math.ceil(width * factor / step)

    def tile_for(self, height: int, width: int) -> int:
        tiles = [tile for tile in FREE_TILES if tile > 2 * self.margin] if self.is_free else []
        return min(tiles, key=lambda tile: self.tile_count(height, width, tile) * tile**2, default=self.tile)

    def expect(self, height: int, width: int, images: int = 1) -> None:
        """Tell the predictor how much work lies ahead, so that it can choose its engine at the start."""
        tile = self.tile_for(height, width)
        shapes = dict.fromkeys(self.graph.inputs, (1, self.geometry.channels, tile, tile))
        self.predictor.expect(images * self.tta * self.tile_count(height, width, tile), shapes, self.graph.outputs[:1])

    def network(self, tile: np.ndarray) -> np.ndarray:
        batch = np.ascontiguousarray(tile[None])
        [name], output = self.graph.inputs, self.graph.outputs[0]
        batch = standardised(batch) if self.task.standardise else batch
        result = self.predictor.predict({name: batch}, [output], finite=True)
        side = self.geometry.side(tile.shape[1])
        return result[output].reshape(-1, side, side)

    def colours(self, rgb: Bands, slack: int = 0) -> Bands:
        self.expect(rgb.height, rgb.width)
        views = [
            self.view(rgb, self.tile_for(rgb.height, rgb.width), orientation, slack)
            for orientation in ORIENTATIONS[: self.tta]
        ]
        return views[0] if len(views) == 1 else views[0].map(lambda *each: np.mean(each, axis=0), *views[1:])

    def opacity(self, alpha: Bands) -> Bands:
        """waifu2x enlarges it as a grey image, with tiles of its own and no augmentation."""
        tile = self.tile_for(alpha.height, alpha.width) if self.is_free else self.nearest_tile(ALPHA_TILE)
        return self.view(alpha.map(as_rgb), tile, ORIENTATIONS[0], 0).map(as_grey)

    def view(self, rgb: Bands, tile: int, orientation: Orientation, slack: int) -> Bands:
        """A network of one channel works on luma, and chroma is interpolated."""
        given = nearest(rgb if self.geometry.channels == 3 else rgb.map(as_grey), self.scale // self.geometry.scale)
        made = Tiling(given, self.network, self.geometry, tile, orientation, slack).bands()
        return made if self.geometry.channels == 3 else made.map(with_chroma, lanczos(rgb, self.scale))


def convert(
    image: DecodedImage, stages: Sequence[Upscaler], depth: int | None = None, for_alpha: Upscaler | None = None
) -> DecodedImage:
    """Run the stages in turn, of which only the last may enlarge. `for_alpha` replaces it for opacity."""
    last, pixels = stages[-1], image.pixels
    height, width, channels = pixels.shape[0] * last.scale, pixels.shape[1] * last.scale, pixels.shape[2]
    limits.require_within(height * width, 4 * limits.IMAGE_PIXELS, "The number of pixels in the result")
    colour = Bands.of(pixels[..., : 1 if channels < 3 else 3]).map(as_rgb)
    planes = []
    if image.has_alpha:
        alpha = Bands.of(pixels[..., -1:])
        if last.scale == 1:
            colour = colour.map(lambda rgb, opacity: np.where(opacity > 0, rgb, np.float32(HIDDEN_COLOUR)), alpha)
        elif pixels[..., -1].min() == np.iinfo(pixels.dtype).max:
            alpha = nearest(alpha, last.scale)
        else:
            colour = bled(colour, alpha, (for_alpha or last).geometry.border)
            alpha = (for_alpha or last).opacity(alpha)
        planes.append(alpha)
    for stage in stages:
        colour = stage.colours(colour, slack=0 if stage is last else 2 * last.tile)
    planes.insert(0, colour.map(as_grey) if channels < 3 else colour)
    result = np.empty((height, width, channels), np.dtype(f"uint{depth}") if depth else pixels.dtype)
    for top in range(0, height, BAND_ROWS):
        band = np.concatenate([each.rows(top, min(top + BAND_ROWS, height)) for each in planes])
        result[top : top + BAND_ROWS] = np.rint(band.clip(0, 1) * np.iinfo(result.dtype).max).transpose(1, 2, 0)
    return DecodedImage(result, image.profile)


def as_rgb(planes: np.ndarray) -> np.ndarray:
    return planes if len(planes) == 3 else planes.repeat(3, axis=0)


def as_grey(rgb: np.ndarray) -> np.ndarray:
    return mixed(TO_YUV[:1], rgb)


def with_chroma(luma: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    return mixed(FROM_YUV, np.concatenate([luma, mixed(TO_YUV[1:], rgb)])).clip(0, 1)


def is_local(graph: Graph) -> bool:
    """Whether each output pixel depends on its neighbourhood alone, and not on where the tile lies."""
    return all(map(is_local_op, (node.op for node in graph.needed_for([graph.value(graph.outputs[0])]).nodes)))


def is_local_op(op: Op) -> bool:
    match op:
        case TransposedConvolution():
            return all(
                min(trim) >= reach - step for trim, reach, step in zip(op.trim, op.reach, op.stride, strict=True)
            )
        case Convolution():
            return max(op.stride) == 1 and not any(map(any, op.padding))
        case Pad():
            return max(map(max, op.amounts)) <= 0
    return isinstance(op, Activation | Clip | Elementwise | CropLike | Identity | PReLU | Reshape)
