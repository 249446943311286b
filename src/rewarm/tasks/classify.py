"""Name what an image shows."""

from dataclasses import dataclass

import numpy as np

from rewarm.errors import ModelError
from rewarm.files.images import ImageLike
from rewarm.model.model import ModelData
from rewarm.model.tasks.base import Classification
from rewarm.tasks.images import image_input, input_from
from rewarm.tasks.predictor import Predictor


@dataclass(frozen=True)
class ClassScore:
    """`label` is the class's name, or its number as text where the model has no names."""

    label: str
    score: float
    index: int


def _task_of(model: ModelData) -> Classification:
    task = model.task or Classification(model.graph.outputs[-1], normalised=False)
    if not isinstance(task, Classification):
        raise ModelError(f"{model.origin.name} is not a classifier. Use detect, upscale or predict.")
    return task


def expect(predictor: Predictor, images: int) -> None:
    name, shape = image_input(predictor.model)
    predictor.expect(images, {name: (1, *shape[1:])}, [_task_of(predictor.model).output])


def classify(predictor: Predictor, image: ImageLike, top: int = 5) -> list[ClassScore]:
    model = predictor.model
    if top < 1:
        raise ModelError(f"top={top} asks for no class. Use 1 or more.")
    task = _task_of(model)
    scores = predictor.predict(input_from(model, image), [task.output], finite=True)[task.output]
    if scores.squeeze().ndim > 1:
        raise ModelError(f"{model.origin.name} gives {scores.shape}, not a score for each class. Use predict.")
    scores = scores.reshape(-1)
    if model.labels and len(model.labels) < len(scores):
        raise ModelError(f"There are {len(model.labels)} labels for {len(scores)} classes. Give one on each line.")
    if not (task.normalised or (scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3)):
        scores = np.exp(scores - scores.max())
        scores /= scores.sum()
    best = np.argsort(-scores, kind="stable")[:top].tolist()
    return [ClassScore(model.labels[at] if model.labels else str(at), float(scores[at]), at) for at in best]
