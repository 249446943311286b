"""What a kernel computes for one element: scalar values, with every view folded into an address."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rewarm.compiler.dtypes import Kind
from rewarm.compiler.ir.index import Index

Loop = tuple[tuple[str, int], ...]  # variables and their sizes, outermost first


@dataclass(eq=False)
class Value:
    """`operation` is a pointwise function of `operands`, or one of these:

    "literal": the number `detail`. "given": what a routine hands to its epilogue. "index": the value of
    `index`. "inside": whether `index` is not negative. "load": the element `index` of the array `detail`,
    or any number unless `guard` holds. "position": its operand, held within range(`detail`), which indices can
    then use under its `name`. "loop": its operand, folded by the function detail[0] over the Loop detail[1].
    """

    number: int
    operation: str
    kind: Kind
    operands: tuple[Value, ...]
    detail: Any
    index: Index | None
    guard: Value | None
    needs: tuple[Value, ...]  # the operands, the guard, and the positions in the index
    variables: frozenset[str]  # the loop variables that it depends on

    @property
    def name(self) -> str:
        return f"t{self.number}"


def needed_by(roots: Iterable[Value]) -> list[Value]:
    """Return `roots` and all that they need, each after what it needs."""
    found = set(roots)
    waiting = list(found)
    while waiting:
        fresh = set(waiting.pop().needs) - found
        found |= fresh
        waiting += fresh
    return sorted(found, key=lambda value: value.number)
