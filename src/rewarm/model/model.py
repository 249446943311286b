"""Everything that is known about a model."""

from collections.abc import Iterator, Mapping
from dataclasses import field

import numpy as np

from rewarm.model.graph import Graph, Parameter
from rewarm.model.recipe import Progress, Recipe
from rewarm.model.record import record
from rewarm.model.tasks.base import ImageInput, Task

PLAIN_IMAGES = ImageInput()


@record("origin")
class Origin:
    """The family that a model came from, and the source documents that its writer patches."""

    family: str
    name: str = ""
    documents: Mapping[str, bytes] = field(default_factory=dict)


@record("model")
class ModelData:
    """A model; with `progress`, a snapshot. It never names a device, an engine or a kernel.

    `graph` is the one for prediction. `weights` holds float32 arrays of the parameters' shapes, by key,
    and lacks those that no file gave. `slots` holds the solver's arrays, by `slot_name`. `unmatched`
    names what the weights file held that found no place, and `notes` is what a run should tell the user
    at its start.
    """

    graph: Graph
    origin: Origin
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    task: Task | None = None
    picture: ImageInput = PLAIN_IMAGES
    labels: tuple[str, ...] = ()
    recipe: Recipe | None = None
    progress: Progress | None = None
    slots: Mapping[str, np.ndarray] = field(default_factory=dict)
    unmatched: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def step(self) -> int:
        """The updates made in the present stage."""
        return self.progress.step if self.progress else 0

    def graphs(self) -> Iterator[Graph]:
        for stage in self.recipe.stages if self.recipe else ():
            yield stage.graph
            yield from (test.graph for test in stage.tests)
        yield self.graph

    def parameters(self) -> dict[str, Parameter]:
        """Return the parameters of all graphs. The first to declare a key decides how it starts."""
        found: dict[str, Parameter] = {}
        for graph in self.graphs():
            for key, parameter in graph.parameters.items():
                found.setdefault(key, parameter)
        return found


def slot_name(slot: str, key: str) -> str:
    return f"${slot}/{key}"
