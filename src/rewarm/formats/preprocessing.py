"""The settings that say how images become inputs. Every family takes them."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.errors import FormatError
from rewarm.files.arrays import read_npy
from rewarm.files.content import Kind, require_kind
from rewarm.files.paths import existing
from rewarm.model.record import Table
from rewarm.model.tasks.base import ImageInput

SETTINGS = ("mean", "input_scale", "channel_order")


def adjusted(image: ImageInput, settings: Mapping[str, Any]) -> ImageInput:
    if "mean" in settings:
        image = replace(image, mean=Table.of(_mean(settings["mean"])))
    if "input_scale" in settings:
        if not (isinstance(settings["input_scale"], int | float) and np.isfinite(settings["input_scale"])):
            raise FormatError(f"input_scale is {settings['input_scale']!r}. Give a number, such as 0.00390625.")
        image = replace(image, scale=float(settings["input_scale"]))
    if "channel_order" in settings:
        if settings["channel_order"] not in ("rgb", "bgr"):
            raise FormatError(f"There is no channel order {settings['channel_order']!r}. Use rgb or bgr.")
        image = replace(image, order=settings["channel_order"])
    return image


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
    return mean.reshape(-1, 1, 1) if mean.ndim < 2 else mean.reshape(-1, *mean.shape[-2:])
