"""Every entry of a grid detector's head as a row, whatever it scores."""

import numpy as np

from rewarm.model.record import Shape
from rewarm.model.tasks.grid import GridHead


def grid_rows(head: GridHead, output: np.ndarray, size: Shape) -> np.ndarray:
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
