"""Fillers whose values depend on their place in the array."""

import math

import numpy as np

from rewarm.model.fillers import Filler
from rewarm.model.record import Shape, record


@record("bilinear_filler")
class BilinearFiller(Filler):
    """Every plane of the last two axes is the window with which a transposed convolution interpolates.

    The window is centred for a factor f when its size is 2 * f - f % 2.
    """

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        rows, columns = map(_tent, (1, 1, *shape)[-2:])
        return (np.ones(shape) * np.outer(rows, columns).reshape(shape[-2:])).astype(np.float32)


def _tent(size: int) -> np.ndarray:
    factor = math.ceil(size / 2)
    return 1 - np.abs(np.arange(size) - (2 * factor - 1 - factor % 2) / 2) / factor


@record("simplex_filler")
class SimplexFiller(Filler):
    """Uniform positive values, scaled so that each row along axis 0 sums to one."""

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        rows = 1 - random.random(shape or (1,), np.float32)
        return (rows / rows.sum(tuple(range(1, rows.ndim)), keepdims=True)).reshape(shape)
