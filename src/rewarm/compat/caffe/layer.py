"""`caffe.Layer`, and how a prototxt's Python layers come to life."""

import importlib
from collections.abc import Sequence
from typing import Any, Self

from rewarm.compat.caffe.blob import Blob, BlobVec
from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.message import Message

PHASES = ("TRAIN", "TEST")


class Layer:
    """The base of Python layers. `param_str` and `phase` are set before `setup` is called."""

    type = "Python"
    param_str = ""
    phase = 1
    blobs: BlobVec

    def __new__(cls, *_: Any, **__: Any) -> Self:
        layer = super().__new__(cls)
        layer.blobs = BlobVec()  # a subclass's __init__ need not call ours
        return layer

    def __init__(self, parameter: Any = None) -> None:
        pass

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Check the bottoms, read `param_str`, and add any learned blobs with `self.blobs.add_blob`."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Give the tops their shapes. It is called before every `forward`."""

    def forward(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Fill the tops' `data`."""

    def backward(self, top: Sequence[Blob], propagate_down: Sequence[bool], bottom: Sequence[Blob]) -> None:
        """Fill the bottoms' `diff`, and add to that of the layer's own blobs."""


def python_layer(spec: Message, phase: str) -> Layer:
    """Import the layer's module, which runs its code, and make an instance of its class."""
    settings = spec.python_param
    spec_error = f"names the Python class {settings.module}.{settings.layer}"
    if not settings.module or not settings.layer:
        raise refusal(spec, "needs a module and a layer in its python_param.")
    try:
        module = importlib.import_module(settings.module)
    except ModuleNotFoundError as error:
        raise refusal(spec, f"{spec_error}: {error}. Add its folder to PYTHONPATH, or install it.") from error
    if not callable(getattr(module, settings.layer, None)):
        raise refusal(spec, f"{spec_error}, which {module.__file__} lacks. Correct the name.")
    layer: Any = getattr(module, settings.layer)(spec)
    # The fork of Fast and Faster R-CNN spells it with an underscore.
    layer.param_str = layer.param_str_ = settings.param_str
    layer.phase = PHASES.index(spec.stated("phase") or phase)
    return layer
