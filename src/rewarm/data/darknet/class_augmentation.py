"""Make a classifier's training samples: scale, stretch, turn, crop, flip, colours, and mixes of samples."""

import math

import numpy as np
from PIL import Image

from rewarm.data.darknet.color_jitter import recoloured, scale_within
from rewarm.model.sources.images import ClassedImages

_TILES = (0.2, 0.8)
_PATCHES = (0.3, 0.8)


def augmented(image: Image.Image, source: ClassedImages, random: np.random.Generator) -> np.ndarray:
    _, height, width = source.size
    low, high = source.crop_range or (max(height, width),) * 2
    aspect = scale_within(source.aspect, random)
    scale = random.integers(low, high + 1) / min(image.height, image.width * aspect)
    steps = np.array([1 / (scale * aspect), 1 / scale])  # source pixels for each of ours
    spare = np.maximum(image.size - steps * (width, height), 0) / 2
    centre = np.array(image.size) / 2 + random.uniform(-spare, spare)
    angle = math.radians(source.angle * (2 * random.random() - 1))
    if source.appearance.flip and random.random() < 0.5:
        steps[0] *= -1
    matrix = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * steps
    affine = np.column_stack([matrix, centre - matrix @ (width / 2, height / 2)])
    crop = image.transform((width, height), Image.Transform.AFFINE, affine.ravel().tolist(), Image.Resampling.BILINEAR)
    return recoloured(crop, source.appearance, random)


def mixed(data: np.ndarray, truth: np.ndarray, kind: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Mix each sample with those after it in the batch. The targets count by the area that they cover."""
    if kind == "mixup":
        return (data + np.roll(data, -1, 0)) / 2, (truth + np.roll(truth, -1, 0)) / 2
    count, _, height, width = data.shape
    pixels, shares = data.copy(), truth.copy()
    for sample in range(count):
        for step, (rows, columns) in enumerate(_patches(kind, height, width, random), 1):
            other = (sample + step) % count
            pixels[sample, :, rows, columns] = patch = data[other, :, rows, columns]
            shares[sample] += (truth[other] - truth[sample]) * patch[0].size / (height * width)
    return pixels, shares


def _patches(kind: str, height: int, width: int, random: np.random.Generator) -> list[tuple[slice, slice]]:
    rows, columns = (
        int(side * random.uniform(*(_TILES if kind == "mosaic" else _PATCHES))) for side in (height, width)
    )
    if kind == "mosaic":
        top, bottom, left, right = slice(rows), slice(rows, None), slice(columns), slice(columns, None)
        return [(top, right), (bottom, left), (bottom, right)]
    row, column = random.integers(height - rows + 1), random.integers(width - columns + 1)
    return [(slice(row, row + rows), slice(column, column + columns))]
