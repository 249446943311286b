"""Caffe layers that the calling script implements itself. No file can name or register one."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rewarm.errors import ModelError
from rewarm.model.op import HostOp, Shapes

if TYPE_CHECKING:
    from rewarm.formats.caffe.layer import Layer
    from rewarm.formats.caffe.message import FieldValue, Message

_CLASSES: dict[str, list[type]] = {}


def registerLayer(type: str, layer_class: type) -> None:
    """Let `layer_class(params, blobs)` stand for a type of layer, by `getMemoryShapes` and `forward`."""
    _CLASSES.setdefault(type, []).append(layer_class)


def unregisterLayer(type: str) -> None:
    """Undo the latest `registerLayer` for this type."""
    with contextlib.suppress(KeyError, IndexError):
        _CLASSES[type].pop()


def registered() -> dict[str, type]:
    return {kind: classes[-1] for kind, classes in _CLASSES.items() if classes}


@dataclass(frozen=True, eq=False)
class ScriptedLayer(HostOp):
    name: str
    instance: Any

    def infer(self, inputs: Shapes) -> Shapes:
        shapes = self.instance.getMemoryShapes([list(shape) for shape in inputs])
        return [tuple(map(int, shape)) for shape in shapes]

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        # Such classes usually work out what they will do while they are asked for their shapes.
        shapes = self.infer([each.shape for each in inputs])
        outputs = [np.array(each, np.float32) for each in self.instance.forward([each.copy() for each in inputs])]
        if [each.shape for each in outputs] != list(shapes):
            raise ModelError(
                f"Layer {self.name!r}: {type(self.instance).__name__}.forward gave {[each.shape for each in outputs]}, "
                f"but its getMemoryShapes promised {shapes}. Make the two agree."
            )
        return outputs


@contextlib.contextmanager
def in_effect() -> Iterator[None]:
    """While this lasts, the Caffe reader hands the registered types to their classes."""
    from rewarm.formats.caffe.layer import MANY, Translator
    from rewarm.formats.caffe.selection import EXTRA_TRANSLATORS

    token = EXTRA_TRANSLATORS.set(dict.fromkeys(registered(), Translator(_translate, (1, MANY), (1, MANY), False)))
    try:
        yield
    finally:
        EXTRA_TRANSLATORS.reset(token)


def _translate(layer: "Layer") -> None:
    spec = layer.spec
    blobs = [np.array(each, np.float32) for each in layer.net.shared.stored.get(spec.name, ()) if each is not None]
    instance = registered()[spec.type](_parameters(spec), blobs)
    values = layer.add(ScriptedLayer(spec.name, instance), *layer.inputs, tops=spec.top)
    layer.require(len(values) >= len(spec.top), f"has {len(spec.top)} tops, but its class gives {len(values)} outputs.")


def _parameters(spec: "Message") -> dict[str, Any]:
    """Return the fields of the layer's `..._param` blocks in one flat dict, with lists where they repeat."""
    found: dict[str, list[Any]] = {}
    blocks = [value for name, value in spec.items() if name.endswith("_param")]
    entries = [entry for entry in spec.unknown if entry.name.endswith("_param")]
    for name, value in (*(pair for block in blocks for pair in _stated(block)), *_spelled(entries)):
        found.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def _stated(block: "Message") -> Iterator[tuple[str, Any]]:
    for name, value in block.items():
        yield from _stated(value) if isinstance(value, type(block)) else [(name, value)]
    yield from _spelled(block.unknown)


def _spelled(entries: "Sequence[FieldValue]") -> Iterator[tuple[str, Any]]:
    for name, _, value in entries:
        if isinstance(value, list):
            yield from _spelled(value)
        else:
            yield name, value.decode(errors="replace") if isinstance(value, bytes) else _literal(value)


def _literal(word: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return {"true": True, "false": False}.get(word, word)
