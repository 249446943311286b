"""From YOLO's outputs to boxes, on the host."""

from collections.abc import Mapping

import numpy as np

from rewarm.model.boxes import Detections, corners
from rewarm.model.record import Shape
from rewarm.model.tasks.yolo import YoloDetections, YoloOutput


def yolo_rows(head: YoloOutput, output: np.ndarray, size: Shape) -> np.ndarray:
    """Return N x entries x (x, y, w, h, objectness, *class scores), by row, column and anchor.

    x and y are the centre, all four are normalised to the input, and `size` ends in the input's H and W.
    """
    return np.stack([sample_rows(head, each, size, None) for each in output])


def decode(task: YoloDetections, outputs: Mapping[str, np.ndarray], size: Shape, threshold: float) -> Detections:
    """Return what scores above `threshold` in one sample's outputs. `size` ends in the input's H and W."""
    rows = np.concatenate([sample_rows(head, outputs[head.output], size, threshold) for head in task.heads])
    entry, classes = (rows[:, 5:] > threshold).nonzero()
    return Detections(corners(rows[entry, :4].astype(np.float64)), rows[entry, 5 + classes], classes)


def sample_rows(head: YoloOutput, output: np.ndarray, size: Shape, threshold: float | None) -> np.ndarray:
    height, width = output.shape[-2:]
    grid = output.reshape(len(head.anchors), -1, height, width).transpose(2, 3, 0, 1)
    # A score cannot exceed its objectness, so that one plane rules nearly every entry out.
    row, column, anchor = (np.ones(grid.shape[:3]) if threshold is None else grid[..., 4] > threshold).nonzero()
    rows = grid[row, column, anchor]
    rows[:, :2] = (rows[:, :2] + np.stack([column, row], 1)) / (width, height)
    rows[:, 2:4] = head.growth(rows[:, 2:4]) * (np.array(head.anchors) / head.anchor_basis(output.shape, size))[anchor]
    rows[:, 5:] *= rows[:, 4:5]
    return rows
