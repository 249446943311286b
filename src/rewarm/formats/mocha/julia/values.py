"""What a script's names can stand for, beside Python's numbers, strings, tuples, lists, ranges and dicts."""

from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm.formats.mocha.julia.expressions import Tree

Scope = ChainMap[str, Any]


class Symbol(str):
    __slots__ = ()


@dataclass(frozen=True)
class Unknown:
    """A value that only running the script would give. It is an error only where it is needed."""

    place: str
    reason: str


@dataclass(frozen=True)
class Name(Unknown):
    """A name that the script does not define, such as `Neurons.ReLU` or `Float32`."""

    name: str


@dataclass(eq=False)
class Grid:
    """A numeric array, with Julia's order of axes. Small ones have `values` while these are known."""

    sizes: tuple[int, ...]
    values: np.ndarray | None = None


@dataclass(eq=False, repr=False)
class Made:
    """The call of a constructor, such as a layer's."""

    kind: str
    place: str
    arguments: tuple[Any, ...] = ()
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Function:
    """Each method is a tree of its body and its parameters."""

    methods: list[Tree]
    scope: Scope


def describe(value: object) -> str:
    """Spell a value for a message, without descending into it."""
    if isinstance(value, Symbol):
        return f":{value:.40}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float | str):
        return f"{value!r:.40}"
    if isinstance(value, tuple | list):
        items = ", ".join("..." if isinstance(item, tuple | list) else describe(item) for item in value[:6])
        return f"({items})" if isinstance(value, tuple) else f"[{items}]"
    return f"a {value.kind}" if isinstance(value, Made) else "another kind of value"
