"""Draw labelled boxes on an image, in any script for which this machine has a font."""

import colorsys
import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, features

from rewarm.errors import warn
from rewarm.files.text import printable

_GOLDEN_TURN = 0.618034  # neighbouring classes get hues far apart
_LABEL_LETTERS = 60


class Mark(NamedTuple):
    """`box` is in pixels. The class `number` picks the colour."""

    box: Sequence[float]
    number: int
    label: str = ""
    score: float | None = None


def annotated(pixels: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """Return a copy of H x W x 3 pixels with boxes and labels, the first on top."""
    image = Image.fromarray(pixels)
    draw, line = ImageDraw.Draw(image), max(round(min(image.size) / 300), 1)
    for each in reversed(marks):
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(each.number * _GOLDEN_TURN % 1, 0.65, 1))
        x0, y0, x1, y1 = np.clip(each.box, 0, np.tile(image.size, 2) - 1).tolist()
        draw.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour, width=line)
        if not each.label:
            continue
        label = unicodedata.normalize("NFC", printable(each.label)[:_LABEL_LETTERS])
        file = _font_file(label)
        text = (str(each.number) if file is None else label) + ("" if each.score is None else f" {each.score:.2f}")
        font = _font(file or "", 8 + 3 * line)
        width, height = (extent + 2 * line for extent in font.getbbox(text)[2:])
        left, top = max(min(x0, image.width - width), 0), max(y0 - height, 0)
        draw.rectangle((left, top, left + width, top + height), fill=colour)
        draw.text((left + line, top), text, "black", font)
    return np.asarray(image)


@functools.lru_cache(maxsize=16)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.truetype(file, size) if file else ImageFont.load_default(size)


@functools.lru_cache(maxsize=2**14)
def _font_file(label: str) -> str | None:
    """Return a font that has all the letters, "" for Pillow's own, or None."""
    if label.isascii():
        return ""
    file = next((each for each in _font_files() if _has_letters(each, label + "0.")), None)
    if file is None:
        warn(
            f"No font on this machine has the letters of {label!r}, so its class number is drawn instead. "
            "Install one that does, such as Noto Sans (Debian's fonts-noto)."
        )
    elif _needs_shaping(label) and not features.check("raqm"):
        warn(f"The letters of {label!r} are drawn unjoined and left to right, as Pillow lacks FriBiDi. Install it.")
    return file


@functools.cache
def _font_files() -> list[str]:
    """Matplotlib brings DejaVu Sans, which covers Europe's scripts. Of the machine's, plain ones come first."""
    from matplotlib import font_manager, get_data_path

    def rank(file: str) -> tuple[bool, bool, int, str]:
        name = file.lower()
        return any(word in name for word in ("bold", "italic", "oblique")), "sans" not in name, len(name), name

    installed = (each for each in font_manager.findSystemFonts() if "lastresort" not in each.lower())
    return [f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", *sorted(installed, key=rank)]


def _has_letters(file: str, text: str) -> bool:
    from matplotlib.ft2font import FT2Font

    try:
        face = FT2Font(file)
        return all(face.get_char_index(ord(each)) for each in text) and bool(_font(file, 11))
    except (OSError, RuntimeError):  # damaged, or a bitmap of one size
        return False


def _needs_shaping(label: str) -> bool:
    return any(unicodedata.bidirectional(each) in ("R", "AL") or unicodedata.category(each) == "Mc" for each in label)
