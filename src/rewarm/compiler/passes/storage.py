"""Decide which nodes lie in memory, and where."""

from collections.abc import Callable
from dataclasses import dataclass

from rewarm.compiler.dtypes import size_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import Index, combination, dense_strides
from rewarm.compiler.ir.nodes import (
    Concatenation,
    Convolution,
    Geometry,
    MatMul,
    Node,
    Pointwise,
    Reduction,
    Scatter,
    Source,
    Trace,
    coordinates,
    in_order,
    static_nodes,
)
from rewarm.compiler.ir.reductions import UNROLLED
from rewarm.compiler.passes.epilogues import Fused, chain_after, pool_after, rows_and_columns
from rewarm.compiler.passes.inlining import worth_storing
from rewarm.compiler.passes.layout import CHANNELS_LAST, Order, bases_of, choose_orders, images_of, strides_of
from rewarm.compiler.passes.split_reductions import split_reductions


@dataclass(frozen=True)
class FusionOptions:
    """With `hoists`, work on unchanging state is kept apart. Without `fused`, no kernel spans two layers."""

    hoists: bool = False
    fused: bool = True
    many_threads: bool = False
    can_pool: Callable[[Geometry], bool] = lambda geometry: False


@dataclass(frozen=True)
class Window:
    """A routine's operand as a strided part of the stored node `base`."""

    base: Node
    strides: tuple[int, ...]
    offset: int


class Storage:
    """`views` has every stored node. `fused` leads from what a routine stores to the routine and its epilogue.

    `outputs` and `changes` hold the nodes that fill those arrays, densely and in the order of their axes.
    The trace's nodes are changed on the way: copies are put in where a layout demands one.
    """

    def __init__(self, trace: Trace, options: FusionOptions) -> None:
        self.options = options
        self.views: dict[Node, View] = {}
        self.windows: dict[Node, list[Window]] = {}
        self.fused: dict[Node, Fused] = {}
        self._dense: set[Node] = set()  # stored, and read through strides that assume their own order
        self._copies: dict[tuple[Node, Order], Node] = {}

        self._roots = [*trace.outputs.values(), *trace.changes.values()]
        self.nodes = in_order(self._roots)
        self.orders = choose_orders(self.nodes)
        while split_reductions(self.nodes, self.orders, options.many_threads):
            self.nodes = in_order(self._roots)
            self.orders = choose_orders(self.nodes)
        for node in self.nodes:
            if isinstance(node, Source):
                self._give_array(node, Array(node.size, node.dtype, node.kind, node.name, node.content))
            elif isinstance(node, Convolution | MatMul):
                self._fit_operands(node)
        self.changes = {name: self._sink(node) for name, node in trace.changes.items()}
        self.outputs = {name: self._sink(node) for name, node in trace.outputs.items()}
        self._roots = [*self.outputs.values(), *self.changes.values()]
        self._survey()
        self._fuse_routines()
        self._place_parts()
        self._survey()
        self._store_the_rest()

    def _survey(self) -> None:
        self.nodes = in_order(self._roots)
        self.users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        self.static = static_nodes(self.nodes, self.changes) if self.options.hoists else set()
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                self.users[operand].append(node)

    def _own_strides(self, node: Node) -> tuple[int, ...]:
        return dense_strides(node.shape, self.orders[node])

    def _give_array(self, node: Node, array: Array | None = None) -> None:
        self.views[node] = View(array or Array(node.size, node.dtype), self._own_strides(node))

    def _copy(self, node: Node, order: Order, origin: Node) -> Node:
        copy = Pointwise(node.shape, node.dtype, (node,), "copy")
        copy.credit(origin)
        self.orders[copy] = order
        return copy

    def _bases(self, node: Node) -> list[tuple[Node, Index]]:
        """Return what `node` could be read from in place, furthest first, and at which address."""
        found = [(base, combination(index, self._own_strides(base))) for base, index in bases_of(node)]
        return found[::-1]

    def _fit_operands(self, routine: Convolution | MatMul) -> None:
        operands, self.windows[routine] = [], []
        for at, operand in enumerate(routine.operands):
            is_image = isinstance(routine, Convolution) and at < len(images_of(routine))
            order = CHANNELS_LAST if is_image else tuple(range(len(operand.shape)))
            any_strides = isinstance(routine, MatMul) and (at or routine.dot.pack == 1)
            window = self._window(operand, None if any_strides else order)
            if window is None:
                if (operand, order) not in self._copies:
                    self._copies[operand, order] = self._copy(operand, order, routine)
                window = Window(self._copies[operand, order], dense_strides(operand.shape, order), 0)
            self._dense.add(window.base)
            self.windows[routine].append(window)
            operands.append(window.base)
        routine.operands = tuple(operands)

    def _window(self, node: Node, order: Order | None) -> Window | None:
        """Return `node` as a part of another that is dense in `order`, or else has any forward strides."""
        wanted = dense_strides(node.shape, order)
        for base, address in self._bases(node):
            strides = strides_of(address, len(node.shape))
            if strides is None:
                continue
            strides = tuple(
                own if size > 1 else usual for own, usual, size in zip(strides, wanted, node.shape, strict=True)
            )
            if strides == wanted or (order is None and min(strides) > 0):
                return Window(base, strides, address.constant)
        return None

    def _sink(self, node: Node) -> Node:
        """Return a node that, in an array of its own, has the elements of `node` in row-major order."""
        wanted = combination(coordinates(node.shape), dense_strides(node.shape))
        for base, address in self._bases(node):
            if address == wanted and base.size == node.size and base not in self.views:
                break
        else:
            base = self._copy(node, tuple(range(len(node.shape))), node)
        self._give_array(base)
        return base

    def _is_stored(self, node: Node) -> bool:
        return node in self.views or node in self._dense

    def _fuse_routines(self) -> None:
        places = {node: at for at, node in enumerate(sorted(self.nodes, key=lambda node: node.serial))}
        # A routine may compute a result twice, so it cannot update state that its epilogue reads.
        sources = {node.name for node in self.nodes if isinstance(node, Source) and node.kind == "state"}
        taken = {node for name, node in self.changes.items() if name in sources}
        routines = [node for node in self.nodes if isinstance(node, Convolution | MatMul)]
        for routine in sorted(routines, key=lambda node: -node.serial):
            fused = self._fused(routine, places, taken)
            taken.update(fused.chain)
            self.fused[fused.result] = fused

    def _fused(self, routine: Convolution | MatMul, places: dict[Node, int], taken: set[Node]) -> Fused:
        if isinstance(routine, Convolution) and routine.result == "dw":
            return Fused(routine)

        def may_join(node: Node) -> bool:
            same_place = node.phase == routine.phase and (self.options.fused or node.layer == routine.layer)
            return same_place and node not in taken and (node in self.static) == (routine in self.static)

        def may_end(node: Node) -> bool:
            if node.dtype != "float32" and (self.options.many_threads or size_of(node.dtype) == 4):
                return False
            if self._is_stored(node):
                return self._row_stride(routine, node, self._own_strides(node)) is not None
            self.orders[node] = self.orders[routine]
            return True

        fused = Fused(routine, chain_after(routine, self.users, places, may_join, may_end, self._is_stored))
        if isinstance(routine, Convolution) and routine.result == "y" and not self._is_stored(fused.end):
            pooled = pool_after(fused.end, self.users, self._is_stored)
            fits = pooled and may_join(pooled) and self.options.can_pool(routine.geometry)
            if pooled and fits and self._row_stride(routine, pooled, self._own_strides(pooled)) is not None:
                return Fused(routine, fused.chain, pooled)
        return fused

    def _row_stride(self, routine: Node, result: Node, strides: tuple[int, ...]) -> int | None:
        """Return the distance between the rows of a result with these strides, if a routine can write it."""
        if isinstance(routine, Convolution) and routine.result == "dw":
            return 0 if strides == self._own_strides(routine) else None
        address = combination(rows_and_columns(routine, result), strides)
        if address.slope("column") not in (0, 1):
            return None
        return address.slope("row")

    def row_stride(self, fused: Fused) -> int:
        return self._row_stride(fused.routine, fused.result, self.views[fused.result].strides) or 0

    def _place_parts(self) -> None:
        """Let the parts of a concatenation, and the base of a scatter, be computed straight into it."""
        for node in reversed(self.nodes):
            if not isinstance(node, Concatenation | Scatter):
                continue
            if node not in self.views:
                self._give_array(node)
            whole, parts, start = self.views[node], [], 0
            if isinstance(node, Scatter):
                base = self._copy(node.operands[0], self.orders[node], node)
                self.views[base], node.operands = whole, (base, *node.operands[1:])
                continue
            for part in node.operands:
                view = View(whole.array, whole.strides, whole.offset + start * whole.strides[node.axis])
                parts.append(part if self._can_lie_in(part, view) else self._copy(part, self.orders[node], node))
                self.views[parts[-1]] = view
                start += part.shape[node.axis]
            node.operands = tuple(parts)

    def _can_lie_in(self, part: Node, view: View) -> bool:
        if part in self.views or part in self.static:
            return False
        at = coordinates(part.shape)
        if part in self._dense and combination(at, view.strides) != combination(at, self._own_strides(part)):
            return False
        return part not in self.fused or self._row_stride(self.fused[part].routine, part, view.strides) is not None

    def _store_the_rest(self) -> None:
        for node in self.nodes:
            is_loop = isinstance(node, Reduction) and node.count > UNROLLED
            if node not in self.views and (is_loop or node in self._dense or node in self.fused):
                self._give_array(node)
        absorbed = {node for fused in self.fused.values() for node in fused.chain}
        for node in worth_storing(self.nodes, self.users, self.views, absorbed, self.static, self.options.fused):
            self._give_array(node)
