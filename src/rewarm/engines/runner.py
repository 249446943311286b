"""Compute a graph's outputs in a workspace, for inputs of any shape."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Workspace
from rewarm.errors import ModelError, NonFiniteError
from rewarm.model.graph import Graph, Node, signature
from rewarm.model.job import DEFAULT_NUMERICS, Job, Numerics, Spec, prediction_job
from rewarm.model.op import HostOp


def specs_of(arrays: Arrays) -> dict[str, Spec]:
    return {name: Spec(each.shape, "uint8" if each.dtype == np.uint8 else "float32") for name, each in arrays.items()}


def host_layers(graph: Graph) -> tuple[str, ...]:
    return tuple(node.layer for node in graph.nodes if isinstance(node.op, HostOp))


def run_on_host(node: Node, values: Arrays) -> dict[str, np.ndarray]:
    """`values` holds the node's parameters too."""
    assert isinstance(node.op, HostOp)
    results = node.op.run([np.asarray(values[name], np.float32) for name in node.inputs + node.parameters])
    return {name: np.array(each, np.float32, order="C") for name, each in zip(node.outputs, results, strict=True)}


def results_of_nothing(nodes: Sequence[Node], values: Arrays) -> dict[str, np.ndarray]:
    """Return what follows from a host op's having left no rows: empty values, and zeros for their losses."""
    if all(each.size for each in values.values()):
        return {}
    shapes = {name: each.shape for name, each in values.items()}
    results: dict[str, np.ndarray] = {}
    for node in nodes:
        if isinstance(node.op, HostOp) or not shapes.keys() >= set(node.inputs) or values.keys() >= set(node.outputs):
            continue
        inputs = [shapes[name] for name in node.inputs]
        outputs = dict(zip(node.outputs, signature(node, inputs)[0], strict=True))
        shapes |= outputs
        if inputs and any(all(0 in shape for shape in side) for side in (inputs, outputs.values())):
            results |= {name: np.zeros(shape, np.float32) for name, shape in outputs.items()}
    return results


class GraphRunner:
    """Device work alternates with the host ops, of which most graphs have none."""

    def __init__(self, graph: Graph, outputs: tuple[str, ...], numerics: Numerics = DEFAULT_NUMERICS) -> None:
        self.wanted = {name: graph.value(name) for name in outputs}
        self.graph = replace(graph.needed_for(self.wanted.values()), names={})
        self.numerics = numerics
        self.rounds = _rounds(self.graph, set(self.wanted.values()))
        self.jobs: LRUCache[tuple[Any, ...], Job] = LRUCache(CACHED_PROGRAMS)

    def job(self, specs: Mapping[str, Spec], round_number: int = 0) -> Job:
        key = (round_number, *specs.items())
        if key not in self.jobs:
            job = prediction_job(self.graph, specs, self.rounds[round_number][0], self.numerics)
            job.shapes()
            self.jobs[key] = job
        return self.jobs[key]

    def run(self, workspace: Workspace[Any], inputs: Arrays, finite: bool = False) -> dict[str, np.ndarray]:
        """With `finite`, an output that is NaN or infinite is an error that names the layer at fault."""
        values = {name: inputs[name] for name in self.graph.inputs}
        for number, (computed, host_nodes) in enumerate(self.rounds):
            if not values.keys() >= set(computed):
                job = self.job(specs_of(values), number)
                program = workspace.prepare(job)
                feed = {name: values[name] for name in job.inputs}
                workspace.run(program, feed)
                fetched = workspace.fetch(program)
                if finite and not all(np.isfinite(each).all() for each in fetched.values()):
                    raise _not_finite(workspace, job, feed)
                values |= fetched
            for node in host_nodes:
                values |= run_on_host(node, {**values, **workspace.read(node.parameters)})
            if host_nodes:
                values |= results_of_nothing(self.graph.nodes, values)
        return {name: values[value] for name, value in self.wanted.items()}


def _not_finite(workspace: Workspace[Any], job: Job, feed: dict[str, np.ndarray]) -> ModelError:
    from rewarm.compute.diagnosis import first_non_finite

    place = first_non_finite([(job, feed)], workspace.read(job.state()))
    where = f"; it first appears {place}" if place else ""
    kind = NonFiniteError if all(np.isfinite(each).all() for each in feed.values()) else ModelError
    return kind(f"An output is not finite{where}. Check the weights and the input's scale.")


def _rounds(graph: Graph, wanted: set[str]) -> list[tuple[tuple[str, ...], list[Node]]]:
    """Return, for each round, the values that the device hands back and the host nodes that follow."""
    rounds: list[tuple[tuple[str, ...], list[Node]]] = []
    known, pending = set(graph.inputs), list(graph.nodes)
    while pending or not rounds:
        computed: list[str] = []
        host_nodes, later = [], []
        for node in pending:
            if not known.issuperset(node.inputs):
                later.append(node)
            elif isinstance(node.op, HostOp):
                host_nodes.append(node)
            else:
                computed += node.outputs
                known.update(node.outputs)
        known.update(value for node in host_nodes for value in node.outputs)
        needed = wanted.union(value for node in host_nodes + later for value in node.inputs)
        rounds.append((tuple(value for value in computed if value in needed), host_nodes))
        pending = later
    return rounds
