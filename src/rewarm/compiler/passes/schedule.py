"""Put the steps of a trace in order, join those that share a loop, and let them work in place."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rewarm.compiler.dtypes import kind_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import variable
from rewarm.compiler.ir.nodes import Concatenation, Node, Scatter, Source, Trace
from rewarm.compiler.ir.steps import LoopNest, Step, Store
from rewarm.compiler.passes.scalars import Builder, call_of, nest_of, scatter_of
from rewarm.compiler.passes.storage import FusionOptions, Storage

_LOOK_BACK = 8
_MAX_ARRAYS = 24
_MAX_VALUES = 600


@dataclass(frozen=True)
class StepOrder:
    """`feeds` has only those that are read. `changed` names the state that the steps write."""

    steps: Sequence[Step]
    feeds: Mapping[str, Array]
    outputs: Mapping[str, Array]
    changed: tuple[str, ...]


def schedule(trace: Trace, options: FusionOptions) -> StepOrder:
    storage = Storage(trace, options)
    singles = _single_steps(storage)
    steps = _joined(storage, _ordered(storage, singles), singles)
    steps += _settle_state(storage, steps)
    outputs = {name: storage.views[node].array for name, node in storage.outputs.items()}
    _reuse_dying_arrays(storage, steps, outputs)
    read = {array for step in steps for array in step.reads}
    feeds = {view.array.name: view.array for view in storage.views.values() if view.array.kind == "feed"}
    return StepOrder(
        steps, {name: array for name, array in feeds.items() if array in read}, outputs, tuple(trace.changes)
    )


def _single_steps(storage: Storage) -> dict[Node, Step]:
    """Return a step for each stored node that the results need."""
    steps: dict[Node, Step] = {}
    waiting = [*storage.outputs.values(), *storage.changes.values()]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        if node in storage.fused:
            steps[node] = call_of(storage, storage.fused[node])
        elif isinstance(node, Scatter):
            steps[node] = scatter_of(storage, node)
        elif not isinstance(node, Source | Concatenation):
            steps[node] = nest_of(storage, [node])
        fresh = [each for each in _needs(node, steps) if each not in seen]
        seen.update(fresh)
        waiting += fresh
    return steps


def _needs(node: Node, steps: Mapping[Node, Step]) -> Sequence[Node]:
    return steps[node].sources if node in steps else node.operands


def _ordered(storage: Storage, steps: Mapping[Node, Step]) -> list[Node]:
    """Keep the order of the trace, which is what makes recomputation save memory; but finish state early."""
    places = {node: (node.serial, at) for at, node in enumerate(storage.nodes)}
    readers = Counter(array.name for step in steps.values() for array in step.reads if array.kind == "state")
    for name, node in storage.changes.items():
        computed = [places[each] for each in _needs(node, steps) if each.operands]
        if isinstance(steps.get(node), LoopNest) and computed:
            own = sum(array.name == name for array in steps[node].reads)
            if readers[name] <= own:
                places[node] = (max(computed)[0], len(places))
    found: dict[Node, None] = {}
    stack = sorted(steps, key=places.__getitem__, reverse=True)
    while stack:
        missing = [each for each in _needs(stack[-1], steps) if each not in found]
        if missing:
            stack += sorted(missing, key=places.__getitem__, reverse=True)
        else:
            found.setdefault(stack.pop())
    return [node for node in found if node in steps]


class _Group:
    """Nodes that one step computes."""

    def __init__(self, node: Node, step: Step) -> None:
        self.first = step
        self.nodes: list[Node] = []
        self.reads: set[Array] = set()
        self.writes: set[Array] = set()
        self.stores: list[Store] = []
        self.value_count = 0
        self.add(node, step)

    def add(self, node: Node, step: Step) -> None:
        self.nodes.append(node)
        self.reads |= step.reads
        self.writes |= step.writes
        if isinstance(step, LoopNest):
            self.stores += step.stores
            self.value_count += len(step.values)

    def admits(self, nest: LoopNest) -> bool:
        first, touched = self.first, nest.reads | nest.writes
        if not isinstance(first, LoopNest) or first.ordered or (first.domain, first.phase) != (nest.domain, nest.phase):
            return False
        held = self.reads | self.writes
        if len(held | touched) > _MAX_ARRAYS or self.value_count + len(nest.values) > _MAX_VALUES:
            return False
        written = {(store.array, store.address) for store in self.stores}
        if any(load.detail in self.writes and (load.detail, load.index) not in written for load in nest.loads):
            return False
        size = nest.stores[0].array.size
        return any(4 * array.size >= size for array in held & touched)


def _joined(storage: Storage, nodes: Sequence[Node], singles: Mapping[Node, Step]) -> list[Step]:
    groups: list[_Group] = []
    for node in nodes:
        step = singles[node]
        group = _group_for(storage, node, step, groups) if isinstance(step, LoopNest) and not step.ordered else None
        if group:
            group.add(node, step)
        else:
            groups.append(_Group(node, step))
    readers = Counter(array for group in groups for array in group.reads)
    holders = Counter(view.array for view in storage.views.values())
    kept = {*storage.outputs.values(), *storage.changes.values()}
    steps = []
    for group in groups:
        arrays = {node: storage.views[node].array for node in group.nodes if node not in kept}
        private = [
            node for node, array in arrays.items() if array in group.reads and readers[array] == holders[array] == 1
        ]
        steps.append(nest_of(storage, group.nodes, private) if len(group.nodes) > 1 else group.first)
    return steps


def _group_for(storage: Storage, node: Node, nest: LoopNest, groups: Sequence[_Group]) -> _Group | None:
    reads = nest.reads
    for group in reversed(groups[-_LOOK_BACK:]):
        leader = group.nodes[0]
        same_time = (leader in storage.static) == (node in storage.static)
        if same_time and (storage.options.fused or leader.layer == node.layer) and group.admits(nest):
            return group
        if group.writes & reads:
            break
    return None


def _settle_state(storage: Storage, steps: Sequence[Step]) -> list[Step]:
    """Let new values of state overwrite the old where nothing needs those later. Return copies for the rest."""
    old = {view.array.name: view.array for view in storage.views.values() if view.array.kind == "state"}
    last_read = {array: at for at, step in enumerate(steps) for array in step.reads}
    first_write = {array: at for at, step in reversed(list(enumerate(steps))) for array in step.writes}
    copies: list[Step] = []
    for name, node in storage.changes.items():
        new = storage.views[node].array
        state, at = old.get(name) or Array(node.size, node.dtype, "state", name), first_write[new]
        if last_read.get(state, -1) < at or (last_read[state] == at and _can_overwrite(steps[at], state, new)):
            new.alias = state
        else:
            at_each = variable("d0", node.size)
            value = Builder(storage).load(View(new, (1,)), [at_each], kind_of(node.dtype))
            layers = (node.layer,) if node.layer else ()
            copies.append(LoopNest(layers, node.phase, (node,), (node.size,), [Store(state, at_each, value)]))
    return copies


def _can_overwrite(step: Step, old: Array, new: Array) -> bool:
    if not isinstance(step, LoopNest) or step.ordered:
        return False
    return all(step.reads_only_at(old, store.address) for store in step.stores if store.array is new)


def _same_extent(old: Array, new: Array) -> bool:
    return (old.size, old.bytes) == (new.size, new.bytes)


def _reuse_dying_arrays(storage: Storage, steps: Sequence[Step], outputs: Mapping[str, Array]) -> None:
    """Let a nest write over an array that it is the last to read: that memory is in the cache already."""
    last_use = {array: at for at, step in enumerate(steps) for array in step.reads | step.writes}
    writers = Counter(array for step in steps for array in step.writes)
    lasting = {storage.views[node].array for node in storage.static if node in storage.views}
    spent = lasting | set(outputs.values())
    for at, step in enumerate(steps):
        for store in step.stores if isinstance(step, LoopNest) else ():
            new = store.array
            if new.kind != "scratch" or new.alias or new in lasting or writers[new] > 1:
                continue
            for old in (load.detail for load in step.loads) if isinstance(step, LoopNest) else ():
                dies = last_use[old] == at and old not in spent and old.home.kind == "scratch"
                if dies and old not in step.writes and _same_extent(old, new) and _can_overwrite(step, old, new):
                    new.alias = old
                    spent.add(old)
                    break
