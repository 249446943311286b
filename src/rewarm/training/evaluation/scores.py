"""Turn a test's outputs into metrics."""

import functools
from typing import Any

import numpy as np

from rewarm.data.loader import Batch
from rewarm.discovery import import_all
from rewarm.errors import DataError
from rewarm.model.model import ModelData
from rewarm.model.recipe import Goal, MeanOutputs, Scoring

Metrics = dict[str, Any]  # floats, or arrays for outputs of several values


class Scorer:
    def add(self, batch: Batch, outputs: dict[str, np.ndarray], count: int) -> None:
        """Take one batch, of which only the first `count` samples are new: the last one may wrap around."""
        raise NotImplementedError

    def result(self) -> Metrics:
        raise NotImplementedError


@functools.singledispatch
def scorer(scoring: Scoring, model: ModelData) -> Scorer:
    """Modules in `rewarm.training.evaluation.scorers` register one for each kind."""
    raise NotImplementedError(type(scoring))


def scorer_for(scoring: Scoring, model: ModelData) -> Scorer:
    import_all("rewarm.training.evaluation.scorers")
    return scorer(scoring, model)


class MeanScorer(Scorer):
    def __init__(self, scoring: MeanOutputs, model: ModelData) -> None:
        self.sums: dict[str, np.ndarray] = {}
        self.count = 0

    def add(self, batch: Batch, outputs: dict[str, np.ndarray], count: int) -> None:
        self.count += count
        for name, output in outputs.items():
            if name in self.sums and self.sums[name].shape != output.shape:
                raise DataError(
                    f"The output {name!r} changes its shape from batch to batch, so it has no mean. "
                    "Give batches of one shape, or take it out of the test net."
                )
            self.sums[name] = self.sums.get(name, 0.0) + output.astype(np.float64) * count

    def result(self) -> Metrics:
        means = {name: np.asarray(total / self.count) for name, total in self.sums.items()}
        return {name: mean.item() if mean.size == 1 else mean for name, mean in means.items()}


scorer.register(MeanOutputs, MeanScorer)


def likely_goal(metrics: Metrics) -> Goal | None:
    numbers = [name for name, value in metrics.items() if isinstance(value, float)]
    for words, higher_is_better in ((("acc", "top"), True), (("loss", "error"), False)):
        # The last one, since auxiliary heads come first; but top-1 before top-5.
        matches = [name for name in numbers if any(word in name.lower() for word in words)]
        if matches:
            return Goal(max(reversed(matches), key=lambda name: not name.endswith("5")), higher_is_better)
    return None
