"""Arithmetic, comparisons and casts."""

import math
from functools import partial
from typing import Any

from rewarm.compiler.dtypes import DType, is_float
from rewarm.compiler.ir.arithmetic import (
    COSTLY,
    ROUNDINGS,
    Operand,
    add,
    apply,
    at_most,
    cast,
    common_dtype,
    divide,
    equal,
    exp,
    is_nan,
    less,
    multiply,
    negative,
    subtract,
    where,
)
from rewarm.compiler.ir.movement import expand
from rewarm.compiler.ir.nodes import Node
from rewarm.compiler.lowering.table import lowers

_RENAMED = {
    "mul": "multiply",
    "neg": "negative",
    "abs": "abs",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "ne": "not_equal",
    "maximum": "maximum",
    "max.other": "maximum",
    "clamp_min": "maximum",
    "minimum": "minimum",
    "min.other": "minimum",
    "clamp_max": "minimum",
    "round.default": "rint",
    "bitwise_and": "and",
    "bitwise_or": "or",
    "bitwise_xor": "xor",
    "bitwise_not": "not",
    "bitwise_left_shift": "shift_left",
    "__lshift__": "shift_left",
    "bitwise_right_shift": "shift_right",
    "__rshift__": "shift_right",
}


def _logical(function: str, *operands: Node) -> Node:
    return apply(function, *(cast(operand, "bool") for operand in operands))


for _name, _function in ({name: name for name in COSTLY | ROUNDINGS} | _RENAMED).items():
    lowers(_name)(partial(apply, _function))
for _function in ("and", "or", "xor", "not"):
    lowers(f"logical_{_function}")(partial(_logical, _function))

lowers("where")(where)
lowers("isnan")(is_nan)
lowers("gt")(lambda a, b: less(b, a))
lowers("ge")(lambda a, b: at_most(b, a))
lowers("isinf")(lambda x: equal(apply("abs", cast(x, "float32")), math.inf))
lowers("reciprocal")(lambda x: divide(1.0, x))
lowers("rsqrt")(lambda x: divide(1.0, apply("sqrt", x)))
lowers("exp2")(lambda x: exp(multiply(x, math.log(2))))
lowers("log2")(lambda x: multiply(apply("log", x), 1 / math.log(2)))
lowers("log10")(lambda x: multiply(apply("log", x), 1 / math.log(10)))
lowers("frac")(lambda x: subtract(x, apply("trunc", x)))
lowers("lerp")(lambda start, end, weight: add(start, multiply(subtract(end, start), weight)))
lowers("masked_fill")(lambda x, mask, value: cast(where(mask, value, x), x.dtype))


def _scaled(x: Operand, factor: float) -> Operand:
    if factor == 1:
        return x
    return multiply(x, factor) if isinstance(x, Node) else x * factor


lowers("add")(lambda a, b, alpha=1: add(a, _scaled(b, alpha)))
lowers("sub")(lambda a, b, alpha=1: subtract(a, _scaled(b, alpha)))
lowers("rsub")(lambda a, b, alpha=1: subtract(b, _scaled(a, alpha)))
lowers("addcmul")(lambda x, a, b, value=1: add(x, _scaled(multiply(a, b), value)))
lowers("addcdiv")(lambda x, a, b, value=1: add(x, _scaled(divide(a, b), value)))


@lowers("div")
def quotient(a: Operand, b: Operand, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return divide(a, b)
    if is_float(common_dtype([a, b])):
        return apply(rounding_mode, divide(a, b))
    return apply("quotient", a if rounding_mode == "trunc" else subtract(a, remainder(a, b)), b)


lowers("floor_divide")(partial(quotient, rounding_mode="floor"))


@lowers("fmod")
def truncated_remainder(a: Operand, b: Operand) -> Node:
    if is_float(common_dtype([a, b])):
        return apply("fmod", a, b)
    return subtract(a, multiply(apply("quotient", a, b), b))


@lowers("remainder")
def remainder(a: Operand, b: Operand) -> Node:
    rest = truncated_remainder(a, b)
    wrong_sign = apply("and", cast(rest, "bool"), apply("xor", less(rest, 0), less(b, 0)))
    return where(wrong_sign, add(rest, b), rest)


@lowers("pow")
def power(x: Operand, exponent: Operand) -> Node:
    if not isinstance(x, Node) or isinstance(exponent, Node):
        return cast(apply("pow", x, exponent), common_dtype([x, exponent]))
    x = cast(x, common_dtype([x, exponent]))
    if abs(exponent) > 4 or exponent * 4 % 1:
        return cast(apply("pow", x, exponent), x.dtype)
    if exponent < 0:
        return divide(1.0, power(x, -exponent))
    if exponent % 1:
        root = power(apply("sqrt", x), exponent % 1 * 2)
        return multiply(power(x, math.floor(exponent)), root)
    result = expand(cast(add(0, 1), x.dtype), x.shape)
    for _ in range(int(exponent)):
        result = multiply(result, x)
    return result


@lowers("clamp")
def clamp(x: Node, min: Operand | None = None, max: Operand | None = None) -> Node:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


@lowers("sign", "sgn")
def sign(x: Node) -> Node:
    return subtract(cast(less(0, x), x.dtype), cast(less(x, 0), x.dtype))


@lowers("copysign")
def copy_sign(x: Node, model: Operand) -> Node:
    size = apply("abs", x)
    return where(less(model, 0), negative(size), size)


@lowers("nan_to_num")
def nan_to_number(x: Node, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Node:
    largest = 3.4028234663852886e38
    finite = where(equal(x, math.inf), largest if posinf is None else posinf, x)
    finite = where(equal(x, -math.inf), -largest if neginf is None else neginf, finite)
    return where(is_nan(x), nan or 0.0, finite)


@lowers("_to_copy")
def converted(x: Node, dtype: DType | None = None, **_: Any) -> Node:
    return cast(x, dtype or x.dtype)


@lowers("copy")
def copied(target: Node, source: Node, non_blocking: bool = False) -> Node:
    return expand(cast(source, target.dtype), target.shape)
