"""Build nodes that move elements without changing them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rewarm.compiler.dtypes import ELEMENTS, DType
from rewarm.compiler.ir.index import ZERO, Index, combination, dense_strides, unflatten, variable
from rewarm.compiler.ir.nodes import PICKED, Concatenation, Full, Node, Position, Reindex, Source, coordinates
from rewarm.model.record import Shape

_INT32 = np.iinfo(np.int32)


def full(shape: Sequence[int], value: float, dtype: DType = "float32") -> Node:
    if dtype == "float32":
        value = float(value)
    elif dtype == "bfloat16":
        value = _nearest_bfloat16(value)
    elif dtype == "bool":
        value = int(bool(value))
    else:
        value = int(min(max(value, _INT32.min), _INT32.max))
    return Full(tuple(shape), dtype, (), value)


def _nearest_bfloat16(value: float) -> float:
    with np.errstate(over="ignore"):
        bits = int(np.float32(value).view(np.uint32))
    return float(np.uint32((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32))


def constant(array: np.ndarray) -> Node:
    names: dict[str, DType] = {name: name for name in ELEMENTS}
    dtype = "float32" if array.dtype.kind == "f" else names.get(array.dtype.name, "int64")
    if array.size <= 1:
        return full(array.shape, array.item() if array.size else 0, dtype)
    held = np.ascontiguousarray(array, "int32" if dtype in ("bool", "int64") else dtype)
    return Source(array.shape, dtype, (), "constant", content=held)


def counting(shape: Shape, axis: int) -> Node:
    """Return an array that holds each element's own position along `axis`."""
    return Position(shape, "int64", (), coordinates(shape)[axis])


def replaced(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def inside(position: Index, size: int) -> tuple[Index, Index]:
    """Return the guards for 0 <= position < size."""
    return position, position * -1 + (size - 1)


def reindex(x: Node, shape: Shape, index: Iterable[Index], guards: Iterable[Index] = (), fill: float = 0.0) -> Node:
    index, guards = tuple(index), tuple(guard for guard in guards if guard.low < 0)
    if not x.size or not math.prod(shape) or any(guard.high < 0 for guard in guards):
        return full(shape, fill, x.dtype)
    if isinstance(x, Full) and (not guards or x.value == fill):
        return full(shape, x.value, x.dtype)
    if shape == x.shape and not guards and index == coordinates(shape):
        return x
    node = Reindex(shape, x.dtype, (x,), index, guards, fill)
    node.transient = x.transient
    return node


def expand(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    at = coordinates(shape)[len(shape) - len(x.shape) :]
    return reindex(x, shape, (each if size > 1 else ZERO for each, size in zip(at, x.shape, strict=True)))


def reshape(x: Node, shape: Sequence[int]) -> Node:
    rest = -math.prod(shape)
    shape = tuple(x.size // rest if size == -1 else size for size in shape)
    if x.shape == shape or not x.size:
        return x if x.size else full(shape, 0, x.dtype)
    return reindex(x, shape, unflatten(combination(coordinates(shape), dense_strides(shape)), x.shape))


def permute(x: Node, order: Sequence[int]) -> Node:
    order = [axis % len(x.shape) for axis in order]
    shape = tuple(x.shape[axis] for axis in order)
    at = coordinates(shape)
    return reindex(x, shape, (at[order.index(axis)] for axis in range(len(order))))


def swap(x: Node, first: int, second: int) -> Node:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(x, order)


def take(x: Node, axis: int, positions: range) -> Node:
    shape = replaced(x.shape, axis, len(positions))
    at = list(coordinates(shape))
    at[axis] = at[axis] * positions.step + positions.start
    return reindex(x, shape, at)


def spread(x: Node, axis: int, positions: range, size: int, fill: float = 0.0) -> Node:
    """The adjoint of `take`: put x at `positions` of an axis of `size`."""
    shape = replaced(x.shape, axis, size)
    at = list(coordinates(shape))
    moved = at[axis] - positions.start
    at[axis] = moved // positions.step
    return reindex(x, shape, at, [*inside(at[axis], x.shape[axis]), moved % positions.step * -1], fill)


def pad(x: Node, amounts: Sequence[tuple[int, int]], fill: float = 0.0) -> Node:
    """Pad the last axes; negative amounts crop."""
    amounts = [(0, 0)] * (len(x.shape) - len(amounts)) + list(amounts)
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, amounts, strict=True))
    at = [each - before for each, (before, _) in zip(coordinates(shape), amounts, strict=True)]
    guards = [guard for each, size in zip(at, x.shape, strict=True) for guard in inside(each, size)]
    return reindex(x, shape, at, guards, fill)


def pick(x: Node, axis: int, positions: Node) -> Node:
    """Return x at `positions` along `axis`. Positions out of range read the nearest element."""
    if isinstance(x, Full) or not positions.size:
        return full(positions.shape, x.value if isinstance(x, Full) else 0, x.dtype)
    at = list(coordinates(positions.shape))
    at[axis] = variable(PICKED, x.shape[axis])
    return Reindex(positions.shape, x.dtype, (x, positions), tuple(at), picked_axis=axis)


def along(vector: Node, axis: int, shape: Shape) -> Node:
    """Broadcast a vector to `shape`, lying along `axis`."""
    return reindex(reshape(vector, (-1,)), shape, [coordinates(shape)[axis]])


def pick_rows(x: Node, axis: int, positions: Node) -> Node:
    return pick(x, axis, along(positions, axis, replaced(x.shape, axis, positions.size)))


def concatenate(parts: Sequence[Node], axis: int) -> Node:
    parts = [part for part in parts if part.size] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return Concatenation(shape, parts[0].dtype, tuple(parts), axis)
