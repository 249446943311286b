"""The onnxruntime engine: prediction on the CPU that needs neither torch nor a compiler."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm.engines import forking
from rewarm.engines.onnxruntime.session import Session, open_session, session_options
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Timing, Workspace
from rewarm.errors import DeviceError
from rewarm.formats.onnx.table import form_of
from rewarm.formats.onnx.tensors import Body, OnnxGraph, Tensor
from rewarm.formats.onnx.translation import GraphTranslation
from rewarm.model.graph import Graph
from rewarm.model.job import Job
from rewarm.model.op import HostOp
from rewarm.model.weights import layers_of, listed

_CACHED_SESSIONS = 6  # each holds its own repacked copy of the weights


def can_run(graph: Graph) -> bool:
    return not _carried(graph) and all(isinstance(node.op, HostOp) or form_of(node.op) for node in graph.nodes)


def _carried(graph: Graph) -> list[str]:
    return [key for key, each in graph.parameters.items() if each.role == "carried"]


@dataclass
class OnnxProgram:
    job: Job
    session: tuple[Any, ...]
    outputs: dict[str, np.ndarray] = field(default_factory=dict)


class OnnxRuntimeWorkspace(Workspace[OnnxProgram]):
    """The first size that a graph is run at gets a session of its own, and one more serves all other sizes."""

    def __init__(self) -> None:
        self.state: dict[str, np.ndarray] = {}
        self.programs: LRUCache[str, OnnxProgram] = LRUCache(CACHED_PROGRAMS)
        self.sessions: LRUCache[tuple[Any, ...], Session] = LRUCache(_CACHED_SESSIONS)
        forking.watch(self)

    def after_fork(self) -> None:
        forking.abandon(*self.sessions.values())
        self.sessions.clear()

    def write(self, arrays: Arrays) -> None:
        self.sessions.clear()
        self.state |= {
            name: array if _is_immutable(array) else np.array(array, order="C") for name, array in arrays.items()
        }

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.state[name].copy() for name in names}

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.state.pop(name, None)

    def need(self, job: Job) -> int:
        """The runtime plans its own memory, so this is an estimate: repacked weights and the most that is live."""
        sizes = {value: 4 * math.prod(shape) for value, shape in job.shapes().items()}
        live, peak = set(job.outputs.values()), 0
        for node in reversed(job.graph.nodes):
            live.update(node.inputs, node.outputs)
            peak = max(peak, sum(sizes[value] for value in live))
            live.difference_update(node.outputs)
        return peak + sum(4 * math.prod(each.shape) for each in job.graph.parameters.values())

    def prepare(self, job: Job) -> OnnxProgram:
        if job.digest not in self.programs:
            _require_runnable(job)
            structure = _structure(job)
            fixed = not any(key[0] == structure for key in self.sessions)
            own = (structure, job.digest)
            self.programs[job.digest] = OnnxProgram(job, own if fixed or own in self.sessions else (structure, ""))
        self._session(self.programs[job.digest])
        return self.programs[job.digest]

    def _session(self, program: OnnxProgram) -> Session:
        if program.session not in self.sessions:
            body = self.translate(program.job, fixed=bool(program.session[1]))
            self.sessions[program.session] = open_session(body, session_options())
        return self.sessions[program.session]

    def translate(self, job: Job, fixed: bool = True) -> Body:
        net, inputs = OnnxGraph(), {}
        for at, (name, spec) in enumerate(job.inputs.items()):
            dimensions = spec.shape if fixed else tuple(f"size{at}_{axis}" for axis in range(len(spec.shape)))
            inputs[name] = Tensor(net, spec.dtype, name, dimensions=dimensions)
        translation = GraphTranslation(
            job.graph, self.state, inputs, {name: spec.shape for name, spec in job.inputs.items()}, net
        )
        return translation.finish({name: translation.values[value] for name, value in job.outputs.items()}, {})

    def run(self, program: OnnxProgram, feed: Arrays) -> None:
        program.outputs = self._session(program).run(program.job, feed)

    def fetch(self, program: OnnxProgram) -> dict[str, np.ndarray]:
        # Every run makes new arrays, so they are handed over instead of being copied.
        outputs, program.outputs = program.outputs, {}
        return outputs

    def wait(self) -> None:
        pass

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        from rewarm.engines.onnxruntime.timing import time_layers

        _require_runnable(job)
        return time_layers(self.translate(job), job, feed, fused)

    def close(self) -> None:
        self.sessions.clear()
        self.programs.clear()
        self.state.clear()


def _require_runnable(job: Job) -> None:
    if job.kind != "predict":
        raise DeviceError("The onnxruntime engine only predicts. Use native or torch, or leave the engine out.")
    if carried := layers_of(job.graph, _carried(job.graph)):
        raise DeviceError(
            f"The onnxruntime engine cannot carry the state of {listed(carried)} from call to call. "
            "Use native or torch, or leave the engine out."
        )


def _structure(job: Job) -> tuple[Any, ...]:
    """Return what jobs must have in common to share a session with open sizes."""
    shapes = job.shapes()
    parameters = tuple(tuple(node.op.parameters([shapes[value] for value in node.inputs])) for node in job.graph.nodes)
    inputs = tuple((name, len(spec.shape), spec.dtype) for name, spec in job.inputs.items())
    return job.graph.nodes, parameters, inputs, tuple(job.outputs.items())


def _is_immutable(array: np.ndarray) -> bool:
    """Whether it is a view of a file's bytes, which is as good as a copy."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, bytes) and array.flags.aligned
