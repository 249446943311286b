"""Name what an image shows."""

import math
from dataclasses import dataclass

import numpy as np

from rewarm.errors import ModelError, warn
from rewarm.files.images import ImageLike
from rewarm.model.model import ModelData
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation
from rewarm.model.tasks.base import Classification
from rewarm.model.weights import listed
from rewarm.tasks.images import input_from
from rewarm.tasks.predictor import Predictor


@dataclass(frozen=True)
class ClassScore:
    """`label` is the class's name, or its number as text where the model has no names."""

    label: str
    score: float
    index: int


def classify(predictor: Predictor, image: ImageLike, top: int = 5, output: str | None = None) -> list[ClassScore]:
    model = predictor.model
    if top < 1:
        raise ModelError(f"top={top} asks for no class. Use 1 or more.")
    task = _task_of(model, output)
    scores = predictor.predict(input_from(model, image), [task.output], finite=True)[task.output]
    if scores.squeeze().ndim > 1:
        raise ModelError(f"{model.origin.name} gives {scores.shape}, not a score for each class. Use predict.")
    scores = _probabilities(scores.reshape(-1), task, model)
    _require_fitting(model.labels, len(scores))
    best = np.argsort(-scores, kind="stable")[:top].tolist()
    return [ClassScore(model.labels[at] if model.labels else str(at), float(scores[at]), at) for at in best]


def _task_of(model: ModelData, output: str | None) -> Classification:
    graph, task = model.graph, model.task
    if not isinstance(task, Classification | None):
        raise ModelError(f"{model.origin.name} is not a classifier. Use detect, upscale or predict.")
    own = task.output if task else graph.outputs[-1]
    output = output or (_likeliest_head(model, own) if len(graph.outputs) > 1 else own)
    if task and output == own:
        return task
    last = next((node.op for node in graph.nodes if graph.value(output) in node.outputs), None)
    return Classification(output, (isinstance(last, Softmax) and not last.log) or last == Activation("sigmoid"))


def _likeliest_head(model: ModelData, own: str) -> str:
    """The labels say which head is meant, if they fit another and not the model's `own`."""
    shapes = model.graph.shapes()
    sizes = {name: shapes[model.graph.value(name)][1:] for name in model.graph.outputs}
    heads = {name: size[0] for name, size in sizes.items() if size and math.prod(size[1:]) == 1}
    labelled = [name for name, size in heads.items() if size == len(model.labels)]
    chosen = labelled[-1] if labelled and own not in labelled else own
    if others := [name for name in heads if name != chosen]:
        warn(f"{model.origin.name} has several outputs, and this is {chosen!r}. For {listed(others)}, pass --output.")
    return chosen


def _probabilities(scores: np.ndarray, task: Classification, model: ModelData) -> np.ndarray:
    """A single probability is that of class 1 of two, unless just one class has a name."""
    if len(scores) == 1 and not task.normalised:
        raise ModelError(f"{model.origin.name} gives one number, which is no probability. Use predict.")
    if len(scores) == 1 and len(model.labels) != 1:
        return np.concatenate([1 - scores, scores])
    if task.normalised or (scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3):
        return scores
    powers = np.exp(scores - scores.max())
    return powers / powers.sum()


def _require_fitting(labels: tuple[str, ...], classes: int) -> None:
    """Darknet's ImageNet list goes on after its thousand classes. One name too many is more likely at the start."""
    counts = f"There are {len(labels)} labels for {classes} classes"
    if len(labels) == classes + 1:
        raise ModelError(f"{counts}. Remove one: perhaps the first, {labels[0]!r}, if it is a background or a title.")
    if 0 < len(labels) < classes:
        raise ModelError(f"{counts}. Give one on each line.")
    if len(labels) > classes:
        warn(f"{counts}, so the first {classes} are used.")
