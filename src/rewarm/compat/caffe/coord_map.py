"""`caffe.coord_map`: how the pixels of two tops of a NetSpec line up, and the Crop that aligns them.

A map (axis, a, b) takes the coordinate x to a * x + b, along each axis after `axis`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rewarm.compat.caffe.net_spec import Function, Top, layers
from rewarm.errors import ModelError

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = (None, 1, 0)
PASS_THROUGH_LAYERS = """AbsVal BatchNorm Bias BNLL Clip Dropout Eltwise ELU Exp Log LRN MVN Power PReLU ReLU Scale
    Sigmoid Split Swish TanH Threshold""".split()  # noqa: SIM905


class UndefinedMapException(ModelError, RuntimeError):
    """A layer does not keep the pixels in a grid."""


class AxisMismatchException(ModelError):
    """Two maps are along different axes."""


class CropError(ModelError, AssertionError):
    """pycaffe asserts."""


def _settings(fn: Function) -> dict[str, Any]:
    nested = (fn.params.get(f"{name}_param", {}) for name in ("convolution", "pooling", "crop"))
    return fn.params | {name: value for each in nested for name, value in each.items()}


def conv_params(fn: Function) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return the channel axis, and for each spatial one the stride, the kernel's reach and the padding."""
    settings = _settings(fn)

    def per_axis(name: str, default: int) -> np.ndarray:
        pair = [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
        paired = any(each in settings for each in pair)
        return np.atleast_1d([settings.get(each, default) for each in pair] if paired else settings.get(name, default))

    reach = (per_axis("kernel_size", 1) - 1) * per_axis("dilation", 1) + 1
    return settings.get("axis", 1), per_axis("stride", 1), reach, per_axis("pad", 0)


def crop_params(fn: Function) -> tuple[int, np.ndarray]:
    return _settings(fn).get("axis", 2), np.atleast_1d(_settings(fn).get("offset", 0))


def coord_map(fn: Function) -> Map:
    """Return the map from a layer's bottoms to its tops."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name == "Crop":
        axis, offset = crop_params(fn)
        return axis - 1, 1, -offset
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling") or _settings(fn).get("global_pooling"):
        raise UndefinedMapException(f"A {fn.type_name} layer does not map pixels to pixels.")
    axis, stride, reach, pad = conv_params(fn)
    to_window_centre = (axis, stride, (reach - 1) / 2 - pad)
    return to_window_centre if fn.type_name == "Deconvolution" else inverse(to_window_centre)


def compose(base_map: Map, next_map: Map) -> Map:
    """Return the map that applies `next_map`, and then `base_map`."""
    axes = {each[0] for each in (base_map, next_map)} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"The layers take the axes {axes} for their channels. Give them the same.")
    return next(iter(axes), None), base_map[1] * next_map[1], base_map[1] * next_map[2] + base_map[2]


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def _ancestors(top: Top) -> Iterator[tuple[Top, Map]]:
    """Yield `top` and those before it, nearest first, each with the map from it to `top`."""
    found, seen = [(top, _IDENTITY)], {top}
    for each, onward in found:
        yield each, onward
        try:
            through = compose(onward, coord_map(each.fn))
        except UndefinedMapException:
            continue
        bottoms = each.fn.inputs[:1] if each.fn.type_name == "Crop" else each.fn.inputs
        found += [(bottom, through) for bottom in bottoms if bottom not in seen]
        seen.update(bottoms)


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Return the map between two tops that come from a common one."""
    sources = dict(_ancestors(top_from))
    for ancestor, onward in _ancestors(top_to):
        if ancestor in sources:
            return compose(onward, inverse(sources[ancestor]))
    raise UndefinedMapException("The two tops do not come from a common one by layers that keep pixels in a grid.")


def crop(top_from: Top, top_to: Top) -> Top:
    """Return a Crop of `top_from` whose pixels line up with those of `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = -np.atleast_1d(shift)
    if np.any(scale != 1):
        raise CropError(f"The two tops differ in scale by {scale}, which no crop mends. Check the strides.")
    if np.any(offsets < 0) or np.any(offsets % 1):
        raise CropError(f"The crop would start at {offsets}, not at a whole pixel within the top. Check the pads.")
    settings = {"axis": 2 if axis is None else axis + 1, "offset": offsets.astype(int).tolist()}
    cropped: Top = layers.Crop(top_from, top_to, crop_param=settings)
    return cropped
