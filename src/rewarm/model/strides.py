"""Explain an input size that a net of several scales cannot take."""

from collections.abc import Iterable

from rewarm.model.record import Shape

PROBE_SIDE = 1920  # a multiple of every usual stride


def size_remedy(size: Shape, probed: Iterable[Shape]) -> str:
    """`probed` are the shapes of a net's values for an input of `PROBE_SIDE`. Return "" if `size` is not to blame."""
    heights = [shape[2] for shape in probed if len(shape) == 4 and shape[2] > 1 and not PROBE_SIDE % shape[2]]
    stride = PROBE_SIDE // min(heights, default=PROBE_SIDE)
    side = next((each for each in size if each % stride), 0)
    near = [str(each) for each in (side // stride * stride, (side // stride + 1) * stride) if each]
    return f"This net's width and height must be multiples of {stride}, such as {' or '.join(near)}." if side else ""
