"""A Caffe Python layer: the one case in which a model file names code, which runs only if the user says so."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from rewarm.errors import ModelError
from rewarm.model.op import HostOp, Shapes
from rewarm.model.record import Shape, record

HOW_TO_ALLOW = "A file's Python layers are never run without --python-layers (python_layers=True)."
ALLOWED: ContextVar[bool] = ContextVar("python_layers_allowed", default=False)
SETTING = "python_layers"


@contextlib.contextmanager
def allowing(allowed: object) -> Iterator[None]:
    """Only True allows them, so that a setting of "no" cannot."""
    token = ALLOWED.set(allowed is True or ALLOWED.get())
    try:
        yield
    finally:
        ALLOWED.reset(token)


def with_permission(settings: Any, python_layers: bool) -> Any:
    """Return a model's `settings`, which carry the permission to wherever it is read again."""
    return {**(settings or {}), SETTING: True} if python_layers else settings


@record("python_layer")
class PythonLayer(HostOp):
    """The class `layer` of `module`. The shapes are those of its bottoms, tops and blobs when it was set up.

    The record is inert, as it comes out of a snapshot, until it is given an `instance` that has the methods of an op.
    """

    name: str
    module: str
    layer: str
    param_str: str
    training: bool
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    loss_weights: tuple[float, ...]
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...] = ()
    blobs: tuple[Shape, ...] = ()

    differentiable = stateful = True

    def attach(self, instance: Any) -> None:
        vars(self)["instance"] = instance

    @property
    def is_attached(self) -> bool:
        return "instance" in vars(self)

    def _attached(self) -> Any:
        if not self.is_attached:
            raise ModelError(f"Layer {self.name!r} is the class {self.module}.{self.layer}. {HOW_TO_ALLOW}")
        return vars(self)["instance"]

    def infer(self, inputs: Shapes) -> Shapes:
        return self.outputs if tuple(inputs) == self.inputs else tuple(self._attached().infer(tuple(inputs)))

    def parameters(self, inputs: Shapes) -> Shapes:
        return self.blobs

    def run(self, inputs: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return list(self._attached().run(inputs))

    def backward(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        gradients: Sequence[np.ndarray],
        wanted: Sequence[bool],
    ) -> Sequence[np.ndarray | None]:
        return list(self._attached().backward(gradients, wanted))
