"""Denoise and enlarge images as waifu2x does."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real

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
from rewarm.model.tasks.upscaling import (
    LUMA,
    ImageTranslation,
    Upscaling,
    accepted_sides,
    geometry_of,
    output_side,
    standardised,
    stated_enlargement,
)
from rewarm.tasks.bands import Bands, FittedTiling, Orientation, Tiling, bled, gathered, lanczos, mixed, nearest
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.translation import translated

DEFAULT_TILE = 256
ALPHA_TILE = 128
# For networks whose result does not depend on the tile. They are few, as each is a program to compile.
FREE_TILES = (64, 128, 192, 256)
GPU_TILES = (384, 512)
# A layer's input, its output and its kernel's scratch, with as much again left to everything else.
ROOM_FOR_LARGEST_VALUE = 6
HIDDEN_COLOUR = 0.5
RESULT_PIXELS = 4 * limits.IMAGE_PIXELS

TO_YUV = np.array([LUMA, (-0.14713, -0.28886, 0.436), (0.615, -0.51499, -0.10001)])
FROM_YUV = np.array([(1, 0, 1.13983), (1, -0.39465, -0.58060), (1, 2.03211, 0)])
# Level n averages the first n.
ORIENTATIONS = tuple(Orientation(bool(n & 4), bool(n & 2), bool(n & 1)) for n in range(8))
TTA_LEVELS = (1, 2, 4, 8)


@dataclass(frozen=True)
class Size:
    """The size wanted: a `scale`, or a `width`, a `height` or both. With none, the model's own scale."""

    scale: float | None = None
    width: int | None = None
    height: int | None = None

    def __post_init__(self) -> None:
        if self.scale is not None and not (isinstance(self.scale, Real) and 0 < self.scale < math.inf):
            raise RewarmError(f"scale is {self.scale!r:.60}. Give a positive number, such as 1.5 or 4.")
        for name, side in (("width", self.width), ("height", self.height)):
            if side is not None and not (isinstance(side, Integral) and side > 0):
                raise RewarmError(f"{name} is {side!r:.60}. Give a positive number of pixels.")
        if self.scale and (self.width or self.height):
            raise RewarmError("Both a scale and a width or height are given. Leave one out.")

    def ratio(self, image: tuple[int, ...]) -> float | None:
        """The enlargement that covers this size. `image` starts with its height and width."""
        return self.scale or max((self.height or 0) / image[0], (self.width or 0) / image[1]) or None

    def of(self, image: tuple[int, ...], own_scale: float) -> tuple[int, int]:
        ratio = min(self.ratio(image) or own_scale, RESULT_PIXELS)
        height, width = (max(int(side * ratio + 0.5), 1) for side in image[:2])
        return self.height or height, self.width or width


OWN_SIZE = Size()


@dataclass(frozen=True)
class Networks:
    """`first` make the first pass, and only the last of them may enlarge. `later` makes any further ones.

    `for_alpha` enlarges opacity, which has no noise to remove. Without any network, an image is only resized.
    """

    first: Sequence[Predictor] = ()
    later: Predictor | None = None
    for_alpha: Predictor | None = None


def upscale(
    predictor: Predictor, image: ImageLike, tile: int | None = None, tta: int = 1, size: Size = OWN_SIZE
) -> np.ndarray:
    """Return H x W [x C] integers, with the channels and the depth of the image given."""
    return as_array(upscaled(open_image(image), Networks([predictor]), size, tile, tta))


def as_array(image: DecodedImage) -> np.ndarray:
    return image.pixels[..., 0] if image.pixels.shape[2] == 1 else image.pixels


def upscaled(
    image: DecodedImage,
    networks: Networks,
    size: Size = OWN_SIZE,
    tile: int | None = None,
    tta: int = 1,
    depth: int | None = None,
    ahead: int = 0,
) -> DecodedImage:
    """Enlarge until the size is covered, and shrink to it. `ahead` images of the same size are still to come."""
    shape, dtype = image.pixels.shape, np.dtype(f"uint{depth}") if depth else image.pixels.dtype
    ratio = size.ratio(shape)
    if not networks.first:
        return replace(image, pixels=gathered([lanczos(Bands.of(image.pixels), *checked(size.of(shape, 1)))], dtype))
    *denoisers, main = networks.first
    if isinstance(main.model.task, ImageTranslation):
        if tile or tta != 1:
            raise RewarmError(f"{main.model.origin.name} works on the whole image at once. Leave tile and tta out.")
        return translated(main, image, checked(size.of(shape, 1)) if ratio else None, dtype)
    stages = [*(TiledNetwork(each, tile, tta, 1) for each in denoisers), TiledNetwork(main, tile, tta, ratio)]
    later = TiledNetwork(networks.later, tile, tta, ratio) if networks.later else stages[-1]
    for_alpha = TiledNetwork(networks.for_alpha, tile, tta, ratio) if networks.for_alpha else None
    target = checked(size.of(shape, stages[-1].scale))
    passes, reached = [stages], stages[-1].scale
    while reached * shape[0] < target[0] or reached * shape[1] < target[1]:
        passes, reached = [*passes, [later]], reached * later.scale
        checked((reached * shape[0], reached * shape[1]))
    for each in passes:
        image = one_pass(image, each, for_alpha, dtype, target if each is passes[-1] else None, ahead)
    return image


def checked(size: tuple[int, int]) -> tuple[int, int]:
    if size[0] * size[1] > RESULT_PIXELS:
        raise RewarmError(
            f"That takes an image of {size[1]:,} x {size[0]:,}, past the limit of {RESULT_PIXELS:,} pixels. "
            "Ask for a smaller size."
        )
    return size


class TiledNetwork:
    """One network with its tiling. `ratio` is the enlargement wanted in the end, if any is."""

    def __init__(self, predictor: Predictor, tile: int | None = None, tta: int = 1, ratio: float | None = None) -> None:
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
        self.geometry, self.tta, self.margin = geometry, tta, geometry.margin
        self.scale = geometry.scale if geometry.scale > 1 else self.outer_scale(ratio)
        self.is_free = tile is None and not (self.task.tiles or self.task.standardise) and is_local(self.graph)
        self.is_fitted = bool(self.task.fitted_tile) and not self.is_free
        self.tile = tile or (self.task.fitted_tile if self.is_fitted else DEFAULT_TILE)
        if not self.is_fitted and (taken := self.nearest_tile(self.tile)) != self.tile:
            warn(f"{self.name} takes no tiles of {self.tile} pixels, so they are {taken}.")
            self.tile = taken

    def outer_scale(self, ratio: float | None) -> int:
        """By how much an image is enlarged before a network that keeps the size."""
        stated = stated_enlargement(self.task, self.name)
        if ratio is None or (ratio > 1 and stated > 1):
            return stated
        return 1 if ratio <= 1 else int(ratio) if ratio in range(2, 9) else 2

    def nearest_tile(self, wanted: int) -> int:
        sizes = self.task.tiles or range(max(wanted - 64, 1), max(wanted, 2 * self.margin) + 65)
        for tile in sorted(sizes, key=lambda size: abs(size - wanted)):
            if tile > 2 * self.margin and output_side(self.graph, tile) == self.geometry.side(tile):
                return tile
        raise ModelError(f"{self.name} takes no tile of about {wanted} pixels. Choose another size.")

    @functools.cached_property
    def free_tiles(self) -> list[int]:
        """Those that fit the memory there is. The smallest is tried in any case."""
        room, on_gpu = self.predictor.room()
        tiles = [tile for tile in FREE_TILES + GPU_TILES * on_gpu if tile > 2 * self.margin]

        def need(tile: int) -> int:
            return 4 * ROOM_FOR_LARGEST_VALUE * max(map(math.prod, self.graph.shapes(self.inputs(tile)).values()))

        return [tile for tile in tiles if tile == tiles[0] or need(tile) <= room]

    def tile_count(self, height: int, width: int, tile: int) -> int:
        step, factor = tile - 2 * self.margin * (not self.is_fitted), self.scale // self.geometry.scale
        return math.ceil(height * factor / step) * math.ceil(width * factor / step)

    def tile_for(self, height: int, width: int) -> int:
        tiles = self.free_tiles if self.is_free else []
        return min(tiles, key=lambda tile: self.tile_count(height, width, tile) * tile**2, default=self.tile)

    def expect(self, height: int, width: int, images: int) -> None:
        """Tell the predictor how much work lies ahead, so that it can choose its engine at the start."""
        if not self.is_fitted:
            tile = self.tile_for(height, width)
            calls = images * self.tta * self.tile_count(height, width, tile)
            self.predictor.expect(calls, self.inputs(tile), self.graph.outputs[:1])

    def warm_up(self) -> None:
        """Fitted tiles have as many sizes as images do."""
        for tile in [] if self.is_fitted else self.free_tiles if self.is_free else [self.tile]:
            self.predictor.warm_up(self.inputs(tile), self.graph.outputs[:1])

    def inputs(self, tile: int) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self.graph.inputs, (1, self.geometry.channels, tile, tile))

    def network(self, tile: np.ndarray) -> np.ndarray:
        batch = np.ascontiguousarray(tile[None])
        [name], output = self.graph.inputs, self.graph.outputs[0]
        batch = standardised(batch) if self.task.standardise else batch
        result = self.predictor.predict({name: batch}, [output], finite=True)
        return result[output].reshape(-1, *map(self.geometry.side, tile.shape[1:]))

    def colours(self, rgb: Bands, slack: int) -> Bands:
        views = [
            self.view(rgb, self.tile_for(rgb.height, rgb.width), orientation, slack)
            for orientation in ORIENTATIONS[: self.tta]
        ]
        return views[0] if len(views) == 1 else views[0].map(lambda *each: np.mean(each, axis=0), *views[1:])

    def opacity(self, alpha: Bands, slack: int) -> Bands:
        """waifu2x enlarges it as a grey image, with tiles of its own and no augmentation."""
        usual = self.is_free or self.is_fitted
        tile = self.tile_for(alpha.height, alpha.width) if usual else self.nearest_tile(ALPHA_TILE)
        return self.view(alpha.map(as_rgb), tile, ORIENTATIONS[0], slack).map(as_grey)

    def view(self, rgb: Bands, tile: int, orientation: Orientation, slack: int) -> Bands:
        """A network of one channel works on luma, and chroma is interpolated."""
        given = nearest(rgb if self.geometry.channels == 3 else rgb.map(as_grey), self.scale // self.geometry.scale)
        tiling = (
            functools.partial(FittedTiling, accepted_sides(self.graph, self.geometry)) if self.is_fitted else Tiling
        )
        made = tiling(given, self.network, self.geometry, tile, orientation, slack).bands()
        return made if self.geometry.channels == 3 else made.map(with_chroma, lanczos(rgb, made.height, made.width))


def one_pass(
    image: DecodedImage,
    stages: Sequence[TiledNetwork],
    for_alpha: TiledNetwork | None,
    dtype: np.dtype,
    size: tuple[int, int] | None,
    ahead: int,
) -> DecodedImage:
    """Run the stages in turn, and shrink the result to `size`."""
    last, pixels = stages[-1], image.pixels
    height, width = checked((pixels.shape[0] * last.scale, pixels.shape[1] * last.scale))
    size = size or (height, width)
    # Shrinking reads some rows twice.
    slack = 0 if size == (height, width) else 8 * math.ceil(height / size[0]) + 4
    colour = Bands.of(pixels[..., : 1 if pixels.shape[2] < 3 else 3]).map(as_rgb)
    planes = []
    if image.has_alpha:
        alpha = Bands.of(pixels[..., -1:])
        if last.scale == 1:
            colour = colour.map(lambda rgb, opacity: np.where(opacity > 0, rgb, np.float32(HIDDEN_COLOUR)), alpha)
        elif pixels[..., -1].min() == np.iinfo(pixels.dtype).max:
            alpha = nearest(alpha, last.scale)
        else:
            enlarger = for_alpha if for_alpha and for_alpha.scale == last.scale else last
            colour, alpha = bled(colour, alpha, enlarger.geometry.border), enlarger.opacity(alpha, slack)
        planes.append(alpha)
    for stage in stages:
        stage.expect(colour.height, colour.width, 1 + ahead)
        colour = stage.colours(colour, slack if stage is last else 2 * last.tile)
    planes.insert(0, colour.map(as_grey) if pixels.shape[2] < 3 else colour)
    return replace(image, pixels=gathered([lanczos(each, *size) for each in planes], dtype))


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
