"""Detectors that predict a box for each anchor in each cell of a grid."""

from typing import Literal

import numpy as np

from rewarm.model.recipe import Scoring
from rewarm.model.record import Shape, record
from rewarm.model.tasks.base import ListedDetections, Task

LARGEST_EXPONENT = 30


@record("grid_head")
class YoloOutput:
    """`output` is N x (anchors * (5 + classes)) x H x W: x, y, w, h, objectness and classes for each anchor.

    Centre = (cell + output) / grid. Size = exp(t) * anchor, or (2t) ** 2 * anchor if `sizes` is "squared".
    Anchors are (width, height), in input pixels or in cells. A class scores objectness * its output.
    """

    output: str
    anchors: tuple[tuple[float, float], ...]
    unit: Literal["pixels", "cells"] = "pixels"
    sizes: Literal["exponential", "squared"] = "exponential"

    def growth(self, sizes: np.ndarray) -> np.ndarray:
        """Turn the outputs for w and h into multiples of the anchor."""
        return 4 * sizes * sizes if self.sizes == "squared" else np.exp(np.minimum(sizes, LARGEST_EXPONENT))

    def anchor_basis(self, grid: Shape, image: Shape) -> tuple[int, int]:
        """Return the (width, height) that turns anchors into normalised coordinates. Shapes end in H, W."""
        basis = grid if self.unit == "cells" else image
        return basis[-1], basis[-2]


@record("grid_detections")
class YoloDetections(Task):
    """NMS is greedy, per class, over all heads, on IoU - (d ** 2 / c ** 2) ** `distance_power`.

    d is the distance of the centres and c the diagonal of the enclosing box. Without a power, IoU alone counts.
    """

    heads: tuple[YoloOutput, ...]
    classes: int
    distance_power: float | None = None


@record("average_precision")
class AveragePrecision(Scoring):
    """COCO's average precision of the boxes that score above `threshold`, after NMS at `nms`.

    It is given at the IoU threshold `overlap`, by class and as a mean, and as a mean over 0.5 to 0.95 too, over
    `points` of recall (0: the area under the curve). Precision, recall and counts are of what scores above
    `confidence`. Darknet's `rule` matches as VOC does, neither clips nor caps boxes, and averages over all classes.
    "voc" changes the matching alone.
    """

    task: YoloDetections | ListedDetections
    threshold: float = 0.005
    nms: float = 0.45
    overlap: float = 0.5
    confidence: float = 0.25
    points: int = 101
    rule: Literal["coco", "darknet", "voc"] = "coco"
