"""An input size that the user chose, and why a net of several scales may not take it."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from rewarm.errors import ModelError
from rewarm.model.graph import Graph
from rewarm.model.record import Shape

PROBE_SIDE = 1920  # a multiple of every usual stride


def as_size(size: Any) -> Shape | None:
    """Return (height, width), from that, from one side, or from text such as "608" or "640x384", width first."""
    if size is None:
        return None
    if isinstance(size, str) and re.fullmatch(r"[0-9]{1,9}([xX][0-9]{1,9})?", size):
        sides = [int(each) for each in reversed(size.lower().split("x"))]
    else:
        sides = list(size) if isinstance(size, tuple | list) else [size]
    if len(sides) not in (1, 2) or not all(isinstance(each, Integral) and int(each) > 0 for each in sides):
        raise ModelError(f"size is {size!r:.60}. Give pixels, as in 608 or 640x384, or in Python (height, width).")
    return int(sides[0]), int(sides[-1])


def size_remedy(size: Shape, probed: Iterable[Shape]) -> str:
    """`probed` are the shapes of a net's values for an input of `PROBE_SIDE`. Return "" if `size` is not to blame."""
    heights = [shape[2] for shape in probed if len(shape) == 4 and shape[2] > 1 and not PROBE_SIDE % shape[2]]
    stride = PROBE_SIDE // min(heights, default=PROBE_SIDE)
    side = next((each for each in size if each % stride), 0)
    near = [str(each) for each in (side // stride * stride, (side // stride + 1) * stride) if each]
    return f"This net's width and height must be multiples of {stride}, such as {' or '.join(near)}." if side else ""


def require_fitting(graph: Graph, inputs: Mapping[str, Shape], size: Shape) -> None:
    """`inputs` are the graph's, with the (height, width) `size` in those that are images."""
    try:
        graph.shapes(inputs)
    except ModelError as misfit:
        remedy, sides = "", (PROBE_SIDE, PROBE_SIDE)
        with contextlib.suppress(ModelError):
            probe = {name: (*shape[:2], *sides) if shape[2:] == size else shape for name, shape in inputs.items()}
            remedy = size_remedy(size, graph.shapes(probe).values())
        raise ModelError(f"An input {size[1]} wide and {size[0]} high does not fit. {remedy or misfit}") from None
