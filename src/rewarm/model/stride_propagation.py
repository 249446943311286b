"""Skip the pixels that nothing reads.

Caffe's ResNets start each stage with 1 x 1 convolutions of stride 2, which read a quarter of what the block before
computes. Such a stride moves up the graph, through layers that treat each pixel alone, into the convolutions there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

from rewarm.model.graph import Graph, Node
from rewarm.model.ops.layout import Slice
from rewarm.model.record import Shape

_WHOLE: Shape = (1, 1)


def propagate_strides(graph: Graph, inputs: Mapping[str, Shape], kept: Iterable[str]) -> Graph:
    """Return a graph that gives the same values for `kept`. Others may have lost pixels."""
    if not any(node.op.pixel_stride not in (None, _WHOLE) for node in graph.nodes):
        return graph
    shapes = graph.shapes(inputs)
    steps = _steps_of_values(graph, shapes, {*kept, *inputs})
    nodes: list[Node] = []
    for node in graph.nodes:
        step = steps.get(node.outputs[0]) if node.outputs else None
        if node.op.pixel_stride and node.inputs[0] in steps:
            node = replace(node, op=node.op.restrided(lambda _: _WHOLE) or node.op)
        elif step and (strided := node.op.restrided(partial(_times, step))):
            node = replace(node, op=strided)
        elif step:
            picked = [value if value in steps else _pick(value, step, node, nodes) for value in node.inputs]
            node = replace(node, inputs=tuple(picked))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes))


def _steps_of_values(graph: Graph, shapes: Mapping[str, Shape], kept: set[str]) -> dict[str, Shape]:
    """Return the values of which only every so many rows and columns are computed."""
    asked: dict[str, set[Shape]] = defaultdict(set, {value: {_WHOLE} for value in kept})
    steps: dict[str, Shape] = {}
    for node in reversed(graph.nodes):
        step, by_pixel = _WHOLE, _works_by_pixel(node, shapes)
        if (
            (by_pixel or node.op.restrided(tuple))
            and len(wishes := asked[node.outputs[0]]) == 1
            and _WHOLE not in wishes
        ):
            [step] = wishes
            steps[node.outputs[0]] = step
        stride = _WHOLE if by_pixel else node.op.pixel_stride
        for value in node.inputs:
            asked[value].add(_times(step, stride) if stride else _WHOLE)
    return steps


def _pick(value: str, step: Shape, reader: Node, nodes: list[Node]) -> str:
    for axis, every in enumerate(step, 2):
        picked = f"{reader.outputs[0]} picks {len(nodes)}"
        nodes.append(Node(reader.layer, Slice(axis, step=every), (value,), (picked,), kind=reader.kind))
        value = picked
    return value


def _times(step: Shape, stride: Shape) -> Shape:
    return tuple(every * own for every, own in zip(step, stride, strict=True))


def _works_by_pixel(node: Node, shapes: Mapping[str, Shape]) -> bool:
    return node.op.pixelwise and all(
        len(shapes[value]) == 4 and shapes[value] == shapes[node.outputs[0]] for value in node.inputs
    )
