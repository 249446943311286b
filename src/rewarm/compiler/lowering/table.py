"""How an ATen op finds its lowering.

A lowering takes the op's own arguments, with nodes for tensors and names for dtypes, and returns what the
op does. The `device`, `layout`, `memory_format` and `pin_memory` arguments never reach it.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from rewarm.compiler.ir.nodes import Node
from rewarm.discovery import import_all

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)

_LOWERINGS: dict[str, Lowering] = {}


class Mutation(NamedTuple):
    """The `result` of an op that also changes some of its arguments, and their new values by position."""

    result: Any
    changed: Mapping[int, Node]


def lowers(*names: str) -> Callable[[Function], Function]:
    """Register for "op.overload", or for every overload of "op" that has no lowering of its own."""

    def register(function: Function) -> Function:
        _LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def lowering_of(name: str, overload: str) -> Lowering | None:
    import_all("rewarm.compiler.lowering")
    return _LOWERINGS.get(f"{name}.{overload}") or _LOWERINGS.get(name)
