"""Bilinear resizing without antialiasing, as the original programs did it."""

import functools
from typing import Literal

import numpy as np

Sampling = Literal["centres", "corners"]


@functools.lru_cache(maxsize=64)
def taps(old: int, new: int, sampling: Sampling, kept: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each new position or the `kept` central ones, the two old ones around it and the second's weight."""
    index = np.arange(kept) + (new - kept) // 2 if kept else np.arange(new)
    source = index * (old - 1) / max(new - 1, 1) if sampling == "corners" else (index + 0.5) * old / new - 0.5
    source = source.clip(0, old - 1)
    low = source.astype(np.intp)
    return low, np.minimum(low + 1, old - 1), (source - low).astype(np.float32)


def resize(
    pixels: np.ndarray, height: int, width: int, sampling: Sampling = "centres", centre: tuple[int, ...] = ()
) -> np.ndarray:
    """Resize H x W x C to float32 of the same range. With `centre`, only a central part of that size is made."""
    old_height, old_width, channels = pixels.shape
    kept = tuple(centre) or (height, width)
    if (old_height, old_width) == (height, width):
        return pixels[(height - kept[0]) // 2 :, (width - kept[1]) // 2 :][: kept[0], : kept[1]].astype(np.float32)
    above, below, down = taps(old_height, height, sampling, kept[0])
    left, right, across = taps(old_width, width, sampling, kept[1])
    # Rows of interleaved channels keep NumPy's inner loops long, where a last axis of 3 would not.
    flat = pixels[:, left[0] : right[-1] + 1].reshape(old_height, -1)
    left, right = left - left[0], right - left[0]
    lanes = np.arange(channels)
    left, right = ((each[:, None] * channels + lanes).ravel() for each in (left, right))
    across = across.repeat(channels)
    top, bottom = (_blend(rows.take(left, 1), rows.take(right, 1), across) for rows in (flat[above], flat[below]))
    return _blend(top, bottom, down[:, None]).reshape(*kept, channels)


def _blend(first: np.ndarray, second: np.ndarray, weight: np.ndarray) -> np.ndarray:
    result = np.subtract(second, first, dtype=np.float32)
    result *= weight
    result += first
    return result
