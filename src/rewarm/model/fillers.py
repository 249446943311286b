"""How a parameter without stored values starts. Readers turn fan-in rules into plain ranges."""

import numpy as np

from rewarm.model.record import Shape, record


class Filler:
    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        raise NotImplementedError


@record("constant_filler")
class ConstantFiller(Filler):
    value: float = 0.0

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        return np.full(shape, self.value, np.float32)


@record("uniform_filler")
class UniformFiller(Filler):
    low: float
    high: float

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        return np.asarray(self.low + (self.high - self.low) * random.random(shape, np.float32))


@record("gaussian_filler")
class GaussianFiller(Filler):
    """Normal values, of which a random share `density` is kept and the rest are zero."""

    deviation: float
    mean: float = 0.0
    density: float = 1.0

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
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

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        matrix = random.standard_normal(shape, np.float32).reshape(-1, shape[-1])
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        return (self.gain * (left @ right)).reshape(shape)
