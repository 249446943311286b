"""Gradients of a graph that has host ops, on any engine."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewarm.engines.runner import host_layers, results_of_nothing, run_on_host, specs_of
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Workspace
from rewarm.errors import ModelError
from rewarm.model.graph import Graph, Node
from rewarm.model.job import COUNTERS, WEIGHING, Job, Spec, gradient_name
from rewarm.model.op import HostOp

Values = dict[str, np.ndarray]
Hearer = Callable[[Job, Arrays], None]


@dataclass(frozen=True)
class _Segment:
    """What the device computes for a round of host nodes, and those nodes. The last segment has none."""

    nodes: tuple[Node, ...]
    results: tuple[str, ...]
    host_nodes: tuple[Node, ...]


class HostedGradients:
    """Does what running the gradients `job` would, as device programs with the host ops between them.

    The device keeps no activations from one program to the next. So what precedes a host op runs forward
    for it, and again with its own backward pass. Each set of shapes that turns up gets its own programs.
    """

    def __init__(self, job: Job) -> None:
        self.job, graph = job, job.graph
        self.losses = [name for loss in graph.losses for name in (loss.objective, loss.reported)]
        self.segments = _segments(graph, {*job.outputs.values(), *self.losses})
        self.differentiable = set(job.trained)
        for node in graph.nodes:
            passes = not isinstance(node.op, HostOp) or node.op.differentiable
            if passes and self.differentiable.intersection(node.inputs + node.parameters):
                self.differentiable.update(node.outputs)
        self.job_for = functools.lru_cache(CACHED_PROGRAMS)(self.make_job)

    def jobs(self) -> Iterator[Job]:
        """Yield the device's programs for the shapes that the graph declares."""
        specs = {name: Spec(shape) for name, shape in self.job.shapes().items()} | dict(self.job.inputs)
        for number, segment in enumerate(self.segments):
            inputs = tuple((name, specs[name]) for name in self.inputs_of(number, set()))
            if not segment.host_nodes:
                yield self.job_for(number, inputs, ())
            elif segment.nodes:
                yield self.job_for(number, inputs, None)
                if seeded := tuple(name for name in segment.results if name in self.differentiable):
                    yield self.job_for(number, inputs, seeded)

    def run(self, workspace: Workspace[Any], feed: Arrays, hear: Hearer | None = None) -> Values:
        """Return the job's outputs. `hear` is told of each program that the device runs, with its feed."""

        def on_device(number: int, seeds: Values | None) -> Values:
            inputs = {name: values[name] for name in self.inputs_of(number, given[number])}
            job = self.job_for(number, tuple(specs_of(inputs).items()), None if seeds is None else tuple(seeds))
            weighing = np.array([number < last or feed[WEIGHING][0], *feed[WEIGHING][1:]], np.float32)
            fed = inputs | {gradient_name(name): each for name, each in (seeds or {}).items()}
            fed |= {COUNTERS: feed[COUNTERS], WEIGHING: weighing}
            if hear:
                hear(job, fed)
            program = workspace.prepare(job)
            workspace.run(program, fed)
            return workspace.fetch(program)

        values, last = {name: feed[name] for name in self.job.inputs}, len(self.segments) - 1
        given: list[set[str]] = []
        for number, segment in enumerate(self.segments):
            values |= results_of_nothing(segment.nodes, values)
            given.append(set(values))
            if number < last and not given[number].issuperset(segment.results):
                values |= on_device(number, None)
            for node in segment.host_nodes:
                values |= workspace.read(node.parameters)
                values |= run_on_host(node, values)
        fetched = on_device(last, {})
        outputs = {name: (values | fetched)[value] for name, value in self.job.outputs.items()}
        flowing: Values = {}
        for number in reversed(range(last)):
            _add(flowing, {name: fetched[gradient_name(name)] for name in values if gradient_name(name) in fetched})
            segment, fetched = self.segments[number], {}
            for node in reversed(segment.host_nodes):
                _add(flowing, self.backward(node, values, flowing))
            computed = [name for name in segment.results if name not in given[number]]
            seeds = {name: flowing.pop(name) for name in computed if name in flowing}
            if seeds or (computed and self.has_statistics(segment)):
                fetched = on_device(number, seeds)
        learned = {gradient_name(key): flowing[key] for key in self.job.trained if key in flowing}
        workspace.write({name: held + learned[name] for name, held in workspace.read(learned).items()})
        return outputs

    def backward(self, node: Node, values: Values, flowing: Values) -> Values:
        names, op = node.inputs + node.parameters, node.op
        wanted = [name in self.differentiable for name in names]
        if not (isinstance(op, HostOp) and op.differentiable and any(wanted) and flowing.keys() & set(node.outputs)):
            return {}
        gradients = [flowing.pop(name) if name in flowing else np.zeros_like(values[name]) for name in node.outputs]
        inputs, outputs = ([np.asarray(values[name], np.float32) for name in each] for each in (names, node.outputs))
        found: Values = {}
        for name, is_wanted, each in zip(names, wanted, op.backward(inputs, outputs, gradients, wanted), strict=True):
            if is_wanted and each is not None:
                if each.shape != values[name].shape:
                    raise ModelError(
                        f"Layer {node.layer!r} gave a gradient of shape {each.shape} for {name!r}, which has the "
                        f"shape {values[name].shape}. Correct its backward pass."
                    )
                _add(found, {name: np.array(each, np.float32)})
        return found

    def has_statistics(self, segment: _Segment) -> bool:
        parameters = self.job.graph.parameters
        return any(parameters[key].role != "learned" for node in segment.nodes for key in node.parameters)

    def inputs_of(self, number: int, given: set[str]) -> list[str]:
        """Return the values that a segment's programs take, if those in `given` need no computing."""
        segment = self.segments[number]
        nodes = [node for node in segment.nodes if not given.issuperset(node.outputs)]
        used = [name for node in nodes for name in node.inputs] + ([] if segment.host_nodes else self.losses)
        made = {name for node in nodes for name in node.outputs}
        return [name for name in dict.fromkeys(used) if name not in made]

    def make_job(self, number: int, inputs: tuple[tuple[str, Spec], ...], seeded: tuple[str, ...] | None) -> Job:
        """Without `seeded` this is the forward pass alone. The last segment starts every gradient afresh."""
        whole, segment, specs = self.job, self.segments[number], dict(inputs)
        known, nodes = set(specs), []
        for node in segment.nodes:
            if known.issuperset(node.inputs) and not known.issuperset(node.outputs):
                nodes.append(node)
                known.update(node.outputs)
        is_last, made = not segment.host_nodes, known.difference(specs)
        keys = {key for node in nodes for key in node.parameters}.union(whole.trained if is_last else ())
        graph = Graph(
            {name: spec.shape for name, spec in inputs},
            tuple(nodes),
            {key: each for key, each in whole.graph.parameters.items() if key in keys},
            (),
            losses=whole.graph.losses if is_last else (),
        )
        job = Job("gradients", graph, specs, numerics=whole.numerics)
        if seeded is None:
            return replace(job, outputs={name: name for name in segment.results if name in made}, rehearsal=True)
        return replace(
            job,
            outputs={name: name for name in whole.outputs.values() if is_last and name in made},
            trained=tuple(key for key in whole.trained if key in keys),
            accumulates=whole.accumulates or not is_last,
            seeded=seeded,
            differentiated=tuple(name for name in specs if name in self.differentiable),
        )


def device_jobs(job: Job) -> list[Job]:
    """Return the programs that a gradients job comes to: itself, unless it has host ops."""
    return list(HostedGradients(job).jobs()) if host_layers(job.graph) else [job]


def _add(sums: Values, terms: Mapping[str, np.ndarray]) -> None:
    for name, term in terms.items():
        sums[name] = sums[name] + term if name in sums else term


def _segments(graph: Graph, ends: set[str]) -> list[_Segment]:
    """Put each device node off until a host node needs it, since all but the last segment run twice."""
    rounds: dict[str, int] = dict.fromkeys(graph.inputs, 0)
    host_rounds: dict[int, int] = {}
    for at, node in enumerate(graph.nodes):
        earliest = max((rounds[name] for name in node.inputs), default=0)
        if isinstance(node.op, HostOp):
            host_rounds[at] = earliest
        rounds.update(dict.fromkeys(node.outputs, earliest + (at in host_rounds)))
    last = max(host_rounds.values()) + 1
    first_use: dict[str, int] = {}
    places: dict[int, int] = {}
    crossing = {name: {last} for name in ends}
    for at, node in reversed(list(enumerate(graph.nodes))):
        places[at] = host_rounds.get(at, min((first_use.get(name, last) for name in node.outputs), default=last))
        for name in node.inputs:
            first_use[name] = min(first_use.get(name, last), places[at])
            crossing.setdefault(name, set()).add(-1 if at in host_rounds else places[at])

    def placed(number: int, on_host: bool) -> Sequence[Node]:
        return [node for at, node in enumerate(graph.nodes) if (places[at], at in host_rounds) == (number, on_host)]

    return [
        _Segment(
            tuple(nodes := placed(number, False)),
            tuple(name for node in nodes for name in node.outputs if crossing.get(name, set()) - {number}),
            tuple(placed(number, True)),
        )
        for number in range(last + 1)
    ]
