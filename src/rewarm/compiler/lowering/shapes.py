"""Creation, views, joins and padding."""

import itertools
import math
from collections.abc import Sequence

from rewarm.compiler.dtypes import DType
from rewarm.compiler.ir.arithmetic import add, at_most, cast, common_dtype, multiply, where
from rewarm.compiler.ir.index import combination
from rewarm.compiler.ir.movement import (
    concatenate,
    counting,
    expand,
    full,
    pad,
    permute,
    reindex,
    reshape,
    spread,
    swap,
    take,
)
from rewarm.compiler.ir.nodes import MatMul, Node, Position, coordinates
from rewarm.compiler.lowering.table import lowers
from rewarm.model.record import Shape

lowers("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy")(lambda x: x)
lowers("view.default", "_unsafe_view", "reshape", "_reshape_alias")(lambda x, shape, *_: reshape(x, shape))
lowers("permute")(permute)
lowers("transpose")(swap)


def _register_fillers(name: str, value: int) -> None:
    lowers(name)(lambda shape, dtype=None: full(shape, value, dtype or "float32"))
    lowers(f"{name}_like")(lambda x, dtype=None: full(x.shape, value, dtype or x.dtype))
    lowers(f"new_{name}")(lambda x, shape, dtype=None: full(shape, value, dtype or x.dtype))


_register_fillers("zeros", 0)
_register_fillers("empty", 0)
_register_fillers("ones", 1)
lowers("zero")(lambda x: full(x.shape, 0, x.dtype))
lowers("empty_strided", "_efficientzerotensor")(lambda shape, *_, dtype=None: full(shape, 0, dtype or "float32"))
lowers("new_empty_strided")(lambda x, shape, strides, dtype=None: full(shape, 0, dtype or x.dtype))
lowers("full")(lambda shape, value, dtype=None: full(shape, value, dtype or common_dtype([value])))
lowers("full_like", "fill.Scalar")(lambda x, value, dtype=None: full(x.shape, value, dtype or x.dtype))
lowers("fill.Tensor")(lambda x, value: expand(cast(value, x.dtype), x.shape))
lowers("new_full")(lambda x, shape, value, dtype=None: full(shape, value, dtype or x.dtype))
lowers("scalar_tensor")(lambda value, dtype=None: full((), value, dtype or "float32"))


@lowers("arange")
def arange(*bounds: float, step: float = 1, dtype: DType | None = None) -> Node:
    start, end, step = (0, bounds[0], step) if len(bounds) == 1 else (*bounds, step)[:3]
    shape = (max(math.ceil((end - start) / step), 0),)
    if isinstance(start, int) and isinstance(step, int):
        values: Node = Position(
            shape, "int32" if dtype == "int32" else "int64", (), coordinates(shape)[0] * step + start
        )
    else:
        values = add(multiply(counting(shape, 0), float(step)), start)
    return cast(values, dtype or common_dtype([start, end, step]))


@lowers("t")
def transposed(x: Node) -> Node:
    if isinstance(x, MatMul):
        # Autograd ends a dense layer's weight gradient this way; the product can then write the state itself.
        return MatMul(x.shape[::-1], x.dtype, tuple(swap(operand, 0, 1) for operand in reversed(x.operands)), x.depth)
    return swap(x, 0, -1)


@lowers("expand")
def expanded(x: Node, shape: Sequence[int], implicit: bool = False) -> Node:
    return expand(x, tuple(x.shape[axis - len(shape)] if size == -1 else size for axis, size in enumerate(shape)))


@lowers("unsqueeze")
def unsqueeze(x: Node, dim: int) -> Node:
    axis = dim % (len(x.shape) + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@lowers("squeeze")
def squeeze(x: Node, dim: int | Sequence[int] | None = None) -> Node:
    rank = len(x.shape)
    axes = range(rank) if dim is None else [axis % max(rank, 1) for axis in ([dim] if isinstance(dim, int) else dim)]
    return reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


@lowers("slice")
def sliced(x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Node:
    return take(x, dim % len(x.shape), range(x.shape[dim])[start:end:step])


@lowers("slice_backward")
def slice_backward(gradient: Node, shape: Shape, dim: int, start: int | None, end: int | None, step: int) -> Node:
    return spread(gradient, dim % len(shape), range(shape[dim])[start:end:step], shape[dim])


@lowers("select")
def select(x: Node, dim: int, index: int) -> Node:
    return squeeze(sliced(x, dim, index, index + 1 or None), dim)


@lowers("select_backward")
def select_backward(gradient: Node, shape: Shape, dim: int, index: int) -> Node:
    return slice_backward(unsqueeze(gradient, dim), shape, dim, index, index + 1 or None, 1)


@lowers("slice_scatter")
def slice_scatter(
    x: Node, part: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    covered, placed = (
        slice_backward(each, x.shape, dim, start, end, step) for each in (full(part.shape, 1, "bool"), part)
    )
    return where(covered, placed, x)


lowers("select_scatter")(lambda x, part, dim, at: slice_scatter(x, unsqueeze(part, dim), dim, at, at + 1 or None))
lowers("unbind")(lambda x, dim=0: [select(x, dim, index) for index in range(x.shape[dim])])


@lowers("split", "split_with_sizes", "unsafe_split", "unsafe_split_with_sizes")
def split(x: Node, sizes: int | Sequence[int], dim: int = 0) -> list[Node]:
    if isinstance(sizes, int):
        sizes = [sizes] * -(-x.shape[dim] // sizes)
    return [sliced(x, dim, *ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@lowers("cat")
def joined(parts: Sequence[Node], dim: int = 0) -> Node:
    dtype = common_dtype(parts)
    return concatenate([cast(part, dtype) for part in parts], dim % max(len(part.shape) for part in parts))


lowers("stack")(lambda parts, dim=0: joined([unsqueeze(part, dim) for part in parts], dim))


@lowers("flip")
def flip(x: Node, dims: Sequence[int]) -> Node:
    for axis in dims:
        x = take(x, axis % len(x.shape), range(x.shape[axis])[::-1])
    return x


@lowers("repeat")
def repeat(x: Node, counts: Sequence[int]) -> Node:
    x = reshape(x, (1,) * (len(counts) - len(x.shape)) + x.shape)
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    return reindex(x, shape, (at % size for at, size in zip(coordinates(shape), x.shape, strict=True)))


@lowers("roll")
def roll(x: Node, shifts: Sequence[int], dims: Sequence[int] = ()) -> Node:
    if not dims:
        return reshape(roll(reshape(x, (-1,)), shifts, (0,)), x.shape)
    at = list(coordinates(x.shape))
    for shift, axis in zip(shifts, dims, strict=True):
        at[axis] = (at[axis] - shift) % x.shape[axis]
    return reindex(x, x.shape, at)


@lowers("constant_pad_nd")
def constant_pad(x: Node, amounts: Sequence[int], value: float = 0) -> Node:
    return pad(x, list(zip(amounts[::2], amounts[1::2], strict=True))[::-1], value)


@lowers("pixel_shuffle")
def pixel_shuffle(x: Node, factor: int) -> Node:
    *outer, channels, height, width = x.shape
    shape = (*outer, channels // factor**2, height * factor, width * factor)
    *at, channel, row, column = coordinates(shape)
    packed = combination([channel, row % factor, column % factor], [factor**2, factor, 1])
    return reindex(x, shape, [*at, packed, row // factor, column // factor])


@lowers("pixel_unshuffle")
def pixel_unshuffle(x: Node, factor: int) -> Node:
    *outer, channels, height, width = x.shape
    shape = (*outer, channels * factor**2, height // factor, width // factor)
    *at, packed, row, column = coordinates(shape)
    down, across = packed // factor % factor, packed % factor
    return reindex(x, shape, [*at, packed // factor**2, row * factor + down, column * factor + across])


def _above_diagonal(x: Node) -> Node:
    *_, row, column = coordinates(x.shape)
    return Position(x.shape, "int64", (), column - row)


def _zero(x: Node) -> Node:
    return full((), 0, x.dtype)


lowers("tril")(lambda x, diagonal=0: where(at_most(_above_diagonal(x), diagonal), x, _zero(x)))
lowers("triu")(lambda x, diagonal=0: where(at_most(diagonal, _above_diagonal(x)), x, _zero(x)))
