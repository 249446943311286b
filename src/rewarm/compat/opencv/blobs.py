"""A frame as a net's input, as `cv2.dnn.blobFromImage` makes it."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewarm.errors import DataError, ModelError
from rewarm.files.resampling import resize


@dataclass(frozen=True)
class Preparation:
    """`size` is (width, height). `mean` and `scale` apply to the channels after any swap."""

    size: tuple[int, int] = (0, 0)
    scale: Any = 1.0
    mean: Any = ()
    swap: bool = False
    crop: bool = False

    def blob(self, frame: Any) -> np.ndarray:
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3) or not frame.size:
            raise DataError("The frame is no image. If it came from cv2.imread, check the path that it was given.")
        if min(self.size) <= 0:
            raise ModelError("The model's input size is unknown. Call setInputSize or setInputParams first.")
        planes = self._fitted(frame).transpose(2, 0, 1)
        if self.swap and len(planes) >= 3:
            planes = planes[[2, 1, 0, *range(3, len(planes))]]
        blob = planes.astype(np.float32, order="C")
        if np.any(self.mean):
            blob -= _by_channel(self.mean, len(blob))
        scale = np.atleast_1d(self.scale)
        blob *= _by_channel(scale, len(blob)) if scale[1:].any() else np.float32(scale[0])
        return blob[None]

    def _fitted(self, frame: np.ndarray) -> np.ndarray:
        (width, height), (old_height, old_width) = self.size, frame.shape[:2]
        zoom = float(max(np.float32(width) / np.float32(old_width), np.float32(height) / np.float32(old_height)))
        # OpenCV rounds 8-bit pixels in a way of its own, so it does the resizing if the script has loaded it.
        opencv_resize = getattr(sys.modules.get("cv2"), "resize", None)
        if opencv_resize:
            frame = opencv_resize(frame, None, fx=zoom, fy=zoom) if self.crop else opencv_resize(frame, self.size)
        else:
            outer = (round(old_height * zoom), round(old_width * zoom)) if self.crop else (height, width)
            resized = resize(np.atleast_3d(frame), *outer)
            frame = resized.round() if frame.dtype == np.uint8 else resized
        top, left = (frame.shape[0] - height) // 2, (frame.shape[1] - width) // 2
        return np.atleast_3d(frame[top : top + height, left : left + width])


def _by_channel(values: Any, channels: int) -> np.ndarray:
    """OpenCV fills a scalar that is too short with zeros."""
    return np.pad(np.atleast_1d(np.asarray(values, np.float32)), (0, channels))[:channels, None, None]
