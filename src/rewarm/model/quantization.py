"""Rewrite a model's graphs so that chosen layers work in 8-bit integers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewarm.model.graph import Graph, Node, Parameter
from rewarm.model.model import ModelData
from rewarm.model.ops.convolution import FilterBank, TransposedConvolution
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Scale
from rewarm.model.ops.quantization import Int8, Quantize, WeightedOp, axes_after_channels

Signature = tuple[str, ...]


@dataclass(frozen=True)
class Candidate:
    """A convolution or dense layer, and the batch norm and scaling after it, which fold into its weights."""

    op: WeightedOp
    nodes: tuple[Node, ...]

    @property
    def input(self) -> str:
        return self.nodes[0].inputs[0]

    @property
    def output(self) -> str:
        return self.nodes[-1].outputs[0]

    @property
    def signature(self) -> Signature:
        """The same in every graph of a model that has this layer."""
        return tuple(key for node in self.nodes for key in node.parameters)


@dataclass(frozen=True)
class Int8Layer:
    """`arrays` are the parameters of `Int8`. `extent` is the least and the greatest number that it was given."""

    arrays: tuple[np.ndarray, np.ndarray, np.ndarray]
    extent: tuple[float, float]


def reasons_for_float(graph: Graph) -> dict[str, str]:
    """Return why layers are no candidates, by the key of their weights."""
    uses, reasons = Counter(key for node in graph.nodes for key in node.parameters), {}
    for node in graph.nodes:
        if not isinstance(op := node.op, WeightedOp):
            continue
        key = node.parameters[0]
        if uses[key] > 1:
            reasons[key] = "shares its weights"
        elif isinstance(op, TransposedConvolution) and op.groups > 1:
            reasons[key] = "transposed in groups"
        elif isinstance(op, FilterBank) and op.groups > 1 and graph.parameters[key].shape[1] == 1:
            reasons[key] = "depthwise"  # few weights, little arithmetic, and much to lose
    return reasons


def candidates_in(graph: Graph) -> Iterator[Candidate]:
    shapes, excluded, readers = graph.shapes(), reasons_for_float(graph), defaultdict(list)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].append(node)
    results = set(map(graph.value, graph.outputs))
    for node in graph.nodes:
        if isinstance(node.op, WeightedOp) and node.parameters[0] not in excluded:
            nodes, shape = [node], shapes[node.outputs[0]]
            while len(shape) == 2 + axes_after_channels(node.op) and (value := nodes[-1].outputs[0]) not in results:
                if len(readers[value]) != 1 or not _scales_channels(readers[value][0], shape):
                    break
                nodes += readers[value]
            yield Candidate(node.op, tuple(nodes))


def _scales_channels(node: Node, shape: tuple[int, ...]) -> bool:
    if isinstance(node.op, Scale):
        return node.op.axis == 1 and node.op.parameters([shape])[0] == shape[1:2]
    return isinstance(node.op, BatchNorm) and node.op.statistics == "stored"


def rounded_together(graph: Graph, layers: Sequence[Candidate]) -> list[tuple[set[str], list[Candidate]]]:
    """Return the values to round, in sets that share a scale, with the layers that each set reaches.

    They are rounded where they are computed, so that pooling and concatenation work on the integers too.
    """
    makers = {value: node for node in graph.nodes for value in node.outputs}
    groups: list[tuple[set[str], list[Candidate]]] = []
    for layer in layers:
        origins, waiting, seen = set[str](), [layer.input], set[str]()
        while waiting:
            if (value := waiting.pop()) in makers and makers[value].op.selects:
                waiting += set(makers[value].inputs) - seen
                seen.update(makers[value].inputs)
            else:
                origins.add(value)
        linked = [group for group in groups if group[0] & origins]
        groups = [group for group in groups if not group[0] & origins]
        members = [*(each for _, others in linked for each in others), layer]
        groups.append((origins.union(*(values for values, _ in linked)), members))
    return groups


def grid_over(extents: Sequence[tuple[float, float]]) -> Quantize:
    """Return the finest rounding that spans all `extents`, and zero."""
    low, high = min(0.0, *(each[0] for each in extents)), max(0.0, *(each[1] for each in extents))
    scale = float(np.float32(max(high - low, 1e-20) / 255))
    return Quantize(scale, round(-low / scale))


def _keys(signature: Signature) -> tuple[str, ...]:
    return tuple(f"{signature[0]}_{role}" for role in ("int8", "scales", "bias"))


def _quantized_graph(graph: Graph, layers: Mapping[Signature, Int8Layer]) -> Graph:
    chosen, parameters = [each for each in candidates_in(graph) if each.signature in layers], dict(graph.parameters)
    grids: dict[str, Quantize] = {}
    successors: dict[str, Node] = {}
    for origins, members in rounded_together(graph, chosen):
        grid = grid_over([layers[each.signature].extent for each in members])
        grids |= dict.fromkeys(origins, grid)
        for each in members:
            op, keys = Int8(replace(each.op, bias=False), grid), _keys(each.signature)
            successors[each.output] = replace(each.nodes[0], op=op, outputs=(each.output,), parameters=keys)
            for key, array in zip(keys, layers[each.signature].arrays, strict=True):
                dtype = "int8" if array.dtype == np.int8 else "float32"
                parameters[key] = Parameter(array.shape, role="statistic", dtype=dtype)  # type: ignore[arg-type]
    folded = {node.outputs[0] for each in chosen for node in each.nodes[:-1]}
    kept = [node for node in graph.nodes if folded.isdisjoint(node.outputs)]
    nodes = _with_rounding([successors.get("".join(node.outputs[:1]), node) for node in kept], grids)
    used = {key: parameters[key] for node in nodes for key in node.parameters}
    names = {name: value for name, value in graph.names.items() if value not in folded}
    return replace(graph, nodes=nodes, parameters=used, names=names)


def _with_rounding(nodes: Sequence[Node], grids: Mapping[str, Quantize]) -> tuple[Node, ...]:
    """A value keeps its name and its exact content, and those who read it get the rounded one."""
    result, rounded = list[Node](), dict[str, str]()

    def round_off(values: Sequence[str], node: Node) -> None:
        for value in values:
            if value in grids and value not in rounded:
                rounded[value] = f"{value} in int8"
                result.append(Node(node.layer, grids[value], (value,), (rounded[value],), kind=node.kind))

    for node in nodes:
        round_off(node.inputs, node)
        result.append(replace(node, inputs=tuple(rounded.get(value, value) for value in node.inputs)))
        round_off(node.outputs, node)
    return tuple(result)


def quantized(model: ModelData, layers: Mapping[Signature, Int8Layer]) -> ModelData:
    """Return the model for prediction and testing. What served only training, or its family's writer, is gone."""
    recipe = None
    if model.recipe and (stage := model.recipe.stages[-1]).tests:
        tests = tuple(replace(test, graph=_quantized_graph(test.graph, layers)) for test in stage.tests)
        stage = replace(stage, graph=tests[0].graph, trained=(), tests=tests)
        recipe = replace(model.recipe, stages=(stage,))
    origin, graph = replace(model.origin, documents={}), _quantized_graph(model.graph, layers)
    small = replace(model, graph=graph, origin=origin, recipe=recipe, progress=None, slots={})
    arrays = dict(model.weights)
    for signature, layer in layers.items():
        arrays |= zip(_keys(signature), layer.arrays, strict=True)
    return replace(small, weights={key: arrays[key] for key in small.parameters() if key in arrays})
