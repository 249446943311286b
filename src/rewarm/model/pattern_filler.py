"""The fixed random filters of a local-binary-pattern loss."""

import math

import numpy as np

from rewarm.model.fillers import Filler
from rewarm.model.record import Shape, record

DRAWS = 0.9  # places drawn for each weight, with replacement


@record("pattern_filler")
class PatternFiller(Filler):
    """Sparse filters of -1 and 1. With `identity`, the first of them copy the channels.

    They follow from `seed` and not from the run's, so that the losses of different runs compare.
    """

    seed: int = 0
    identity: bool = True

    def fill(self, shape: Shape, random: np.random.Generator) -> np.ndarray:
        own, count = np.random.default_rng(self.seed), math.prod(shape)
        places = own.integers(count, size=int(DRAWS * count))
        values = np.zeros(count, np.float32)
        values[places] = own.choice([-1.0, 1.0], places.size)
        filters = values.reshape(shape)
        for channel in range(shape[1] if self.identity else 0):
            filters[channel] = 0
            filters[channel, channel, shape[2] // 2, shape[3] // 2] = 1
        return filters
