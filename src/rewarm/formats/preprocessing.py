"""The settings that say how images become inputs. Every family takes them."""

import contextlib
import math
import os
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.arrays import read_npy
from rewarm.files.content import Kind, require_kind
from rewarm.files.paths import existing
from rewarm.formats.request import Request
from rewarm.model.model import ModelData
from rewarm.model.record import Shape, Table
from rewarm.model.sources.annotated import AnnotatedImages, MaskedImages
from rewarm.model.sources.base import Source
from rewarm.model.sources.images import ListedImages
from rewarm.model.sources.labelled import Hdf5Rows, LabelledSamples
from rewarm.model.sources.pairs import Pairs
from rewarm.model.sources.windows import Windows
from rewarm.model.tasks.base import ImageInput

SETTINGS = ("mean", "input_scale", "channel_order", "std")


def adjusted(model: ModelData, request: Request) -> ModelData:
    """The settings hold for the images that the model is trained and tested on, as for those that it is given."""
    given = [name for name in SETTINGS if name in request.settings]
    if not given:
        return model
    image = _image_input(model, request)

    def prepared(source: Source) -> Source:
        if isinstance(source, ListedImages | Pairs) and request.purpose != "predict":
            warn(
                f"{model.origin.name} is trained and tested on RGB in 0..1, and only prediction takes "
                f"{' and '.join(given)}. Leave that out, unless the two are meant to differ."
            )
        if isinstance(source, AnnotatedImages | MaskedImages):
            return replace(source, image=replace(source.image, order=image.order, mean=image.mean, scale=image.scale))
        if "channel_order" in given and isinstance(source, LabelledSamples | Hdf5Rows):
            source = replace(source, order=image.order)
        if not isinstance(source, LabelledSamples | Hdf5Rows | Windows):
            return source
        mean = image.mean if "mean" in given else source.transform.mean
        scale = image.scale if "input_scale" in given else source.transform.scale
        return replace(source, transform=replace(source.transform, mean=mean, scale=scale))

    return replace(model, picture=image, recipe=model.recipe and model.recipe.with_sources(prepared))


def _image_input(model: ModelData, request: Request) -> ImageInput:
    image, settings = model.picture, request.settings
    if "mean" in settings:
        given = settings["mean"]
        is_named = isinstance(given, str | os.PathLike)
        mean = request.files.once(f"the mean {given}", lambda: _mean(given)) if is_named else _mean(given)
        shape = next((each for each in model.graph.inputs.values() if len(each) == 4), None)
        image = replace(image, mean=Table.of(_as_planes(mean, shape)))
    if "input_scale" in settings:
        if not (isinstance(settings["input_scale"], Real) and math.isfinite(settings["input_scale"])):
            raise FormatError(f"input_scale is {settings['input_scale']!r}. Give a number, such as 0.00390625.")
        image = replace(image, scale=float(settings["input_scale"]), deviation=())
    if "std" in settings:
        if request.purpose != "predict":
            raise ModelError("std applies to prediction alone, so it would differ from training. Use input_scale.")
        scale = image.scale if "input_scale" in settings else 1.0
        image = replace(image, scale=scale, deviation=_deviation(settings["std"]))
    if "channel_order" in settings:
        if str(settings["channel_order"]) not in ("rgb", "bgr"):
            raise FormatError(f"There is no channel order {settings['channel_order']!r}. Use rgb or bgr.")
        image = replace(image, order=settings["channel_order"])
    return image


def _deviation(given: Any) -> tuple[float, ...]:
    with contextlib.suppress(ValueError, TypeError):
        numbers = np.array(given.split(",") if isinstance(given, str) else given, float).ravel()
        if numbers.size and np.isfinite(numbers).all() and numbers.min() > 0:
            return tuple(numbers.tolist())
    raise FormatError(f"std is {given!r:.60}. Give positive numbers for pixels in 0..255, such as 58.4,57.1,57.4.")


def _no_mean(given: Any) -> FormatError:
    return FormatError(f"mean is {given!r:.60}. Give numbers such as 104,117,123, or a .npy or .binaryproto of them.")


def _mean(given: Any) -> np.ndarray:
    try:
        mean = np.array(given.strip(", ").split(",") if isinstance(given, str) else given, np.float32)
    except (ValueError, TypeError):
        if not isinstance(given, str | os.PathLike):
            raise _no_mean(given) from None
        path = existing(given)
        if require_kind(path, "a mean image", Kind.NUMPY, Kind.PROTOBUF) is Kind.NUMPY:
            mean = read_npy(path)
        else:
            from rewarm.formats.caffe import read_blob

            mean = read_blob(path)
    if not mean.size or mean.dtype.kind not in "fiu" or not np.isfinite(mean).all():
        raise _no_mean(given)
    return mean


def _as_planes(mean: np.ndarray, shape: Shape | None) -> np.ndarray:
    """Return C x H x W, from that or from H x W x C, or from one number for each channel in any shape."""
    if mean.squeeze().ndim < 2:
        planes = mean.reshape(-1, 1, 1)
    else:
        planes = mean.reshape(-1, *mean.shape[-2:])
        if shape and len(planes) not in (1, shape[1]) and planes.shape[2] in (1, shape[1]):
            planes = planes.transpose(2, 0, 1)
    if shape and len(planes) not in (1, shape[1]):
        raise FormatError(f"The mean has the shape {mean.shape}, and the input {shape[1]} channels. Give one for each.")
    if shape and planes[0].size > 1 and (planes.shape[1] < shape[2] or planes.shape[2] < shape[3]):
        warn(f"The mean image {mean.shape} is smaller than the input {shape[1:]}, so each channel's average is used.")
        return planes.mean((1, 2), keepdims=True)
    return planes
