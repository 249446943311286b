"""From any detector's outputs to boxes and names."""

from collections.abc import Mapping

import numpy as np

from rewarm.model.boxes import Detections
from rewarm.model.model import ModelData
from rewarm.model.ops.ssd import SSDDetectionOutput
from rewarm.model.record import Shape
from rewarm.model.tasks.base import ListedDetections
from rewarm.model.tasks.regions import RegionDetections
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import decode

DetectionTask = YoloDetections | ListedDetections


def candidates(
    task: DetectionTask, outputs: Mapping[str, np.ndarray], sample: int, size: Shape, threshold: float
) -> Detections:
    """Return what scores above `threshold` in one sample of a batch, before NMS. `size` ends in the input's H and W."""
    if isinstance(task, YoloDetections):
        return decode(task, {head.output: outputs[head.output][sample] for head in task.heads}, size, threshold)
    rows = outputs[task.output].reshape(-1, 7)
    rows = rows[(rows[:, 0] == sample) & (rows[:, 1] >= 0) & (rows[:, 2] > threshold)]
    return Detections(rows[:, 3:].astype(np.float64), rows[:, 2], rows[:, 1].astype(np.intp))


def distance_power(task: DetectionTask | RegionDetections) -> float | None:
    return task.distance_power if isinstance(task, YoloDetections) else None


def labels_by_number(model: ModelData) -> tuple[str, ...]:
    """The classes of SSD and R-CNN include the background, which names files often leave out."""
    if isinstance(model.task, RegionDetections) and len(model.labels) == model.task.classes - 1:
        return ("background", *model.labels)
    for op in (node.op for node in model.graph.nodes):
        if isinstance(op, SSDDetectionOutput) and op.background >= 0 and len(model.labels) == op.classes - 1:
            return (*model.labels[: op.background], "background", *model.labels[op.background :])
    return model.labels
