"""Whether a batch can be computed in slices with the same result, and how the slices combine."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace

from rewarm.errors import RewarmError
from rewarm.model.graph import Graph, Node
from rewarm.model.job import Spec
from rewarm.model.op import HostOp, SampleRule
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Affine, Elementwise, Identity, StopGradient
from rewarm.model.ops.pooling import Reduce
from rewarm.model.record import Shape


@dataclass(frozen=True)
class Microbatching:
    """`rules` says how each value relates to the batch's rows; those that it lacks do not depend on them.

    `obstacle` is the first layer that mixes samples, batch norm aside.
    """

    rows: int
    rules: Mapping[str, SampleRule]
    obstacle: str
    has_batch_norm: bool

    @property
    def exact(self) -> bool:
        return not (self.obstacle or self.has_batch_norm)

    def weight(self, value: str, rows: int) -> float:
        """What a slice's version of a reduced value counts towards the whole batch's."""
        return 1.0 if self.rules.get(value) == "summed" else rows / self.rows

    def reweighted(self, graph: Graph, rows: int) -> Graph:
        """Return the graph whose losses, added over the slices, make the whole batch's."""

        def share(value: str) -> float:
            return 1.0 if self.rules.get(value) == "apart" else self.weight(value, rows)

        losses = [
            replace(
                each,
                weight=each.weight * share(each.objective),
                reported_weight=each.reported_weight * share(each.reported),
            )
            for each in graph.losses
        ]
        return replace(graph, losses=tuple(losses))


def analyse(graph: Graph, specs: Mapping[str, Spec]) -> Microbatching:
    lengths = {spec.shape[:1] for spec in specs.values()}
    rows = next((spec.shape[0] for spec in specs.values() if spec.shape), 1)
    if lengths != {(rows,)}:
        return Microbatching(rows, {}, "its inputs", False)
    shapes = graph.shapes({name: spec.shape for name, spec in specs.items()})
    rules: dict[str, SampleRule] = dict.fromkeys(specs, "apart")
    obstacle, has_batch_norm = "", False
    for node in graph.nodes:
        given = {rules[value] for value in node.inputs if value in rules}
        if not given:
            continue
        if given != {"apart"}:
            rule = given.pop() if len(given) == 1 and _is_linear(node, rules) else "mixed"
        elif isinstance(node.op, BatchNorm):
            has_batch_norm |= node.op.statistics == "batch"
            rule = "apart"
        else:
            rule = "mixed" if isinstance(node.op, HostOp) else node.op.samples([shapes[value] for value in node.inputs])
        if rule == "mixed" or (rule == "apart" and any(shapes[value][:1] != (rows,) for value in node.outputs)):
            obstacle = obstacle or node.layer
        rules.update(dict.fromkeys(node.outputs, rule))
    return Microbatching(rows, rules, obstacle or _fixed_to_batch(graph, specs, rules, shapes), has_batch_norm)


def _is_linear(node: Node, rules: Mapping[str, SampleRule]) -> bool:
    op = node.op
    return all(value in rules for value in node.inputs) and (
        isinstance(op, Identity | StopGradient | Reshape)
        or (isinstance(op, Affine) and op.power == 1 and not op.shift)
        or (isinstance(op, Elementwise | Reduce) and op.kind in ("sum", "mean"))
    )


def _fixed_to_batch(
    graph: Graph, specs: Mapping[str, Spec], rules: Mapping[str, SampleRule], shapes: Mapping[str, Shape]
) -> str:
    """Catch layers that have the batch size written into them, by trying one row."""
    try:
        single = graph.shapes({name: spec.shape for name, spec in sliced(specs, 1).items()})
    except RewarmError:
        return "a layer of a fixed batch size"
    wrong = (
        node
        for node in graph.nodes
        for value in node.outputs
        if rules.get(value) == "apart" and single[value] != (1, *shapes[value][1:])
    )
    return next((node.layer for node in wrong), "")


def sliced(specs: Mapping[str, Spec], rows: int) -> dict[str, Spec]:
    return {name: replace(spec, shape=(rows, *spec.shape[1:])) for name, spec in specs.items()}


def slices(rows: int, count: int) -> list[slice]:
    """Cut `rows` into `count` runs whose lengths differ by at most one, the longer ones first."""
    size, longer = divmod(rows, count)
    return [slice(*ends) for ends in itertools.pairwise(at * size + min(at, longer) for at in range(count + 1))]
