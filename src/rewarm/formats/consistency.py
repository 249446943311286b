"""What a snapshot must satisfy beyond its checksum, which anyone who edits the file can make anew."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.op import require
from rewarm.model.recipe import Progress, Stage
from rewarm.model.record import TAG_OF_CLASS, Table
from rewarm.model.sources.base import Source
from rewarm.model.sources.images import BoxedImages, ClassedImages
from rewarm.model.sources.labelled import LabelledSamples

_LARGEST_COUNT = 2**63


def require_consistent(model: ModelData, weights: Mapping[str, np.ndarray], place: str) -> None:
    """Raise `ValueError`, or what a graph raises, if the parts do not fit one another."""
    parameters = model.parameters()
    for key, parameter in parameters.items():
        limits.checked_size(parameter.shape, f"{place}: {key!r}")
    for name, array in (*weights.items(), *model.slots.items()):
        key = name if name in weights else name.partition("/")[2]
        if key in parameters:
            shape, dtype = parameters[key].shape, parameters[key].dtype
            require(array.shape == shape and array.dtype == dtype, f"{name!r} is no {dtype} array of {shape}")
    for graph in model.graphs():
        _check_graph(graph, place)
    for stage in model.recipe.stages if model.recipe else ():
        _check_stage(stage)
    if model.progress:
        _check_progress(model.progress)
    if model.picture.mean:
        _check_table(model.picture.mean)
    if isinstance(output := getattr(model.task, "output", None), str):
        require(model.graph.value(output) in model.graph.shapes(), f"nothing computes {output!r}")


def _check_graph(graph: Graph, place: str) -> None:
    for name, shape in graph.inputs.items():
        limits.checked_size(shape, f"{place}: input {name!r}")
    shapes = graph.shapes()
    losses = (value for loss in graph.losses for value in (loss.objective, loss.reported))
    for value in (*map(graph.value, graph.outputs), *losses):
        require(value in shapes, f"nothing computes {value!r}")


def _check_stage(stage: Stage) -> None:
    intervals = (stage.test_every, stage.report_every, stage.snapshot_every, stage.snapshot_kept_every)
    counts = (stage.steps, stage.parts - 1, *intervals, *(test.batches for test in stage.tests))
    require(all(abs(count) < _LARGEST_COUNT for count in counts), f"stage {stage.name!r} has an impossible count")
    require(stage.parts > 0, f"a step of stage {stage.name!r} has no batch")
    for key in stage.trained:
        require(key in stage.graph.parameters, f"stage {stage.name!r} trains {key!r}, which it does not have")
    for graph, sources in [(stage.graph, stage.sources), *((test.graph, test.sources) for test in stage.tests)]:
        for source in sources:
            _check_source(source, graph)


def _check_source(source: Source, graph: Graph) -> None:
    for name, value in _fields(source):
        if isinstance(value, Table):
            _check_table(value)
        elif name in ("batch", "crop", "channels", "classes") and isinstance(value, int):
            fits = (name == "batch") <= value <= limits.TENSOR_ELEMENTS and not isinstance(value, bool)
            require(fits, f"a data source's {name} is {value}")
    if isinstance(source, BoxedImages | ClassedImages):
        require(len(source.size) == 3 and limits.checked_size(source.size, "an image"), "its images have no size")
    elif isinstance(source, LabelledSamples) and source.size:
        require(len(source.size) == 2 and limits.checked_size(source.size, "an image"), "its images have no size")
    for shape in graph.inputs.values():
        limits.checked_size((getattr(source, "batch", 1), *shape[1:]), "a batch")


def _fields(record: object) -> Iterator[tuple[str, Any]]:
    """Yield a record's fields, and those of the records in them."""
    for name, value in vars(record).items():
        yield name, value
        if type(value) in TAG_OF_CLASS:
            yield from _fields(value)


def _check_progress(progress: Progress) -> None:
    counts = (progress.stage, progress.step, progress.samples)
    require(all(0 <= count < _LARGEST_COUNT for count in counts), "its progress is impossible")
    require((progress.seed or 0) >= 0, "its seed is negative")


def _check_table(table: Table) -> None:
    require(len(table.content) == 4 * limits.checked_size(table.shape, "a table"), "a table does not fill its shape")
