"""OpenCV's view of a Caffe net: its own layers, less the inputs."""

import collections
import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rewarm.compat.opencv.listing import ListedLayer, Pass, at_least_a_matrix, keys_of, layers
from rewarm.model.model import ModelData
from rewarm.model.ops.ssd import SSDDetectionOutput


def entries(model: ModelData) -> list[ListedLayer]:
    graph, found = model.graph, []
    read = {value for node in graph.nodes for value in node.inputs}
    seen: collections.Counter[str] = collections.Counter()
    for name, nodes in layers(graph):
        inner = {value for node in nodes for value in node.inputs}
        ends = [value for node in nodes for value in node.outputs if value not in inner]
        # Values with no name of their own are by-products, unless the layer has nothing else.
        tops = tuple(value for value in ends if value in read or value in graph.names.values()) or tuple(ends)
        op = nodes[-1].op
        view = functools.partial(_detections, op.kept) if isinstance(op, SSDDetectionOutput) else at_least_a_matrix
        entry = ListedLayer(name, nodes[-1].kind, tops, keys_of(graph, nodes), read.isdisjoint(tops), view, alias=name)
        for each in _by_top(entry, read) if entry.type == "Convolution" else [entry]:
            found.append(replace(each, name=f"{each.name}_{seen[each.name]}") if seen[each.name] else each)
            seen[each.name] += 1
    return found


def _by_top(entry: ListedLayer, read: set[str]) -> Iterator[ListedLayer]:
    """OpenCV makes a layer of each top of a convolution, and names it after the top."""
    for value in entry.values:
        name, keys = value.partition("#")[0], tuple(dict.fromkeys(entry.keys))
        yield replace(entry, name=name, values=(value,), keys=keys, unconnected=value not in read)


def _detections(kept: int | None, output: np.ndarray, this: Pass) -> np.ndarray:
    """Each image's best come first, and rows of zeros fill the room for `kept` from every image."""
    rows = output[0, 0]
    table = np.zeros((1, 1, max(len(rows), (kept or 0) * this.size[0], 1), 7), np.float32)
    table[0, 0, : len(rows)] = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]
    return table
