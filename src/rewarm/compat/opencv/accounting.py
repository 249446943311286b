"""Each listed layer's shapes, arithmetic and memory, counted as OpenCV 4 counts them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rewarm.compat.opencv.layer import INPUT_LAYER
from rewarm.compat.opencv.listing import ListedLayer, Pass
from rewarm.model.graph import Graph, Node
from rewarm.model.ops.convolution import FilterBank
from rewarm.model.ops.pooling import Pool
from rewarm.model.record import Shape

_BYTES = 4
_FLOPS_PER_VALUE = {"BatchNorm": 3, "Mish": 3, "PReLU": 1, "ReLU": 1, "Scale": 2, "Sigmoid": 3, "Softmax": 4, "TanH": 1}
_FREE = ("Concat", "Dropout", "Flatten", "Identity", "Permute", "Reshape", "Slice", "Split")


@dataclass(frozen=True)
class Account:
    """`sources` are the names of the layers that it reads. `weights` and `blobs` are bytes."""

    name: str
    type: str
    sources: Sequence[str]
    inputs: Sequence[Shape]
    outputs: Sequence[Shape]
    flops: int = 0
    weights: int = 0

    @property
    def blobs(self) -> int:
        return _BYTES * sum(map(math.prod, self.outputs))


def accounts(graph: Graph, entries: Sequence[ListedLayer], inputs: Mapping[str, Shape]) -> Iterator[Account]:
    """Yield the input layer's, and then one for each entry."""
    shapes, makers = graph.shapes(inputs), {value: node for node in graph.nodes for value in node.outputs}
    given = [shapes[name] for name in graph.inputs]
    listed = dict.fromkeys(graph.inputs, INPUT_LAYER)
    yield (last := Account(INPUT_LAYER, "", (), given, given))
    for entry in entries:
        values = [value for value in entry.values if value in shapes]
        nodes, read = _behind(values, makers, listed)
        views = (
            entry.view(np.zeros(shapes[value], np.float32), Pass(given[0] if given else (1,), False))
            for value in values
        )
        # A layer that has no node of its own works on the output of the one before.
        taken, made = [shapes[value] for value in read] or last.outputs, [each.shape for each in views] or last.outputs
        weights = _BYTES * sum(math.prod(graph.parameters[key].shape) for key in entry.keys)
        flops = _flops(entry.type, nodes, shapes, taken, made)
        yield (
            last := Account(
                entry.name, entry.type, [listed[value] for value in read] or [last.name], taken, made, flops, weights
            )
        )
        listed.update(dict.fromkeys(values, entry.name))


def _behind(values: list[str], makers: Mapping[str, Node], listed: Mapping[str, str]) -> tuple[list[Node], list[str]]:
    """Return the nodes that make `values` from those of earlier layers, and the latter."""
    nodes, read, waiting = {}, [], list(values)
    for value in waiting:
        if value in listed:
            read.append(value)
        elif id(makers[value]) not in nodes:
            nodes[id(makers[value])] = makers[value]
            waiting += makers[value].inputs
    return list(nodes.values()), read


def _flops(
    kind: str, nodes: list[Node], shapes: Mapping[str, Shape], taken: Sequence[Shape], made: Sequence[Shape]
) -> int:
    values, op = (
        sum(map(math.prod, made)),
        next((each.op for each in nodes if isinstance(each.op, FilterBank | Pool)), None),
    )
    if kind in _FLOPS_PER_VALUE or kind in _FREE:
        return values * _FLOPS_PER_VALUE.get(kind, 0)
    if kind == "Convolution" and op:
        return values * (2 * math.prod(op.window) * taken[0][1] + 1)  # whatever the groups
    if kind == "Pooling" and op:
        return values * math.prod(op.window)
    if kind == "InnerProduct":
        return 3 * made[0][-1] * math.prod(taken[0])
    return sum(node.op.flops([shapes[value] for value in node.inputs]) for node in nodes)


def as_dot(layers: Sequence[Account], where: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace('"', "'") + '"'

    lines = ["digraph G {"]
    for each in layers[1:]:
        outputs = (f"output: {' x '.join(map(str, shape))}" for shape in each.outputs)
        label = "\\n".join([each.name, each.type, *outputs, where])
        lines.append(f"\t{quoted(each.name)} [label={quoted(label)} shape=box]")
    lines += [f"\t{quoted(source)} -> {quoted(each.name)}" for each in layers for source in each.sources]
    return "\n".join([*lines, "}\n"])
