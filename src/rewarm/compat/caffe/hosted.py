"""A Python layer as a host op, for rewarm's own commands and functions."""

import functools
import importlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewarm.compat.caffe.blob import Blob
from rewarm.compat.caffe.layer import python_layer
from rewarm.engines.workspace import CACHED_PROGRAMS
from rewarm.errors import ModelError
from rewarm.formats.caffe.message import Message
from rewarm.model import custom
from rewarm.model.fillers import TableFiller
from rewarm.model.ops.python_layer import PythonLayer
from rewarm.model.record import Shape, Table


class Instance:
    """A layer that is set up, with its bottoms and tops."""

    def __init__(self, op: PythonLayer, place: str, *folders: Path) -> None:
        importlib.import_module("rewarm.caffe").install()
        sys.path += [path for each in (Path.cwd(), *folders) if (path := str(each.absolute())) not in sys.path]
        python = Message("python_param", module=op.module, layer=op.layer, param_str=op.param_str)
        spec = Message("Layer", place, name=op.name, type="Python", python_param=python)
        self.layer, self.loss_weights = python_layer(spec, "TRAIN" if op.training else "TEST"), op.loss_weights
        self.bottoms = [Blob(shape, name) for name, shape in zip(op.bottoms, op.inputs, strict=True)]
        in_place = dict(zip(op.bottoms, self.bottoms, strict=True))
        self.tops = [in_place.get(name) or Blob(name=name) for name in op.tops]
        self.layer.setup(self.bottoms, self.tops)
        self.infer = functools.lru_cache(CACHED_PROGRAMS)(self._infer)

    def _infer(self, inputs: tuple[Shape, ...]) -> tuple[Shape, ...]:
        for blob, shape in zip(self.bottoms, inputs, strict=True):
            blob.shape = shape
        self.layer.reshape(self.bottoms, self.tops)
        return tuple(blob.shape for blob in self.tops)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for blob, array in zip((*self.bottoms, *self.layer.blobs), inputs, strict=True):
            blob._fill(array)
        self.layer.reshape(self.bottoms, self.tops)
        self.layer.forward(self.bottoms, self.tops)
        return [blob._values() for blob in self.tops]

    def backward(self, gradients: Sequence[np.ndarray], wanted: Sequence[bool]) -> list[np.ndarray]:
        """Losses often ignore their top's diff, so the share that a batch has in its step is applied out here."""
        losses = (each.flat[0] / weight for each, weight in zip(gradients, self.loss_weights, strict=False) if weight)
        share, blobs = np.float32(next(losses, 1) or 1), (*self.bottoms, *self.layer.blobs)
        for blob in blobs:
            blob._diff.assign(None)
        for blob, gradient in zip(self.tops, gradients, strict=True):
            blob._diff.assign(gradient / share)
        self.layer.backward(self.tops, list(wanted[: len(self.bottoms)]), self.bottoms)
        return [np.asarray(blob._diff.array(blob.shape) * share) for blob in blobs]


def set_up(op: PythonLayer, place: str, folder: Path) -> custom.Built:
    instance = Instance(op, place, folder)
    op = replace(op, outputs=instance.infer(op.inputs), blobs=tuple(blob.shape for blob in instance.layer.blobs))
    op.attach(instance)
    return custom.Built(
        op, {str(at): TableFiller(Table.of(blob._values())) for at, blob in enumerate(instance.layer.blobs)}
    )


def revive(op: PythonLayer, place: str) -> None:
    instance = Instance(op, place)
    if (blobs := tuple(blob.shape for blob in instance.layer.blobs)) != op.blobs:
        raise ModelError(
            f"{place}: {op.module}.{op.layer} now has the blobs {blobs}, not {op.blobs}. Use its old code."
        )
    op.attach(instance)
