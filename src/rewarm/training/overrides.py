"""Apply the caller's epochs, batch and rate to a recipe, for the readers that leave them to it."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rewarm.data.loader import Opening, open_sources
from rewarm.errors import TrainingError
from rewarm.formats.request import Overrides
from rewarm.model.model import ModelData
from rewarm.model.recipe import Stage
from rewarm.model.schedules import Rescaled, base_rate

# The graphs of the others hold the batch in their constants, so their readers apply it.
_ANY_BATCH = ("caffe", "mocha")
_ANY_SIZE = ("darknet", "torch7")


def overridden(model: ModelData, asked: Overrides, arrays: Mapping[str, Any] | None, native: bool) -> ModelData:
    """`native` says that the recipe is a snapshot's, which no reader has seen."""
    family, name = model.origin.family, model.origin.name
    if not (asked and model.recipe) or (family == "darknet" and not native):
        return model
    if asked.size and family not in _ANY_SIZE:
        raise TrainingError(f"The layers of {name} fix its input's size. Leave --size out, or edit its definition.")
    if native and (asked.size or (asked.batch and family not in _ANY_BATCH)):
        raise TrainingError(
            f"A snapshot of {name} keeps its {'size' if asked.size else 'batch'}. To change it, name the definition "
            "too: rewarm train DEFINITION --resume RUN."
        )
    stages = model.recipe.stages
    if asked.batch and family in _ANY_BATCH:
        stages = tuple(_with_batch(each, asked.batch) for each in stages)
    if asked.epochs:
        stages = tuple(_with_epochs(each, asked.epochs, arrays) for each in stages)
    if asked.lr:
        stages = tuple(_with_rate(each, asked.lr) for each in stages)
    made = "; ".join(f"{each.steps:,} steps from a rate of {base_rate(each.rate):g}" for each in stages)
    notes = (*model.notes, f"With {asked}, the schedule is {made}.")
    return replace(model, recipe=replace(model.recipe, stages=stages), notes=notes)


def _with_batch(stage: Stage, batch: int) -> Stage:
    sizes = {getattr(each, "batch", 0) for each in stage.sources}
    if len(sizes) != 1 or not (old := sizes.pop()):
        raise TrainingError("This net's inputs have no common batch size. Leave --batch out, and edit its data layers.")
    parts = math.gcd(stage.parts, batch)
    sources = tuple(replace(each, batch=batch // parts) for each in stage.sources)  # type: ignore[type-var]
    inputs = {
        name: (batch // parts, *shape[1:]) if shape[:1] == (old,) else shape
        for name, shape in stage.graph.inputs.items()
    }
    return replace(stage, graph=replace(stage.graph, inputs=inputs), sources=sources, parts=parts)


def _with_epochs(stage: Stage, epochs: float, arrays: Mapping[str, Any] | None) -> Stage:
    """The schedules are stretched, so that each drop comes at the same part of the run."""
    with contextlib.closing(open_sources(stage.sources, Opening(arrays=arrays))) as loader:
        if not loader.size:
            raise TrainingError("These data have no end, so they have no epochs. Give --steps.")
        steps = math.ceil(epochs * math.ceil(loader.size / (loader.batch * stage.parts)))
    if stage.steps in (0, steps):
        return replace(stage, steps=steps)
    rate, momentum = (Rescaled(each, stage.steps, steps) for each in (stage.rate, stage.momentum))
    return replace(stage, steps=steps, rate=rate, momentum=momentum)


def _with_rate(stage: Stage, rate: float) -> Stage:
    if not (base := base_rate(stage.rate)):
        raise TrainingError("The definition's learning rate is 0, so its schedule cannot be scaled. Set it there.")
    return stage if base == rate else replace(stage, rate=Rescaled(stage.rate, factor=rate / base))
