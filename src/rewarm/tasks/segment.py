"""From a net's scores for each pixel to a mask."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from rewarm.errors import ModelError
from rewarm.files.resampling import resize
from rewarm.model.record import Shape

_CLASSES = 256


def mask_of(outputs: Mapping[str, np.ndarray], size: Shape = ()) -> Image.Image:
    """Return the last map among the outputs as an image of `size` (H, W), whose values are class numbers.

    One channel holds class numbers already, or else probabilities or logits, which become grey levels.
    """
    maps = [each[0] for each in outputs.values() if each.ndim == 4 and min(each.shape[2:]) > 1]
    if not maps or len(maps[-1]) > _CLASSES:
        raise ModelError(
            f"A mask needs an N x C x H x W output of up to {_CLASSES} classes. "
            "Name one with --outputs, or write an .npz."
        )
    scores = maps[-1]
    height, width = size or scores.shape[1:]
    if len(scores) > 1:
        mask = Image.fromarray(resize(scores.transpose(1, 2, 0), height, width).argmax(2).astype(np.uint8))
    elif (scores == np.rint(scores)).all() and 0 <= scores.min() <= scores.max() < _CLASSES:
        mask = Image.fromarray(scores[0].astype(np.uint8)).resize((width, height), Image.Resampling.NEAREST)
    else:
        shares = scores if 0 <= scores.min() <= scores.max() <= 1 else (1 + np.tanh(scores / 2)) / 2
        return Image.fromarray(np.rint(255 * resize(shares[0, ..., None], height, width)[..., 0]).astype(np.uint8))
    mask.putpalette(_palette())
    return mask


def _palette() -> bytes:
    """VOC's: the bits of a class number are dealt to red, green and blue, from the highest down."""
    numbers = np.arange(_CLASSES)[:, None]
    return (
        np.sum([(numbers >> (3 * turn + np.arange(3)) & 1) << (7 - turn) for turn in range(3)], 0)
        .astype(np.uint8)
        .tobytes()
    )
