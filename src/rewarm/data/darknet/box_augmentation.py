"""Make a detector's training samples: jitter, zoom, flip, colours, mosaic and mixup."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from rewarm.data.darknet.color_jitter import recoloured
from rewarm.model.boxes import centred, corners
from rewarm.model.sources.images import BoxedImages

Sample = tuple[np.ndarray, np.ndarray]  # C x H x W pixels, and rows of (x, y, w, h, class)
Labelled = tuple[Image.Image, np.ndarray]

_SMALLEST_TILE = 0.2
_SMALLEST_WINDOW = 0.1


class BoxAugmenter:
    """A window is (x0, y0, x1, y1) in normalised coordinates, and may reach past its edges."""

    def __init__(self, source: BoxedImages, height: int, width: int, random: np.random.Generator) -> None:
        self.source, self.height, self.width, self.random = source, height, width, random

    def single(self, labelled: Labelled) -> Sample:
        return self.view(labelled, self.window(labelled[0]), self.height, self.width)

    def blend(self, pair: Sequence[Labelled]) -> Sample:
        (first, first_rows), (second, second_rows) = map(self.single, pair)
        return (first + second) / 2, np.concatenate([first_rows, second_rows])

    def mosaic(self, four: Sequence[Labelled]) -> Sample:
        """Each tile shows, at the usual scale, the corner of its image that touches the meeting point."""
        whole = np.array([self.width, self.height])
        cut = np.clip(np.rint(self.random.uniform(_SMALLEST_TILE, 1 - _SMALLEST_TILE, 2) * whole), 1, whole - 1)
        pixels, rows = np.empty((self.source.size[0], self.height, self.width), np.float32), []
        for labelled, far in zip(four, np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool), strict=True):
            start, size = np.where(far, cut, 0).astype(int), np.where(far, whole - cut, cut).astype(int)
            window = self.window(labelled[0])
            span = (window[2:] - window[:2]) * size / whole
            low = np.where(far, np.maximum(window[:2], 0), np.minimum(window[2:], 1) - span)
            tile, found = self.view(labelled, np.concatenate([low, low + span]), size[1], size[0])
            pixels[:, start[1] : start[1] + size[1], start[0] : start[0] + size[0]] = tile
            found[:, :4] *= np.tile(size / whole, 2)
            found[:, :2] += start / whole
            rows.append(found)
        return pixels, np.concatenate(rows)

    def window(self, image: Image.Image) -> np.ndarray:
        source = self.source
        insets = self.random.uniform(-source.jitter, source.jitter, 4)
        # A zoom below 1 only ever shrinks the image.
        most = max(source.zoom, 1 / source.zoom)
        zoom_insets = self.random.uniform((1 - most) / 2, (1 - 1 / most) / 2 if source.zoom > 1 else 0, 2)
        insets += np.tile(zoom_insets, 2)
        if source.letterbox:
            wider = image.width * self.height / (image.height * self.width)
            insets -= np.tile([max(1 / wider, 1) - 1, max(wider, 1) - 1], 2) / 2
        window = np.concatenate([insets[:2], 1 - insets[2:]])
        shown = np.minimum(window[2:], 1) - np.maximum(window[:2], 0)
        return window if shown.min() > _SMALLEST_WINDOW else np.array([0.0, 0, 1, 1])

    def view(self, labelled: Labelled, window: np.ndarray, height: int, width: int) -> Sample:
        image, rows = labelled
        shown, window = _shown(image, window, height, width, self.source.letterbox)
        boxes = ((corners(rows).clip(0, 1) - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1)
        moved = np.concatenate([centred(boxes), rows[:, 4:]], 1)
        if self.source.appearance.flip and self.random.random() < 0.5:
            shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            moved[:, 0] = 1 - moved[:, 0]
        visible = (moved[:, 2] * width >= 1) & (moved[:, 3] * height >= 1)
        return recoloured(shown, self.source.appearance, self.random), moved[visible]


def _shown(
    image: Image.Image, window: np.ndarray, height: int, width: int, grey: bool
) -> tuple[Image.Image, np.ndarray]:
    """Return the window's content at this size, and the window as rounding to whole pixels left it.

    What lies outside the image is grey, as letterboxing makes it when predicting, or the image's mean colour.
    """
    size = np.array([width, height])
    scale = size / (window[2:] - window[:2])
    origin = np.rint(window[:2] * scale)
    scale = np.maximum(np.rint(scale), 1)
    start, stop = np.clip(-origin, 0, size).astype(int), np.clip(scale - origin, 0, size).astype(int)
    exact = np.concatenate([origin, origin + size]) / np.tile(scale, 2)
    filling = (128,) * len(image.getbands())
    if (stop <= start).any():
        return Image.new(image.mode, (width, height), filling), exact
    box = np.concatenate([origin + start, origin + stop]) / np.tile(scale, 2) * np.tile(image.size, 2)
    # Reducing by whole factors first is several times faster on large photographs.
    part = image.resize(tuple((stop - start).tolist()), Image.Resampling.BILINEAR, tuple(box.tolist()), 1.0)
    if part.size == (width, height):
        return part, exact
    coarse = image.resize([math.isqrt(each) for each in image.size], Image.Resampling.NEAREST)
    canvas = Image.new(image.mode, (width, height), filling if grey else coarse.reduce(coarse.size).getpixel((0, 0)))
    canvas.paste(part, tuple(start.tolist()))
    return canvas, exact
