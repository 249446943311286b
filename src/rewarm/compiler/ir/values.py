"""What a kernel computes for one element: scalar values, with every view folded into an address."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rewarm.compiler.dtypes import Kind, kind_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import Index, variable
from rewarm.compiler.ir.nodes import PICKED, Full, Node, Pointwise, Position, Reduction, Reindex, binding
from rewarm.compiler.ir.reductions import UNROLLED
from rewarm.compiler.passes.storage import Storage

Loop = tuple[tuple[str, int], ...]  # variables and their sizes, outermost first


@dataclass(eq=False)
class Value:
    """`operation` is a pointwise function of `operands`, or one of these:

    "literal": the number `detail`. "given": what a routine hands to its epilogue. "index": the value of
    `index`. "inside": whether `index` is not negative. "load": the element `index` of the array `detail`,
    or any number unless `guard` holds. "position": its operand, held within range(`detail`), which indices can
    then use under its `name`. "loop": its operand, folded by the function detail[0] over the Loop detail[1].
    """

    number: int
    operation: str
    kind: Kind
    operands: tuple[Value, ...]
    detail: Any
    index: Index | None
    guard: Value | None
    needs: tuple[Value, ...]  # the operands, the guard, and the positions in the index
    variables: frozenset[str]  # the loop variables that it depends on

    @property
    def name(self) -> str:
        return f"t{self.number}"


def needed_by(roots: Iterable[Value]) -> list[Value]:
    """Return `roots` and all that they need, each after what it needs."""
    found = set(roots)
    waiting = list(found)
    while waiting:
        fresh = set(waiting.pop().needs) - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda value: value.number)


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
