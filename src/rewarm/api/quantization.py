"""`Model.quantize`."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rewarm.api.arguments import require_numbers
from rewarm.errors import DataError, ModelError, warn
from rewarm.files.listing import images_named
from rewarm.model.model import ModelData
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.quantization import quantized
from rewarm.model.weights import for_prediction, listed
from rewarm.tasks.images import input_from

if TYPE_CHECKING:
    from rewarm.compute.calibration import LayerError

Arrays = Mapping[str, np.ndarray]

TOLERANCE = 0.1
_BATCHES_FOR_EXTENTS, _BATCHES_FOR_ERRORS = 256, 16


def quantize(model: ModelData, images: Any, tolerance: float = TOLERANCE) -> tuple[ModelData, list["LayerError"]]:
    """Return the model in int8, and what rounding costs in each of its convolutions and dense layers."""
    require_numbers(tolerance=1 if tolerance == math.inf else tolerance)
    if not tolerance > 0:
        raise ModelError(f"tolerance is {tolerance}. Give the share by which outputs may move, such as {TOLERANCE}.")
    if is_quantized(model.graph):
        raise ModelError(f"{model.origin.name} is quantized already. Start from its float32 weights.")
    from rewarm.compute.calibration import Calibration

    calibration = Calibration(model.graph, for_prediction(model))
    samples = _samples(images, calibration.graph.inputs)
    for batch in _batches(model, samples, _BATCHES_FOR_EXTENTS):
        calibration.see_extents(batch)
    for batch in _batches(model, samples, _BATCHES_FOR_ERRORS):
        calibration.see_errors(batch)
    layers, errors = calibration.choose(tolerance)
    if not layers:
        reasons = listed(dict.fromkeys(each.reason for each in errors)) or "it has no convolution or dense layer"
        warn(f"No layer of {model.origin.name} was quantized ({reasons}). A greater tolerance may allow some.")
        return model, errors
    return quantized(model, layers), errors


def _samples(images: Any, inputs: Mapping[str, tuple[int, ...]]) -> Sequence[Any]:
    """Return images, or batches of inputs."""
    if isinstance(images, np.ndarray):
        if images.dtype == np.uint8 and images.ndim in (3, 4) and len(inputs) == 1:
            [declared] = inputs.values()
            if len(declared) == 4 and images.shape[-1] in (1, 3, 4) and images.shape[1:] != declared[1:]:
                return list(images) if images.ndim == 4 else [images]
        images = dict.fromkeys(list(inputs)[:1], images)
    if isinstance(images, Mapping):
        return _in_batches(images, inputs)
    found: list[Any] = []
    for each in images if isinstance(images, list | tuple) else [images]:
        if isinstance(each, Mapping):
            found += _in_batches(each, inputs)
        else:
            found += [named.path for named in images_named(each)] if isinstance(each, str | os.PathLike) else [each]
    if not found:
        raise DataError("There is nothing to calibrate on. Give images like those that the model will see.")
    if len(inputs) > 1 and not all(isinstance(each, Mapping) for each in found):
        raise DataError(f"The model takes {listed(inputs)}, so images are not enough. Give arrays, by name.")
    return found


def _in_batches(arrays: Mapping[str, Any], inputs: Mapping[str, tuple[int, ...]]) -> list[Arrays]:
    if missing := [name for name in inputs if name not in arrays]:
        raise DataError(f"The model also takes {listed(missing)}. Give an array for each input, by name.")
    given = {name: np.asarray(arrays[name]) for name in inputs}
    for name, array in given.items():
        if array.dtype.kind not in "fiub" or array.ndim != len(inputs[name]) or not array.size:
            raise DataError(
                f"The samples for {name!r} are {array.dtype} of shape {array.shape}. "
                f"Give numbers shaped like {inputs[name]}, with any number of rows."
            )
    rows = {name: (inputs[name] or (1,))[0] for name in given}
    count = max(min(len(np.atleast_1d(array)) // rows[name] for name, array in given.items()), 1)
    return [
        {name: array[at * rows[name] :][: rows[name]] if array.ndim else array for name, array in given.items()}
        for at in range(count)
    ]


def _batches(model: ModelData, samples: Sequence[Any], most: int) -> Iterator[Arrays]:
    """Yield at most `most`, spread evenly: data sets are often sorted by class."""
    for sample in samples[:: -(-len(samples) // most)]:
        yield sample if isinstance(sample, Mapping) else input_from(model, sample)
