"""Bring an image to an input's size and range, in the same way to predict and to test."""

import numpy as np

from rewarm.errors import ModelError
from rewarm.files.resampling import resize
from rewarm.model.record import Shape
from rewarm.model.tasks.base import ImageInput

LETTERBOX_GREY = 127.5


def letterboxed_size(image: Shape, frame: Shape) -> tuple[int, int]:
    """Return the (height, width) of an image fitted into a frame, with the shorter side rounded down."""
    if frame[1] * image[0] < frame[0] * image[1]:
        return max(image[0] * frame[1] // image[1], 1), frame[1]
    return frame[0], max(image[1] * frame[0] // image[0], 1)


def fitted(pixels: np.ndarray, size: Shape, how: ImageInput) -> np.ndarray:
    """Bring H x W x C pixels to `size`, as float32 in 0..255."""
    height, width = size
    if how.fit == "stretch":
        return resize(pixels, height, width, how.sampling)
    if how.fit == "letterbox":
        inner = letterboxed_size(pixels.shape, size)
        top, left = (height - inner[0]) // 2, (width - inner[1]) // 2
        padded = np.full((height, width, pixels.shape[2]), LETTERBOX_GREY, np.float32)
        padded[top : top + inner[0], left : left + inner[1]] = resize(pixels, *inner, how.sampling)
        return padded
    zoom = max(height / pixels.shape[0], width / pixels.shape[1], how.shorter_side / min(pixels.shape[:2]))
    zoom = max(zoom, 1) if how.fit == "centre" else zoom
    frame = (how.frame, how.frame_width or how.frame)
    outer = [max(own or int(old * zoom), new) for own, old, new in zip(frame, pixels.shape, size, strict=False)]
    return resize(pixels, outer[0], outer[1], how.sampling, size)


def _centre(pixels: np.ndarray, size: Shape) -> np.ndarray:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]


def planes_of(pixels: np.ndarray, order: str) -> np.ndarray:
    """Turn [N x] H x W x C, with C grey, RGB or RGBA, into [N x] C x H x W. Alpha stays last."""
    planes = np.moveaxis(pixels, -1, -3)
    if order == "rgb":
        return planes
    return planes[..., [2, 1, 0, 3], :, :] if pixels.shape[-1] == 4 else planes[..., ::-1, :, :]


def normalised(pixels: np.ndarray, how: ImageInput) -> np.ndarray:
    """Turn H x W x RGB into a 1 x C x H x W input."""
    planes = planes_of(np.rint(pixels) if how.rounded else pixels, how.order)
    if how.mean:
        mean = how.mean.array
        if mean.shape[0] not in (1, len(planes)):
            raise ModelError(f"The mean has {mean.shape[0]} channels and the input {len(planes)}. Give one for each.")
        if mean.shape[1] < planes.shape[1] or mean.shape[2] < planes.shape[2]:
            mean = mean.mean((1, 2), keepdims=True)
        else:
            mean = _centre(mean.transpose(1, 2, 0), planes.shape[1:]).transpose(2, 0, 1)
        planes = planes - mean
    return np.multiply(planes, _factors(how, len(planes)), order="C", dtype=np.float32)[None]


def denormalised(batch: np.ndarray, how: ImageInput) -> np.ndarray:
    """Turn a 1 x 3 x H x W output in the input's range into H x W x RGB."""
    planes = batch[0] / _factors(how, 3) + (how.mean.array.mean((1, 2), keepdims=True) if how.mean else 0)
    return planes[:: -1 if how.order == "bgr" else 1].transpose(1, 2, 0)


def _factors(how: ImageInput, channels: int) -> np.ndarray:
    if len(how.deviation) not in (0, 1, channels):
        raise ModelError(f"std has {len(how.deviation)} channels and the input {channels}. Give one for each.")
    return np.float32(how.scale) / np.array(how.deviation or (1,), np.float32).reshape(-1, 1, 1)


def image_frame(image: Shape, size: Shape, how: ImageInput) -> np.ndarray:
    """Return (x0, y0, x1, y1) of a stretched or letterboxed image, in the input's normalised coordinates.

    The offset is not rounded as it is when placing the image: Darknet maps boxes back so.
    """
    inner = letterboxed_size(image, size) if how.fit == "letterbox" else size
    margins = (1 - np.array([inner[1] / size[1], inner[0] / size[0]])) / 2
    return np.concatenate([margins, 1 - margins])
