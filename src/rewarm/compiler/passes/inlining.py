"""Decide which element-wise nodes are worth storing. All others are computed where they are used."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rewarm.compiler.ir.arithmetic import COSTLY
from rewarm.compiler.ir.nodes import Node, Pointwise, Reduction, Reindex
from rewarm.compiler.passes.epilogues import Users

_CHEAP_WORK = 16  # may be repeated for each reader
_CHEAP_READS = 1.6  # likewise, in multiples of the node's own size
_MAX_WORK = 100  # these two keep kernels quick to compile, and within drivers' limits on arguments
_MAX_ARRAYS = 12
_DEEPEST = 120  # expressions are built by recursion


class _Cost(NamedTuple):
    """What it takes to compute one element: the arithmetic of each node on the way, and the stored nodes read."""

    steps: Mapping[Node, int]
    reads: frozenset[Node]
    depth: int = 0

    @property
    def work(self) -> int:
        return sum(self.steps.values())


def worth_storing(
    nodes: Sequence[Node],
    users: Users,
    stored: Collection[Node],
    absorbed: Collection[Node],
    static: Collection[Node],
    fused: bool,
) -> list[Node]:
    """Return what to store beside `stored`. Nodes in `absorbed` are inside an epilogue."""
    readers, repeats = _readers(nodes, users)
    costs: dict[Node, _Cost] = {}
    chosen = []
    for node in nodes:
        if node not in stored:
            cost = costs[node] = _cost(node, [costs[operand] for operand in dict.fromkeys(node.operands)])
            ends_layer = not fused and cost.steps and any(each.layer != node.layer for each in users[node])
            may_store = isinstance(node, Pointwise | Reduction) and not node.transient
            last_static = node in static and cost.reads and any(each not in static for each in readers[node])
            pays = may_store and (last_static or _pays(node, cost, len(readers[node]), repeats[node]))
            if node in absorbed or not (ends_layer or pays or cost.depth > _DEEPEST):
                continue
            chosen.append(node)
        costs[node] = _Cost({}, frozenset([node]))
    return chosen


def _readers(nodes: Sequence[Node], users: Users) -> tuple[dict[Node, set[Node]], dict[Node, float]]:
    """Return who uses each node, looking through moves, and how often the keenest asks for each element."""
    readers: dict[Node, set[Node]] = {}
    repeats: dict[Node, float] = {}
    for node in reversed(nodes):
        readers[node], repeats[node] = set(), 0 if users[node] else 1
        for user in users[node]:
            moves = isinstance(user, Reindex)
            readers[node] |= readers[user] or {user} if moves else {user}
            reach = user.size / node.size if not (isinstance(user, Reindex) and _only_pads(user)) else 1
            repeats[node] = max(repeats[node], repeats[user] * reach if moves else 1)
    return readers, repeats


def _only_pads(node: Reindex) -> bool:
    return bool(node.guards) and len(node.shape) == len(node.operands[0].shape) and not node.transient


def _cost(node: Node, operands: Sequence[_Cost]) -> _Cost:
    steps = {each: work for operand in operands for each, work in operand.steps.items()}
    if isinstance(node, Pointwise):
        steps[node] = 8 if node.function in COSTLY else 1
    elif isinstance(node, Reduction):
        steps = {node: (sum(steps.values()) + 1) * node.count}
    elif isinstance(node, Reindex) and steps:
        steps = {node: sum(steps.values())}  # another move of the same operand shares none of this work
    depth = 1 + max((each.depth for each in operands), default=0)
    return _Cost(steps, frozenset[Node]().union(*(each.reads for each in operands)), depth)


def _pays(node: Node, cost: _Cost, readers: int, repeats: float) -> bool:
    if cost.work > _MAX_WORK or len(cost.reads) > _MAX_ARRAYS:
        return True
    if cost.work <= _CHEAP_WORK and (node.size == 1 or not cost.reads):
        return False  # loops work it out once, or from their counters alone
    if repeats >= 2:
        return True
    reach = node.count if isinstance(node, Reduction) else 1
    traffic = sum(min(each.size, node.size * reach) for each in cost.reads)
    return readers > 1 and (cost.work > _CHEAP_WORK or traffic > _CHEAP_READS * node.size)
