"""Let convolutions and matmuls read 8-bit integers or bfloat16, where that is allowed and faster.

An operand is narrowed where it is computed, which is mostly in the epilogue before. From there it stays narrow
through views, padding, concatenation and maximum pooling, and every other reader widens it again.
"""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rewarm.compiler.dtypes import FLOAT32, DotProduct, DType
from rewarm.compiler.ir.arithmetic import add, cast, less, multiply, subtract, where
from rewarm.compiler.ir.movement import constant, pad, reshape, take
from rewarm.compiler.ir.nodes import (
    Concatenation,
    Convolution,
    MatMul,
    Node,
    Pointwise,
    Quantization,
    Reduction,
    Reindex,
    Trace,
    in_order,
    static_nodes,
)

Routine = Convolution | MatMul
# The way to multiply, given a routine, whether its factors are integers, and whether the second never changes.
Choice = Callable[[Routine, bool, bool], DotProduct]

_ROUNDER = 1.5 * 2**23  # adding it leaves no bits for a fraction
_LOWEST = float(np.finfo(np.float32).min)


class _Bfloat16:
    def encode(self, node: Node) -> Node:
        return cast(node, "bfloat16")

    def decode(self, narrow: Node) -> Node:
        return cast(narrow, "float32")

    def fill(self, value: float) -> float:
        return value


@dataclass(frozen=True)
class _Codes:
    """A number is (code - `zero`) * `scale`. Codes are held as `dtype`."""

    scale: float
    zero_point: int
    dtype: DType

    @property
    def zero(self) -> int:
        return {"uint8": self.zero_point, "int8": self.zero_point - 128}.get(self.dtype, 0)

    def encode(self, node: Node) -> Node:
        low, inverse = self.zero - self.zero_point, np.float32(1) / np.float32(self.scale)
        factor, shift, lowest, highest = _numbers(float(inverse), self.zero - _ROUNDER, low, low + 255)
        codes = add(add(multiply(node.operands[0], factor), _ROUNDER), shift)
        codes = where(less(lowest, codes), codes, lowest)
        codes = where(less(codes, highest), codes, highest)
        return codes if self.dtype == "float32" else Pointwise(node.shape, self.dtype, (codes,), "convert")

    def decode(self, narrow: Node) -> Node:
        zero, scale = _numbers(self.zero, self.scale)
        steps = cast(narrow, "float32")
        return multiply(subtract(steps, zero) if self.zero else steps, scale)

    def fill(self, value: float) -> float:
        return self.zero - self.zero_point if value else self.zero


def _numbers(*values: float) -> list[Node]:
    """Numbers that are read from memory. Compiled in, they would keep layers of one shape from sharing a kernel."""
    table = constant(np.array([*values, 0], np.float32))
    return [reshape(take(table, 0, range(at, at + 1)), ()) for at in range(len(values))]


def _passes_on(node: Node) -> bool:
    """Whether each of its elements is one of its operands' elements, or padding."""
    moves = isinstance(node, Concatenation) or (isinstance(node, Reindex) and len(node.operands) == 1)
    return moves or (isinstance(node, Reduction) and node.function == "maximum")


def _upstream(node: Node) -> list[Node]:
    """Return `node`, and all that passes elements on to it."""
    passing = in_order([node], _passes_on)
    return list(dict.fromkeys([node, *(operand for each in passing for operand in each.operands)]))


def _grid_of(node: Node) -> tuple[float, int] | None:
    """Return the scale and zero point of the one quantization that all of a node's elements come from."""
    nodes = _upstream(node)
    grids = {
        (each.scale, each.zero_point) if isinstance(each, Quantization) else None
        for each in nodes
        if not _passes_on(each)
    }
    pooled = {each for pool in nodes if isinstance(pool, Reduction) for each in _upstream(pool)}
    for each in nodes:
        if isinstance(each, Reindex) and each.guards and each.fill and not (each in pooled and each.fill <= _LOWEST):
            return None
    return grids.pop() if len(grids) == 1 else None


def _as_int8(node: Node) -> Node | None:
    """Return the int8 array that `node` is a widened view of, as the same view."""
    if isinstance(node, Pointwise) and node.function == "convert" and node.operands[0].dtype == "int8":
        return node.operands[0]
    inner = _as_int8(node.operands[0]) if isinstance(node, Reindex) and node.is_view else None
    return inner and _retyped(node, [inner])


def _retyped(node: Node, operands: Sequence[Node]) -> Node:
    twin = copy.copy(node)
    twin.dtype, twin.operands = operands[0].dtype, tuple(operands)
    for operand in operands:
        operand.credit(node)
    return twin


def _scaled(node: Node, factor: float) -> Node:
    if isinstance(node, Reindex) and node.is_view:
        return _retyped(node, [_scaled(node.operands[0], factor)])
    return multiply(node, *_numbers(factor))


def _is_gradient_of_weights(routine: Routine) -> bool:
    return isinstance(routine, Convolution) and routine.result == "dw"


class _Narrowing:
    def __init__(self) -> None:
        self.formats: dict[Node, _Bfloat16 | _Codes] = {}  # the nodes that are to be held narrow
        self.narrow: dict[Node, Node] = {}
        self.scales: dict[Node, float] = {}  # of the routines whose sums are integers

    def plan(self, routine: Routine, choose: Choice, fixed: bool) -> None:
        x, w = routine.operands
        grid = _grid_of(x) if _as_int8(w) else None
        dot = routine.dot = choose(routine, grid is not None, fixed)
        if dot.a == "bfloat16":
            for operand in routine.operands[: 1 + _is_gradient_of_weights(routine)]:
                nodes = _upstream(operand)
                if any(isinstance(each, Quantization) for each in nodes):
                    routine.dot = FLOAT32  # those are held as integers, or exactly
                    return
                self.formats |= dict.fromkeys(nodes, _Bfloat16())
        elif grid and dot != FLOAT32:
            codes = _Codes(*grid, dot.a)
            routine.dot = dot._replace(zero_point=codes.zero)
            self.formats |= dict.fromkeys(_upstream(x), codes)

    def rewrite(self, node: Node, before: tuple[Node, ...]) -> Node:
        result = node
        if isinstance(node, Routine) and node.dot.a != "float32":
            result = self._product(node, *before)
        elif isinstance(node, Pointwise) and node.function == "multiply" and before[0] in self.scales:
            # The factor for each channel takes the input's scale in, once.
            result = multiply(before[0], _scaled(node.operands[1], self.scales[before[0]]))
        held = self.formats.get(node)
        if held is None and isinstance(node, Quantization):
            held = _Codes(node.scale, node.zero_point, "float32")
        if held and _passes_on(node):
            narrow = self.narrow[node] = _retyped(node, [self.narrow[operand] for operand in before])
            if isinstance(narrow, Reindex):
                narrow.fill = held.fill(narrow.fill)
        elif held:
            self.narrow[node] = held.encode(result)
            self.narrow[node].credit(node)
        if held and node.operands:
            result = held.decode(self.narrow[node])
            for each in in_order([result], lambda each: each.serial < 0):
                each.transient = node.transient
        return result

    def _product(self, routine: Routine, x: Node, w: Node) -> Node:
        held, second = self.formats[x], routine.operands[1]
        if _is_gradient_of_weights(routine):
            routine.operands = (self.narrow[x], self.narrow[w])
            return routine
        routine.operands = (self.narrow[x], second if isinstance(held, _Bfloat16) else _as_int8(w) or w)
        _fill_words(routine)
        if isinstance(held, _Bfloat16):
            return routine
        self.scales[routine] = held.scale
        return _scaled(routine, held.scale)


def _fill_words(routine: Routine) -> None:
    """Pad the depth with zero weights, up to whole words."""
    x, w = routine.operands
    if isinstance(routine, MatMul):
        axes, more = (-1, -2), -routine.depth % routine.dot.pack
        routine.depth += more
    else:
        axes, more = (-3, -3 if routine.result == "y" else -4), -x.shape[1] % routine.dot.pack
    x, w = (pad(each, [(0, more), *[(0, 0)] * (-1 - axis)]) for each, axis in zip((x, w), axes, strict=True))
    routine.operands = (x, w)
    for operand in routine.operands:
        operand.credit(routine)
    if isinstance(routine, Convolution) and more:
        changed = {"x" if routine.result == "y" else "y": x.shape, "w": w.shape}
        routine.geometry = replace(routine.geometry, **changed)  # type: ignore[arg-type]


def narrowed(trace: Trace, choose: Choice) -> Trace:
    """Return a trace without quantizations, whose routines know how they multiply. Nodes change on the way."""
    nodes, narrowing = trace.nodes(), _Narrowing()
    fixed = static_nodes(nodes, trace.changes) if trace.predicts else set()
    for node in nodes:
        if isinstance(node, Routine):
            narrowing.plan(node, choose, node.operands[1] in fixed)
    return trace.rewritten(narrowing.rewrite)
