"""Match stored arrays to a model's parameters, and take up a run where its snapshot left it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.errors import FormatError, ModelError, warn
from rewarm.formats.mocha.network import SharedParameters
from rewarm.formats.mocha.stored import SEPARATOR, ParameterFile
from rewarm.formats.mocha.topology import MochaLayer
from rewarm.model.model import ModelData, slot_name
from rewarm.model.optimizers import Adam
from rewarm.model.recipe import Progress, Stage
from rewarm.model.record import Shape
from rewarm.model.schedules import Fixed

_MOMENTS = {"mean": "grad_1st_moment_est", "squares": "grad_2nd_moment_est"}


def alike(first: Shape, second: Shape) -> bool:
    """Compare as Mocha does, without leading and trailing axes of size 1."""
    one, other = (np.trim_zeros([size - 1 for size in shape]) for shape in (first, second))
    return bool(one == other)


def with_weights(
    model: ModelData, shared: SharedParameters, layers: Sequence[MochaLayer], stored: ParameterFile, lenient: bool
) -> ModelData:
    parameters = model.parameters()
    weights: dict[str, np.ndarray] = {}
    placed = set()
    for layer in {each.name: each for each in layers if each.roles}.values():
        for role in layer.roles:
            key, array = shared.key(layer, role), stored.array(layer.name, role)
            if key not in parameters:
                placed.add(id(array))  # its layer is in another of the script's nets
            elif array is None:
                if role == "bias" and layer.name in stored.layers:
                    warn(f"{stored.path} has no bias for layer {layer.name!r}, so it has its initial value.")
            elif alike(array.shape, parameters[key].shape):
                weights.setdefault(key, array.reshape(parameters[key].shape))
                placed.add(id(array))
            elif not lenient:
                raise ModelError(
                    f"{stored.path}: the {role} of layer {layer.name!r} has the size {array.shape[::-1]}, but "
                    f"{layer.place} needs {parameters[key].shape[::-1]}. Check that the script, its data's shape and "
                    "this file belong together. To train such layers afresh, pass the file as weights to `train`."
                )
    unmatched = (name for name, arrays in stored.layers.items() if not placed.issuperset(map(id, arrays.values())))
    return replace(model, weights=weights, unmatched=tuple(unmatched))


def resumed(
    model: ModelData, shared: SharedParameters, nets: Sequence[Sequence[MochaLayer]], stored: ParameterFile
) -> ModelData:
    """`nets` has the layers of each stage."""
    assert model.recipe
    step = stored.number("iteration", "iter")
    if step is None or step < 0:
        raise FormatError(
            f"{stored.path} holds parameters (as in conv1{SEPARATOR}filter) but no solver state. "
            "Resume from a snapshot-NNNNNN.jld, or pass this file as weights to start a new run from it."
        )
    stages = list(model.recipe.stages)
    index = _stage_index(stages, nets, stored, int(step))
    stage = stages[index]
    if stage.goal and (rate := stored.number("learning_rate")):
        stages[index] = replace(stage, rate=Fixed(rate))
    trained = [[shared.key(layer, role) for role in layer.roles] for layer in nets[index] if layer.roles]
    slots = _adam_slots(stage, [keys for keys in trained if keys[0] in stage.trained], stored)
    lacks = "the position in the data" if slots else "the solver's history or the position in the data"
    note = f"{stored.path.name} does not hold {lacks}. rewarm's own snapshots do, and resume exactly."
    batch = next(iter(stage.graph.inputs.values()))[0]
    return replace(
        model,
        recipe=replace(model.recipe, stages=tuple(stages)),
        progress=Progress(index, int(step), int(step) * batch),
        slots=slots,
        notes=(*model.notes, note),
    )


def _stage_index(
    stages: Sequence[Stage], nets: Sequence[Sequence[MochaLayer]], stored: ParameterFile, step: int
) -> int:
    """A snapshot holds the layers of one net, which tells the stage that wrote it."""
    names = [{layer.name for layer in layers if layer.roles} for layers in nets]
    covered = [at for at, each in enumerate(names) if each <= stored.layers.keys()]
    if not covered:
        lacking = min((each - stored.layers.keys() for each in names), key=len)
        raise ModelError(
            f"{stored.path} has no parameters for {', '.join(map(repr, sorted(lacking)))}; it holds "
            f"{', '.join(map(repr, sorted(stored.layers)))}. Restore the names, or start a new run with it as weights."
        )
    return max(covered, key=lambda at: (len(names[at]), step <= stages[at].steps))


def _adam_slots(stage: Stage, keys: Sequence[Sequence[str]], stored: ParameterFile) -> dict[str, np.ndarray]:
    """Adam's moments have no names: they follow the order in which Mocha runs the trained layers."""
    slots = {}
    for slot, name in _MOMENTS.items() if isinstance(stage.update.rule, Adam) else ():
        groups: Any = stored.solver.get(name)
        if not isinstance(groups, list) or len(groups) != len(keys):
            return {}
        for layer_keys, arrays in zip(keys, groups, strict=True):
            if not isinstance(arrays, list) or len(arrays) != len(layer_keys):
                return {}
            for key, array in zip(layer_keys, arrays, strict=True):
                shape = stage.graph.parameters[key].shape
                if not isinstance(array, np.ndarray) or not alike(array.shape, shape):
                    return {}
                slots[slot_name(slot, key)] = array.reshape(shape)
    return slots
