"""Build element-wise nodes, with NumPy's broadcasting and PyTorch's type promotion."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rewarm.compiler.dtypes import ELEMENTS, DType, is_float, size_of, widened
from rewarm.compiler.ir.movement import expand, full
from rewarm.compiler.ir.nodes import Full, Node, Pointwise
from rewarm.model.record import Shape

Operand = Node | float

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})
# These work on floats alone, and cost many times what a sum does.
COSTLY = frozenset(
    "divide sqrt exp exp_of_small expm1 log log1p tanh erf sin cos tan asin acos atan atan2 sinh cosh pow fmod".split()  # noqa: SIM905
)
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})
_LOGICAL = frozenset({"and", "or", "xor", "not"})
_ON_TRUTHS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and", "not_equal": "xor"}
_WIDENING = tuple(ELEMENTS)


def common_dtype(operands: Sequence[Operand]) -> DType:
    """Within a kind of number, arrays decide before arrays without axes, and those before plain numbers."""

    def precedence(operand: Operand) -> tuple[int, int, int]:
        if isinstance(operand, Node):
            dtype, weight = operand.dtype, 2 if operand.shape else 1
        else:
            dtype, weight = (
                "bool" if isinstance(operand, bool) else "int64" if isinstance(operand, int) else "float32",
                0,
            )
        return 2 if is_float(dtype) else int(dtype != "bool"), weight, _WIDENING.index(dtype)

    ranks = set(map(precedence, operands))
    kind, weight, best = max(ranks)
    both_signs = _WIDENING[best] == "int8" and (kind, weight, _WIDENING.index("uint8")) in ranks
    return "int16" if both_signs else _WIDENING[best]


def cast(x: Node, dtype: DType) -> Node:
    if x.dtype == dtype:
        return x
    if isinstance(x, Full):
        return full(x.shape, x.value, dtype)
    if dtype == "bool":
        return apply("not_equal", x, 0)
    if x.dtype == "bool":
        return where(x, full((), 1, dtype), full((), 0, dtype))
    if dtype == "bfloat16":
        return Pointwise(x.shape, dtype, (cast(x, "float32"),), "round_to_bfloat16")
    if size_of(dtype) < 4:
        return _wrapped(cast(x, "int32"), dtype)
    return Pointwise(x.shape, dtype, (x,), "convert" if is_float(x.dtype) != is_float(dtype) else "copy")


def _wrapped(x: Node, dtype: DType) -> Node:
    """Keep the low bits, as C does."""
    limits = np.iinfo(dtype)
    low_bits = apply("and", subtract(x, limits.min), limits.max - limits.min)
    return Pointwise(x.shape, dtype, (add(low_bits, limits.min),), "copy")


def _fitted(operand: Operand, shape: Shape, dtype: DType) -> Node:
    return expand(cast(operand, dtype), shape) if isinstance(operand, Node) else full(shape, operand, dtype)


def _common_shape(operands: Sequence[Operand]) -> Shape:
    shapes = {operand.shape for operand in operands if isinstance(operand, Node)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def apply(function: str, *operands: Operand) -> Node:
    shape, dtype = _common_shape(operands), common_dtype(operands)
    if function in COSTLY and not is_float(dtype):
        dtype = "float32"
    if dtype != widened(dtype):
        result = apply(function, *(_fitted(operand, shape, widened(dtype)) for operand in operands))
        return result if function in COMPARISONS else cast(result, dtype)
    if dtype == "bool":
        function = _ON_TRUTHS.get(function, function)
        dtype = "bool" if function in _LOGICAL else "int32"
    nodes = tuple(_fitted(operand, shape, dtype) for operand in operands)
    if function in ROUNDINGS and dtype != "float32":
        return nodes[0]
    neutral: Any = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(function)
    if isinstance(nodes[-1], Full) and nodes[-1].value == neutral:
        return nodes[0]
    if isinstance(nodes[0], Full) and nodes[0].value == neutral and function in ("add", "multiply"):
        return nodes[1]
    return Pointwise(shape, "bool" if function in COMPARISONS else dtype, nodes, function)


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    shape, dtype = _common_shape([condition, chosen, otherwise]), common_dtype([chosen, otherwise])
    nodes = (_fitted(condition, shape, "bool"), _fitted(chosen, shape, dtype), _fitted(otherwise, shape, dtype))
    if isinstance(nodes[0], Full):
        return nodes[1] if nodes[0].value else nodes[2]
    return Pointwise(shape, dtype, nodes, "where")


def add(a: Operand, b: Operand) -> Node:
    return apply("add", a, b)


def subtract(a: Operand, b: Operand) -> Node:
    return apply("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    return apply("multiply", a, b)


def divide(a: Operand, b: Operand) -> Node:
    return apply("divide", a, b)


def less(a: Operand, b: Operand) -> Node:
    return apply("less", a, b)


def at_most(a: Operand, b: Operand) -> Node:
    return apply("less_equal", a, b)


def equal(a: Operand, b: Operand) -> Node:
    return apply("equal", a, b)


def is_nan(x: Node) -> Node:
    return apply("not_equal", x, x)


def exp(x: Node) -> Node:
    return apply("exp", x)


def negative(x: Node) -> Node:
    return apply("negative", x)
