"""A model's layers as OpenCV 4 lists them."""

import importlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.record import Shape


@dataclass(frozen=True)
class Pass:
    """What is known of a forward pass: the shape of the first input, and whether YOLOv2's head suppresses."""

    size: Shape
    suppresses: bool = True


View = Callable[[np.ndarray, Pass], np.ndarray]


def at_least_a_matrix(array: np.ndarray, _: Pass | None = None) -> np.ndarray:
    return array if array.ndim >= 2 else array.reshape(-1, 1)


@dataclass(frozen=True)
class ListedLayer:
    """`values` are the layer's outputs in the graph, which `view` turns into OpenCV's. `keys` name its blobs."""

    name: str
    type: str
    values: tuple[str, ...]
    keys: tuple[str, ...] = ()
    unconnected: bool = False
    view: View = at_least_a_matrix
    alias: str = ""  # the name in the source, which serves too where OpenCV gives another


def entries_of(model: ModelData) -> list[ListedLayer]:
    entries: list[ListedLayer] = importlib.import_module(f"rewarm.compat.opencv.{model.origin.family}_layers").entries(
        model
    )
    return entries


def layers(graph: Graph) -> Iterator[tuple[str, list[Node]]]:
    return ((name, list(nodes)) for name, nodes in itertools.groupby(graph.nodes, lambda node: node.layer))


def keys_of(graph: Graph, nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(key for node in nodes for key in node.parameters if graph.parameters[key].role != "carried")
