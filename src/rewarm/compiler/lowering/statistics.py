"""Sums, extremes and softmax."""

from collections.abc import Sequence
from functools import partial

from rewarm.compiler.dtypes import DType, is_float
from rewarm.compiler.ir.arithmetic import apply, at_most, cast, divide, exp, multiply, subtract, where
from rewarm.compiler.ir.movement import counting, reindex, replaced, reshape
from rewarm.compiler.ir.nodes import Node, coordinates
from rewarm.compiler.ir.reductions import (
    Fold,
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


def _folded(function: Fold, x: Node, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Node:
    if function in ("add", "multiply"):
        x = cast(x, dtype or (x.dtype if is_float(x.dtype) else "int64"))
    result = reduce(function, x, axes_of(x, dim))
    return result if keepdim else without_axes(result, axes_of(x, dim))


lowers("sum")(partial(_folded, "add"))
lowers("prod")(partial(_folded, "multiply"))
lowers("amax", "max.default")(partial(_folded, "maximum"))
lowers("amin", "min.default")(partial(_folded, "minimum"))
lowers("any")(lambda x, dim=None, keepdim=False: _folded("maximum", cast(x, "bool"), dim, keepdim))
lowers("all")(lambda x, dim=None, keepdim=False: _folded("minimum", cast(x, "bool"), dim, keepdim))


@lowers("mean")
def averaged(x: Node, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Node:
    result = cast(mean(cast(x, "float32"), axes_of(x, dim)), dtype or x.dtype)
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


def _running(function: Fold, x: Node, dim: int, dtype: DType | None = None) -> Node:
    x, axis = cast(x, dtype or (x.dtype if is_float(x.dtype) else "int64")), dim % len(x.shape)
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
def softmax_backward(gradient: Node, y: Node, dim: int, dtype: DType) -> Node:
    return multiply(y, subtract(gradient, total(multiply(gradient, y), axes_of(y, dim))))


@lowers("_log_softmax_backward_data")
def log_softmax_backward(gradient: Node, y: Node, dim: int, dtype: DType) -> Node:
    return subtract(gradient, multiply(exp(y), total(gradient, axes_of(y, dim))))
