"""The arithmetic and the memory of each layer in each pass, from shapes alone."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from rewarm.model.graph import Node
from rewarm.model.job import Job
from rewarm.model.record import Shape

Key = tuple[str, str]  # layer, phase


@dataclass
class Work:
    """`flops` adds up over the jobs of a run. They share their memory, so `memory` is the most that one needs."""

    flops: Counter[Key] = field(default_factory=Counter)
    memory: Counter[Key] = field(default_factory=Counter)
    order: dict[str, int] = field(default_factory=dict)


def work_of(jobs: Iterable[Job], host_nodes: Sequence[Node] = ()) -> Work:
    work, known = Work(), dict[str, Work]()
    for job in jobs:
        if job.digest not in known:
            known[job.digest] = _of_update(job) if job.kind == "update" else _of_passes(job)
        work.flops += known[job.digest].flops
        work.memory |= known[job.digest].memory
        for node in job.graph.nodes:
            work.order.setdefault(node.layer, len(work.order))
    for node in host_nodes:
        work.order.setdefault(node.layer, len(work.order))
    return work


def _of_passes(job: Job) -> Work:
    """A backward pass does the forward one's arithmetic once for the inputs' gradient, and once for the weights'."""
    work, shapes, differentiable = Work(), job.shapes(), set[str]()
    recomputed = max(job.checkpoints, default=0)
    for at, node in enumerate(job.graph.nodes):
        flops = node.op.flops([shapes[value] for value in node.inputs])
        held = {key: job.graph.parameters[key].shape for key in node.parameters}
        work.flops[node.layer, "forward"] += flops * (2 if at < recomputed else 1)
        work.memory[node.layer, "forward"] += _bytes([*held.values(), *(shapes[value] for value in node.outputs)])
        trained = [shape for key, shape in held.items() if key in job.trained]
        flowing = [shapes[value] for value in node.inputs if value in differentiable]
        if trained or flowing:
            differentiable.update(node.outputs)
            work.flops[node.layer, "backward"] += flops * (bool(trained) + bool(flowing))
            work.memory[node.layer, "backward"] += _bytes(trained + flowing)
    return work


def _of_update(job: Job) -> Work:
    assert job.update
    work = Work()
    layers = {key: node.layer for node in reversed(job.graph.nodes) for key in node.parameters}
    for key in job.trained:
        slots = [job.graph.parameters[key].shape] * len(job.update.rule.slots)
        work.memory[layers.get(key, ""), "update"] += _bytes(slots)
    return work


def _bytes(shapes: Iterable[Shape]) -> int:
    return 4 * sum(map(math.prod, shapes))
