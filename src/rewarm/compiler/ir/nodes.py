"""The primitives that a traced step is made of. Nodes compare by identity, so nothing is ever merged."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from rewarm.compiler.dtypes import FLOAT32, DotProduct, DType
from rewarm.compiler.ir.index import Index, variable
from rewarm.model.record import Shape

Pair = tuple[int, int]


class UnsupportedError(Exception):
    """An op, or a way of using it, has no lowering. The tracer adds the layer's name."""


@dataclass(eq=False, repr=False)
class Node:
    """An array. The tracer fills in where it came from: `serial` counts up in the order of tracing."""

    shape: Shape
    dtype: DType
    operands: tuple[Node, ...]

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)
        self.layer = ""
        self.phase = ""
        self.serial = -1
        self.transient = False  # larger than what it is made from or reduced to, so never worth storing
        self.same_sign: Node | None = None  # is positive just where this node is, and cheaper to ask

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.shape}@{self.serial}"

    def credit(self, origin: Node) -> None:
        """Give this node, and those below it that have none, the place of `origin` in the trace."""
        for node in in_order([self], lambda node: node.serial < 0):
            node.layer, node.phase, node.serial = origin.layer, origin.phase, origin.serial


@dataclass(eq=False, repr=False)
class Source(Node):
    kind: Literal["state", "feed", "constant"]
    name: str = ""
    content: np.ndarray | None = None


@dataclass(eq=False, repr=False)
class Full(Node):
    value: float


@dataclass(eq=False, repr=False)
class Position(Node):
    """Each element is `index`, an expression of its own coordinates."""

    index: Index


@dataclass(eq=False, repr=False)
class Pointwise(Node):
    """A function of operands that all have the node's shape."""

    function: str


@dataclass(eq=False, repr=False)
class Reindex(Node):
    """The first operand at `index`, or `fill` where one of `guards` is negative.

    The expressions are in terms of `coordinates(shape)`. A second operand, of the node's shape, holds
    positions along the axis `picked_axis`, which they call PICKED.
    """

    index: tuple[Index, ...]
    guards: tuple[Index, ...] = ()
    fill: float = 0.0
    picked_axis: int = 0

    @property
    def is_view(self) -> bool:
        return not self.guards and len(self.operands) == 1


@dataclass(eq=False, repr=False)
class Concatenation(Node):
    axis: int


@dataclass(eq=False, repr=False)
class Reduction(Node):
    """Fold `axes` with a function of two values, leaving them with size 1."""

    function: Literal["add", "multiply", "maximum", "minimum"]
    axes: tuple[int, ...]

    @property
    def count(self) -> int:
        return self.operands[0].size // self.size


@dataclass(eq=False, repr=False)
class Scatter(Node):
    """Operands base, positions, values: each value in turn goes to its position along `axis` of the base."""

    axis: int
    adds: bool


@dataclass(frozen=True)
class Geometry:
    """y = convolution(x, w) in two dimensions. `padding` lies before each axis; y's shape implies the rest."""

    x: Shape
    w: Shape
    y: Shape
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int


@dataclass(eq=False, repr=False)
class Convolution(Node):
    """The result is y from operands (x, w), dx from (dy, w), or dw from (x, dy)."""

    result: Literal["y", "dx", "dw"]
    geometry: Geometry
    dot: DotProduct = FLOAT32


@dataclass(eq=False, repr=False)
class MatMul(Node):
    """A matrix product, with or without a leading batch axis."""

    depth: int
    dot: DotProduct = FLOAT32


@dataclass(eq=False, repr=False)
class Quantization(Node):
    """The nearest of the 256 values (code - `zero_point`) * `scale`. The narrowing pass spells it out."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Trace:
    """One run of a job: its outputs, and the new values of the state that it changes.

    If it `predicts`, the rest of the state seldom changes, so work on that alone is worth doing once.
    """

    outputs: Mapping[str, Node]
    changes: Mapping[str, Node]
    predicts: bool = False

    def nodes(self) -> list[Node]:
        return in_order([*self.outputs.values(), *self.changes.values()])

    def rewritten(self, rewrite: Callable[[Node, tuple[Node, ...]], Node]) -> Trace:
        """Put what `rewrite` returns in each node's place. It gets the node, changed to match, and its old operands."""
        new: dict[Node, Node] = {}
        for node in self.nodes():
            before, node.operands = node.operands, tuple(new[operand] for operand in node.operands)
            new[node] = rewrite(node, before)
            new[node].credit(node)
        outputs, changes = ({name: new[node] for name, node in roots.items()} for roots in (self.outputs, self.changes))
        return replace(self, outputs=outputs, changes=changes)


PICKED = "picked"


def coordinates(shape: Shape) -> tuple[Index, ...]:
    return tuple(variable(f"i{axis}", size) for axis, size in enumerate(shape))


def binding(index: Iterable[Index]) -> dict[str, Index]:
    """Return the substitution that evaluates a node's expressions at `index`."""
    return {f"i{axis}": each for axis, each in enumerate(index)}


def in_order(roots: Iterable[Node], wanted: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """Return the nodes that `roots` need, operands first, going no further than an unwanted one."""
    found: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            found.append(node)
        elif node not in seen and wanted(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((operand, False) for operand in reversed(node.operands))
    return found


def static_nodes(nodes: Iterable[Node], changed: Collection[str]) -> set[Node]:
    """Return those of `nodes`, which are in order, that depend on no feed and on no state that is `changed`."""
    static: set[Node] = set()
    for node in nodes:
        varies = isinstance(node, Source) and (node.kind == "feed" or (node.kind == "state" and node.name in changed))
        if not varies and static.issuperset(node.operands):
            static.add(node)
    return static
