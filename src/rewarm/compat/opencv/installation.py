"""Put the readers back on OpenCV's module. Whatever OpenCV can still read is left to it."""

import importlib
from collections.abc import Callable
from typing import Any

from rewarm.compat.opencv import custom, models, readers
from rewarm.compat.opencv.net import MODE, Indices, Net
from rewarm.errors import RewarmError

_READERS = (readers.readNetFromCaffe, readers.readNetFromDarknet, readers.readNetFromTorch, readers.readTorchBlob)
_HALIDE = 1  # a backend whose name scripts still list among their choices


def install(
    *, force: bool = False, old_indices: bool = False, device: str | None = None, engine: str | None = None
) -> None:
    """Repair `cv2.dnn`. An OpenCV that has its own readers is left alone, unless any option is given.

    With `old_indices`, lists of numbers are columns, as before OpenCV 4.5.4. A `device` overrules the nets' targets.
    """
    try:
        cv2: Any = importlib.import_module("cv2")
    except ImportError as error:
        raise RewarmError("install() repairs OpenCV, which cannot be imported. Use rewarm.dnn directly.") from error
    dnn = cv2.dnn
    if old_indices:
        Indices.as_columns = True
        dnn.NMSBoxes, dnn.NMSBoxesRotated = map(_with_old_indices, (dnn.NMSBoxes, dnn.NMSBoxesRotated))
    MODE.overrule(device, engine)
    present = [getattr(dnn, reader.__name__, None) for reader in _READERS]
    if present == list(_READERS) or (all(present) and not (force or old_indices or device or engine)):
        return
    for reader in _READERS:
        setattr(dnn, reader.__name__, reader)
    dnn.readNet = _reading_either(getattr(dnn, "readNet", None))
    dnn.DNN_BACKEND_HALIDE = _HALIDE
    for ours in (models.Model, models.ClassificationModel, models.DetectionModel):
        either = _making_either(ours, getattr(dnn, ours.__name__, None))
        setattr(dnn, ours.__name__, either)
        setattr(cv2, f"dnn_{ours.__name__}", either)
    cv2.dnn_registerLayer = _calling_both(custom.registerLayer, getattr(cv2, "dnn_registerLayer", None))
    cv2.dnn_unregisterLayer = _calling_both(custom.unregisterLayer, getattr(cv2, "dnn_unregisterLayer", None))


def _with_old_indices(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, **named: Indices.shaped(function(*arguments, **named))


def _reading_either(theirs: Callable[..., Any] | None) -> Callable[..., Any]:
    def readNet(*arguments: Any, **named: Any) -> Any:
        chosen = readers.readNet if theirs is None or readers.family_of(*arguments, **named) else theirs
        return chosen(*arguments, **named)

    return readNet


def _making_either(ours: type, theirs: type | None) -> type:
    def new(cls: type, *arguments: Any, **named: Any) -> Any:
        has_net = any(isinstance(each, Net) for each in (*arguments, *named.values()))
        if theirs is None or has_net or readers.family_of(*arguments, **named):
            return object.__new__(cls)
        return theirs(*arguments, **named)

    return type(ours.__name__, (ours,), {"__new__": new, "__doc__": ours.__doc__})


def _calling_both(ours: Callable[..., None], theirs: Callable[..., None] | None) -> Callable[..., None]:
    def call(*arguments: Any) -> None:
        ours(*arguments)
        if theirs:
            theirs(*arguments)

    return call
