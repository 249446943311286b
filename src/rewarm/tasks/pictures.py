"""Turn a picture into a model's input."""

import numpy as np

from rewarm.errors import ModelError
from rewarm.files.pictures import PictureLike, open_picture
from rewarm.files.resampling import resize
from rewarm.model.model import ModelData
from rewarm.model.record import Shape
from rewarm.model.tasks.base import PictureInput

LETTERBOX_GREY = 127.5


def picture_input(model: ModelData) -> tuple[str, Shape]:
    """Return the name and declared shape of the input that takes pictures."""
    for name, shape in model.graph.inputs.items():
        if len(shape) == 4 and shape[1] in (1, 3):
            return name, shape
    raise ModelError(f"{model.origin.name} takes {dict(model.graph.inputs)}, not pictures. Use predict with arrays.")


def letterboxed_size(picture: Shape, frame: Shape) -> tuple[int, int]:
    """Return the (height, width) of a picture fitted into a frame, with the shorter side rounded down."""
    if frame[1] * picture[0] < frame[0] * picture[1]:
        return max(picture[0] * frame[1] // picture[1], 1), frame[1]
    return frame[0], max(picture[1] * frame[0] // picture[0], 1)


def fitted(pixels: np.ndarray, size: Shape, how: PictureInput) -> np.ndarray:
    """Bring H x W x C pixels to `size`, as float32 in 0..255."""
    height, width = size
    if how.fit == "stretch":
        return resize(pixels, height, width, how.sampling)
    if how.fit == "letterbox":
        inner = letterboxed_size(pixels.shape, size)
        top, left = (height - inner[0]) // 2, (width - inner[1]) // 2
        frame = np.full((height, width, pixels.shape[2]), LETTERBOX_GREY, np.float32)
        frame[top : top + inner[0], left : left + inner[1]] = resize(pixels, *inner, how.sampling)
        return frame
    zoom = max(height / pixels.shape[0], width / pixels.shape[1])
    outer = [max(how.frame or int(old * zoom), new) for old, new in zip(pixels.shape, size, strict=False)]
    return _centre(resize(pixels, outer[0], outer[1], how.sampling), size)


def _centre(pixels: np.ndarray, size: Shape) -> np.ndarray:
    top, left = (pixels.shape[0] - size[0]) // 2, (pixels.shape[1] - size[1]) // 2
    return pixels[top : top + size[0], left : left + size[1]]


def normalised(pixels: np.ndarray, how: PictureInput) -> np.ndarray:
    """Turn H x W x RGB into a 1 x C x H x W input."""
    planes = pixels.transpose(2, 0, 1)[:: -1 if how.order == "bgr" else 1]
    if how.mean:
        mean = how.mean.array
        if mean.shape[0] not in (1, len(planes)):
            raise ModelError(f"The mean has {mean.shape[0]} channels and the input {len(planes)}. Give one for each.")
        if mean.shape[1] < planes.shape[1] or mean.shape[2] < planes.shape[2]:
            mean = mean.mean((1, 2), keepdims=True)
        else:
            mean = _centre(mean.transpose(1, 2, 0), planes.shape[1:]).transpose(2, 0, 1)
        planes = planes - mean
    return np.multiply(planes, np.float32(how.scale), order="C", dtype=np.float32)[None]


def input_from(model: ModelData, image: PictureLike) -> dict[str, np.ndarray]:
    name, shape = picture_input(model)
    pixels = open_picture(image).plain(shape[1])
    return {name: normalised(fitted(pixels, shape[2:], model.picture), model.picture)}
