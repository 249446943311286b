"""`detector train | map` and `classifier train | valid`."""

import contextlib
import glob
import itertools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.api.training import prepare_training
from rewarm.cli.darknet.arguments import Arguments
from rewarm.cli.output import say
from rewarm.errors import RewarmError, TrainingError
from rewarm.formats import darknet, folders, native
from rewarm.model.model import ModelData
from rewarm.report.console import console
from rewarm.report.events import Event
from rewarm.training.options import RunOptions
from rewarm.training.run import recipe_of, run_training


class WeightsFiles:
    """Keeps NAME_last, NAME_best, NAME_final and numbered .weights files beside a run's own snapshots."""

    def __init__(self, model: ModelData) -> None:
        self.name, self.stage = model.origin.name, recipe_of(model).stages[0]
        self.folder = Path()

    def hear(self, event: Event) -> None:
        if event.kind == "start":
            self.folder = Path(event["folder"])

    def write(self, model: ModelData, mark: object) -> Path:
        path = self.folder / f"{self.name}_{mark}.weights"
        darknet.write(model, path)
        return path

    def on_snapshot(self, model: ModelData) -> None:
        self.write(model, "last")
        step = model.step
        if step and self.stage.snapshot_kept_every and step % self.stage.snapshot_kept_every == 0:
            self.write(model, step)

    def on_best(self, model: ModelData) -> None:
        self.write(model, "best")


def train(arguments: Arguments) -> None:
    arguments.expect("DATA CFG [WEIGHTS]", "map topk clear seed")
    model, options = _starting_point(arguments)
    files = WeightsFiles(model)
    if not files.stage.tests and _asks_for_tests(arguments):
        raise TrainingError(
            f"{arguments.path(0)} has no `valid` list that exists, so there is nothing to score. Add one."
        )
    with console() as listener:
        options = replace(
            options,
            device=arguments.device(several=True),
            engine=arguments.engine,
            seed=arguments.whole("seed", least=0) if "seed" in arguments else None,
            listeners=[files.hear, listener],
            on_snapshot=files.on_snapshot,
            on_best=files.on_best,
        )
        outcome = run_training(model, options)
    say(f"The final weights are in {files.write(outcome.model, 'final')}")


def _asks_for_tests(arguments: Arguments) -> bool:
    return "map" in arguments or "topk" in arguments


def _starting_point(arguments: Arguments) -> tuple[ModelData, RunOptions]:
    """As in Darknet, whole weights go on from their count of samples unless -clear is given."""
    definition, weights = arguments.path(1), arguments.path(2) if arguments.words[2:] else None
    settings = {} if _asks_for_tests(arguments) else {"test_every": 0}
    given: dict[str, Any] = {"data": arguments.path(0), "settings": settings}
    model, options = prepare_training(definition, weights=weights, **given)
    has_every_weight = not model.unmatched and model.weights.keys() >= model.graph.parameters.keys()
    if weights and has_every_weight and "clear" not in arguments:
        resumed, resuming = prepare_training(definition, resume=weights, **given)
        step, steps = resumed.step, recipe_of(model).stages[0].steps
        if step and step >= steps:
            raise TrainingError(
                f"{weights} has made {step:,} steps already, and max_batches is {steps:,}, so nothing is left to do. "
                "Add -clear to start a new run from these weights, or raise max_batches."
            )
        if resumed.slots:
            return resumed, resuming
        if step and (snapshot := _snapshot_beside(weights, resumed, step)):
            return prepare_training(definition, resume=snapshot, **given)
        if step:
            model, options = resumed, resuming
    assert options.folder
    return model, replace(options, folder=_without_weights(options.folder, model.origin.name))


def _snapshot_beside(weights: Path, model: ModelData, step: int) -> Path | None:
    """Return the native snapshot that these weights were written with, from which a run continues exactly."""
    path = weights.parent / folders.snapshot_name(step)
    with contextlib.suppress(RewarmError):
        if path.exists():
            held = native.read(path).weights
            return path if all(np.array_equal(held.get(key, ()), each) for key, each in model.weights.items()) else None
    return None


def _without_weights(folder: Path, name: str) -> Path:
    """Darknet's own runs leave no snapshots that would keep a new run out of their folder."""
    siblings = itertools.chain([folder], (folder.with_name(f"{folder.name}-{each}") for each in itertools.count(2)))
    return next(each for each in siblings if not any(each.glob(f"{glob.escape(name)}_*.weights")))
