"""The units of work that become launches: loop nests, and calls of hand-tuned routines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rewarm.compiler.dtypes import kind_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import ZERO, Index, variable
from rewarm.compiler.ir.nodes import Convolution, MatMul, Node, Scatter
from rewarm.compiler.ir.values import Builder, Value, needed_by
from rewarm.compiler.passes.epilogues import Fused, rows_and_columns
from rewarm.compiler.passes.storage import Storage


@dataclass(frozen=True)
class Store:
    array: Array
    address: Index
    value: Value


@dataclass(eq=False)
class Step:
    """`sources` are the stored nodes that it reads."""

    layers: tuple[str, ...]
    phase: str
    sources: tuple[Node, ...]

    @property
    def reads(self) -> set[Array]:
        raise NotImplementedError

    @property
    def writes(self) -> set[Array]:
        raise NotImplementedError


@dataclass(eq=False)
class LoopNest(Step):
    """Make all `stores` for each value of the variables d0, d1, ..., whose sizes are `domain`.

    All loads of an element come before its stores. An `ordered` nest must run its last variable in order:
    it stores at `positions` that may repeat.
    """

    domain: tuple[int, ...]
    stores: Sequence[Store]
    ordered: bool = False
    positions: tuple[Value, ...] = ()

    @cached_property
    def values(self) -> list[Value]:
        return needed_by([*(store.value for store in self.stores), *self.positions])

    @cached_property
    def loads(self) -> list[Value]:
        return [value for value in self.values if value.operation == "load"]

    @property
    def reads(self) -> set[Array]:
        return {load.detail for load in self.loads}

    @property
    def writes(self) -> set[Array]:
        return {store.array for store in self.stores}

    def reads_only_at(self, array: Array, address: Index) -> bool:
        return all(load.index == address for load in self.loads if load.detail is array)


@dataclass(eq=False)
class RoutineCall(Step):
    """`epilogue` is a function of the "given" value and the variables row and column."""

    routine: Convolution | MatMul
    operands: tuple[View, ...]
    result: View
    row_stride: int
    epilogue: Value | None
    pool: bool
    fixed_weights: bool

    @property
    def reads(self) -> set[Array]:
        values = needed_by([self.epilogue] if self.epilogue else [])
        return {view.array for view in self.operands} | {each.detail for each in values if each.operation == "load"}

    @property
    def writes(self) -> set[Array]:
        return {self.result.array}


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
