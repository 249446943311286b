"""A network with the methods of OpenCV 4's `cv2.dnn.Net`."""

import difflib
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.compat.mode import Mode
from rewarm.compat.opencv.accounting import Account, accounts, as_dot
from rewarm.compat.opencv.custom import SCOPE
from rewarm.compat.opencv.errors import methods_raise_cv2_errors
from rewarm.compat.opencv.layer import INPUT_LAYER, Layer
from rewarm.compat.opencv.listing import ListedLayer, Pass, at_least_a_matrix, entries_of
from rewarm.engines.device import Placement
from rewarm.errors import DeviceError, ModelError
from rewarm.files.atomic import write_bytes
from rewarm.files.paths import PathLike
from rewarm.model import custom
from rewarm.model.model import ModelData
from rewarm.model.record import Shape
from rewarm.model.weights import listed
from rewarm.tasks.predictor import Predictor

_DEVICES = {0: "cpu", 1: "opencl", 2: "opencl", 6: "cuda", 7: "cuda", 10: "cpu"}  # by DNN_TARGET_*

MODE = Mode()


class Indices:
    """Before 4.5.4, OpenCV returned a list of numbers as a column."""

    as_columns = False

    @classmethod
    def shaped(cls, numbers: Any) -> Any:
        return np.reshape(numbers, (-1, 1)) if cls.as_columns and len(numbers) else numbers


@methods_raise_cv2_errors
class Net:
    """The readers make these. The device is opened by the first `forward`, and freed with the net."""

    def __init__(self, read: Callable[[], ModelData]) -> None:
        self._read = read
        self._assigned: dict[str, np.ndarray] = {}
        self._inputs: dict[str, np.ndarray] = {}
        self._target, self._precision = 0, "default"
        self._predictor: Predictor | None = None
        self._release: Callable[[], object] = lambda: None
        self._suppresses = True
        self._seconds = 0.0
        self._load()
        self._input_names: dict[str, str] = {name: name for name in self._model.graph.inputs}
        self._input_shapes: dict[str, Shape] = {}

    def _load(self) -> None:
        model, self._classes = self._read(), custom.registered(SCOPE)
        # Any value may be asked for, also one that a later layer has overwritten in place.
        values = {f"#{value}": value for node in model.graph.nodes for value in node.outputs}
        self._model = replace(model, graph=replace(model.graph, names={**model.graph.names, **values}))
        self._entries = entries_of(model)
        self._ids = {entry.alias: at for at, entry in enumerate(self._entries, 1) if entry.alias}
        self._ids |= {INPUT_LAYER: 0} | {entry.name: at for at, entry in enumerate(self._entries, 1)}
        self._close()

    def _close(self) -> None:
        self._release()
        self._predictor = None

    def __repr__(self) -> str:
        return f"<rewarm.dnn.Net {self._model.origin.name!r} ({self._model.origin.family})>"

    @property
    def placement(self) -> Placement:
        """The device and engine that really run, and why."""
        return self._open().placement

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone decides where the work runs, so every backend means the same."""

    def setPreferableTarget(self, targetId: int) -> None:
        if targetId != self._target:
            self._target = targetId
            self._close()

    def enableWinograd(self, useWinograd: bool) -> None:
        self._precision = "default" if useWinograd else "strict"
        self._close()

    def enableFusion(self, fusion: bool) -> None:
        """Fusion never hides a layer that is asked for, so there is nothing to turn off."""

    def setInput(self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = ()) -> None:
        """The net takes (`blob` - `mean`) * `scalefactor`, with a mean for each channel."""
        own_name = self._input(name)
        array = np.array(blob.get() if hasattr(blob, "get") else blob, np.float32)
        means = np.atleast_1d(np.asarray(mean, np.float32))
        if means.any() and array.ndim > 1:
            array -= np.pad(means, (0, array.shape[1]))[: array.shape[1]].reshape(-1, *[1] * (array.ndim - 2))
        self._inputs[own_name] = array if scalefactor == 1 else array * np.float32(scalefactor)

    def _input(self, name: str) -> str:
        """Return the model's name for an input. An empty name stands for the first."""
        if not self._input_names or (name and name not in self._input_names):
            raise ModelError(f"The net has no input {name!r}. It takes {listed(self._input_names)}.")
        return self._input_names[name or next(iter(self._input_names))]

    def setInputsNames(self, inputBlobNames: Sequence[str]) -> None:
        """Give the inputs, in their order, the names that `setInput` takes."""
        inputs = self._model.graph.inputs
        if not len(set(inputBlobNames)) == len(inputBlobNames) == len(inputs):
            raise ModelError(f"The net has {len(inputs)} input(s), {listed(inputs)}. Give one name for each.")
        self._input_names = dict(zip(inputBlobNames, inputs, strict=True))

    def setInputShape(self, inputName: str, shape: Sequence[int]) -> None:
        """State the shape that `dump` assumes until there is an input. `setInput` takes any that fits."""
        self._input_shapes[self._input(inputName)] = tuple(map(int, shape))

    def forward(self, outputName: str | Sequence[str] | None = None, outBlobNames: Sequence[str] | None = None) -> Any:
        """Return the output of the last layer or of a named one, or a tuple for a list of names."""
        asked = outputName if outBlobNames is None else outBlobNames
        single = asked is None or isinstance(asked, str)
        predictor = self._open()
        names = [str(asked or self._entries[-1].name)] if single else list(map(str, () if asked is None else asked))
        arrays = tuple(each[0] for each in self._run(predictor, names, 1))
        return arrays[0] if single else arrays

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[np.ndarray, ...], ...]:
        """Return all outputs of each named layer."""
        return tuple(self._run(self._open(), list(outBlobNames), None))

    def _run(self, predictor: Predictor, names: list[str], most: int | None) -> list[tuple[np.ndarray, ...]]:
        if not self._inputs and self._model.graph.inputs:
            raise ModelError("The net has no input yet. Call setInput before forward.")
        started, entries = time.perf_counter(), list(map(self._computable, names))
        wanted = list(dict.fromkeys(f"#{value}" for entry in entries for value in entry.values[:most]))
        found = predictor.predict(self._inputs, wanted)
        first = next((self._inputs[name] for name in self._model.graph.inputs if name in self._inputs), np.empty(1))
        this = Pass(first.shape, self._suppresses)
        results = [tuple(entry.view(found[f"#{value}"], this) for value in entry.values[:most]) for entry in entries]
        self._seconds = time.perf_counter() - started
        return results

    def _computable(self, name: str) -> ListedLayer:
        names = self._model.graph.names
        if self._ids.get(name):
            entry = self._entries[self._ids[name] - 1]
        elif f"#{names.get(name)}" in names:
            maker = next((each for each in reversed(self._entries) if names[name] in each.values), None)
            entry = ListedLayer(name, "", (names[name],), view=maker.view if maker else at_least_a_matrix)
        else:
            raise self._unknown(name)
        if not entry.values or f"#{entry.values[0]}" not in names:
            raise ModelError(f"The layer {name!r} only passes its input on. Ask for the layer before it.")
        return entry

    def _unknown(self, name: object) -> ModelError:
        near = difflib.get_close_matches(str(name), self._ids) or self.getUnconnectedOutLayersNames()
        return ModelError(f"The net has no layer {name!r}. Did you mean {listed(near)}? See getLayerNames().")

    def _open(self) -> Predictor:
        # A class may be registered after the net was read, as long as that is before it runs.
        if (classes := custom.registered(SCOPE)) != self._classes:
            if any(classes.get(each.type) is not self._classes.get(each.type) for each in self._entries):
                self._load()
            self._classes = classes
        if self._predictor is None:
            model = replace(self._model, weights={**self._model.weights, **self._assigned})
            try:
                if self._target not in _DEVICES:
                    raise DeviceError("rewarm runs on CPU, OpenCL and CUDA targets.")
                self._predictor = Predictor(model, *MODE.request(_DEVICES[self._target]), precision=self._precision)
            except DeviceError as error:
                # OpenCV would fall back on the CPU, which is how scripts come to run slowly unnoticed.
                raise DeviceError(f"Target {self._target}: {error} For the CPU, set DNN_TARGET_CPU.") from error
            self._release = weakref.finalize(self, self._predictor.close)
        return self._predictor

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self._entries)

    def getLayerId(self, layer: str) -> int:
        """Layers count from 1, and an unknown name gives -1."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str = 0, layerName: str = "") -> Layer:
        key = layerName or layerId
        at = self.getLayerId(key) if isinstance(key, str) else int(np.asarray(key).item())
        if not 0 <= at <= len(self._entries):
            raise self._unknown(key)
        return Layer(self, self._entries[at - 1] if at else ListedLayer(INPUT_LAYER, "", ()))

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({entry.type for entry in self._entries}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(entry.type == layerType for entry in self._entries)

    def getUnconnectedOutLayers(self) -> np.ndarray:
        found = np.array([at for at, entry in enumerate(self._entries, 1) if entry.unconnected], np.int32)
        return np.asarray(Indices.shaped(found))

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self._entries if entry.unconnected)

    def getParam(self, layer: int | str, numParam: int = 0) -> np.ndarray:
        return self.getLayer(layer).blobs[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: np.ndarray) -> None:
        blobs = list(self.getLayer(layer).blobs)
        blobs[numParam : numParam + 1] = [blob]
        self.getLayer(layer).blobs = blobs

    def _accounts(self, arguments: Sequence[Any], named: dict[str, Any]) -> list[Account]:
        """Take OpenCV's `[layerId, ]netInputShape`, where the last may be a list with a shape for each input."""
        *layer, shapes = (*arguments, *(named[name] for name in sorted(named)))
        shapes, inputs = shapes if np.ndim(shapes[0]) else [shapes], self._model.graph.inputs
        if len(shapes) != len(inputs):
            raise ModelError(
                f"The net has {len(inputs)} input(s), {listed(inputs)}. Give a list with a shape for each."
            )
        given = {name: tuple(map(int, shape)) for name, shape in zip(inputs, shapes, strict=True)}
        found = list(accounts(self._model.graph, self._entries, given))
        return [found[self.getLayerId(self.getLayer(each).name)] for each in layer] or found

    def getFLOPS(self, *arguments: Any, **named: Any) -> int:
        """`getFLOPS([layerId, ]netInputShape)`: the arithmetic of a pass, or of one layer's part in it."""
        return sum(each.flops for each in self._accounts(arguments, named))

    def getMemoryConsumption(self, *arguments: Any, **named: Any) -> tuple[int, int]:
        """`getMemoryConsumption([layerId, ]netInputShape)`: the bytes of the weights, and of all outputs if kept."""
        found = self._accounts(arguments, named)
        return sum(each.weights for each in found), sum(each.blobs for each in found)

    def getLayersShapes(self, *arguments: Any, **named: Any) -> tuple[np.ndarray, tuple[Any, ...], tuple[Any, ...]]:
        """`getLayersShapes(netInputShape)`: the layers' numbers, the shapes of each one's inputs, and its outputs'."""
        found = self._accounts(arguments, named)
        inputs, outputs = (
            tuple(tuple(Indices.shaped(np.array(shape, np.int32)) for shape in getattr(each, side)) for each in found)
            for side in ("inputs", "outputs")
        )
        return Indices.shaped(np.arange(len(found), dtype=np.int32)), inputs, outputs

    def dump(self) -> str:
        """Return the layers with their shapes, in Graphviz's DOT language."""
        shapes = self._input_shapes | {name: array.shape for name, array in self._inputs.items()}
        device = MODE.request(_DEVICES.get(self._target, "?"))[0]
        return as_dot(list(accounts(self._model.graph, self._entries, shapes)), f"rewarm/{device}")

    def dumpToFile(self, path: PathLike) -> None:
        write_bytes(Path(path), self.dump().encode())

    def getPerfProfile(self) -> tuple[int, np.ndarray]:
        """Return the last pass's time in OpenCV's ticks. Layers are not timed apart, and read as zero."""
        frequency = getattr(sys.modules.get("cv2"), "getTickFrequency", lambda: 1e9)()
        return round(self._seconds * frequency), np.zeros(len(self._entries))
