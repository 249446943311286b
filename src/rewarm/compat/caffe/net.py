"""`caffe.Net`."""

import collections
import difflib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.compat.caffe.blob import Blob, BlobVec
from rewarm.compat.caffe.building import NetBuilder, Setting
from rewarm.compat.caffe.data_layers import MemoryDataLayer
from rewarm.compat.caffe.layer import Layer
from rewarm.compat.caffe.passes import Passes
from rewarm.compat.caffe.wiring import Wired
from rewarm.engines.device import Placement
from rewarm.errors import ModelError, warn
from rewarm.files.paths import PathLike, existing
from rewarm.formats.caffe.definition import Phase, open_definition
from rewarm.formats.caffe.matching import matched_weights
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.stored import StoredBlobs, read_weights
from rewarm.formats.caffe.writer import write_hdf5_weights, write_message
from rewarm.model.weights import listed

Arrays = dict[str, np.ndarray]
Names = Iterable[str] | None


class Net:
    """`Net(file, phase, level=0, stages=None, weights=None)`, or the older `Net(file, weights, phase)`."""

    def __init__(self, network_file: PathLike, *arguments: Any, **named: Any) -> None:
        if arguments and isinstance(arguments[0], str | bytes | os.PathLike):
            named, arguments = {"weights": arguments[0], **named}, arguments[1:]
        self._load(network_file, *arguments, **named)

    def _load(
        self, file: PathLike, phase: int = 1, level: int = 0, stages: Names = None, weights: PathLike | None = None
    ) -> None:
        if phase not in (0, 1):
            raise ModelError(f"The phase is {phase!r}. Give caffe.TRAIN or caffe.TEST.")
        definition = open_definition(_file(file), Message("State", level=level, stage=list(stages or ())))
        if definition.solver is not None:
            raise ModelError(f"{definition.path} is a solver. Open it with caffe.get_solver, or pass the net.")
        stored = read_weights(_file(weights)) if weights else {}
        self._build(definition.prediction if phase else definition.training, Setting(definition.path.stem, stored))
        if weights:
            loaded = self._take(stored, str(weights))
            if phase and (missing := [label for label in self._builder.learned if label not in loaded]):
                warn(f"{weights} has nothing for {listed(missing)}, which keep their starting values.")

    def _build(self, phase: Phase, setting: Setting) -> None:
        self._builder = built = NetBuilder(phase, setting)
        self._runtime, self._wired = setting.runtime, built.layers
        self.name = phase.net.name
        self.layers: list[Layer] = [each.layer for each in self._wired]
        self.blobs: collections.OrderedDict[str, Blob] = collections.OrderedDict(built.blobs)
        self.inputs: list[str] = [top for each in self._wired if each.spec.type == "Input" for top in each.spec.top]
        self.outputs: list[str] = sorted(built.unread)
        self.blob_loss_weights = collections.OrderedDict(
            (name, each._loss_weight) for name, each in built.blobs.items()
        )
        self.layer_dict = self._by_layer(lambda each: each.layer)
        self.top_names = self._by_layer(lambda each: [blob._name for blob in each.tops])
        self.bottom_names = self._by_layer(lambda each: [blob._name for blob in each.bottoms])
        self.params: collections.OrderedDict[str, BlobVec] = collections.OrderedDict(
            (each.spec.name, each.layer.blobs) for each in self._wired if each.layer.blobs
        )
        # pycaffe's private names, which many scripts use.
        self._layer_names = [each.spec.name for each in self._wired]
        self._blob_names, self._blobs = list(self.blobs), list(self.blobs.values())
        self._inputs, self._outputs = (list(map(self._blob_names.index, each)) for each in (self.inputs, self.outputs))
        self._blob_loss_weights = list(self.blob_loss_weights.values())
        self._losses = [blob for blob in self._blobs if blob._loss_weight]
        self._passes = Passes(built, setting.runtime)

    def _by_layer(self, describe: Callable[[Wired], Any]) -> collections.OrderedDict[str, Any]:
        return collections.OrderedDict((each.spec.name, describe(each)) for each in self._wired)

    def _bottom_ids(self, layer: int) -> list[int]:
        return [self._blobs.index(blob) for blob in self._wired[layer].bottoms]

    def _top_ids(self, layer: int) -> list[int]:
        return [self._blobs.index(blob) for blob in self._wired[layer].tops]

    @property
    def placement(self) -> Placement:
        """The device and engine that really run, and why."""
        return self._runtime.placement

    def forward(self, blobs: Names = None, start: str | None = None, end: str | None = None, **inputs: Any) -> Arrays:
        """Run the layers from `start` to `end`. Return the net's outputs, or the tops of `end`, and `blobs`."""
        first, last = self._index(start, 0), self._index(end, len(self._wired) - 1)
        wanted = self._named([*(self.outputs if end is None else self.top_names[end]), *(blobs or ())])
        for name, blob, array in self._given(inputs, self.inputs, "inputs"):
            blob._fill(_broadcast(array, blob, name))
        self._passes.forward(first, last, [blob._data for blob in wanted.values()])
        return {name: blob.data for name, blob in wanted.items()}

    def backward(self, diffs: Names = None, start: str | None = None, end: str | None = None, **outputs: Any) -> Arrays:
        """Run back from `start` to `end`. Return the diffs of the inputs, or of the bottoms of `end`, and `diffs`."""
        last, first = self._index(start, len(self._wired) - 1), self._index(end, 0)
        wanted = self._named([*(self.inputs if end is None else self.bottom_names[end]), *(diffs or ())])
        for name, blob, array in self._given(outputs, self.outputs, "outputs"):
            blob._diff.assign(_broadcast(array, blob, name))
        if not any(each.runs_backward for each in self._wired):
            warn(f"{self._builder.file} has no loss, so backward leaves all diffs at zero. Add `force_backward: true`.")
        self._passes.backward(last, first, [blob._diff for blob in wanted.values()])
        return {name: blob.diff for name, blob in wanted.items()}

    def _index(self, layer: str | None, default: int) -> int:
        if layer is not None and layer not in self.layer_dict:
            near = difflib.get_close_matches(str(layer), self._layer_names) or self._layer_names
            raise UnknownLayerError(f"The net has no layer {layer!r}. Did you mean {listed(near)}?")
        return default if layer is None else self._layer_names.index(layer)

    def _named(self, names: Iterable[str]) -> dict[str, Blob]:
        return {name: self.blobs[name] for name in names}

    def _given(self, arrays: Mapping[str, Any], names: list[str], what: str) -> list[tuple[str, Blob, Any]]:
        if arrays and arrays.keys() != set(names):
            raise ModelError(f"The net's {what} are {listed(names) or 'none'}, but it was given {listed(arrays)}.")
        return [(name, self.blobs[name], array) for name, array in arrays.items()]

    def _forward(self, first: int, last: int) -> float:
        self._passes.forward(first, last)
        return self._loss()

    def _backward(self, last: int, first: int) -> None:
        self._passes.backward(last, first)

    def _loss(self) -> float:
        return sum(blob._loss_weight * float(blob._values().sum()) for blob in self._losses)

    def before_forward(self, callback: Callable[[int], object]) -> None:
        self._passes.callbacks.setdefault("before_forward", []).append(callback)

    def after_forward(self, callback: Callable[[int], object]) -> None:
        self._passes.callbacks.setdefault("after_forward", []).append(callback)

    def before_backward(self, callback: Callable[[int], object]) -> None:
        self._passes.callbacks.setdefault("before_backward", []).append(callback)

    def after_backward(self, callback: Callable[[int], object]) -> None:
        self._passes.callbacks.setdefault("after_backward", []).append(callback)

    def reshape(self) -> None:
        """Pass a change in the inputs' shapes on to all blobs, as `forward` does anyway."""
        self._passes.reshape()

    def forward_all(self, blobs: Names = None, **inputs: Any) -> Arrays:
        """Run any number of samples, a batch at a time."""
        blobs = list(blobs or ())
        results = [_copied(self.forward(blobs, **batch)) for batch in self._batch(inputs)]
        return self._joined(results, inputs)

    def forward_backward_all(self, blobs: Names = None, diffs: Names = None, **arrays: Any) -> tuple[Arrays, Arrays]:
        """`arrays` has the inputs, and perhaps the outputs' diffs. Return the outputs, and the inputs' diffs."""
        blobs, diffs, forward, backward = list(blobs or ()), list(diffs or ()), [], []
        for batch in self._batch(arrays):
            forward.append(_copied(self.forward(blobs, **{name: batch[name] for name in self.inputs if name in batch})))
            seeds = {name: batch[name] for name in self.outputs if name in batch}
            backward.append(_copied(self.backward(diffs, **seeds)))
        return self._joined(forward, arrays), self._joined(backward, arrays)

    def _batch(self, arrays: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """The last batch is filled up with zeros."""
        if not arrays:
            raise ModelError(f"There is nothing to run. Pass an array for each of {listed(self.inputs)}.")
        size = self._blobs[0].num
        for first in range(0, _count(arrays), size):
            parts = {name: np.asarray(array[first : first + size]) for name, array in arrays.items()}
            yield {
                name: np.pad(each, [(0, size - len(each))] + [(0, 0)] * (each.ndim - 1)) for name, each in parts.items()
            }

    def _joined(self, batches: list[Arrays], given: Mapping[str, Any]) -> Arrays:
        padding = -_count(given) % self._blobs[0].num
        joined = {name: np.concatenate([np.atleast_1d(each[name]) for each in batches]) for name in batches[0]}
        return {name: each[: len(each) - padding] if batches[0][name].ndim else each for name, each in joined.items()}

    def set_input_arrays(self, data: np.ndarray, labels: np.ndarray) -> None:
        """Give the MemoryData layer the samples that it goes through."""
        layer = next((each for each in self.layers if isinstance(each, MemoryDataLayer)), None)
        if layer is None:
            raise ModelError(f"{self._builder.file} has no MemoryData layer. Write to net.blobs[name].data instead.")
        layer.reset(data, labels.reshape(-1))

    _set_input_arrays = set_input_arrays

    def clear_param_diffs(self) -> None:
        for layer in self.layers:
            for blob in layer.blobs:
                blob._diff.assign(None)

    def copy_from(self, weights: PathLike) -> None:
        """Take the blobs of the layers that have the same names."""
        stored = read_weights(_file(weights))
        if not self._take(stored, str(weights)) and self.params:
            warn(f"{weights} has none of the net's layers, so nothing was copied. It has {listed(stored)}.")

    load_hdf5 = copy_from

    def _take(self, stored: StoredBlobs, source: str) -> set[str]:
        holders = self._builder.holders
        weights, unmatched = matched_weights(stored, holders, self._runtime.parameters, holders, source)
        for key, array in weights.items():
            self._runtime.blobs[key]._data.assign(array)
        return stored.keys() - set(unmatched)

    def share_with(self, other: "Net") -> None:
        """From now on, use the very weights of `other`'s layers of the same names."""
        pairs = [(name, blobs, other.params[name]) for name, blobs in self.params.items() if name in other.params]
        for name, own, theirs in pairs:
            if (shapes := [blob.shape for blob in own]) != (given := [blob.shape for blob in theirs]):
                raise ModelError(f"Layer {name!r} has blobs {shapes} here and {given} there. Rename it in one net.")
        for _, own, theirs in pairs:
            for blob, source in zip(own, theirs, strict=True):
                blob._data = source._data

    def save(self, path: PathLike) -> None:
        """Write a caffemodel, whatever the file is called."""
        phase = self._builder.phase
        layers = [
            each.spec.changed(phase=each.spec.stated("phase") or phase, blobs=_arrays(each) or None)
            for each in self._wired
        ]
        write_message(Message("Net", name=self.name, layer=layers), Path(os.fsdecode(path)))

    def save_hdf5(self, path: PathLike) -> None:
        blobs = {each.label: _arrays(each) for each in self._wired if each.layer.blobs}
        write_hdf5_weights(blobs, self._builder.holders, Path(os.fsdecode(path)))


class UnknownLayerError(ModelError, ValueError):
    """pycaffe raises a ValueError."""


def _file(path: PathLike) -> Path:
    return existing(os.fsdecode(path))


def _arrays(layer: Wired) -> list[np.ndarray]:
    return [blob._values() for blob in layer.layer.blobs]


def _copied(arrays: Arrays) -> Arrays:
    return {name: array.copy() for name, array in arrays.items()}


def _count(arrays: Mapping[str, Any]) -> int:
    return len(next(iter(arrays.values())))


def _broadcast(array: Any, blob: Blob, name: str) -> np.ndarray:
    shape, filled = np.shape(array), np.empty(blob.shape, np.float32)
    try:
        if shape and blob.shape and shape[0] != blob.shape[0]:
            raise ValueError
        filled[...] = array
    except ValueError:
        raise ModelError(
            f"{name!r} was given as {shape}, but its blob is {blob.shape}. "
            f"Call net.blobs[{name!r}].reshape first, or use forward_all for another number of samples."
        ) from None
    return filled
