"""The units of work that become launches: loop nests, and calls of hand-tuned routines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import Index
from rewarm.compiler.ir.nodes import Convolution, MatMul, Node
from rewarm.compiler.ir.values import Value, needed_by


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
