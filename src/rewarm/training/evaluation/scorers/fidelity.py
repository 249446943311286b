"""The peak signal-to-noise ratio of images in 0..1."""

import math

from rewarm.model.tasks.upscaling import ImageFidelity
from rewarm.training.evaluation.scores import MeanScorer, Metrics, scorer

SMALLEST_ERROR = 1e-12


class FidelityScorer(MeanScorer):
    """PSNR of the mean error, so that it ranks models as the error does and flat patches do not inflate it."""

    def result(self) -> Metrics:
        means = super().result()
        return {"psnr": -10 * math.log10(max(means["mse"], SMALLEST_ERROR)), **means}


scorer.register(ImageFidelity, FidelityScorer)
