"""A model placed on a device."""

import difflib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.engines import cost_model
from rewarm.engines.choice import EngineChoice, Preference, choose, numerics_of, opencl_cpu
from rewarm.engines.device import Placement
from rewarm.engines.runner import GraphRunner, host_layers, specs_of
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, CompileProgress, Workspace
from rewarm.errors import ModelError, RewarmError
from rewarm.model.graph import Graph
from rewarm.model.job import Job, Spec
from rewarm.model.model import ModelData
from rewarm.model.record import Shape
from rewarm.model.weights import for_prediction, listed

_COMPILED = Preference("opencl", "compiled kernels are the fastest for this much work")


class Predictor:
    """Owns a workspace, and may be called from any thread.

    Left to choose on the CPU, it starts on an engine that needs no compiler. It moves to compiled
    kernels, once and for good, when they are cached or when the work so far and ahead would repay them.
    """

    on_compile: CompileProgress | None = None

    def __init__(
        self, model: ModelData, device: str = "auto", engine: str | None = None, precision: str = "default"
    ) -> None:
        self.model = model
        self._weights = for_prediction(model)
        self._request = (device, engine)
        self._choice = choose(device, engine, Preference(engine, "") if engine else _uncompiled(model.graph))
        self._numerics = numerics_of(precision, self._choice)
        carries = any(each.role == "carried" for each in model.graph.parameters.values())
        self._may_compile = engine is None and self._choice.placement.device == "cpu" and not carries
        self._seconds_forgone = 0.0
        self._estimates: dict[str, tuple[float, float]] = {}
        self._runners: dict[tuple[int, tuple[str, ...]], tuple[Graph, GraphRunner]] = {}
        self._workspace: Workspace[Any] | None = None
        self._closed = False
        self._lock = threading.RLock()

    @property
    def placement(self) -> Placement:
        return replace(self._choice.placement, host_layers=host_layers(self.model.graph))

    def expect(
        self, calls: int, inputs: Mapping[str, Shape] | None = None, outputs: Sequence[str] | None = None
    ) -> None:
        """Announce the work ahead, so that any compiling comes before the first call."""
        with self._lock:
            runner = self._runner(self.model.graph, outputs)
            shapes = {**runner.graph.inputs, **(inputs or {})}
            self._weigh(runner, {name: Spec(shapes[name]) for name in runner.graph.inputs}, calls)

    def predict(
        self, inputs: Any, outputs: Sequence[str] | None = None, graph: Graph | None = None, finite: bool = False
    ) -> dict[str, np.ndarray]:
        """`graph` stands in for the model's own: one with the same parameters, say with resizing in front."""
        with self._lock:
            runner = self._runner(graph or self.model.graph, outputs)
            arrays = _checked_inputs(graph or self.model.graph, runner.graph, inputs)
            self._weigh(runner, specs_of(arrays), 1)
            return runner.run(self.workspace, arrays, finite)

    @property
    def workspace(self) -> Workspace[Any]:
        if self._closed:
            raise RewarmError("This net is closed. Use it inside its `with model.on(...)` block, or open another.")
        if self._workspace is None:
            workspace = self._choice.open()
            workspace.write(self._weights)
            self._workspace = workspace
        self._workspace.on_compile = self.on_compile
        return self._workspace

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._move_to(self._choice)

    def _move_to(self, choice: EngineChoice) -> None:
        if self._workspace:
            self._workspace.close()
        self._choice, self._workspace = choice, None

    def _runner(self, graph: Graph, outputs: Sequence[str] | None) -> GraphRunner:
        names = (outputs,) if isinstance(outputs, str) else tuple(outputs or graph.outputs)
        key = (id(graph), names)
        if key not in self._runners:
            for name in names:
                if name not in graph.names and name not in graph.outputs:
                    near = difflib.get_close_matches(name, graph.names) or graph.outputs
                    raise ModelError(f"The model has no output {name!r}. Did you mean {listed(near)}?")
            if len(self._runners) == CACHED_PROGRAMS:
                del self._runners[next(iter(self._runners))]
            # Holding the graph keeps its id from being reused.
            self._runners[key] = (graph, GraphRunner(graph, names, self._numerics))
        return self._runners[key][1]

    def _weigh(self, runner: GraphRunner, specs: Mapping[str, Spec], calls: int) -> None:
        if not self._may_compile or not runner.rounds[0][0]:
            return
        job = runner.job(specs)
        if job.digest not in self._estimates:
            # Kernels are compiled for one shape, so only repeats of the same job count towards them.
            shapes = {name: spec.shape for name, spec in job.inputs.items()}
            cost = 0.0 if _is_compiled(job) else cost_model.seconds_to_compile(job.graph)
            self._estimates = {job.digest: (cost_model.seconds_saved(job.graph, shapes), cost)}
            self._seconds_forgone = 0.0
        saved, cost = self._estimates[job.digest]
        self._seconds_forgone += saved * calls
        if self._seconds_forgone >= cost:
            self._may_compile = False
            preference = _COMPILED if cost else Preference("opencl", "its compiled kernels are cached")
            choice = choose(*self._request, replace(preference, otherwise=self._choice.placement.engine))
            if choice.placement.engine == "opencl":
                self._move_to(choice)
            self._choice = choice


def _uncompiled(graph: Graph) -> Preference:
    from rewarm.engines.onnxruntime.workspace import can_run

    return Preference("onnxruntime" if can_run(graph) else "torch", "the work so far would not repay compiling kernels")


def _is_compiled(job: Job) -> bool:
    from rewarm.engines import devices
    from rewarm.engines.opencl.workspace import is_cached

    cpus = [each for each in devices.opencl_devices() if each.kind == "cpu"]
    return bool(cpus) and is_cached(job, cpus[0].name) and opencl_cpu()[0] == cpus[0]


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
