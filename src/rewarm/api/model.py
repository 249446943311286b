"""`rewarm.load` and what it returns."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rewarm.api.arguments import require_numbers, require_shapes, require_text
from rewarm.api.net import Net
from rewarm.api.weights import Weights
from rewarm.errors import ModelError
from rewarm.files.names import read_names
from rewarm.files.paths import PathLike, existing
from rewarm.files.text import read_text
from rewarm.formats import dispatch
from rewarm.formats.request import Request
from rewarm.model.description import Description, describe
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import with_permission
from rewarm.model.weights import filled, for_prediction
from rewarm.tasks.predictor import Predictor

if TYPE_CHECKING:
    import numpy as np
    import torch

    from rewarm.api.quantization import Report
    from rewarm.files.images import ImageLike

_LONGEST_NAME = 255


class Model:
    """A network and its weights, on no device. `rewarm.load` and `rewarm.train` make them."""

    quantization: "Report | None" = None

    def __init__(self, data: ModelData, request: Request | None = None) -> None:
        self._weights = Weights(data)
        self._request = request

    def __repr__(self) -> str:
        return f"<rewarm.Model {self._data.origin.name!r} ({self._data.origin.family})>"

    def _repr_html_(self) -> str:
        from rewarm.report import notebook

        return notebook.description(self.describe())

    @property
    def _data(self) -> ModelData:
        """The model as it is now. Work that outlives the call takes `_frozen`, which later edits do not reach."""
        return self._weights._model

    def _frozen(self) -> ModelData:
        return self._weights._frozen()

    @property
    def weights(self) -> Weights:
        """The arrays by name. Assigning one, or editing it in place, affects the nets and runs opened afterwards."""
        return self._weights

    @property
    def labels(self) -> tuple[str, ...]:
        return self._data.labels

    def describe(self) -> Description:
        """Return the layers with their shapes, parameters and FLOPs. It prints as a table."""
        return describe(self._data)

    def preprocess(self, image: "ImageLike", name: str | None = None) -> "dict[str, np.ndarray]":
        """Return what `predict` takes for an image, prepared as `classify` and the model's tests prepare it.

        `name` chooses among several inputs that take images.
        """
        from rewarm.tasks.images import input_from

        return input_from(self._data, image, name)

    def save(
        self,
        path: PathLike,
        *,
        shapes: Mapping[str, tuple[int, ...]] | None = None,
        decode: bool = False,
        nms: float | None = None,
        threshold: float = 0.25,
        any_size: bool = False,
        half: bool = False,
    ) -> None:
        """Write by suffix: .safetensors, .onnx, .py (PyTorch source), or a format of the model's own family.

        The options are for ONNX: fixed input `shapes`, YOLO's decoding and suppression, `any_size` for an
        upscaler that takes and gives whole images, and `half` for float16.
        """
        if not (shapes or decode or any_size or half or nms is not None):
            return _write(self._data, as_path(path))
        from rewarm.formats import onnx

        require_shapes(shapes or {})
        require_numbers(nms=nms or 0, threshold=threshold)
        return onnx.write(self._data, as_path(path), onnx.Options(shapes, decode, nms, threshold, any_size, half))

    def quantize(self, images: Any, *, tolerance: float | None = None, data: PathLike | None = None) -> "Model":
        """Return the model in 8-bit integers, calibrated on a folder or list of images, or on arrays of inputs.

        Layers stay in float32 where the outputs would else move by more than `tolerance` of their deviation. The
        result's `quantization` reports on each. It keeps the model's tests, or those for the data set `data`.
        """
        from rewarm.api.quantization import quantize_and_report

        tested_on = None if data is None else existing(as_path(data)).absolute()
        quantized, report = quantize_and_report(self._frozen(), self._request, images, tolerance, tested_on)
        small = Model(quantized)
        small.quantization = report
        return small

    def to_torch(self) -> "torch.nn.Module":
        """Return an ordinary, trainable module with a copy of the weights."""
        from rewarm.compute.module.network import Network

        return Network(replace(self._data, weights={**self._data.weights, **for_prediction(self._data)}))

    def load_torch(self, module: "torch.nn.Module | Mapping[str, torch.Tensor]") -> None:
        """Take the weights of `to_torch()`'s module or of the exported source's, or those of its `state_dict()`."""
        from rewarm.compute.module.state import weights_from

        state = module.state_dict() if hasattr(module, "state_dict") else module
        if not isinstance(state, Mapping):
            raise ModelError(f"module is {module!r:.60}. Give a torch.nn.Module or its state_dict().")
        self.weights.update(weights_from(self._data, state))

    def on(self, device: str = "auto", engine: str | None = None, *, precision: str = "default") -> Net:
        """Place the model on a device. Use the result in a `with` block, or `close` it."""
        require_text(device=device, engine=engine, precision=precision)
        return Net(Predictor(self._frozen(), device, engine, precision))


def load(
    definition: PathLike,
    weights: PathLike | None = None,
    *,
    labels: PathLike | Sequence[str] | None = None,
    allow_missing: bool = False,
    settings: Mapping[str, Any] | None = None,
    python_layers: bool = False,
) -> Model:
    """Open a model of any family, a native snapshot, or a run folder's newest snapshot.

    `labels` is a list of class names or a file with one on each line. With `allow_missing`, layers without
    stored weights get seeded random ones. `settings` are the family's own options, listed in its guide.
    `python_layers` lets a Caffe net's Python layers import their modules, and so run code.
    """
    stored = None if weights is None else as_path(weights)
    settings = with_permission(settings, python_layers)
    request = Request(as_path(definition), stored, settings={} if settings is None else settings)
    return load_request(request, labels, allow_missing)


def load_request(request: Request, labels: PathLike | Sequence[str] | None, allow_missing: bool) -> Model:
    data = dispatch.read(request)
    if labels is not None:
        data = replace(data, labels=read_labels(labels))
    if allow_missing:
        data = replace(data, weights={**filled(data.graph.parameters, data.weights), **data.weights})
    return Model(data, request)


def _write(model: ModelData, path: Path) -> None:
    if path.suffix.lower() != ".py":
        return dispatch.write(model, path)
    from rewarm.compute.module import source

    return source.write(model, path)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected the path of a file, not {type(path).__name__}.")
    if not os.fspath(path):
        raise ModelError("Expected the path of a file, not an empty string.")
    if "\0" in str(path) or any(len(os.fsencode(part)) > _LONGEST_NAME for part in Path(path).parts):
        raise ModelError(f"{str(path)!r:.60}... cannot be a path. If it is a definition's text, save it in a file.")
    return Path(path)


def read_labels(labels: PathLike | Sequence[str] | Mapping[int, str]) -> tuple[str, ...]:
    if isinstance(labels, str | os.PathLike):
        return _labels_in(existing(labels))
    if isinstance(labels, Mapping) and set(labels) == set(range(len(labels))):
        return tuple(str(labels[number]) for number in range(len(labels)))
    if isinstance(labels, Mapping | bytes) or not isinstance(labels, Iterable):
        raise ModelError(f"labels is {labels!r:.60}. Give a list of class names, or a file with one on each line.")
    return tuple(map(str, labels))


def _labels_in(path: Path) -> tuple[str, ...]:
    names = read_names(path)
    if re.search(r"(?m)^[ \t]*item\s*\{", read_text(path)):
        from rewarm.formats.caffe import read_label_map

        return tuple(read_label_map(path))
    return names
