"""YOLO's boxes, decoded inside the graph."""

from collections.abc import Mapping

import numpy as np

from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.tasks.yolo import LARGEST_EXPONENT, YoloDetections, YoloOutput


def decode(task: YoloDetections, outputs: Mapping[str, Tensor], image: Tensor) -> tuple[Tensor, Tensor]:
    """Return boxes (N, n, 4) as (x0, y0, x1, y1) in normalised coordinates, and scores (N, n, classes).

    They are ordered by head, row, column and anchor.
    """
    parts = [_decode_head(head, outputs[head.output], task.classes, image) for head in task.heads]
    boxes, scores = (image.net.concat(each, 1) for each in zip(*parts, strict=True))
    return boxes, scores


def _decode_head(head: YoloOutput, output: Tensor, classes: int, image: Tensor) -> tuple[Tensor, Tensor]:
    net = output.net
    entries = output.permute(0, 2, 3, 1).reshape(0, 0, 0, len(head.anchors), 5 + classes)
    offsets, sizes, objectness, scores = net.node(
        "Split", [entries, net.vector([2, 2, 1, classes])], ["float32"] * 4, axis=4
    )
    rows, columns = net.range(output.size(2)).reshape(-1, 1, 1, 1), net.range(output.size(3)).reshape(-1, 1, 1)
    centres = (offsets + columns * np.array([1, 0]) + rows * np.array([0, 1])) / _width_and_height(output)
    growth = sizes * sizes * 4 if head.sizes == "squared" else sizes.at_most(LARGEST_EXPONENT).then("Exp")
    halves = growth * (np.array(head.anchors) / 2) / _width_and_height(output if head.unit == "cells" else image)
    boxes = net.concat([centres - halves, centres + halves], 4)
    return boxes.reshape(0, -1, 4), (scores * objectness).reshape(0, -1, classes)


def _width_and_height(x: Tensor) -> Tensor:
    return x.then("Shape").then("Gather", x.net.vector([3, 2])).cast()
