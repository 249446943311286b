"""What Darknet's commands need of a detector beyond its published methods."""

from dataclasses import replace

import numpy as np

from rewarm.api.model import Model
from rewarm.api.net import Net
from rewarm.errors import ModelError
from rewarm.files.images import ImageLike
from rewarm.model.boxes import Detections, corners, nms
from rewarm.model.tasks.base import Task
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import yolo_rows
from rewarm.tasks.images import input_from


def task_of(model: Model) -> Task | None:
    return model._data.task


def proposals(net: Net, image: ImageLike, threshold: float, overlap: float) -> np.ndarray:
    """Return the boxes of any class whose objectness is above `threshold`, after NMS, in normalised coordinates."""
    model = net._predictor.model
    if not isinstance(model.task, YoloDetections):
        raise ModelError(f"{model.origin.name} is not a YOLO detector. Use `classifier valid`.")
    [planes] = input_from(replace(model, picture=replace(model.picture, fit="stretch")), image).values()
    outputs = net.predict(planes)
    rows = np.concatenate([yolo_rows(head, outputs[head.output], planes.shape)[0] for head in model.task.heads])
    rows = rows[rows[:, 4] > threshold]
    found = Detections(corners(rows.astype(np.float64)), rows[:, 4], np.zeros(len(rows)))
    return found.boxes[nms(found, overlap)]
