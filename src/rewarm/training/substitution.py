"""Point a recipe at other data."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rewarm.data.sources.iterables import BatchStream
from rewarm.errors import DataError
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.recipe import Stage
from rewarm.model.sources.base import Source, Split, Supplied


def with_data(model: ModelData, path: Path, replace_sources: bool) -> ModelData:
    """A family's reader has replaced the sources already; a native snapshot's still name the old data."""
    if not model.recipe:
        return model

    def reading(sources: tuple[Source, ...], split: Split) -> tuple[Source, ...]:
        changed = [source.reading(str(path), split) for source in sources]
        if not any(changed):
            raise DataError(f"{model.origin.name} is not fed from files, so it cannot read {path}. Pass arrays.")
        return tuple(new or old for new, old in zip(changed, sources, strict=True))

    stages = model.recipe.stages
    if replace_sources:
        stages = tuple(
            replace(
                stage,
                sources=reading(stage.sources, "train"),
                tests=tuple(replace(test, sources=reading(test.sources, "test")) for test in stage.tests),
            )
            for stage in stages
        )
    return replace(model, recipe=replace(model.recipe, stages=stages))


def with_arrays(model: ModelData, arrays: Mapping[str, Any], testing: bool) -> ModelData:
    """Feed `arrays` in order, in batches of the declared size.

    Arrays have no test split, so a run on them keeps only tests that take arrays of their own. When
    `testing`, they are the test data.
    """
    if not model.recipe:
        return model

    def supplied(graph: Graph, sources: tuple[Source, ...]) -> tuple[Source, ...]:
        if _takes_arrays(sources):
            return sources
        batch = next((shape[0] for shape in graph.inputs.values() if shape), 1)
        rows = min((array.shape or (0,))[0] for array in arrays.values())
        return (Supplied(tuple(graph.inputs), min(batch, rows) if testing else batch),)

    def fed(stage: Stage) -> Stage:
        if testing:
            return replace(
                stage,
                tests=tuple(
                    replace(test, sources=supplied(test.graph, test.sources), batches=0) for test in stage.tests
                ),
            )
        tests = tuple(test for test in stage.tests if _takes_arrays(test.sources))
        return replace(stage, sources=supplied(stage.graph, stage.sources), tests=tests)

    stages = tuple(map(fed, model.recipe.stages))
    noted = stages[-1].tests and not (testing or isinstance(arrays, BatchStream))
    notes = ["The tests run on the arrays that are trained on, as data= has no others."] if noted else []
    return replace(model, recipe=replace(model.recipe, stages=stages), notes=(*model.notes, *notes))


def _takes_arrays(sources: tuple[Source, ...]) -> bool:
    return any(isinstance(source, Supplied) for source in sources)
