"""`caffe.io`: arrays to and from protobuf messages, and images to inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from rewarm.compat.caffe import caffe_pb2
from rewarm.errors import DataError
from rewarm.files.images import open_image

_OLD_AXES = ("num", "channels", "height", "width")
_LUMA = (0.2125, 0.7154, 0.0721)  # scikit-image's, through which pycaffe reads images


class InputError(DataError, ValueError):
    """pycaffe raises a ValueError."""


def blobproto_to_array(blob: Any, return_diff: bool = False) -> np.ndarray:
    values = (blob.diff or blob.double_diff) if return_diff else (blob.data or blob.double_data)
    shape = [getattr(blob, axis) for axis in _OLD_AXES] if any(map(blob.HasField, _OLD_AXES)) else blob.shape.dim
    return np.array(values, np.float64).reshape(tuple(shape))


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> Any:
    diffs = () if diff is None else diff.ravel().tolist()
    return caffe_pb2.BlobProto(shape={"dim": arr.shape}, data=arr.ravel().tolist(), diff=diffs)


def arraylist_to_blobprotovector_str(arraylist: Iterable[np.ndarray]) -> bytes:
    return bytes(caffe_pb2.BlobProtoVector(blobs=map(array_to_blobproto, arraylist)).SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[np.ndarray]:
    return list(map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(str).blobs))


def array_to_datum(arr: np.ndarray, label: int | None = None) -> Any:
    if arr.ndim != 3:
        raise InputError(f"A Datum holds a C x H x W array, not {arr.shape}. Add or remove axes.")
    values = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": arr.astype(float).ravel().tolist()}
    return caffe_pb2.Datum(**dict(zip(_OLD_AXES[1:], arr.shape, strict=True)), **values, label=label)


def datum_to_array(datum: Any) -> np.ndarray:
    """An encoded image is decoded, to BGR planes."""
    if datum.encoded:
        return open_image(datum.data).plain(0).transpose(2, 0, 1)[::-1].copy()
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, np.float64)
    return values.reshape(datum.channels, datum.height, datum.width)


def load_image(filename: Any, color: bool = True) -> np.ndarray:
    """Return H x W x 3 in RGB, or H x W x 1, as float32 in 0..1."""
    image = open_image(filename.read() if hasattr(filename, "read") else os.fsdecode(filename))
    pixels = (image.pixels[..., :-1] if image.has_alpha else image.pixels) / np.iinfo(image.pixels.dtype).max
    if color == (pixels.shape[2] == 1):
        pixels = pixels.repeat(3, 2) if color else (pixels @ _LUMA)[..., None]
    return np.asarray(pixels, np.float32)


def resize_image(im: np.ndarray, new_dims: Sequence[int], interp_order: int = 1) -> np.ndarray:
    """Resize H x W x C. Images are smoothed before they shrink; with other channel counts the corners are aligned."""
    from scipy import ndimage

    size = (int(new_dims[0]), int(new_dims[1]))
    planes = np.moveaxis(np.atleast_3d(np.asarray(im, np.float64)), 2, 0)
    zoom, is_image = np.divide(size, planes.shape[1:]), im.ndim == 2 or len(planes) in (1, 3)
    if size != planes.shape[1:]:
        if is_image:
            planes = ndimage.gaussian_filter(planes, (0, *np.maximum((1 / zoom - 1) / 2, 0)), mode="mirror")
        resized = np.stack(
            [ndimage.zoom(each, zoom, None, interp_order, "mirror", grid_mode=is_image) for each in planes]
        )
        planes = resized.clip(planes.min(), planes.max()) if is_image else resized
    return np.ascontiguousarray(np.moveaxis(planes, 0, 2), np.float32).reshape(*size, *im.shape[2:])


def centre_crop(images: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """Cut N x H x W x C."""
    top, left = ((old - new) // 2 for old, new in zip(images.shape[1:3], size, strict=True))
    return images[:, top : top + size[0], left : left + size[1]]


def oversample(images: Sequence[np.ndarray] | np.ndarray, crop_dims: Sequence[int]) -> np.ndarray:
    """Return ten crops of each image: its four corners and its centre, and then their mirror images."""
    stack, (height, width) = np.asarray(images, np.float32), crop_dims
    if stack.ndim != 4 or stack.shape[1] < height or stack.shape[2] < width:
        raise InputError(f"Crops of {height} x {width} cannot be cut from {stack.shape}. Pass larger H x W x C images.")
    rows, columns = ((slice(side), slice(-side, None)) for side in (height, width))
    crops = [*(stack[:, row, column] for row in rows for column in columns), centre_crop(stack, crop_dims)]
    return np.stack([*crops, *(crop[:, :, ::-1] for crop in crops)], 1).reshape(-1, height, width, stack.shape[3])


class Transformer:
    """Turns an image into an input: resize, transpose, swap channels, `raw_scale`, subtract `mean`, `input_scale`.

    `inputs` has each input's N x C x H x W shape.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one sample."""
        if name not in self.inputs:
            raise InputError(f"The transformer knows the inputs {', '.join(self.inputs)}, not {name!r}.")
        return tuple(self.inputs[name])[1:]

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != len(shape := self._shape(in_)):
            raise InputError(f"The order {order} does not name each axis of {shape}. For H x W x C give (2, 0, 1).")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != (channels := self._shape(in_)[0]):
            raise InputError(f"The order {order} does not name each of the {channels} channel(s) of {in_!r}.")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: np.ndarray) -> None:
        """Take a value for each channel, or a mean image, which is resized to the input."""
        shape, mean = self._shape(in_), np.asarray(mean)
        planes = mean.reshape(-1, 1, 1) if mean.ndim == 1 else mean[None] if mean.ndim == 2 else mean
        if planes.ndim != 3 or len(planes) != shape[0]:
            raise InputError(f"A mean of shape {mean.shape} does not fit {shape}. Give C values, or C x H x W.")
        if mean.ndim > 1 and planes.shape != shape:
            planes = resize_image(planes.transpose(1, 2, 0), shape[1:]).transpose(2, 0, 1)
        self.mean[in_] = planes

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        size = self._shape(in_)[1:]
        sample = np.array(data, np.float32) if data.shape[:2] == size else resize_image(data.astype(np.float32), size)
        sample = sample.transpose(self.transpose.get(in_, range(sample.ndim)))
        if in_ in self.channel_swap:
            sample = sample[list(self.channel_swap[in_])]
        sample *= self.raw_scale.get(in_, 1)
        sample -= self.mean.get(in_, 0)
        sample *= self.input_scale.get(in_, 1)
        return sample

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        """Undo `preprocess`, but for the resizing."""
        rank = len(self._shape(in_))
        sample = np.array(data.reshape(data.shape[-rank:]), np.result_type(data, np.float32))
        sample /= self.input_scale.get(in_, 1)
        sample += self.mean.get(in_, 0)
        sample /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            sample = sample[np.argsort(self.channel_swap[in_])]
        return sample.transpose(np.argsort(self.transpose.get(in_, range(sample.ndim)))).squeeze()
