"""`detector train | map` and `classifier train | valid`."""

import contextlib
import glob
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.api.preparation import prepare_training
from rewarm.cli.darknet.arguments import Arguments
from rewarm.cli.darknet.scoring import map_settings
from rewarm.cli.output import say
from rewarm.errors import RewarmError, TrainingError, warn
from rewarm.files.atomic import set_aside
from rewarm.formats import darknet, folders, native
from rewarm.model.model import ModelData
from rewarm.model.recipe import due
from rewarm.report.console import console
from rewarm.report.events import Event
from rewarm.training.folder import alternatives, is_live
from rewarm.training.options import RunOptions
from rewarm.training.run import open_run, recipe_of

_CHART_SECONDS = 60


class WeightsFiles:
    """Keeps NAME_last, NAME_best, NAME_final and numbered .weights files beside a run's own snapshots.

    A file that was there before is kept under another name, unless its mark is in `continued`.
    """

    def __init__(self, model: ModelData) -> None:
        self.name, self.stage = model.origin.name, recipe_of(model).stages[0]
        self.folder = Path()
        self.continued: set[object] = set()

    def hear(self, event: Event) -> None:
        if event.kind in ("start", "snapshot"):
            self.folder = Path(event["folder"]) if event.kind == "start" else Path(event["path"]).parent

    def write(self, model: ModelData, mark: object) -> Path:
        path = self.folder / f"{self.name}_{mark}.weights"
        if mark not in self.continued:
            _keep(path)
            self.continued.add(mark)
        darknet.write(model, path)
        return path

    def on_snapshot(self, model: ModelData) -> None:
        self.write(model, "last")
        step = model.step
        if step and due(step, self.stage.snapshot_kept_every):
            self.write(model, step)

    def on_best(self, model: ModelData) -> None:
        self.write(model, "best")


class Chart:
    """Keeps chart.png and chart_NAME.png in the working folder. Drawing takes a hundredth of the run at most."""

    def __init__(self, files: WeightsFiles) -> None:
        self.files, self.due = files, time.monotonic() + _CHART_SECONDS

    def __call__(self, event: Event) -> None:
        started = time.monotonic()
        if event.kind == "end" or (event.kind == "steps" and started > self.due):
            from rewarm.report.page import write_chart

            try:
                write_chart(self.files.folder, Path("chart.png"), Path(f"chart_{self.files.name}.png"))
            except RewarmError as error:
                warn(f"{error} The run goes on without its chart.")
            self.due = started + max(_CHART_SECONDS, 100 * (time.monotonic() - started))


def _keep(*paths: Path) -> None:
    for path, kept in set_aside(*paths).items():
        say(f"The earlier {path} is kept as {kept.name}.")


def train(arguments: Arguments) -> None:
    arguments.expect("DATA CFG [WEIGHTS]", "map topk clear seed mAP_epochs iou_thresh thresh points")
    model, options = _starting_point(arguments)
    files = WeightsFiles(model)
    if not files.stage.tests and _asks_for_tests(arguments):
        raise TrainingError(
            f"{arguments.path(0)} has no `valid` list that exists, so there is nothing to score. Add one."
        )
    if model.step and options.folder and _lies_in(arguments.path(2), options.folder):
        is_last = arguments.path(2).name == f"{files.name}_last.weights"
        if not _make_way(options.folder, model) and is_last:
            files.continued = {"last", "best"}
    with console() as listener:
        options = replace(
            options,
            device=arguments.device(several=True),
            engine=arguments.engine,
            seed=arguments.whole("seed", least=0) if "seed" in arguments else None,
            listeners=[files.hear, listener, Chart(files)],
            on_snapshot=files.on_snapshot,
            on_best=files.on_best,
        )
        opening = open_run(model, options)
        del model  # the run frees its arrays as the device takes them
        with opening as run:
            outcome = run.complete()
    say(f"The final weights are in {files.write(outcome.model, 'final')}")


def _asks_for_tests(arguments: Arguments) -> bool:
    return "map" in arguments or "topk" in arguments


def _starting_point(arguments: Arguments) -> tuple[ModelData, RunOptions]:
    """As in Darknet, whole weights go on from their count of samples unless -clear is given."""
    definition, weights = arguments.path(1), arguments.path(2) if arguments.words[2:] else None
    # As in Darknet, the cfg is taken as it stands.
    settings = {"derive": 0, **map_settings(arguments), **({} if _asks_for_tests(arguments) else {"test_every": 0})}
    if "mAP_epochs" in arguments:
        settings["test_epochs"] = arguments.whole("mAP_epochs")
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
            if options.folder and _lies_in(weights, options.folder):
                return model, options
    assert options.folder
    return model, replace(options, folder=_without_weights(options.folder, model.origin.name))


def _lies_in(weights: Path, folder: Path) -> bool:
    return folder.is_dir() and weights.parent.samefile(folder)


def _make_way(folder: Path, model: ModelData) -> bool:
    """Set aside the snapshots that going on from `model` would overtake. Say whether the folder's history forks."""
    is_exact = bool(model.slots)
    later = [
        each for each in folders.native_snapshots(folder) if (folders.step_in_name(each) or 0) >= model.step + is_exact
    ]
    forks = bool(later) or not is_exact
    if forks and not is_live(folder):
        _keep(*later, folder / folders.BEST, folder / folders.LAST)
    return forks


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
    return next(each for each in alternatives(folder) if not any(each.glob(f"{glob.escape(name)}_*.weights")))
