"""Compile now what later calls will run."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

from rewarm.errors import ModelError
from rewarm.model.graph import Graph
from rewarm.model.record import Shape
from rewarm.model.tasks.upscaling import Upscaling
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.weights import listed
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.upscale import TiledNetwork


def warm_up(predictor: Predictor, shapes: Any) -> None:
    """Without `shapes`, that is the declared input for `predict`, and one image for the model's task."""
    graph, task = predictor.model.graph, predictor.model.task
    own = [head.output for head in task.heads] if isinstance(task, YoloDetections) else None
    own = [task.output] if task and hasattr(task, "output") else own
    given = [] if shapes is None else list(_inputs(graph, shapes))
    for inputs in given or [{}]:
        predictor.warm_up(inputs)
    if isinstance(task, Upscaling):
        own = list(graph.outputs[:1])
        if not given:
            TiledNetwork(predictor).warm_up()
    for inputs in (given or [{name: (1, *shape[1:]) for name, shape in graph.inputs.items()}]) if own else ():
        predictor.warm_up(inputs, own)


def _inputs(graph: Graph, shapes: Any) -> Iterator[Mapping[str, Shape]]:
    several = isinstance(shapes, Iterable) and not isinstance(shapes, Mapping | str) and not _is_shape(shapes)
    for each in shapes if several else [shapes]:
        named = each if isinstance(each, Mapping) else dict.fromkeys(list(graph.inputs)[:1], each)
        if not all(name in graph.inputs and _is_shape(shape) for name, shape in named.items()):
            raise ModelError(
                f"shapes is {shapes!r:.80}. Give a shape such as (1, 3, 416, 416), a dict of shapes for "
                f"{listed(graph.inputs)}, or a list of either."
            )
        yield {name: tuple(map(int, shape)) for name, shape in named.items()}


def _is_shape(shape: Any) -> bool:
    return (
        isinstance(shape, tuple | list)
        and bool(shape)
        and all(isinstance(each, Integral) and int(each) > 0 for each in shape)
    )
