"""Limits on what a file may ask for, set well above what real models need."""

import math
from collections.abc import Sequence

from rewarm.errors import FormatError

NESTING = 100
LAYERS = 20_000
ITEMS = 250_000  # lines, fields or objects in one file; each takes microseconds to read
AXES = 32
TENSOR_ELEMENTS = 2**31 - 1
DEFINITION_BYTES = 16 * 2**20
DECOMPRESSED_BYTES = 4 * 2**30
COMPRESSION_RATIO = 200
IMAGE_PIXELS = 178_956_970  # where Pillow stops too


def require_within(found: int, limit: int, what: str) -> None:
    """Refuse `found` when it is past `limit`. `what` names the place and the quantity."""
    if found > limit:
        raise FormatError(
            f"{what} is {found:,}, past the limit of {limit:,}. "
            "No real model needs this much: check the file for damage or a mistyped number."
        )


def checked_size(shape: Sequence[int], what: str) -> int:
    """Return the number of elements, having checked that such an array may be allocated."""
    if len(shape) <= AXES and min(shape, default=1) > 0 and (count := math.prod(shape)) <= TENSOR_ELEMENTS:
        return count
    require_within(len(shape), AXES, f"{what}: the number of axes")
    if any(size < 0 for size in shape):
        raise FormatError(f"{what}: the shape {tuple(shape)} has a negative size. Check the file for damage.")
    require_within(math.prod(max(size, 1) for size in shape), TENSOR_ELEMENTS, f"{what}: the element count")
    return math.prod(shape)
