"""Skip the pixels that nothing reads.

Caffe's ResNets start each stage with 1 x 1 convolutions of stride 2, which read a quarter of what the block before
computes. Such a stride moves up the graph, through layers that treat each pixel alone, into the convolutions there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from rewarm.model.graph import Graph, Node
from rewarm.model.ops.convolution import Convolution
from rewarm.model.ops.layout import Slice
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Combine, Identity, PReLU, Scale
from rewarm.model.record import Shape

_WHOLE: Shape = (1, 1)


def thinned(graph: Graph, inputs: Mapping[str, Shape], kept: Iterable[str]) -> Graph:
    """Return a graph that gives the same values for `kept`. Others may have lost pixels."""
    if not any(_reads_one_pixel(node) and _stride(node, _WHOLE) != _WHOLE for node in graph.nodes):
        return graph
    shapes = graph.shapes(inputs)
    steps = _steps_of_values(graph, shapes, {*kept, *inputs})
    nodes: list[Node] = []
    for node in graph.nodes:
        step = steps.get(node.outputs[0]) if node.outputs else None
        if isinstance(node.op, Convolution) and (step or node.inputs[0] in steps):
            stride = _WHOLE if node.inputs[0] in steps else _stride(node, step or _WHOLE)
            node = replace(node, op=replace(node.op, stride=stride))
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
        if (by_pixel or _is_planar(node)) and len(wishes := asked[node.outputs[0]]) == 1 and _WHOLE not in wishes:
            [step] = wishes
            steps[node.outputs[0]] = step
        for value in node.inputs:
            asked[value].add(step if by_pixel else _stride(node, step) if _reads_one_pixel(node) else _WHOLE)
    return steps


def _pick(value: str, step: Shape, reader: Node, nodes: list[Node]) -> str:
    for axis, every in enumerate(step, 2):
        picked = f"{reader.outputs[0]} picks {len(nodes)}"
        nodes.append(Node(reader.layer, Slice(axis, step=every), (value,), (picked,), kind=reader.kind))
        value = picked
    return value


def _is_planar(node: Node) -> bool:
    return isinstance(node.op, Convolution) and len(node.op.window) == 2


def _reads_one_pixel(node: Node) -> bool:
    return isinstance(node.op, Convolution) and node.op.window == (1, 1) and not any(map(any, node.op.padding))


def _stride(node: Node, step: Shape) -> Shape:
    assert isinstance(node.op, Convolution)
    return tuple(own * every for own, every in zip(node.op.stride, step, strict=False))


def _works_by_pixel(node: Node, shapes: Mapping[str, Shape]) -> bool:
    op = node.op
    alike = (
        isinstance(op, Activation | Affine | Clip | Combine | Identity | PReLU)
        or (isinstance(op, BatchNorm) and op.statistics == "stored")
        or (isinstance(op, Scale) and (op.axis, op.span) == (1, 1))
    )
    return alike and all(len(shapes[value]) == 4 and shapes[value] == shapes[node.outputs[0]] for value in node.inputs)
