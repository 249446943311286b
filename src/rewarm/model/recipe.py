"""How a model is trained and tested."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from rewarm.model.graph import Graph
from rewarm.model.optimizers import Update
from rewarm.model.record import record
from rewarm.model.schedules import Fixed, Schedule
from rewarm.model.sources.base import Source


class Scoring:
    """How a test's outputs become numbers. `rewarm.training.evaluation.scores` has one scorer for each kind."""


@record("mean_outputs")
class MeanOutputs(Scoring):
    """Each output, averaged over the batches."""


MEAN_OUTPUTS = MeanOutputs()
NO_MOMENTUM = Fixed(0.0)


@record("test")
class Test:
    """Run `graph` on `batches` batches (0: one pass over the data), always from the first sample."""

    graph: Graph
    sources: tuple[Source, ...]
    batches: int = 0
    scoring: Scoring = MEAN_OUTPUTS


@record("goal")
class Goal:
    """The score of the first test that picks the best snapshot.

    Whenever a test scores worse than the one before, the rate is multiplied by `rate_on_setback`.
    """

    metric: str
    higher_is_better: bool
    rate_on_setback: float = 1.0


def due(step: int, interval: int) -> bool:
    """An interval of 0 means never."""
    return interval > 0 and step % interval == 0


@record("stage")
class Stage:
    """`steps` updates of the `trained` parameters, each on the mean gradient of `parts` batches.

    `parts` is gradient accumulation: Caffe's iter_size and Darknet's subdivisions.
    A step's loss is the mean over those batches too. The intervals count steps; 0 means never, though
    a stage always ends with its tests and a run with a snapshot. Without a `goal` the best snapshot is
    the one with the highest output named like an accuracy, or else the lowest loss. With
    `snapshot_kept_every`, snapshots at other steps are deleted once two newer ones exist.
    """

    name: str
    graph: Graph
    sources: tuple[Source, ...]
    trained: tuple[str, ...]
    update: Update
    rate: Schedule
    steps: int
    momentum: Schedule = NO_MOMENTUM
    parts: int = 1
    tests: tuple[Test, ...] = ()
    test_every: int = 0
    test_at_start: bool = False
    report_every: int = 0
    snapshot_every: int = 0
    snapshot_kept_every: int = 0
    goal: Goal | None = None


@record("recipe")
class Recipe:
    """`folder` and `seed` are the definition's own choices, and `prefers_gpu` is never an order."""

    stages: tuple[Stage, ...]
    folder: str = ""
    seed: int | None = None
    prefers_gpu: bool = False

    def sources(self) -> Iterator[Source]:
        for stage in self.stages:
            yield from stage.sources
            yield from (source for test in stage.tests for source in test.sources)

    def with_sources(self, change: Callable[[Source], Source]) -> "Recipe":
        def changed(part: Any) -> Any:
            return replace(part, sources=tuple(map(change, part.sources)))

        stages = (replace(changed(stage), tests=tuple(map(changed, stage.tests))) for stage in self.stages)
        return replace(self, stages=tuple(stages))


@record("progress")
class Progress:
    """Where a run stands. Batch n is a function of (seed, n), so this is the data position too.

    `step` counts the updates made in stage number `stage`, and `samples` the samples that they saw.
    `seed` is None when the file that was resumed has none.
    """

    stage: int = 0
    step: int = 0
    samples: int = 0
    seed: int | None = None
    best_score: float | None = None
    last_score: float | None = None
    rate_scale: float = 1.0
