"""The pure functions and operators of Julia that scripts use to work out their settings.

Each may raise one of `MISFITS`, which makes its result unknown.
"""

import math
import operator
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rewarm.formats.mocha.julia.values import Grid, Name, Symbol, Unknown

MISFITS = (ArithmeticError, LookupError, TypeError, ValueError)
LONGEST = 2**16  # items of a list, a string, or an array whose values are kept

CONSTANTS = {"true": True, "false": False, "nothing": None, "Inf": math.inf, "pi": math.pi, "π": math.pi}


def need(holds: object) -> None:
    if not holds:
        raise ValueError


def items_of(value: Any) -> list[Any]:
    if isinstance(value, Grid) and value.values is not None:
        return value.values.ravel("F").tolist()
    need(isinstance(value, list | tuple | range) and len(value) <= LONGEST)
    return list(value)


def grid_of(value: Any) -> Grid:
    if isinstance(value, Grid):
        return value
    values = np.array(_number(value) if isinstance(value, int | float) else [*map(_number, items_of(value))], float)
    return Grid(values.shape, values)


def matrix(rows: Sequence[Sequence[Any]]) -> Grid:
    values = np.array([[_number(item) for item in row] for row in rows], float)
    return Grid(values.shape, values)


def concatenated(*parts: Any) -> list[Any]:
    items: list[Any] = []
    for part in parts:
        need(not isinstance(part, Grid))
        items += items_of(part) if isinstance(part, list | range) else [part]
        need(len(items) <= LONGEST)
    return items


def text_of(*parts: Any) -> str:
    need(all(isinstance(part, str | int | float) for part in parts))
    need(sum(len(part) for part in parts if isinstance(part, str)) <= LONGEST)
    return "".join(str(part).lower() if isinstance(part, bool) else str(part) for part in parts)


def length(value: Any) -> int:
    return math.prod(value.sizes) if isinstance(value, Grid) else len(value)


def element(container: Any, *indices: Any) -> Any:
    if isinstance(container, dict):
        return container[_key(*indices)]
    if isinstance(container, Grid):
        return _part_of_grid(container, indices)
    need(isinstance(container, list | tuple | range))
    [index] = indices
    if isinstance(index, int):
        need(index > 0)
        return container[index - 1]
    picked = [*container[:LONGEST]] if _is_colon(index) else [element(container, _whole(at)) for at in items_of(index)]
    return tuple(picked) if isinstance(container, tuple) else picked


def set_element(container: Any, indices: Sequence[Any], value: Any) -> None:
    if isinstance(container, dict):
        container[_key(*indices)] = value
        return
    need(all(isinstance(index, int) and index > 0 for index in indices))
    if isinstance(container, Grid):
        need(len(indices) == len(container.sizes))
        if container.values is not None:
            container.values[tuple(index - 1 for index in indices)] = _number(value)
    else:
        [index] = indices
        container[index - 1] = value


def _part_of_grid(grid: Grid, indices: Sequence[Any]) -> Any:
    need(len(indices) == len(grid.sizes))
    if all(isinstance(index, int) for index in indices):
        if grid.values is None or min(indices, default=0) < 1:
            raise ValueError
        return float(grid.values[tuple(index - 1 for index in indices)])
    axes = zip(grid.sizes, indices, strict=True)
    return Grid(
        tuple(size if _is_colon(index) else length(index) for size, index in axes if not isinstance(index, int))
    )


def _is_colon(value: Any) -> bool:
    return isinstance(value, Name) and value.name == ":"


def _key(value: Any) -> Any:
    need(isinstance(value, str | int))
    return value


def _number(value: Any) -> Any:
    need(isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63))
    return value


def _whole(value: Any) -> int:
    need(_number(value) == int(value))
    return _number(int(value))


def _untyped(arguments: Sequence[Any]) -> Sequence[Any]:
    """Drop the element type from calls such as `zeros(Float32, 2, 3)`."""
    return arguments[1:] if isinstance(arguments[0], Name) else arguments


def _sizes(arguments: Sequence[Any]) -> tuple[int, ...]:
    if len(arguments) == 1 and isinstance(arguments[0], Grid):
        return arguments[0].sizes
    sizes = tuple(map(_whole, arguments[0] if isinstance(arguments[0], tuple) else arguments))
    need(0 < len(sizes) <= 32 and min(sizes) >= 0)
    return sizes


def _filled(value: Any, *arguments: Any) -> Any:
    sizes = _sizes(arguments)
    small = math.prod(max(size, 1) for size in sizes) <= LONGEST
    if value is None or isinstance(value, float):
        return Grid(sizes, np.full(sizes, value) if small and value is not None else None)
    need(small and len(sizes) == 1)
    return [value] * sizes[0]


def _allocated(*arguments: Any) -> Any:
    """`Array{T}(n)` may come to hold anything; with more axes it holds numbers."""
    kept = [each for each in arguments if not isinstance(each, Name)] or [0]
    if len(kept) == 1 and isinstance(kept[0], list | Grid):
        return kept[0]
    sizes = _sizes(kept)
    return Grid(sizes) if len(sizes) > 1 else _filled(Unknown("", "it is never set"), sizes)


def _reshaped(array: Any, *arguments: Any) -> Grid:
    sizes = _sizes(arguments)
    values = None if isinstance(array, Unknown) else grid_of(array).values
    return Grid(sizes, None if values is None else values.reshape(sizes, order="F").copy())


def _size(array: Any, axis: int | None = None) -> Any:
    sizes = array.sizes if isinstance(array, Grid) else (len(items_of(array)),)
    return sizes if axis is None else element((*sizes, 1), min(axis, len(sizes) + 1))


def _transposed(array: Any) -> Grid:
    grid = grid_of(array)
    rows, columns = (*grid.sizes, 1)[:2]
    return Grid((columns, rows), None if grid.values is None else grid.values.reshape(rows, columns).T.copy())


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a function of numbers to arrays, element by element."""

    def apply(*operands: Any) -> Any:
        if all(isinstance(each, int | float) for each in operands):
            return _number(function(*operands))
        if not any(isinstance(each, Grid) for each in operands):
            columns = [None if isinstance(each, int | float) else items_of(each) for each in operands]
            [count] = {len(column) for column in columns if column is not None}
            spread = [column or [each] * count for column, each in zip(columns, operands, strict=True)]
            return [_number(function(*map(_number, row))) for row in zip(*spread, strict=True)]
        grids = [grid_of(each) for each in operands]
        sizes = np.broadcast_shapes(*(grid.sizes[::-1] for grid in grids))[::-1]
        known = [grid.values.T for grid in grids if grid.values is not None]
        if len(known) < len(grids) or not 0 < math.prod(sizes) <= LONGEST:
            return Grid(sizes)
        with np.errstate(all="ignore"):
            return Grid(sizes, np.vectorize(function, otypes=[float])(*known).T)

    return apply


def _power(base: Any, exponent: Any) -> Any:
    whole = isinstance(base, int) and isinstance(exponent, int) and 0 <= exponent < 64
    return base**exponent if whole else math.pow(base, exponent)


def _quotient(top: Any, bottom: Any) -> Any:
    size = abs(top) // abs(bottom)
    return size if (top < 0) == (bottom < 0) else -size


def _product(left: Any, right: Any) -> Any:
    if isinstance(left, str) and isinstance(right, str):
        return text_of(left, right)
    if isinstance(left, Grid) and isinstance(right, Grid):
        return Grid((left.sizes[0], *right.sizes[1:]))
    return _arithmetic(operator.mul)(left, right)


def _compared(function: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def compare(left: Any, right: Any) -> bool:
        for value in (left, right):
            plain = value if isinstance(value, tuple | list) else [value]
            need(all(each is None or isinstance(each, int | float | str) for each in plain))
        return function(left, right)

    return compare


def _range(first: int, *rest: int) -> range:
    step, last = rest if len(rest) == 2 else (1, *rest)
    return range(first, last + (1 if step > 0 else -1), step)


def _rounding(function: Callable[[Any], int]) -> Callable[..., Any]:
    return lambda *arguments: _arithmetic(function)(*_untyped(arguments))


def _folded(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda items: _number(function([float(_number(item)) for item in items_of(items)]))


def _as_whole_where_exact(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda items: (_whole if all(isinstance(each, int) for each in items_of(items)) else float)(function(items))


def _formatted(pattern: str, *arguments: Any) -> str:
    need(not re.search(r"\d{3}|\*", " ".join(re.findall(r"%[^a-z%]*", pattern))))
    text_of(pattern, *arguments)
    return pattern % arguments


def _extended(items: list[Any], *more: Any, at_start: bool = False) -> list[Any]:
    need(isinstance(items, list) and len(items) + len(more) <= LONGEST)
    where = 0 if at_start else len(items)
    items[where:where] = more
    return items


def _dictionary(*pairs: Any) -> dict[Any, Any]:
    listed = pairs[0] if len(pairs) == 1 and isinstance(pairs[0], list) else pairs
    return {_key(key): value for key, value in listed}


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "+": lambda left, right=0: left + right,
    "-": lambda left, right=None: -left if right is None else left - right,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.truediv,
    "^": _power,
    "<<": lambda value, places: value << min(places, 64),
    ">>": operator.rshift,
    **dict.fromkeys(("÷", "div"), _quotient),
    **dict.fromkeys(("%", "rem"), lambda top, bottom: top - bottom * _quotient(top, bottom)),
    "fld": operator.floordiv,
    "cld": lambda top, bottom: -(-top // bottom),
    "mod": operator.mod,
    "min": min,
    "max": max,
    "abs": abs,
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log2", "log10")},
    "log": lambda *arguments: math.log(*arguments[::-1]),
    **dict.fromkeys(("float", "float32", "float64", "Float32", "Float64"), float),
    **dict.fromkeys(("int", "iround"), round),
    **dict.fromkeys(("Int", "Int32", "Int64"), _whole),
}
_COMPARISONS = {"eq": "== ===", "ne": "!= !== ≠", "lt": "<", "le": "<= ≤", "gt": ">", "ge": ">= ≥"}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{prefix + name: _arithmetic(function) for name, function in _ELEMENTWISE.items() for prefix in ("", ".")},
    **{mark: _compared(getattr(operator, name)) for name, marks in _COMPARISONS.items() for mark in marks.split()},
    **dict.fromkeys(("in", "∈"), _compared(lambda item, items: item in items)),
    **dict.fromkeys(("'", "transpose"), _transposed),
    "*": _product,
    ":": _range,
    "!": lambda flag: {True: False, False: True}[_key(flag)],
    "=>": lambda key, value: (key, value),
    "round": _rounding(round),
    "floor": _rounding(math.floor),
    "ceil": _rounding(math.ceil),
    "trunc": _rounding(math.trunc),
    "isodd": lambda value: _whole(value) % 2 == 1,
    "iseven": lambda value: _whole(value) % 2 == 0,
    "sum": _as_whole_where_exact(_folded(sum)),
    "prod": _as_whole_where_exact(_folded(math.prod)),
    "convert": lambda _, value: value,
    "string": text_of,
    **dict.fromkeys(("symbol", "Symbol"), lambda *parts: Symbol(text_of(*parts))),
    "@sprintf": _formatted,
    "joinpath": lambda *parts: text_of(posixpath.join(*parts)),
    "dirname": posixpath.dirname,
    "pwd": lambda: ".",
    **dict.fromkeys(("abspath", "normpath"), text_of),
    **dict.fromkeys(("length", "endof", "lastindex"), length),
    "isempty": lambda items: length(items) == 0,
    "size": _size,
    "first": lambda items: items_of(items)[0],
    "last": lambda items: items_of(items)[-1],
    "tuple": lambda *items: items,
    "collect": items_of,
    "reverse": lambda items: items[::-1],
    "eachindex": lambda items: range(1, length(items) + 1),
    "enumerate": lambda items: list(enumerate(items_of(items), 1)),
    "zip": lambda *lists: list(zip(*map(items_of, lists[:32]), strict=False)),
    "vcat": concatenated,
    "push!": _extended,
    "append!": lambda items, more: _extended(items, *items_of(more)),
    **dict.fromkeys(("unshift!", "pushfirst!"), lambda items, *more: _extended(items, *more, at_start=True)),
    "Dict": _dictionary,
    "merge": lambda *tables: {key: value for table in tables for key, value in dict.items(table)},
    "haskey": lambda table, key: dict.__contains__(table, _key(key)),
    "get": lambda table, key, default: dict.get(table, _key(key), default),
    "zeros": lambda *arguments: _filled(0.0, *_untyped(arguments)),
    "ones": lambda *arguments: _filled(1.0, *_untyped(arguments)),
    "fill": _filled,
    "rand": lambda *arguments: _filled(None, *arguments[isinstance(arguments[0], Name | range | list) :]),
    **dict.fromkeys(("randn", "similar"), lambda *arguments: _filled(None, *_untyped(arguments))),
    **dict.fromkeys(("Array", "Vector", "Matrix"), _allocated),
    "reshape": _reshaped,
    **dict.fromkeys(("is_windows", "is_apple", "Sys.iswindows", "Sys.isapple"), lambda: False),
    **dict.fromkeys(("is_unix", "is_linux", "Sys.isunix", "Sys.islinux"), lambda: True),
}
