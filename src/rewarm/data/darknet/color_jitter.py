"""Augmentation of colours, and the decoded images that it starts from."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rewarm.errors import DataError
from rewarm.files.images import open_image
from rewarm.model.sources.images import ColorJitter

_KEPT_BYTES = 2**27


class DecodedImages:
    """Keeps the first images that it decodes, so that a small set is decoded once. Safe across threads."""

    def __init__(self, paths: Sequence[Path], channels: int) -> None:
        if channels not in (1, 3, 4):
            raise DataError(f"The net takes {channels} channels, but images give 1, 3 or 4. Pass arrays as data.")
        self.paths, self.channels = paths, channels
        self.kept: dict[int, np.ndarray] = {}
        self.room = _KEPT_BYTES
        self.lock = threading.Lock()

    def pixels(self, index: int) -> np.ndarray:
        if index in self.kept:
            return self.kept[index]
        pixels = open_image(self.paths[index]).plain(self.channels)
        with self.lock:
            if pixels.nbytes <= self.room and index not in self.kept:
                self.kept[index] = pixels
                self.room -= pixels.nbytes
        return pixels

    def image(self, index: int) -> Image.Image:
        pixels = self.pixels(index)
        if self.channels == 4:  # as RGBA, Pillow would weigh the colours by alpha when it resizes
            return Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes())
        return Image.fromarray(pixels[..., 0] if self.channels == 1 else pixels)


def scale_within(limit: float, random: np.random.Generator) -> float:
    """Return a factor between 1 and `limit`, or as often its inverse."""
    factor = 1 + (limit - 1) * random.random()
    return factor if random.random() < 0.5 else 1 / factor


def recoloured(image: Image.Image, appearance: ColorJitter, random: np.random.Generator) -> np.ndarray:
    """Return C x H x W in 0..1, with the colours changed at random."""
    planes = np.stack([np.asarray(band) for band in image.split()])
    turn = appearance.hue * (2 * random.random() - 1)
    saturation, exposure = (scale_within(each, random) for each in (appearance.saturation, appearance.exposure))
    colours, alpha = planes[:3], planes[3:]
    if len(colours) == 3 and (turn or saturation != 1 or exposure != 1):
        result = shifted_hsv(colours, turn, saturation, exposure)
    else:
        result = np.minimum(colours * np.float32(exposure / 255), 1)
    if appearance.noise and random.random() < 0.5:
        result += random.standard_normal(result.shape, np.float32) * np.float32(appearance.noise / 255)
        result.clip(0, 1, out=result)
    return np.concatenate([result, alpha * np.float32(1 / 255)]) if len(alpha) else result


def shifted_hsv(planes: np.ndarray, turn: float, saturation: float, exposure: float) -> np.ndarray:
    """Turn the hue of uint8 RGB planes, and scale saturation and value, each to at most 1."""
    red, green, blue = planes.astype(np.int16)
    top = np.maximum(np.maximum(red, green), blue)
    chroma = top - np.minimum(np.minimum(red, green), blue)
    # The hue in sixths of a turn, times the chroma. Integers and no branches make this the cheap form.
    by_red = top == red
    by_green = (top == green) & ~by_red
    sixths = (green - blue) * by_red + (blue - red + 2 * chroma) * by_green
    sixths += (red - green + 4 * chroma) * ~(by_red | by_green)
    hue = np.divide(sixths, 6 * np.maximum(chroma, 1), dtype=np.float32)
    value = np.minimum(top * np.float32(exposure / 255), 1)
    depth = np.minimum(np.divide(chroma, np.maximum(top, 1), dtype=np.float32) * saturation, 1) * value
    result = np.empty(planes.shape, np.float32)
    for primary, plane in enumerate(result):
        # A channel is full within a sixth of its own hue, and least beyond two sixths.
        np.add(hue, turn - primary / 3, out=plane)
        plane -= np.rint(plane)
        np.abs(plane, out=plane)
        plane *= -6
        plane += 1
        plane.clip(-1, 0, out=plane)
        plane *= depth
        plane += value
    return result
