"""Sums, extremes, softmax and batch norm."""

import math
from collections.abc import Sequence
from functools import partial

from rewarm.compiler.ir.arithmetic import add, apply, at_most, cast, divide, exp, multiply, subtract, where
from rewarm.compiler.ir.movement import along, counting, full, reindex, replaced, reshape
from rewarm.compiler.ir.nodes import Dtype, Node, UnsupportedError, coordinates
from rewarm.compiler.ir.reductions import (
    Fold,
    chunk_rows,
    chunked,
    first_position,
    mean,
    neutral,
    reduce,
    total,
    without_axes,
    without_last_axis,
)
from rewarm.compiler.lowering.table import lowers

Dims = int | Sequence[int] | None


def axes_of(x: Node, dim: Dims) -> Sequence[int]:
    dims = [dim] if isinstance(dim, int) else dim
    return [axis % len(x.shape) for axis in dims] if dims and x.shape else range(len(x.shape))


def _folded(function: Fold, x: Node, dim: Dims = None, keepdim: bool = False, dtype: Dtype | None = None) -> Node:
    if function in ("add", "multiply"):
        x = cast(x, dtype or (x.dtype if x.dtype == "float32" else "int64"))
    result = reduce(function, x, axes_of(x, dim))
    return result if keepdim else without_axes(result, axes_of(x, dim))


lowers("sum")(partial(_folded, "add"))
lowers("prod")(partial(_folded, "multiply"))
lowers("amax", "max.default")(partial(_folded, "maximum"))
lowers("amin", "min.default")(partial(_folded, "minimum"))
lowers("any")(lambda x, dim=None, keepdim=False: _folded("maximum", cast(x, "bool"), dim, keepdim))
lowers("all")(lambda x, dim=None, keepdim=False: _folded("minimum", cast(x, "bool"), dim, keepdim))


@lowers("mean")
def averaged(x: Node, dim: Dims = None, keepdim: bool = False, dtype: Dtype | None = None) -> Node:
    result = mean(cast(x, "float32"), axes_of(x, dim))
    return result if keepdim else without_axes(result, axes_of(x, dim))


@lowers("var.correction")
def variance(x: Node, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Node:
    centred = subtract(x, averaged(x, dim, True))
    squares = _folded("add", multiply(centred, centred), dim, keepdim)
    return divide(squares, x.size // squares.size - (1 if correction is None else correction))


def _extreme(function: Fold, x: Node, dim: int | None = None, keepdim: bool = False) -> tuple[Node, Node]:
    if dim is None or not x.shape:
        x, dim = reshape(x, (-1,)), 0
    axes = axes_of(x, dim)
    value = reduce(function, x, axes)
    position = first_position(x, value, counting(x.shape, dim), axes)
    return (value, position) if keepdim else (without_axes(value, axes), without_axes(position, axes))


lowers("max.dim")(partial(_extreme, "maximum"))
lowers("min.dim")(partial(_extreme, "minimum"))
lowers("argmax")(lambda *arguments, **options: _extreme("maximum", *arguments, **options)[1])
lowers("argmin")(lambda *arguments, **options: _extreme("minimum", *arguments, **options)[1])


def against_all(x: Node, axis: int, count: int) -> Node:
    """Return x with `axis` moved to a new last place, and repeated `count` times along the old one."""
    shape = (*replaced(x.shape, axis, count), x.shape[axis])
    *at, at[axis] = coordinates(shape)
    return reindex(x, shape, at)


def _running(function: Fold, x: Node, dim: int, dtype: Dtype | None = None) -> Node:
    x, axis = cast(x, dtype or (x.dtype if x.dtype == "float32" else "int64")), dim % len(x.shape)
    terms = against_all(x, axis, x.shape[axis])
    earlier = at_most(counting(terms.shape, -1), counting(terms.shape, axis))
    return without_last_axis(reduce(function, where(earlier, terms, neutral(function, x.dtype)), [len(x.shape)]))


lowers("cumsum")(partial(_running, "add"))
lowers("cumprod")(partial(_running, "multiply"))


@lowers("_softmax")
def softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    grown = exp(subtract(x, reduce("maximum", x, axes_of(x, dim))))
    return divide(grown, total(grown, axes_of(x, dim)))


@lowers("_log_softmax")
def log_softmax(x: Node, dim: int, half_to_float: bool) -> Node:
    shifted = subtract(x, reduce("maximum", x, axes_of(x, dim)))
    return subtract(shifted, apply("log", total(exp(shifted), axes_of(x, dim))))


@lowers("_softmax_backward_data")
def softmax_backward(gradient: Node, y: Node, dim: int, dtype: Dtype) -> Node:
    return multiply(y, subtract(gradient, total(multiply(gradient, y), axes_of(y, dim))))


@lowers("_log_softmax_backward_data")
def log_softmax_backward(gradient: Node, y: Node, dim: int, dtype: Dtype) -> Node:
    return subtract(gradient, multiply(exp(y), total(gradient, axes_of(y, dim))))


def _moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """Return the mean and the variance. A large x is read once: each chunk is centred while in the cache."""
    rows = chunk_rows(x.shape[1])
    if x.size // x.shape[1] >= 4 * rows:
        chunks, within = chunked(x, axes, rows, None)
        if math.prod(chunks.shape[axis] for axis in within) >= 8:
            centres, spreads = map(without_last_axis, _plain_moments(chunks, within))
            centre, between = _plain_moments(centres, axes)
            return centre, add(between, mean(spreads, axes))
    return _plain_moments(x, axes)


def _plain_moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    centre = mean(x, axes)
    centred = subtract(x, centre)
    return centre, mean(multiply(centred, centred), axes)


def _by_channel(x: Node, *vectors: Node) -> list[Node]:
    return [along(vector, 1, (1, x.shape[1], *[1] * (len(x.shape) - 2))) for vector in vectors]


@lowers("native_batch_norm")
def batch_norm(
    x: Node,
    scale: Node | None,
    shift: Node | None,
    stored_mean: Node | None,
    stored_variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Node, Node, Node]:
    if not training or stored_mean or stored_variance:
        raise UnsupportedError("batch norm that holds running statistics")
    scale, shift = _by_channel(x, scale or full(x.shape[1:2], 1), shift or full(x.shape[1:2], 0))
    centre, spread = _moments(x, [0, *range(2, len(x.shape))])
    inverse = divide(1.0, apply("sqrt", add(spread, epsilon)))
    y = add(multiply(subtract(x, centre), multiply(inverse, scale)), shift)
    return y, reshape(centre, (-1,)), reshape(inverse, (-1,))


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    gradient: Node,
    x: Node,
    scale: Node | None,
    stored_mean: Node | None,
    stored_variance: Node | None,
    centre: Node,
    inverse: Node,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> tuple[Node, Node, Node]:
    if not training:
        raise UnsupportedError("batch norm that holds running statistics")
    axes, share = [0, *range(2, len(x.shape))], x.shape[1] / x.size
    scale, centre, inverse = _by_channel(x, scale or full(x.shape[1:2], 1), centre, inverse)
    centred = subtract(x, centre)
    by_shift = total(gradient, axes)
    by_scale = multiply(total(multiply(gradient, centred), axes), inverse)
    slope = multiply(multiply(by_scale, inverse), share)
    residue = subtract(subtract(gradient, multiply(by_shift, share)), multiply(centred, slope))
    return multiply(residue, multiply(inverse, scale)), reshape(by_scale, (-1,)), reshape(by_shift, (-1,))
