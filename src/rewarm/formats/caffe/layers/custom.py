"""Layers that the calling program has registered."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rewarm.formats.caffe.layer import MANY, Blob, Layer, Translator
from rewarm.formats.caffe.message import FieldValue, Message
from rewarm.model import custom


def custom_translator(spec: Message) -> Translator | None:
    """A Python layer is looked up as "module.Class", then as "Class", and last as "Python"."""
    python, registered = spec.python_param, custom.registered()
    names = [f"{python.module}.{python.layer}", python.layer] * (spec.type == "Python") + [spec.type]
    name = next((name for name in names if name in registered), None)
    if name is None:
        return None
    found = registered[name]
    return Translator(lambda layer: _translate(layer, name, found), (0, MANY), (0, MANY), found.loss)


def _translate(layer: Layer, type: str, implementation: custom.CustomLayer) -> None:
    spec, shapes = layer.spec, [layer.builder.shapes[value] for value in layer.inputs]
    blobs = [np.array(each, np.float32) for each in layer.net.shared.stored.get(spec.name, ()) if each is not None]
    built = implementation.build(
        custom.Declaration(type, spec.name, flat_settings(spec), shapes, layer.training, tuple(spec.top), blobs)
    )
    keys = layer.keys(built.op, layer.inputs, [Blob(role) for role in built.fillers])
    for key, filler in zip(keys, built.fillers.values(), strict=True):
        layer.builder.configure(key, filler=filler)
    values = layer.add(built.op, *layer.inputs, tops=spec.top, keys=keys)
    layer.require(len(values) >= len(spec.top), f"has {len(spec.top)} tops, but its code gives {len(values)} outputs.")


def flat_settings(spec: Message) -> dict[str, Any]:
    """Return the fields of the layer's `..._param` blocks in one flat dict, with lists where they repeat."""
    found: dict[str, list[Any]] = {}
    blocks = [value for name, value in spec.items() if name.endswith("_param")]
    entries = [entry for entry in spec.unknown if entry.name.endswith("_param")]
    for name, value in (*(pair for block in blocks for pair in _stated(block)), *_spelled(entries)):
        found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _stated(block: Message) -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        yield from _stated(value) if isinstance(value, Message) else [(name, value)]
    yield from _spelled(block.unknown)


def _spelled(entries: Sequence[FieldValue]) -> Iterator[tuple[str, Any]]:
    for name, _, value in entries:
        if isinstance(value, list):
            yield from _spelled(value)
        else:
            yield name, value.decode(errors="replace") if isinstance(value, bytes) else custom.literal(value)
