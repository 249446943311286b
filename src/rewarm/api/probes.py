"""Run a model, an ONNX file or exported PyTorch source, and watch the values inside it."""

import contextlib
import re
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from rewarm.errors import FormatError, ModelError
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.weights import listed
from rewarm.tasks.predictor import Predictor

Arrays = Mapping[str, np.ndarray]
Place = tuple[str, int]  # a layer, and which of its results


def results_of_layers(graph: Graph) -> dict[Place, str]:
    """Return the values that leave each layer on the way to the outputs, in order."""
    graph = graph.needed_for(map(graph.value, graph.outputs))
    maker = {value: node.layer for node in graph.nodes for value in node.outputs}
    leaving = {value for node in graph.nodes for value in node.inputs if maker.get(value) != node.layer}
    leaving.update(map(graph.value, graph.outputs))
    by_layer: dict[str, list[str]] = {}
    for value in filter(leaving.__contains__, maker):
        by_layer.setdefault(maker[value], []).append(value)
    return {(layer, at): value for layer, values in by_layer.items() for at, value in enumerate(values)}


class Probe(Protocol):
    """`layers` leads to the names under which `run` gives each layer's results, where it can."""

    layers: dict[Place, str]

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Return the outputs, and the `inner` values."""


class ModelProbe:
    """Without a `predictor` of the caller's, each run is a fresh and strict one on the torch engine."""

    def __init__(self, model: ModelData, predictor: Predictor | None = None) -> None:
        self.model, self.predictor = model, predictor
        values = results_of_layers(model.graph)
        # A layer that works in place has no name of its own for its result.
        self.layers = {place: f"${value}" for place, value in values.items()}
        self.graph = replace(model.graph, names={**model.graph.names, **{f"${each}": each for each in values.values()}})

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> dict[str, np.ndarray]:
        if len(inputs) == len(self.graph.inputs) == 1:
            inputs = dict(zip(self.graph.inputs, inputs.values(), strict=True))
        with contextlib.ExitStack() as stack:
            predictor = self.predictor or stack.enter_context(
                contextlib.closing(Predictor(self.model, "cpu", "torch", "strict"))
            )
            return predictor.predict(inputs, list(dict.fromkeys([*self.graph.outputs, *inner])), self.graph)


class OnnxProbe:
    """Finds `model`'s layers by the names that the writer gives to values and nodes."""

    def __init__(self, path: Path, model: ModelData) -> None:
        import onnx

        try:
            onnx.checker.check_model(path)
        except onnx.checker.ValidationError as error:
            raise FormatError(f"{path.name} is no valid ONNX file: {str(error).splitlines()[0]}") from error
        self.path, self.message = path, onnx.load(path, load_external_data=False)
        graph = self.message.graph
        stored = {each.name for each in graph.initializer}
        self.inputs = {
            each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim]
            for each in graph.input
            if each.name not in stored
        }
        self.names = {*self.inputs, *(name for node in graph.node for name in node.output)}
        self.outputs = [each.name for each in graph.output]
        named = {value: name for name, value in model.graph.names.items() if name in self.names}
        last = {re.sub(rf"/{node.op_type}(_\d+)?$", "", node.name): node.output[0] for node in graph.node}
        results = results_of_layers(model.graph)
        self.layers = {
            (layer, at): named.get(value) or last[layer]
            for (layer, at), value in results.items()
            if value in named or (layer in last and (layer, 1) not in results)
        }

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> dict[str, np.ndarray]:
        from rewarm.engines.onnxruntime.session import library, session_options

        names, options = list(dict.fromkeys([*self.outputs, *inner])), session_options()
        del self.message.graph.output[len(self.outputs) :]
        for name in names[len(self.outputs) :]:
            self.message.graph.output.add(name=name)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(self.path.parent))
        if len(inputs) == len(self.inputs) == 1:
            inputs = dict(zip(self.inputs, inputs.values(), strict=True))
        try:
            session = library().InferenceSession(self.message.SerializeToString(), options, ["CPUExecutionProvider"])
            feed = {name: np.asarray(inputs[name], np.float32) for name in self.inputs if name in inputs}
            return dict(zip(names, session.run(names, feed), strict=True))
        except Exception as error:
            raise ModelError(f"{self.path.name} does not run on these inputs: {error}") from error


class SourceProbe:
    """Runs the file's code, as importing it would."""

    def __init__(self, path: Path, model: ModelData) -> None:
        from rewarm.compute.module import source

        try:
            self.net = runpy.run_path(str(path))["load"]()
        except Exception as error:
            raise FormatError(f"{path.name} gives no net from load(), as exported source does: {error!r}") from error
        self.path, self.graph = path, model.graph
        self.inputs = {name: ["open"] * len(shape) for name, shape in model.graph.inputs.items()}
        self.makers = {
            value: (step.name, at if len(step.outputs) > 1 else None)
            for step in source.layout(model)[0]
            for at, value in enumerate(step.outputs)
            if hasattr(self.net, step.name)
        }
        self.names = {*self.inputs, *(name for name, value in self.graph.names.items() if value in self.makers)}
        self.layers = {place: f"${x}" for place, x in results_of_layers(self.graph).items() if x in self.makers}

    def run(self, inputs: Arrays, inner: Sequence[str] = ()) -> dict[str, np.ndarray]:
        import torch

        found: dict[str, Any] = {}
        with contextlib.ExitStack() as stack, torch.no_grad():
            for name in set(inner).difference(self.inputs):
                layer, at = self.makers[self.graph.names.get(name, name.removeprefix("$"))]

                def keep(_: object, __: object, y: Any, name: str = name, at: int | None = at) -> None:
                    found[name] = y if at is None else y[at]

                stack.enter_context(getattr(self.net, layer).register_forward_hook(keep))
            for name in dict(self.net.named_buffers()).keys() - self.net.state_dict().keys():
                self.net.get_buffer(name).zero_()  # a recurrent net's memory of the last run
            try:
                result = self.net(**{name: torch.tensor(each, dtype=torch.float32) for name, each in inputs.items()})
            except Exception as error:
                raise ModelError(f"{self.path.name} does not run on {listed(inputs)}: {error}") from error
        outputs = result if isinstance(result, dict) else {self.graph.outputs[0]: result}
        return {name: each.numpy(force=True) for name, each in (outputs | found).items()}


FILE_PROBES: dict[str, type[OnnxProbe | SourceProbe]] = {".onnx": OnnxProbe, ".py": SourceProbe}
