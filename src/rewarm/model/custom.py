"""The one registry of layers that the calling program implements. No file can add to it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm.model.fillers import Filler
from rewarm.model.op import Op, Shapes

HOW_TO_ADD = "Add a missing layer with rewarm.register_layer"


@dataclass(frozen=True)
class Declaration:
    """A layer as its file states it, whatever the family.

    `settings` are its fields in one flat mapping; a Caffe Python layer has `module`, `layer` and `param_str`.
    `tops` and `blobs`, its stored weights, are known in Caffe only.
    """

    type: str
    name: str
    settings: Mapping[str, Any]
    inputs: Shapes
    training: bool
    tops: Sequence[str] = ()
    blobs: Sequence[np.ndarray] = ()


@dataclass(frozen=True)
class Built:
    """`fillers` names the op's parameters, in their order, and says how each starts."""

    op: Op
    fillers: Mapping[str, Filler] = field(default_factory=dict)


class CustomLayer:
    """What is registered. The first top of a Caffe layer that is a `loss` has a loss_weight of 1."""

    loss = False

    def build(self, declaration: Declaration) -> Built:
        raise NotImplementedError


_LAYERS: dict[str, dict[str, list[CustomLayer]]] = {}
_SCOPE: ContextVar[str] = ContextVar("custom_layer_scope", default="")


def register(type: str, layer: CustomLayer, scope: str = "") -> None:
    """Let `layer` stand for a type, even a built-in one. With a `scope`, it does so only `within` that."""
    _LAYERS.setdefault(scope, {}).setdefault(type, []).append(layer)


def unregister(type: str, scope: str = "") -> None:
    """Undo the latest registration of this type, if there is one."""
    with contextlib.suppress(KeyError, IndexError):
        _LAYERS[scope][type].pop()


def registered(scope: str | None = None) -> dict[str, CustomLayer]:
    """Return the layers in effect now, or within `scope`. A scope's own hide those for all."""
    scopes = ("", _SCOPE.get() if scope is None else scope)
    return {type: layers[-1] for each in scopes for type, layers in _LAYERS.get(each, {}).items() if layers}


@contextlib.contextmanager
def within(scope: str) -> Iterator[None]:
    """A stand-in reads its models so, since its scripts' classes must not change what `rewarm.load` does."""
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def literal(word: str) -> Any:
    """Return a setting that a file spells without quotes as the number or the flag that it is, if it is one."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word, word)
