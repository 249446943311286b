"""A module as a call of its constructor, so that one description serves `to_torch()` and the source."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn


@dataclass(frozen=True)
class New:
    """A constructor call, which can be made or printed.

    `arrays` names the attribute for each of the node's parameters, and `tables` are further arrays that the module
    holds. `flatten` is the axis from which its input is flattened first; that stays outside the module, so that a
    plain `nn.Linear` can replace it. A `source_only` module reads a tensor's contents, which `torch.export` cannot.
    """

    factory: Callable[..., nn.Module]
    arguments: tuple[Any, ...]
    options: Mapping[str, Any]
    arrays: tuple[str, ...] = ("weight", "bias")
    tables: Mapping[str, np.ndarray] = field(default_factory=dict)
    flatten: int | None = None
    source_only: bool = False

    def make(self) -> nn.Module:
        def made(value: Any) -> Any:
            return value.make() if isinstance(value, New) else value

        return self.factory(*map(made, self.arguments), **{key: made(each) for key, each in self.options.items()})


def new(factory: Callable[..., nn.Module], /, *arguments: Any, **options: Any) -> New:
    """Options that say what the default says are left out."""
    defaults = {name: each.default for name, each in inspect.signature(factory).parameters.items()}
    kept = {key: _short(value) for key, value in options.items() if defaults.get(key, ...) != _short(value)}
    return New(factory, _short(arguments), kept)


def _short(value: Any) -> Any:
    """Write a number that was stored as float32 with the digits that it was typed with."""
    if isinstance(value, tuple):
        return tuple(map(_short, value))
    return float(str(np.float32(value))) if isinstance(value, float) and abs(value) < 1e38 else value
