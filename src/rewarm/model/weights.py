"""Match stored arrays to parameters, and fill in the ones that no file gave."""

import difflib
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from rewarm.errors import ModelError
from rewarm.model.graph import Graph, Parameter
from rewarm.model.model import ModelData

_OR_RANDOM = "For random ones, `load` has allow_missing, and `predict` and `convert` have --allow-missing."


def filled(
    parameters: Mapping[str, Parameter], weights: Mapping[str, np.ndarray], seed: int = 0
) -> dict[str, np.ndarray]:
    """Return an array for every parameter. A new one depends on the seed and its own key alone."""
    return {
        key: weights[key]
        if key in weights
        else each.filler.fill(each.shape, np.random.default_rng([seed, zlib.crc32(key.encode())]))
        for key, each in parameters.items()
    }


def for_prediction(model: ModelData, graph: Graph | None = None) -> dict[str, np.ndarray]:
    """Return the arrays of `graph`, refusing to make up any that should have been learned."""
    graph = graph or model.graph
    missing = [
        key
        for key, each in graph.parameters.items()
        if key not in model.weights and each.role != "carried" and not each.preset
    ]
    if missing:
        raise ModelError(_explain_missing(model, layers_of(graph, missing)))
    return filled(graph.parameters, model.weights)


def _explain_missing(model: ModelData, layers: list[str]) -> str:
    name = model.origin.name or "The model"
    if not model.weights and not model.unmatched:
        return f"{name} has no weights. Pass its weights file with --weights. {_OR_RANDOM}"
    lines = [f"{name}: the weights file has nothing for {listed(layers)}."]
    for layer in layers[:10]:
        for near in difflib.get_close_matches(layer, model.unmatched, n=1):
            lines.append(f"It has {near!r}, which the definition lacks: was that renamed to {layer!r}?")
    return " ".join([*lines, "Use the same layer names in both.", _OR_RANDOM])


def layers_of(graph: Graph, keys: Iterable[str]) -> list[str]:
    wanted = set(keys)
    return list(dict.fromkeys(node.layer for node in graph.nodes if wanted.intersection(node.parameters)))


def listed(names: Iterable[str], shown: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def adopt(model: ModelData, donor: ModelData, strict: bool) -> ModelData:
    """Give `model` the donor's arrays. If `strict`, an array of the wrong shape is an error."""
    parameters = model.parameters()
    weights = {}
    for key, array in donor.weights.items():
        if key in parameters and np.squeeze(array).shape == tuple(size for size in parameters[key].shape if size != 1):
            weights[key] = array.reshape(parameters[key].shape)
        elif key in parameters and strict and parameters[key].role != "carried":
            raise ModelError(
                f"{donor.origin.name}: {key!r} is stored as {array.shape}, but {model.origin.name} needs "
                f"{parameters[key].shape}. Use the definition that it was trained with, or fine-tune with --weights."
            )
    unmatched = dict.fromkeys(key.rpartition("/")[0] or key for key in donor.weights if key not in weights)
    return replace(model, weights=weights, unmatched=tuple(unmatched))


def fine_tuning_notes(model: ModelData) -> list[str]:
    """Say what was loaded, skipped and made anew."""
    if not model.recipe or not (model.weights or model.unmatched):
        return []
    graph = model.recipe.stages[-1].graph
    new = layers_of(
        graph, (key for key, each in graph.parameters.items() if key not in model.weights and each.role != "carried")
    )
    loaded = [layer for layer in layers_of(graph, model.weights) if layer not in new]
    groups = (("Loaded", loaded), ("Skipped", model.unmatched), ("Made anew", new))
    return [f"{verb}: {listed(names, 12 if verb == 'Loaded' else 100)}" for verb, names in groups if names]
