"""Build reductions."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from rewarm.compiler.dtypes import DType, is_float, widened
from rewarm.compiler.ir.arithmetic import apply, cast, divide, equal, is_nan, where
from rewarm.compiler.ir.index import ZERO
from rewarm.compiler.ir.movement import full, inside, reindex, replaced, reshape
from rewarm.compiler.ir.nodes import Node, Reduction, coordinates

Fold = Literal["add", "multiply", "maximum", "minimum"]

UNROLLED = 4  # reductions of up to this many elements are plain expressions
_CHUNK_ELEMENTS = 16384  # small enough to stay in a core's own cache


def neutral(function: str, dtype: DType) -> float:
    highest = math.inf if is_float(dtype) else 2**31 - 1
    return {"add": 0, "multiply": 1, "maximum": -highest, "minimum": highest}[function]


def reduce(function: Fold, x: Node, axes: Iterable[int]) -> Node:
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if x.dtype == "bool":
        return cast(reduce(function, cast(x, "int32"), axes), "bool")
    if x.dtype != widened(x.dtype):
        return cast(reduce(function, cast(x, widened(x.dtype)), axes), x.dtype)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    if not x.size:
        return full(shape, neutral(function, x.dtype), x.dtype)
    return Reduction(shape, x.dtype, (x,), function, axes) if axes else x


def total(x: Node, axes: Iterable[int]) -> Node:
    return reduce("add", x, axes)


def mean(x: Node, axes: Sequence[int]) -> Node:
    return divide(total(x, axes), math.prod(x.shape[axis] for axis in axes))


def first_position(x: Node, extreme: Node, positions: Node, axes: Sequence[int]) -> Node:
    """Return the lowest of `positions` at which x equals its `extreme`, or is the NaN that made it one."""
    hit = equal(x, extreme) if not is_float(x.dtype) else apply("or", equal(x, extreme), is_nan(x))
    candidates = where(hit, positions, 2**31 - 1)
    hit.transient = candidates.transient = True
    return reduce("minimum", candidates, axes)


def without_axes(x: Node, axes: Sequence[int]) -> Node:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def chunk_rows(row_length: int) -> int:
    """Return how many rows one partial result covers."""
    return 4096 if row_length == 1 else max(32, _CHUNK_ELEMENTS // max(row_length, 16))


def chunked(x: Node, axes: Sequence[int], count: int, fill: float | None) -> tuple[Node, tuple[int, ...]]:
    """Cut `axes` (outermost first) into chunks of about `count` elements; return x and the axes within a chunk.

    The axis that is cut counts the chunks, and a new last axis runs through its part of one. A chunk that
    hangs over the end holds `fill`; without one, chunks divide the axis exactly.
    """
    outer, inner, covered = list(axes), [], 1
    while len(outer) > 1 and covered * x.shape[outer[-1]] <= count:
        covered *= x.shape[outer[-1]]
        inner.append(outer.pop())
    axis = outer[-1]
    size, wanted = x.shape[axis], max(count // covered, 1)
    part = next(each for each in range(wanted, 0, -1) if size % each == 0)
    if fill is not None and part * 4 < wanted:
        part = wanted
    shape = (*replaced(x.shape, axis, -(-size // part)), part)
    *at, within = coordinates(shape)
    at[axis] = at[axis] * part + within
    return reindex(x, shape, at, inside(at[axis], size), fill or 0), (*inner, len(x.shape))


def without_last_axis(x: Node) -> Node:
    return reindex(x, x.shape[:-1], [*coordinates(x.shape[:-1]), ZERO])
