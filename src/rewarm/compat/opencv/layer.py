"""What `Net.getLayer` returns."""

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from rewarm.compat.opencv.errors import raises_cv2_errors
from rewarm.compat.opencv.listing import ListedLayer
from rewarm.errors import ModelError
from rewarm.model.model import ModelData


class _Owner(Protocol):
    """The net that a layer belongs to."""

    _model: ModelData
    _assigned: dict[str, np.ndarray]

    @property
    def _input_names(self) -> Iterable[str]: ...

    def _close(self) -> None: ...


INPUT_LAYER = "_input"


class Layer:
    """A handle on one of a net's layers, with its `name`, `type` and `blobs`."""

    def __init__(self, net: _Owner, entry: ListedLayer) -> None:
        self._net, self._keys = net, entry.keys
        self.name, self.type = entry.name, entry.type

    def __repr__(self) -> str:
        return f"<rewarm.dnn layer {self.name!r} ({self.type})>"

    def outputNameToIndex(self, outputName: str) -> int:
        inputs = list(self._net._input_names) if self.name == INPUT_LAYER else []
        return inputs.index(outputName) if outputName in inputs else -1

    @property
    def blobs(self) -> tuple[np.ndarray, ...]:
        """Copies of the stored arrays. Assign a list to replace them."""
        weights = {**self._net._model.weights, **self._net._assigned}
        as_row = self._net._model.origin.family == "darknet" or self.type == "InnerProduct"
        arrays = (weights[key].copy() for key in self._keys if key in weights)
        return tuple(each if each.ndim > 1 else each.reshape((1, -1) if as_row else (-1, 1)) for each in arrays)

    @blobs.setter
    @raises_cv2_errors
    def blobs(self, arrays: Sequence[np.ndarray]) -> None:
        shapes = [self._net._model.graph.parameters[key].shape for key in self._keys]
        given = [np.array(each, np.float32) for each in ([arrays] if isinstance(arrays, np.ndarray) else arrays)]
        if len(given) == 1 and len(shapes) == 2:
            given.append(np.zeros(shapes[1], np.float32))  # as in OpenCV, weights alone mean no bias
        if [each.size for each in given] != list(map(math.prod, shapes)):
            raise ModelError(
                f"Layer {self.name!r} takes the blobs {shapes}, not {[np.shape(each) for each in arrays]}. "
                "Assign a list with an array of the right size for each."
            )
        self._net._assigned |= {
            key: each.reshape(shape) for key, each, shape in zip(self._keys, given, shapes, strict=True)
        }
        self._net._close()
