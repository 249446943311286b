"""Reads and writes at positions that depend on the data. Writes go in order, so results never vary."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rewarm.compiler.dtypes import is_float
from rewarm.compiler.ir.arithmetic import Operand, add, apply, cast, equal, is_nan, less, multiply, where
from rewarm.compiler.ir.movement import (
    along,
    counting,
    expand,
    full,
    permute,
    pick,
    pick_rows,
    reindex,
    replaced,
    reshape,
    take,
)
from rewarm.compiler.ir.nodes import Node, Scatter, UnsupportedError, coordinates
from rewarm.compiler.ir.reductions import UNROLLED, total, without_last_axis
from rewarm.compiler.lowering.statistics import against_all
from rewarm.compiler.lowering.table import lowers
from rewarm.model.record import Shape

lowers("gather")(lambda x, dim, positions, sparse_grad=False: pick(x, dim % len(x.shape), positions))
lowers("index_select")(lambda x, dim, positions: pick_rows(x, dim % len(x.shape), positions))
lowers("embedding")(lambda table, rows, *_, **__: reshape(pick_rows(table, 0, rows), (*rows.shape, table.shape[1])))


def scatter(adds: bool, base: Node, dim: int, positions: Node, values: Operand) -> Node:
    axis = dim % len(base.shape)
    if not positions.size:
        return base
    if isinstance(values, Node):
        values = reindex(cast(values, base.dtype), positions.shape, coordinates(positions.shape))
    else:
        values = full(positions.shape, values, base.dtype)
    if positions.shape[axis] > UNROLLED or replaced(positions.shape, axis, base.shape[axis]) != base.shape:
        return Scatter(base.shape, base.dtype, (base, positions, values), axis, adds)
    for turn in range(positions.shape[axis]):
        position, value = (take(each, axis, range(turn, turn + 1)) for each in (positions, values))
        base = where(equal(counting(base.shape, axis), position), add(base, value) if adds else value, base)
    return base


lowers("scatter_add")(partial(scatter, True))
lowers("scatter.src", "scatter.value")(partial(scatter, False))


def scatter_rows(adds: bool, base: Node, dim: int, rows: Node, values: Node, alpha: float = 1) -> Node:
    return scatter(adds, base, dim, along(rows, dim, values.shape), values if alpha == 1 else multiply(values, alpha))


lowers("index_add")(partial(scatter_rows, True))
lowers("index_copy")(partial(scatter_rows, False))


@lowers("embedding_dense_backward")
def embedding_backward(gradient: Node, rows: Node, count: int, padding_row: int, by_frequency: bool) -> Node:
    if by_frequency:
        raise UnsupportedError("an embedding whose gradient is scaled by frequency")
    shape = (count, gradient.shape[-1])
    summed = scatter_rows(True, full(shape, 0), 0, rows, reshape(gradient, (rows.size, -1)))
    return summed if padding_row < 0 else where(equal(counting(shape, 0), padding_row), 0.0, summed)


class _Subscript:
    """x[a, :, b] as a choice of rows from x with the subscripted axes joined and moved first."""

    def __init__(self, shape: Shape, subscripts: Sequence[Node | None]) -> None:
        given = {axis: each for axis, each in enumerate(subscripts) if each}
        if any(each.dtype in ("bool", "uint8") for each in given.values()):
            raise UnsupportedError("indexing by a mask, whose result has a size that depends on the data")
        self.rows = full(np.broadcast_shapes(*(each.shape for each in given.values())), 0, "int64")
        for axis, each in given.items():
            self.rows = add(multiply(self.rows, shape[axis]), where(less(each, 0), add(each, shape[axis]), each))
        others = [axis for axis in range(len(shape)) if axis not in given]
        self.order = [*given, *others]
        self.rest = tuple(shape[axis] for axis in others)
        # Neighbouring subscripts leave their axes where they stood; others put them first.
        before = min(given) if max(given) - min(given) == len(given) - 1 else 0
        picked = len(self.rows.shape)
        self.result_order = [
            *range(picked, picked + before),
            *range(picked),
            *range(picked + before, picked + len(others)),
        ]

    def table(self, x: Node) -> Node:
        return reshape(permute(x, self.order), (-1, *self.rest))


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@lowers("index.Tensor", "_unsafe_index")
def subscripted(x: Node, subscripts: Sequence[Node | None]) -> Node:
    choice = _Subscript(x.shape, subscripts)
    rows = pick_rows(choice.table(x), 0, choice.rows)
    return permute(reshape(rows, choice.rows.shape + choice.rest), choice.result_order)


@lowers("index_put", "_index_put_impl", "_unsafe_index_put")
def assigned(x: Node, subscripts: Sequence[Node | None], values: Node, accumulate: bool = False, *_: Any) -> Node:
    choice = _Subscript(x.shape, subscripts)
    shape = choice.rows.shape + choice.rest
    values = permute(expand(values, tuple(shape[axis] for axis in choice.result_order)), _inverse(choice.result_order))
    table = scatter_rows(accumulate, choice.table(x), 0, choice.rows, reshape(values, (-1, *choice.rest)))
    return permute(reshape(table, [x.shape[axis] for axis in choice.order]), _inverse(choice.order))


@lowers("sort")
def sort(x: Node, dim: int = -1, descending: bool = False, stable: bool | None = None) -> tuple[Node, Node]:
    """Each element's place is the number of those that come before it. NaN counts as the largest."""
    axis = dim % len(x.shape)
    keys = where(is_nan(x), math.inf, x) if is_float(x.dtype) else x
    other, own = against_all(keys, axis, x.shape[axis]), reshape(keys, (*x.shape, 1))
    wins_tie = apply("and", equal(other, own), less(counting(other.shape, -1), counting(other.shape, axis)))
    before = apply("or", less(own, other) if descending else less(other, own), wins_tie)
    places = without_last_axis(total(cast(before, "int64"), [len(x.shape)]))
    order = scatter(False, full(x.shape, 0, "int64"), axis, places, counting(x.shape, axis))
    return pick(x, axis, order), order


@lowers("topk")
def top(x: Node, count: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Node, ...]:
    return tuple(take(each, dim % len(x.shape), range(count)) for each in sort(x, dim, largest))
