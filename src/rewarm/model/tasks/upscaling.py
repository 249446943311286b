"""Networks that turn an image into a cleaner or larger one."""

import math
import re
from dataclasses import dataclass

import numpy as np

from rewarm.errors import RewarmError
from rewarm.model.graph import Graph
from rewarm.model.recipe import Scoring
from rewarm.model.record import Shape, record
from rewarm.model.tasks.base import Task

LUMA = (0.299, 0.587, 0.114)
_PROBE = 64  # a multiple of the total stride of any such network


@record("upscaling")
class Upscaling(Task):
    """`tiles` are the input sides that the model asks for, if it does.

    With `standardise` each tile is given zero mean and unit deviation. `enlarge` is the factor by which a
    network that keeps the size expects its input to have been enlarged; 0 means that nothing says.
    With a `fitted_tile`, tiles are laid as ncnn's programs lay them: each covers that many pixels, margins apart, and
    those at the right and the bottom are only as large as they must be.
    """

    tiles: Shape = ()
    standardise: bool = False
    enlarge: int = 0
    fitted_tile: int = 0


@record("image_translation")
class ImageTranslation(Task):
    """The whole image goes in, and the output is an image in the input's range and channel order."""


@record("picture_fidelity")
class ImageFidelity(Scoring):
    """The mean of each output over the batches, and "psnr" in decibels from the one named "mse"."""


@dataclass(frozen=True)
class UpscaleGeometry:
    """A square of side n gives one of side `scale` * n - 2 * `border`, perhaps flattened."""

    channels: int
    scale: int
    border: int

    def side(self, tile: int) -> int:
        return self.scale * tile - 2 * self.border

    @property
    def margin(self) -> int:
        """The border in the input's pixels."""
        return math.ceil(self.border / self.scale)


def output_side(graph: Graph, tile: int) -> int | None:
    """Return the side of the square that a tile gives, or None if it gives none."""
    [(name, shape)] = graph.inputs.items()
    try:
        found = graph.shapes({name: (1, shape[1], tile, tile)})[graph.value(graph.outputs[0])]
    except RewarmError:
        return None
    side = math.isqrt(math.prod(found) // shape[1])
    return side if found in ((1, shape[1], side, side), (1, shape[1] * side**2), (shape[1] * side**2,)) else None


def geometry_of(graph: Graph) -> UpscaleGeometry | None:
    """Work out scale and border from the shapes alone. None if the graph does not map images to images."""
    shapes = list(graph.inputs.values())
    if len(shapes) != 1 or not graph.outputs or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
        return None
    _, channels, tile, _ = shapes[0]
    small, large = output_side(graph, tile), output_side(graph, tile + _PROBE)
    if not small or not large or large <= small or (large - small) % _PROBE:
        return None
    scale = (large - small) // _PROBE
    lost = scale * tile - small
    return UpscaleGeometry(channels, scale, lost // 2) if lost >= 0 and lost % 2 == 0 else None


def stated_enlargement(task: Task | None, name: str) -> int:
    """A network that keeps the size may have learnt to sharpen enlarged images. Often only its file's name tells."""
    named = re.search(r"scale([2-8])\.0x", name)
    return (task.enlarge if isinstance(task, Upscaling) else 0) or (int(named[1]) if named else 1)


def accepted_sides(graph: Graph, geometry: UpscaleGeometry) -> range:
    """The input sides that give a whole output: from the smallest on, in steps of the network's total stride."""
    first = 2 * geometry.border // geometry.scale + 1

    def fits(side: int) -> bool:
        return side >= first and output_side(graph, side) == geometry.side(side)

    declared = next(iter(graph.inputs.values()))[2]
    step = next(step for step in range(1, _PROBE + 1) if fits(declared + step))
    return range(next(filter(fits, range(declared % step, declared + 1, step))), 2**31, step)


def next_side(sides: range, wanted: int) -> int:
    return sides[max(math.ceil((wanted - sides.start) / sides.step), 0)]


def standardised(batch: np.ndarray) -> np.ndarray:
    deviation = batch.std((1, 2, 3), ddof=1, keepdims=True)
    return (batch - batch.mean((1, 2, 3), keepdims=True)) / np.where(deviation > 0, deviation, np.float32(1))
