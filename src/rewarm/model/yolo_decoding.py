"""From YOLO's outputs to boxes, on the host."""

from collections.abc import Mapping

import numpy as np

from rewarm.model.boxes import Detections
from rewarm.model.record import Shape
from rewarm.model.tasks.yolo import YoloDetections, YoloOutput


def yolo_rows(head: YoloOutput, output: np.ndarray, size: Shape) -> np.ndarray:
    """Return N x entries x (x, y, w, h, objectness, *class scores), by row, column and anchor.

    x and y are the centre, all four are shares of the input, and `size` ends in the input's H and W.
    """
    count, _, height, width = output.shape
    rows = output.reshape(count, len(head.anchors), -1, height, width).transpose(0, 3, 4, 1, 2).copy()
    rows[..., 0] = (rows[..., 0] + np.arange(width, dtype=np.float32)[:, None]) / width
    rows[..., 1] = (rows[..., 1] + np.arange(height, dtype=np.float32)[:, None, None]) / height
    growth = head.growth(rows[..., 2:4])
    rows[..., 2:4] = (
        growth * np.array(head.anchors, np.float32) / np.array(head.anchor_basis(output.shape, size), np.float32)
    )
    rows[..., 5:] *= rows[..., 4:5]
    return rows.reshape(count, -1, rows.shape[-1])


def decode(task: YoloDetections, outputs: Mapping[str, np.ndarray], size: Shape, threshold: float) -> Detections:
    """Return what scores above `threshold` in one sample's outputs. `size` ends in the input's H and W."""
    parts = [_decode_head(head, outputs[head.output], size, threshold) for head in task.heads]
    return Detections(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _decode_head(head: YoloOutput, output: np.ndarray, size: Shape, threshold: float) -> Detections:
    height, width = output.shape[-2:]
    grid = output.reshape(len(head.anchors), -1, height, width)
    # A score cannot exceed its objectness, so that one plane rules nearly every entry out.
    anchor, row, column = (grid[:, 4] > threshold).nonzero()
    entries = grid[anchor, :, row, column]
    scores = entries[:, 5:] * entries[:, 4:5]
    growth = head.growth(entries[:, 2:4])
    halves = growth * (np.array(head.anchors) / head.anchor_basis(output.shape, size) / 2)[anchor]
    centres = (entries[:, :2] + np.stack([column, row], 1)) / (width, height)
    entry, classes = (scores > threshold).nonzero()
    return Detections(np.concatenate([centres - halves, centres + halves], 1)[entry], scores[entry, classes], classes)
