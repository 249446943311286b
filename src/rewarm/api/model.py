"""`rewarm.load` and what it returns."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rewarm.api.net import Net
from rewarm.errors import ModelError
from rewarm.files.paths import PathLike, existing
from rewarm.files.text import read_text
from rewarm.formats import dispatch
from rewarm.formats.request import Request
from rewarm.model.description import Description, describe
from rewarm.model.model import ModelData
from rewarm.model.weights import filled, for_prediction
from rewarm.tasks.predictor import Predictor

if TYPE_CHECKING:
    import torch


class Model:
    """A network and its weights, on no device. `rewarm.load` and `rewarm.train` make them."""

    def __init__(self, data: ModelData, request: Request | None = None) -> None:
        self._data = data
        self._request = request

    def __repr__(self) -> str:
        return f"<rewarm.Model {self._data.origin.name!r} ({self._data.origin.family})>"

    @property
    def weights(self) -> Mapping[str, np.ndarray]:
        """The stored arrays by name. They may be edited in place, which affects nets opened afterwards."""
        if not all(array.flags.writeable for array in self._data.weights.values()):
            writable = {key: np.require(array, requirements="W") for key, array in self._data.weights.items()}
            self._data = replace(self._data, weights=writable)
        return dict(self._data.weights)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._data.labels

    def describe(self) -> Description:
        """Return the layers with their shapes, parameters and FLOPs. It prints as a table."""
        return describe(self._data)

    def save(
        self,
        path: PathLike,
        *,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
        decode: bool = False,
        nms: float | None = None,
        threshold: float = 0.25,
    ) -> None:
        """Write by suffix: .safetensors, .onnx, or a format of the model's own family.

        The options are for ONNX: fixed input `shapes`, and YOLO's decoding and suppression.
        """
        if not (shapes or decode or nms is not None):
            return dispatch.write(self._data, as_path(path))
        from rewarm.formats import onnx

        return onnx.write(self._data, as_path(path), onnx.Options(shapes, decode, nms, threshold))

    def to_torch(self) -> "torch.nn.Module":
        """Return an ordinary, trainable module with a copy of the weights."""
        from rewarm.compute.module import to_module

        return to_module(replace(self._data, weights={**self._data.weights, **for_prediction(self._data)}))

    def on(self, device: str = "auto", engine: str | None = None, *, precision: str = "default") -> Net:
        """Place the model on a device. Use the result in a `with` block, or `close` it."""
        return Net(Predictor(self._data, device, engine, precision))


def load(
    definition: PathLike,
    weights: PathLike | None = None,
    *,
    labels: PathLike | Sequence[str] | None = None,
    allow_missing: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Open a model of any family, a native snapshot, or a run folder's newest snapshot.

    `labels` is a list of class names or a file with one on each line. With `allow_missing`, layers without
    stored weights get seeded random ones. `settings` are the family's own options, listed in its guide.
    """
    request = Request(as_path(definition), None if weights is None else as_path(weights), settings=settings or {})
    data = dispatch.read(request)
    if labels is not None:
        data = replace(data, labels=read_labels(labels))
    if allow_missing:
        data = replace(data, weights={**filled(data.graph.parameters, data.weights), **data.weights})
    return Model(data, request)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected the path of a file, not {type(path).__name__}.")
    return Path(path)


def read_labels(labels: PathLike | Sequence[str]) -> tuple[str, ...]:
    if isinstance(labels, str | os.PathLike):
        text = read_text(existing(labels))
        if re.search(r"(?m)^\s*item\s*\{", text):
            from rewarm.formats.caffe import read_label_map

            return tuple(read_label_map(existing(labels)))
        return tuple(line.strip() for line in text.strip().split("\n"))
    return tuple(map(str, labels))
