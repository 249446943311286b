"""Hand an estimator's stages to the common training loop, and print its progress as the original did."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewarm.engines.device import Placement
from rewarm.errors import TrainingError
from rewarm.files.paths import PathLike, existing
from rewarm.formats import dispatch
from rewarm.formats.dbn import graphs, network_of
from rewarm.formats.dbn.network import REGRESSOR, BeliefNetwork
from rewarm.formats.request import Request
from rewarm.model.model import ModelData
from rewarm.model.recipe import Stage
from rewarm.report.events import Event
from rewarm.training.folder import home_of
from rewarm.training.options import RunOptions
from rewarm.training.run import run_training

_SNAPSHOTS_PER_STAGE = 10


def fit(
    network: BeliefNetwork,
    stages: tuple[Stage, ...],
    arrays: Mapping[str, Any],
    device: str,
    seed: int,
    out: PathLike | None,
    resume: PathLike | None,
) -> tuple[BeliefNetwork, Placement]:
    folder, start = None if out is None else Path(out), None if resume is None else existing(resume)
    if start and not folder:
        folder = home_of(start)
    if folder:
        stages = tuple(replace(each, snapshot_every=math.ceil(each.steps / _SNAPSHOTS_PER_STAGE)) for each in stages)
    model = graphs.model_of(network, stages)
    if start:
        model = _resumed(model, network, start)
    listeners = [_Printer(network, arrays[graphs.DATA].shape[0])] if network.settings["verbose"] else []
    options = RunOptions(device, seed=None if start else seed, arrays=arrays, folder=folder, listeners=listeners)
    outcome = run_training(model, options)
    return replace(network, weights=outcome.model.weights), outcome.placement


def _resumed(model: ModelData, network: BeliefNetwork, path: Path) -> ModelData:
    """Go on under the estimator's present settings, which may ask for more epochs than the run had."""
    snapshot = dispatch.read(Request(path))
    earlier = network_of(snapshot, str(path))
    if not snapshot.progress or not snapshot.recipe:
        raise TrainingError(f"{path} is a finished model, not a run. Resume from the folder that was given as out=.")
    assert model.recipe
    names, name = [each.name for each in model.recipe.stages], snapshot.recipe.stages[snapshot.progress.stage].name
    same = {
        "estimator": earlier.kind == network.kind,
        "layer sizes": earlier.widths == network.widths,
        "activation": earlier.settings["activation_function"] == network.settings["activation_function"],
        "batch size": earlier.settings["batch_size"] == network.settings["batch_size"],
        "targets": not earlier.outputs or (earlier.outputs, earlier.classes) == (network.outputs, network.classes),
        "stages": name in names,
    }
    if differing := [what for what, holds in same.items() if not holds]:
        raise TrainingError(
            f"The run in {path} differs from this one in its {' and '.join(differing)}. "
            "Resume with the same arguments and data, or start afresh."
        )
    return replace(model, weights=snapshot.weights, progress=replace(snapshot.progress, stage=names.index(name)))


class _Printer:
    def __init__(self, network: BeliefNetwork, samples: int) -> None:
        batch = network.settings["batch_size"]
        self.epoch = math.ceil(samples / batch)
        # A step's loss is divided by a whole batch, and a squared error is halved.
        self.scale = self.epoch * batch / samples * (2 if network.kind == REGRESSOR else 1)
        self.placement = ""
        self.stage: Event | None = None
        self.losses: list[float] = []

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self.placement = f"{event['device']} ({event['description']}) with the {event['engine']} engine"
        elif event.kind == "stage":
            self.stage = event
            print(f"[START] {event['name']} on {self.placement}")
        elif event.kind == "warning":
            print(event["text"])
        elif event.kind == "test":
            error = event["metrics"][graphs.ERROR]
            print(f">> Epoch {event['step'] // self.epoch} finished \tRBM Reconstruction error {error:f}")
        elif event.kind == "steps" and self.stage and self.stage["name"] == graphs.FINE_TUNING:
            for step, loss in enumerate(event["losses"], event["step"] - len(event["losses"]) + 1):
                self.losses.append(loss)
                if step % self.epoch == 0:
                    mean, self.losses = self.scale * sum(self.losses) / len(self.losses), []
                    print(f">> Epoch {step // self.epoch} finished \tANN training loss {mean:f}")
