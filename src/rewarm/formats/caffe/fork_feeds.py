"""What can be told of a fork's data layer, known or not, without its data: enough for a net to predict."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

from rewarm.errors import ModelError
from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.layers.custom import flat_settings
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.python_settings import python_settings
from rewarm.model.record import Shape

# The tops that the R-CNN family gives beside the image.
_ROWS = {"im_info": (1, 3), "rois": (1, 5), "image_sizes": (1, 2)}
_SIZE_FIELDS = (
    ("crop_size",) * 2,
    ("crop_height", "crop_width"),
    ("crop_h", "crop_w"),
    ("crop_size_y", "crop_size_x"),
    ("height", "width"),
    ("new_height", "new_width"),
)


def settings_of(layer: Message) -> dict[str, Any]:
    """Return the fields of all its blocks, and the entries of its param_str."""
    with contextlib.suppress(ModelError):
        return flat_settings(layer) | python_settings(layer)
    return flat_settings(layer)


def whole(settings: dict[str, Any], name: str) -> int:
    value = settings.get(name)
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, int) and value > 0 else 0


def stated_size(layer: Message) -> Shape:
    settings = settings_of(layer)
    sizes = (tuple(whole(settings, name) for name in names) for names in _SIZE_FIELDS)
    return next(filter(all, sizes), ())


def _stacked_channels(settings: dict[str, Any]) -> int:
    """The VideoData of temporal segment networks joins all frames of a sample along the channels."""
    if "modality" not in settings:
        return 0
    frames = (whole(settings, "num_segments") or 1) * (whole(settings, "new_length") or 1)
    return frames * (2 if settings["modality"] == "FLOW" else 3)


def _reshaped_counts(tops: Sequence[str], layers: Sequence[Message]) -> dict[str, int]:
    """A sequence net folds its labels and markers, one for each frame, into steps x streams. That tells the batch."""
    folded = {each.bottom[0]: each.reshape_param.shape.dim for each in layers if each.type == "Reshape" and each.bottom}
    return {top: math.prod(sizes) for top in tops if len(sizes := folded.get(top, ())) == 2 and min(sizes) > 0}


def fork_shapes(layer: Message, assumed: Shape, layers: Sequence[Message]) -> dict[str, Shape]:
    """Return a shape for each top. `assumed` is that of a sample, where the layer does not say better."""
    settings = settings_of(layer)
    grey = settings.get("is_color") is False or settings.get("force_gray") or layer.top[0] == "depth"
    slices = [each.slice_param for each in layers if each.bottom == layer.top[:1] and each.slice_param.axis == 1]
    cuts = [0, *(point + 1 for each in slices for point in each.slice_point)]
    frames = (whole(settings, "new_length") or assumed[1],) if len(assumed) == 4 else ()
    channels = _stacked_channels(settings) or (1 if grey else max(assumed[0], *cuts))
    counts = _reshaped_counts(layer.top[1:], layers)
    sample = (min(counts.values(), default=1), channels, *frames, *(stated_size(layer) or assumed[-2:]))
    others = {**_ROWS, "depth": (1, 1, *sample[2:])} | {top: (count,) for top, count in counts.items()}
    return {top: others.get(top, sample) for top in layer.top}


def with_stated_mean(layer: Message) -> Message:
    """Give a Python data layer's mean the place that Caffe's own have it in."""
    mean = settings_of(layer).get("mean")
    if isinstance(mean, list | tuple) and mean and all(isinstance(each, int | float) for each in mean):
        return layer.changed(transform_param=layer.transform_param.changed(mean_value=list(map(float, mean))))
    return layer


def unapplied(layer: Message, fields: list[str]) -> ModelError:
    return refusal(layer, f"has {', '.join(fields)} in its transform_param, which rewarm does not apply. Remove that.")
