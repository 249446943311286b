"""How a parameter without stored values starts. Readers turn fan-in rules into plain ranges."""

import math

import numpy as np

from rewarm.errors import ModelError
from rewarm.model.record import Shape, Table, record

DRAWS = 0.9  # places drawn for each weight, with replacement


class Filler:
    """The generator's type is quoted, since naming it loads NumPy's whole random package at every launch."""

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        raise NotImplementedError


@record("constant_filler")
class ConstantFiller(Filler):
    value: float = 0.0

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@record("table_filler")
class TableFiller(Filler):
    table: Table

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        return self.table.array.reshape(shape).copy()


@record("unknown_filler")
class UnknownFiller(Filler):
    """One that rewarm lacks, which matters only if there are no stored values."""

    refusal: str

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        raise ModelError(self.refusal)


@record("uniform_filler")
class UniformFiller(Filler):
    low: float
    high: float

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        return np.asarray(self.low + (self.high - self.low) * random.random(shape, np.float32))


@record("gaussian_filler")
class GaussianFiller(Filler):
    """Normal values, of which a random share `density` is kept and the rest are zero."""

    deviation: float
    mean: float = 0.0
    density: float = 1.0

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        values = np.asarray(random.standard_normal(shape, np.float32))
        values *= self.deviation
        values += self.mean
        if self.density < 1:
            values *= random.random(shape) < self.density
        return values


@record("orthogonal_filler")
class OrthogonalFiller(Filler):
    """`gain` times a matrix with orthonormal rows or columns, whose rows lie along the last axis."""

    gain: float = 1.0

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        matrix = random.standard_normal(shape, np.float32).reshape(-1, shape[-1])
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return (self.gain * (left @ right)).reshape(shape)


@record("pattern_filler")
class PatternFiller(Filler):
    """Sparse filters of -1 and 1. With `identity`, the first of them copy the channels.

    They follow from `seed` and not from the run's, so that the losses of different runs compare.
    """

    seed: int = 0
    identity: bool = True

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        own, count = np.random.default_rng(self.seed), math.prod(shape)
        places = own.integers(count, size=int(DRAWS * count))
        values = np.zeros(count, np.float32)
        values[places] = own.choice([-1.0, 1.0], places.size)
        filters = values.reshape(shape)
        for channel in range(shape[1] if self.identity else 0):
            filters[channel] = 0
            filters[channel, channel, shape[2] // 2, shape[3] // 2] = 1
        return filters


@record("bilinear_filler")
class BilinearFiller(Filler):
    """Every plane of the last two axes is the window with which a transposed convolution interpolates.

    The window is centred for a factor f when its size is 2 * f - f % 2.
    """

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        rows, columns = map(_tent, (1, 1, *shape)[-2:])
        return (np.ones(shape) * np.outer(rows, columns).reshape(shape[-2:])).astype(np.float32)


def _tent(size: int) -> np.ndarray:
    factor = math.ceil(size / 2)
    return 1 - np.abs(np.arange(size) - (2 * factor - 1 - factor % 2) / 2) / factor


@record("simplex_filler")
class SimplexFiller(Filler):
    """Uniform positive values, scaled so that each row along axis 0 sums to one."""

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        rows = 1 - random.random(shape or (1,), np.float32)
        return (rows / rows.sum(tuple(range(1, rows.ndim)), keepdims=True)).reshape(shape)
