"""`Model.quantize`."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rewarm.api.arguments import require_numbers
from rewarm.errors import DataError, ModelError, RewarmError, RewarmWarning
from rewarm.files.arrays import open_npz, read_npy
from rewarm.files.content import Kind, recognise
from rewarm.files.listing import images_named
from rewarm.files.paths import existing
from rewarm.formats import dispatch
from rewarm.formats.request import Request
from rewarm.model.model import ModelData
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.quantization import quantized
from rewarm.model.recipe import Recipe
from rewarm.model.tasks.upscaling import Upscaling
from rewarm.model.weights import for_prediction, listed
from rewarm.tasks.images import input_from

if TYPE_CHECKING:
    from rewarm.compute.calibration import LayerError

Arrays = Mapping[str, np.ndarray]

_TOLERANCE = 0.05
_TOLERANCE_OF_IMAGES = 0.02  # the eye sees what a ranking of scores would not
_BATCHES_FOR_EXTENTS, _BATCHES_FOR_ERRORS = 256, 16


@dataclass(frozen=True)
class Report:
    """`error` is how far the outputs are estimated to move, as a share of their deviation."""

    layers: Sequence["LayerError"]
    error: float
    bytes_before: int
    bytes_after: int


def quantize_and_report(
    whole: ModelData, request: Request | None, images: Any, tolerance: float | None, data: Path | None
) -> tuple[ModelData, Report]:
    """With `data`, the result keeps the tests for that data set; otherwise those that the definition states."""
    tolerance = _checked(tolerance, whole)
    if is_quantized(whole.graph):
        raise ModelError(f"{whole.origin.name} is quantized already. Start from its float32 weights.")
    from rewarm.compute.calibration import Calibration

    weights = for_prediction(whole)
    calibration = Calibration(whole.graph, weights)
    samples = _samples(images, calibration.graph.inputs)
    for batch in _batches(whole, samples, _BATCHES_FOR_EXTENTS):
        calibration.see_extents(batch)
    for batch in _batches(whole, samples, _BATCHES_FOR_ERRORS):
        calibration.see_errors(batch)
    layers, errors, error = calibration.choose(tolerance)
    if not layers:
        raise ModelError(_why_no_layer(whole, errors, tolerance))
    small = quantized(replace(whole, recipe=_recipe_with_tests(whole, request, data)), layers)
    before, after = (sum(each.nbytes for each in arrays.values()) for arrays in (weights, small.weights))
    return small, Report(errors, error, before, after)


def _checked(tolerance: float | None, model: ModelData) -> float:
    if tolerance is None:
        return _TOLERANCE_OF_IMAGES if isinstance(model.task, Upscaling) else _TOLERANCE
    require_numbers(tolerance=tolerance)
    if not tolerance > 0:
        raise ModelError(f"tolerance is {tolerance}. Give the share by which outputs may move, such as {_TOLERANCE}.")
    return tolerance


def _why_no_layer(model: ModelData, errors: Sequence["LayerError"], tolerance: float) -> str:
    if known := [each.error for each in errors if each.error is not None]:
        return (
            f"Every layer of {model.origin.name} would move the outputs by more than the tolerance of {tolerance:g}; "
            f"the least is {min(known):.2g}. Check the samples, or give a greater tolerance."
        )
    return f"{model.origin.name} has no convolution or dense layer that can be quantized. Use it as it is."


def _recipe_with_tests(model: ModelData, request: Request | None, data: Path | None) -> Recipe | None:
    """The result has no definition to read them from later."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RewarmWarning)
        try:
            return dispatch.read_again(model, request, {}, purpose="test", data=data).recipe
        except RewarmError:
            if data:
                raise
            return None


def _in_file(path: Path, inputs: Mapping[str, tuple[int, ...]]) -> list[Any]:
    kind = recognise(existing(path)) if path.is_file() else None
    if kind is Kind.NUMPY:
        return _samples(read_npy(path), inputs)
    if kind is Kind.ZIP:
        with open_npz(path) as archive:
            return _in_batches(archive, inputs)
    return [each.path for each in images_named(path)]


def _samples(images: Any, inputs: Mapping[str, tuple[int, ...]]) -> list[Any]:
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
            found += _in_file(Path(each), inputs) if isinstance(each, str | os.PathLike) else [each]
    if not found:
        raise DataError("There is nothing to calibrate on. Give images like those that the model will see.")
    if len(inputs) > 1 and not all(isinstance(each, Mapping) for each in found):
        raise DataError(f"The model takes {listed(inputs)}, so images are not enough. Give arrays, by name.")
    return found


def _in_batches(arrays: Mapping[str, Any], inputs: Mapping[str, tuple[int, ...]]) -> list[Arrays]:
    if missing := [name for name in inputs if name not in arrays]:
        raise DataError(f"There are no samples for the input {listed(missing)}. Give an array for each input, by name.")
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
