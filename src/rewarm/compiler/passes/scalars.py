"""Turn stored nodes into steps over scalar values, with every view folded into an address."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rewarm.compiler.dtypes import Kind, kind_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import ZERO, Index, variable
from rewarm.compiler.ir.nodes import (
    PICKED,
    Full,
    Node,
    Pointwise,
    Position,
    Reduction,
    Reindex,
    Scatter,
    binding,
)
from rewarm.compiler.ir.reductions import UNROLLED
from rewarm.compiler.ir.steps import LoopNest, RoutineCall, Store
from rewarm.compiler.ir.values import Value
from rewarm.compiler.passes.epilogues import Fused, rows_and_columns
from rewarm.compiler.passes.storage import Storage


class Builder:
    """Turns nodes into the values of one kernel. Equal values are made once."""

    def __init__(self, storage: Storage, given: Node | None = None) -> None:
        self.storage = storage
        self.given = given
        self.sources: dict[Node, None] = {}  # the stored nodes that were read
        self.layers: dict[str, int] = {}  # those whose work was done, and when
        self.written: dict[tuple[Array, Index], Value] = {}
        self._values: dict[tuple[Any, ...], Value] = {}
        self._known: dict[tuple[Node, tuple[Index, ...], Value | None], Value] = {}
        self._positions: dict[str, Value] = {}

    def make(
        self,
        operation: str,
        kind: Kind,
        *operands: Value,
        detail: Any = None,
        index: Index | None = None,
        guard: Value | None = None,
    ) -> Value:
        key = (operation, kind, operands, repr(detail) if operation == "literal" else detail, index, guard)
        if key not in self._values:
            names = index.variables if index else frozenset()
            positions = [self._positions[name] for name in sorted(names) if name in self._positions]
            needs = (*operands, *positions, *([guard] if guard else []))
            free = names.difference(self._positions).union(*(each.variables for each in needs))
            if operation == "loop":
                free -= {name for name, _ in detail[1]}
            self._values[key] = Value(len(self._values), operation, kind, operands, detail, index, guard, needs, free)
        return self._values[key]

    def literal(self, number: float, kind: Kind) -> Value:
        return self.make("literal", kind, detail=float(number) if kind == "float" else int(number))

    def read(self, node: Node, index: tuple[Index, ...], guard: Value | None = None) -> Value:
        """Return an element of `node`. Where `guard` fails the index may lie outside it, and the value is idle."""
        key = (node, index, guard)
        if key not in self._known:
            if node is self.given:
                self._known[key] = self.make("given", "float")
            elif node in self.storage.views:
                self.sources[node] = None
                self._known[key] = self.load(self.storage.views[node], index, kind_of(node.dtype), guard)
            else:
                self._known[key] = self.compute(node, index, guard)
        return self._known[key]

    def load(self, view: View, index: Sequence[Index], kind: Kind, guard: Value | None = None) -> Value:
        address = view.address(index)
        if (view.array, address) in self.written:
            return self.written[view.array, address]
        if address.low >= 0 and address.high < view.array.size:
            guard = None
        held = self.make("load", "float" if kind == "float" else "int", detail=view.array, index=address, guard=guard)
        return self.make("not_equal", "bool", held, self.literal(0, "int")) if kind == "bool" else held

    def storable(self, value: Value) -> Value:
        if value.kind != "bool":
            return value
        return self.make("where", "int", value, self.literal(1, "int"), self.literal(0, "int"))

    def position(self, value: Value, size: int) -> Index:
        held = self.make("position", "int", value, detail=size)
        self._positions[held.name] = held
        return variable(held.name, size)

    def compute(self, node: Node, index: tuple[Index, ...], guard: Value | None = None) -> Value:
        kind = kind_of(node.dtype)
        if isinstance(node, Full):
            return self.literal(node.value, kind)
        if isinstance(node, Position):
            return self.make("index", "int", index=node.index.substitute(binding(index)))
        if isinstance(node, Reindex):
            return self._moved(node, binding(index), index, guard)
        self.layers.setdefault(node.layer, node.serial)
        if isinstance(node, Reduction):
            return self._folded(node, index, guard)
        assert isinstance(node, Pointwise), node
        operands = [self.read(operand, index, guard) for operand in node.operands]
        return operands[0] if node.function == "copy" else self.make(node.function, kind, *operands)

    def _moved(
        self, node: Reindex, values: Mapping[str, Index], index: tuple[Index, ...], guard: Value | None
    ) -> Value:
        source, kind = node.operands[0], kind_of(node.dtype)
        if len(node.operands) > 1:
            picked = self.position(self.read(node.operands[1], index, guard), source.shape[node.picked_axis])
            values = {**values, PICKED: picked}
        own = None
        for bound in (each.substitute(values) for each in node.guards):
            if bound.high < 0:
                return self.literal(node.fill, kind)
            if bound.low < 0:
                own = self._both(own, self.make("inside", "bool", index=bound))
        value = self.read(source, tuple(each.substitute(values) for each in node.index), self._both(guard, own))
        return self.make("where", kind, own, value, self.literal(node.fill, kind)) if own else value

    def _both(self, first: Value | None, second: Value | None) -> Value | None:
        return self.make("and", "bool", first, second) if first and second else first or second

    def _folded(self, node: Reduction, index: tuple[Index, ...], guard: Value | None) -> Value:
        [x], kind = node.operands, kind_of(node.dtype)
        axes = [axis for axis in self.storage.orders[x] if axis in node.axes and x.shape[axis] > 1]

        def element(places: Iterable[Index]) -> Value:
            chosen = dict(zip(axes, places, strict=True))
            return self.read(x, tuple(chosen.get(axis, each) for axis, each in enumerate(index)), guard)

        if node.count > UNROLLED:
            loop = tuple((f"r{depth}_{x.shape[axis]}", x.shape[axis]) for depth, axis in enumerate(axes))
            return self.make("loop", kind, element(variable(*each) for each in loop), detail=(node.function, loop))
        result, *rest = (element(map(Index, at)) for at in itertools.product(*(range(x.shape[axis]) for axis in axes)))
        for term in rest:
            result = self.make(node.function, kind, result, term)
        return result


def _layers(builder: Builder, *nodes: Node) -> tuple[str, ...]:
    found = {node.layer: node.serial for node in nodes} | builder.layers
    return tuple(layer for layer in sorted(found, key=found.__getitem__) if layer)


def _walk(shape: Sequence[int], view: View, last: int = -1) -> tuple[tuple[int, ...], tuple[Index, ...]]:
    """Return the domain that walks through a view in the order of memory, and the coordinates in it."""
    if 0 in shape:  # even an empty array has room for one element
        return (), (ZERO,) * len(shape)
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=lambda at: (at == last, -view.strides[at]))
    index = [variable(f"d{axes.index(axis)}", size) if size > 1 else ZERO for axis, size in enumerate(shape)]
    return tuple(shape[axis] for axis in axes), tuple(index)


def nest_of(storage: Storage, nodes: Sequence[Node], unstored: Sequence[Node] = ()) -> LoopNest:
    """Return the nest that computes `nodes`, which have one domain. Later ones take earlier ones' values."""
    builder, stores = Builder(storage), []
    for node in nodes:
        view = storage.views[node]
        domain, index = _walk(node.shape, view)
        address = view.address(index)
        value = builder.written[view.array, address] = builder.compute(node, index)
        if node not in unstored:
            stores.append(Store(view.array, address, builder.storable(value)))
    return LoopNest(_layers(builder, *nodes), nodes[0].phase, tuple(builder.sources), domain, stores)


def scatter_of(storage: Storage, node: Scatter) -> LoopNest:
    builder, view, kind = Builder(storage), storage.views[node], kind_of(node.dtype)
    base, positions, values = node.operands
    domain, index = _walk(positions.shape, view, node.axis)
    target = list(index)
    position = builder.read(positions, index)
    target[node.axis] = builder.position(position, node.shape[node.axis])
    value = builder.read(values, index)
    if node.adds:
        value = builder.make("or" if kind == "bool" else "add", kind, builder.load(view, target, kind), value)
    store = Store(view.array, view.address(target), builder.storable(value))
    held = builder.make("position", "int", position, detail=node.shape[node.axis])
    domain += (1,) * (positions.shape[node.axis] == 1)
    return LoopNest(_layers(builder, node), node.phase, (base, *builder.sources), domain, [store], True, (held,))


def call_of(storage: Storage, fused: Fused) -> RoutineCall:
    routine, windows = fused.routine, storage.windows[fused.routine]
    builder = Builder(storage, given=routine)
    epilogue = builder.compute(fused.end, rows_and_columns(routine, fused.end)) if fused.chain else None
    operands = tuple(
        View(storage.views[each.base].array, each.strides, storage.views[each.base].offset + each.offset)
        for each in windows
    )
    return RoutineCall(
        _layers(builder, routine, fused.result),
        routine.phase,
        (*routine.operands, *builder.sources),
        routine,
        operands,
        storage.views[fused.result],
        storage.row_stride(fused),
        epilogue,
        fused.pooled is not None,
        routine.operands[1] in storage.static,
    )
