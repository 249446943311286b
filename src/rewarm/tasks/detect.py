"""Find the objects in an image."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from rewarm.data.preprocess import fitted, image_frame, normalised
from rewarm.errors import ModelError
from rewarm.files.images import DecodedImage, ImageLike, open_image
from rewarm.model.boxes import Detections, nms
from rewarm.model.model import ModelData
from rewarm.model.ops.ssd import SSDDetectionOutput
from rewarm.model.record import Shape
from rewarm.model.tasks.base import ListedDetections
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.yolo_decoding import decode
from rewarm.tasks.images import image_input
from rewarm.tasks.predictor import Predictor

_FITS = ("stretch", "letterbox")


@dataclass(frozen=True)
class Detection:
    """`box` is (x0, y0, x1, y1) in the image's pixels. `label` is the class's name, or its `index` as text."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    index: int


class Detector:
    """The stages of detection, apart, so that a stream can overlap and time them."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
    ) -> None:
        model = predictor.model
        if not isinstance(model.task, YoloDetections | ListedDetections):
            raise ModelError(f"{model.origin.name} is not a detector. Use classify, upscale or predict.")
        if not (0 <= threshold <= 1 and 0 <= nms <= 1):
            raise ModelError(f"threshold={threshold} and nms={nms} must lie between 0 and 1. For 25 % give 0.25.")
        if resize not in (None, *_FITS):
            raise ModelError(f"resize is {resize!r}. Give {' or '.join(_FITS)}.")
        if isinstance(model.task, YoloDetections) and len(model.labels) not in (0, model.task.classes):
            raise ModelError(
                f"There are {len(model.labels)} labels for the {model.task.classes} classes of {model.origin.name}. "
                "Give the names file that it was trained with, one name a line."
            )
        self.predictor, self.task, self.labels = predictor, model.task, _labels_by_number(model)
        self.threshold, self.nms, self.clip = threshold, nms, clip
        self.how = replace(model.picture, fit=cast(Any, resize or model.picture.fit.replace("crop", "stretch")))
        self.input_name, shape = image_input(model)
        self.shape = (1, *shape[1:])
        task = model.task
        self.outputs = [each.output for each in task.heads] if isinstance(task, YoloDetections) else [task.output]

    def expect(self, images: int) -> None:
        self.predictor.expect(images, {self.input_name: self.shape}, self.outputs)

    def prepare(self, image: DecodedImage) -> np.ndarray:
        return normalised(fitted(image.plain(self.shape[1]), self.shape[2:], self.how), self.how)

    def run(self, prepared: np.ndarray) -> dict[str, np.ndarray]:
        return self.predictor.predict({self.input_name: prepared}, self.outputs, finite=True)

    def boxes(self, outputs: Mapping[str, np.ndarray], image: Shape) -> list[Detection]:
        """`image` starts with the image's height and width."""
        if isinstance(self.task, YoloDetections):
            found, power = decode(self.task, outputs, self.shape, self.threshold), self.task.distance_power
        else:
            found, power = _listed(outputs[self.task.output], self.threshold), None
        if self.how.fit == "letterbox":
            found = found.within(image_frame(image, self.shape[2:], self.how))
        # As in Darknet and OpenCV, 0 turns suppression off.
        found = found.take(nms(found, self.nms or 1.0, power))
        if self.clip:
            found = found._replace(boxes=found.boxes.clip(0, 1))
            found = found.take(np.flatnonzero((found.boxes[:, 2:] > found.boxes[:, :2]).all(1)))
        boxes = found.boxes * (image[1], image[0], image[1], image[0])
        rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True)
        return [Detection(self.label(index), score, tuple(box), index) for index, score, box in rows]

    def label(self, index: int) -> str:
        return self.labels[index] if index < len(self.labels) else str(index)


def _labels_by_number(model: ModelData) -> tuple[str, ...]:
    """An SSD's classes include the background, which names files often leave out."""
    for op in (node.op for node in model.graph.nodes):
        if isinstance(op, SSDDetectionOutput) and op.background >= 0 and len(model.labels) == op.classes - 1:
            return (*model.labels[: op.background], "background", *model.labels[op.background :])
    return model.labels


def _listed(output: np.ndarray, threshold: float) -> Detections:
    rows = output.reshape(-1, 7)
    rows = rows[(rows[:, 1] >= 0) & (rows[:, 2] > threshold)]
    return Detections(rows[:, 3:].astype(np.float64), rows[:, 2], rows[:, 1].astype(np.intp))


def detect(
    predictor: Predictor,
    image: ImageLike,
    threshold: float = 0.25,
    nms: float = 0.45,
    resize: str | None = None,
    clip: bool = True,
) -> list[Detection]:
    detector, decoded = Detector(predictor, threshold, nms, resize, clip), open_image(image)
    return detector.boxes(detector.run(detector.prepare(decoded)), decoded.pixels.shape)
