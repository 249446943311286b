"""A model placed on a device."""

import difflib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm.engines import forking
from rewarm.engines.choice import NATIVE, Preference, advice_for, choose, numerics_of
from rewarm.engines.device import Placement
from rewarm.engines.runner import GraphRunner, host_layers
from rewarm.engines.tiered import TieredWorkspace
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, CompileProgress, Workspace
from rewarm.errors import ModelError, RewarmError
from rewarm.model.graph import Graph
from rewarm.model.job import Spec
from rewarm.model.model import ModelData
from rewarm.model.record import Shape
from rewarm.model.weights import for_prediction, listed


class Predictor:
    """Owns a workspace, and may be called from any thread, and from a forked process.

    Left to choose on the CPU, it starts on an engine that needs no compiler. An input size that keeps coming is
    compiled in the background, and runs on the native engine from then on.
    """

    on_compile: CompileProgress | None = None

    def __init__(
        self, model: ModelData, device: str = "auto", engine: str | None = None, precision: str = "default"
    ) -> None:
        self.model = model
        self._weights = for_prediction(model)
        self._choice = choose(device, engine, Preference(False, "it starts without compiling", model.graph))
        carries = any(each.role == "carried" for each in model.graph.parameters.values())
        self._tiered = (
            engine is None and self._choice.placement.device == "cpu" and not carries and not NATIVE.obstacle()
        )
        lasting = replace(self._choice, engine=NATIVE) if self._tiered else self._choice
        self._numerics = numerics_of(precision, lasting)
        self._runners: LRUCache[tuple[int, tuple[str, ...]], tuple[Graph, GraphRunner]] = LRUCache(CACHED_PROGRAMS)
        self._workspace: Workspace[Any] | None = None
        self._closed = False
        self._lock = threading.RLock()
        forking.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # a thread that is not here may hold it

    @property
    def placement(self) -> Placement:
        latest = self._workspace if isinstance(self._workspace, TieredWorkspace) else self._choice
        advice = advice_for(latest.placement, self._numerics, self.model.graph)
        return replace(latest.placement, host_layers=host_layers(self.model.graph), advice=advice)

    def room(self) -> tuple[int, bool]:
        """Return the device's free bytes, and whether it is a GPU."""
        return self._choice.free_memory(), self._choice.device.kind == "gpu"

    def expect(
        self, calls: int, inputs: Mapping[str, Shape] | None = None, outputs: Sequence[str] | None = None
    ) -> None:
        """Announce the work ahead, so that compiling starts at once if it is worth it."""
        with self._lock:
            workspace, runner = self.workspace, self._runner(self.model.graph, outputs)
            if isinstance(workspace, TieredWorkspace) and runner.rounds[0][0]:
                workspace.expect(runner.job(_specs(runner.graph, inputs)), calls)

    def warm_up(self, inputs: Mapping[str, Shape] | None = None, outputs: Sequence[str] | None = None) -> None:
        """Compile for these shapes now. What follows a host layer has no shape yet."""
        with self._lock:
            workspace, runner = self.workspace, self._runner(self.model.graph, outputs)
            prepare = workspace.warm_up if isinstance(workspace, TieredWorkspace) else workspace.prepare
            if runner.rounds[0][0]:
                prepare(runner.job(_specs(runner.graph, inputs)))

    def predict(
        self, inputs: Any, outputs: Sequence[str] | None = None, graph: Graph | None = None, finite: bool = False
    ) -> dict[str, np.ndarray]:
        """`graph` stands in for the model's own: one with the same parameters, say with resizing in front."""
        with self._lock:
            runner = self._runner(graph or self.model.graph, outputs)
            arrays = _checked_inputs(graph or self.model.graph, runner.graph, inputs)
            return runner.run(self.workspace, arrays, finite)

    @property
    def workspace(self) -> Workspace[Any]:
        if self._closed:
            raise RewarmError("This net is closed. Use it inside its `with model.on(...)` block, or open another.")
        if self._workspace is None:
            workspace = TieredWorkspace(self._choice) if self._tiered else self._choice.open()
            workspace.write(self._weights)
            self._workspace = workspace
        self._workspace.on_compile = self.on_compile
        return self._workspace

    def close(self) -> None:
        with self._lock:
            if self._workspace and not self._closed:
                self._workspace.close()
            self._closed = True

    def _runner(self, graph: Graph, outputs: Sequence[str] | None) -> GraphRunner:
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs or graph.outputs)
        key = (id(graph), names)
        if key not in self._runners:
            # Holding the graph keeps its id from being reused.
            self._runners[key] = (graph, GraphRunner(_naming(graph, names), names, self._numerics))
        return self._runners[key][1]


def _naming(graph: Graph, names: Sequence[str]) -> Graph:
    """A name that no blob has may be a layer's, as an in-place layer's is."""
    layers = {node.layer: node.outputs[0] for node in graph.nodes if node.outputs}
    unknown = [name for name in names if name not in graph.names and name not in graph.outputs]
    for name in unknown:
        if name not in layers:
            near = difflib.get_close_matches(name, {*graph.names, *layers}) or graph.outputs
            raise ModelError(f"The model has no output {name!r}. Did you mean {listed(near)}?")
    return replace(graph, names={**graph.names, **{name: layers[name] for name in unknown}}) if unknown else graph


def _specs(graph: Graph, shapes: Mapping[str, Shape] | None) -> dict[str, Spec]:
    return {name: Spec(tuple((shapes or {}).get(name, declared))) for name, declared in graph.inputs.items()}


def _checked_inputs(graph: Graph, needed: Graph, inputs: Any) -> Arrays:
    if not isinstance(inputs, Mapping):
        if len(needed.inputs) != 1:
            raise ModelError(f"This model takes {listed(needed.inputs)}. Pass a dict with an array for each.")
        inputs = dict.fromkeys(needed.inputs, inputs)
    unknown = [name for name in inputs if name not in graph.inputs]
    missing = [name for name in needed.inputs if name not in inputs]
    if unknown or missing:
        raise ModelError(
            f"This model takes {listed(needed.inputs) or 'no input'}, but was given {listed(inputs) or 'none'}."
        )
    arrays = {}
    for name, declared in needed.inputs.items():
        array = np.asarray(inputs[name])
        if array.dtype.kind not in "fiub" or not array.size:
            raise ModelError(
                f"Input {name!r} is {array.dtype} of shape {array.shape}. Pass numbers, shaped like {declared}."
            )
        channels_last = array.ndim == 4 and len(declared) == 4 and array.shape[3] == declared[1] != array.shape[1]
        if (len(declared) == 4 and array.ndim == 3) or (channels_last and array.shape[1:3] == declared[2:]):
            raise ModelError(f"Input {name!r} has the shape {array.shape}. Pass N x C x H x W, like {declared}.")
        arrays[name] = np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, "C")
    return arrays
