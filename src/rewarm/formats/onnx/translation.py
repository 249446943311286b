"""Turn a graph's nodes into ONNX's, and name the result."""

import collections
from collections.abc import Mapping

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.onnx.table import ExportCall, form_of, layers_without_form
from rewarm.formats.onnx.tensors import Body, OnnxGraph, Tensor
from rewarm.model.graph import Graph, Node
from rewarm.model.op import HostOp
from rewarm.model.record import Shape
from rewarm.model.weights import listed


class GraphTranslation:
    """`values` has a tensor for each of the graph's values. `counted` are those whose size depends on the data."""

    def __init__(
        self,
        graph: Graph,
        weights: Mapping[str, np.ndarray],
        inputs: Mapping[str, Tensor],
        shapes: Mapping[str, Shape],
        net: OnnxGraph,
    ) -> None:
        """`inputs` are declared already, and `shapes` has one size that each of them may take."""
        if lacking := layers_without_form(graph):
            raise ModelError(
                f"ONNX cannot express the layer(s) {listed(lacking)}. They draw noise or serve training alone: "
                "use a definition for prediction without them, or the native or torch engine."
            )
        self.net, self.weights, self.inputs = net, weights, inputs
        self.shapes = graph.shapes(shapes)
        self.values = {name: tensor.cast() for name, tensor in inputs.items()}
        self.counted: set[str] = set()
        self._open = {name for name, tensor in inputs.items() if tensor.dimensions != self.shapes[name]}
        self._dtypes = {key: each.dtype for key, each in graph.parameters.items()}
        self._parameters: dict[tuple[str, Shape], Tensor] = {}
        for node in graph.nodes:
            self._append(node)

    def _append(self, node: Node) -> None:
        form, shapes = form_of(node.op), [self.shapes[value] for value in node.inputs]
        assert form
        self.net.layer = node.layer
        parameters = [self._parameter(*each) for each in zip(node.parameters, node.op.parameters(shapes), strict=True)]
        fixed = self._open.isdisjoint(node.inputs)
        made = form(
            node.op, ExportCall(self.net, [self.values[value] for value in node.inputs], parameters, shapes, fixed)
        )
        self.values.update(zip(node.outputs, [made] if isinstance(made, Tensor) else made, strict=True))
        if isinstance(node.op, HostOp) or not self.counted.isdisjoint(node.inputs):
            self.counted.update(node.outputs)
        if isinstance(node.op, HostOp) or not fixed:
            self._open.update(node.outputs)

    def _parameter(self, key: str, shape: Shape) -> Tensor:
        if (key, shape) not in self._parameters:
            dtype = self._dtypes[key]
            array = np.asarray(self.weights[key], dtype, order="C").reshape(shape)
            self._parameters[key, shape] = Tensor(self.net, dtype, key, array)
        return self._parameters[key, shape]

    def finish(self, outputs: Mapping[str, Tensor], names: Mapping[str, str]) -> Body:
        """Return the graph that computes `outputs`. Inner values take their `names` (name -> value)."""
        made = {each for step in self.net.steps for each in step.outputs}
        results = []
        for name, tensor in outputs.items():
            self.net.layer = name
            result = tensor if tensor in made and not tensor.name else tensor.then("Identity")
            result.name, result.dimensions = name, tensor.dimensions
            results.append(result)
        for name, value in names.items():
            if self.values.get(value) in made and not self.values[value].name:
                self.values[value].name = name
        body = Body.needed(list(self.inputs.values()), self.net.steps, results)
        _make_names_unique(body)
        return body


class _Names:
    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self.counts or not name:
            self.counts[wanted] += 1
            name = f"{wanted}_{self.counts[wanted]}"
        self.counts[name] = 0
        return name


def _make_names_unique(body: Body) -> None:
    """Inputs have the first claim to a name, then outputs, the source's other names, and what is made up."""
    steps, nodes, tensors = body.all_steps(), _Names(), _Names()
    wanted = {each: each.name for each in (*body.inputs, *body.outputs)}
    per_layer = collections.Counter(step.layer for step in steps)
    for step in steps:
        step.name = nodes.claim(step.layer if per_layer[step.layer] == 1 else f"{step.layer}/{step.kind}")
        wanted |= {each: each.name for each in step.outputs if each.name}
    for step in steps:
        for each in (*step.outputs, *(argument for inner in step.bodies() for argument in inner.inputs)):
            wanted.setdefault(each, f"{step.name}/output")
    wanted |= {each: each.name or "constant" for each in body.constants()}
    for each, name in wanted.items():
        each.name = tensors.claim(name)
