"""Caffe layers that the calling script implements itself. No file can name or register one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewarm.errors import ModelError
from rewarm.model import custom
from rewarm.model.op import HostOp, Shapes

SCOPE = "opencv"


def registerLayer(type: str, layer_class: type) -> None:
    """Let `layer_class(params, blobs)` stand for a type of layer, by `getMemoryShapes` and `forward`."""
    custom.register(type, _ScriptedClass(layer_class), SCOPE)


def unregisterLayer(type: str) -> None:
    """Undo the latest `registerLayer` for this type."""
    custom.unregister(type, SCOPE)


@dataclass
class _ScriptedClass(custom.CustomLayer):
    layer_class: type

    def build(self, declaration: custom.Declaration) -> custom.Built:
        instance = self.layer_class(dict(declaration.settings), list(declaration.blobs))
        return custom.Built(ScriptedLayer(declaration.name, instance))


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
