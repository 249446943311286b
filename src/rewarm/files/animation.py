"""Images with several frames: animated GIF, WebP and PNG, and TIFF with several pages."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from rewarm import limits
from rewarm.errors import DataError
from rewarm.files.atomic import replacing
from rewarm.files.images import DAMAGE, DecodedImage, open_header, open_image

KINDS = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG", ".apng": "PNG", ".tif": "TIFF", ".tiff": "TIFF"}

_FORMATS = tuple(dict.fromkeys(KINDS.values()))
_USUAL_MILLISECONDS = 100  # what browsers give a frame that states no time
_DAMAGE = (*DAMAGE, IndexError, TypeError)


@dataclass(frozen=True)
class TimedImage:
    """A frame that appears `time` seconds after the start, for `duration` seconds."""

    image: DecodedImage
    time: Fraction
    duration: Fraction


def is_animation(path: Path) -> bool:
    """A file that cannot be opened is none: reading it as an image says what is wrong."""
    if path.is_file():
        with contextlib.suppress(*_DAMAGE), open_header(path) as image:
            return image.format in _FORMATS and bool(getattr(image, "is_animated", False))
    return False


class Animation:
    """Iterating gives whole frames. `plays` is how often it runs, and 0 for ever."""

    def __init__(self, source: str) -> None:
        self.source = source
        with self._damage_reported():
            self._image: Any = Image.open(source, formats=_FORMATS)
            limits.require_within(self._image.width * self._image.height, limits.IMAGE_PIXELS, f"{source}: its size")
            self.length: int = getattr(self._image, "n_frames", 1)
            self._image.load()
        self.rate = 1 / self._duration()
        loops = self._image.info.get("loop")
        # A GIF counts the repeats, and the others count the plays.
        self.plays: int = 1 if loops is None else loops + (loops > 0 and self._image.format == "GIF")

    def __iter__(self) -> Iterator[TimedImage]:
        time, size = Fraction(0), self._image.size
        with self._damage_reported():
            for number, frame in enumerate(ImageSequence.Iterator(self._image)):
                if number == 0 and self._image.info.get("default_image"):
                    continue  # a still for viewers that cannot animate a PNG
                if frame.size != size and frame.format != "TIFF":
                    raise ValueError(f"frame {number + 1} lies outside the canvas")
                image, duration = open_image(frame.copy()), self._duration()
                yield TimedImage(image, time, duration)
                time += duration

    def close(self) -> None:
        self._image.close()

    def _duration(self) -> Fraction:
        return Fraction(round(self._image.info.get("duration", 0)) or _USUAL_MILLISECONDS, 1000)

    @contextlib.contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise DataError(f"{self.source} cannot be decoded to its end: {error}. Replace or remove it.") from error


def save_animation(path: Path, frames: Sequence[TimedImage], plays: int = 0) -> None:
    """Save by suffix, with 8 bits. A GIF counts time in hundredths of a second, and has no partial transparency."""
    kind = KINDS[path.suffix.lower()]
    step = 10 if kind == "GIF" else 1
    # Rounding the moments, and not the durations, keeps errors from adding up.
    moments = [each.time for each in frames] + [frames[-1].time + frames[-1].duration]
    durations = np.diff([round(each * 1000 / step) * step for each in moments]).clip(step).tolist()
    options: dict[str, Any] = {"duration": durations, "loop": plays, "icc_profile": frames[0].image.profile}
    transparent = any(each.image.has_alpha and each.image.pixels[..., -1].min() < 255 for each in frames)
    if kind == "GIF":
        options = {"duration": durations, "disposal": 1 + transparent}
        options |= {} if plays == 1 else {"loop": max(plays - 1, 0)}
    options |= {"dpi": frames[0].image.dpi} if frames[0].image.dpi else {}
    first, *others = (_frame(each.image, transparent, kind) for each in frames)
    with replacing(path, durable=False) as temporary:
        first.save(temporary, kind, save_all=True, append_images=others, lossless=True, **options)


def _frame(image: DecodedImage, transparent: bool, kind: str) -> Image.Image:
    pixels = image.plain(3 + transparent)
    if transparent and kind == "GIF":
        visible = pixels[..., 3:] >= 128
        pixels[..., 3] = 255
        pixels *= visible
    return Image.fromarray(pixels)
