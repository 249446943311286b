"""Draw detections on an image."""

import colorsys
import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from rewarm.files.text import printable
from rewarm.tasks.detect import Detection

_GOLDEN_TURN = 0.618034  # neighbouring classes get hues far apart


@functools.lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def annotated(pixels: np.ndarray, detections: Sequence[Detection]) -> np.ndarray:
    """Return a copy of H x W x 3 pixels with boxes and labels, the best on top."""
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(round(min(image.size) / 300), 1)
    font = _font(8 + 3 * line)
    for each in reversed(detections):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(each.index * _GOLDEN_TURN % 1, 0.65, 1))
        x0, y0, x1, y1 = np.clip(each.box, 0, np.tile(image.size, 2) - 1).tolist()
        draw.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=line)
        text = f"{printable(each.label):.60} {each.score:.2f}"
        width, height = (extent + 2 * line for extent in font.getbbox(text)[2:])
        left, top = max(min(x0, image.width - width), 0), max(y0 - height, 0)
        draw.rectangle((left, top, left + width, top + height), fill=colour)
        draw.text((left + line, top), text, "black", font)
    return np.asarray(image)
