"""The settings that say how pictures become inputs. Every family takes them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.errors import FormatError
from rewarm.files.content import Kind, require_kind
from rewarm.files.paths import existing
from rewarm.model.record import Table
from rewarm.model.tasks.base import PictureInput

SETTINGS = ("mean", "input_scale", "channel_order")


def adjusted(picture: PictureInput, settings: Mapping[str, Any]) -> PictureInput:
    if "mean" in settings:
        picture = replace(picture, mean=Table.of(_mean(settings["mean"])))
    if "input_scale" in settings:
        if not isinstance(settings["input_scale"], int | float):
            raise FormatError(f"input_scale is {settings['input_scale']!r}. Give a number, such as 0.00390625.")
        picture = replace(picture, scale=float(settings["input_scale"]))
    if "channel_order" in settings:
        if settings["channel_order"] not in ("rgb", "bgr"):
            raise FormatError(f"There is no channel order {settings['channel_order']!r}. Use rgb or bgr.")
        picture = replace(picture, order=settings["channel_order"])
    return picture


def _mean(given: Any) -> np.ndarray:
    try:
        mean = np.array(given.split(",") if isinstance(given, str) else given, np.float32)
    except (ValueError, TypeError):
        path = existing(given)
        if require_kind(path, "a mean picture", Kind.NUMPY, Kind.PROTOBUF) is Kind.NUMPY:
            mean = np.load(path, allow_pickle=False)
        else:
            from rewarm.formats.caffe import read_blob

            mean = read_blob(path)
    return mean.reshape(-1, 1, 1) if mean.ndim < 2 else mean.reshape(-1, *mean.shape[-2:])
