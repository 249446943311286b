"""Find the objects in images."""

import difflib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from rewarm import limits
from rewarm.data.preprocess import fitted, image_frame, normalised
from rewarm.errors import ModelError
from rewarm.files.images import DecodedImage, ImageLike
from rewarm.model import input_size
from rewarm.model.boxes import Detections, nms
from rewarm.model.detections import DetectionTask, candidates, distance_power, labels_by_number
from rewarm.model.record import Shape
from rewarm.model.tasks.base import ListedDetections
from rewarm.model.tasks.regions import RegionDetections
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.tasks import detection_tiles
from rewarm.tasks.detection_results import Detection, DetectionResult, in_rgb
from rewarm.tasks.images import image_input
from rewarm.tasks.predictor import Predictor

_FITS = ("stretch", "letterbox")
_MAX_BATCH = 16
_BATCH_PIXELS = 2**21
_SMALLEST_TILE = 16
_COARSEST_STRIDE = 32


class Window(NamedTuple):
    """An input, with the (height, width) of the pixels that it was made from and their zoom across and down."""

    array: np.ndarray
    size: Shape
    zooms: np.ndarray


def _outputs_of(task: DetectionTask | RegionDetections) -> list[str]:
    if isinstance(task, RegionDetections):
        return [task.regions, task.scores, task.offsets]
    return [each.output for each in task.heads] if isinstance(task, YoloDetections) else [task.output]


class Detector:
    """The stages of detection, apart, so that a stream can overlap and time them. `size` is (height, width)."""

    def __init__(
        self,
        predictor: Predictor,
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
        classes: Sequence[int | str] | None = None,
        size: Shape | None = None,
        tile: int | None = None,
    ) -> None:
        model, task = predictor.model, predictor.model.task
        if not isinstance(task, YoloDetections | ListedDetections | RegionDetections):
            raise ModelError(f"{model.origin.name} is not a detector. Use classify, upscale or predict.")
        if not (0 <= threshold <= 1 and 0 <= nms <= 1):
            raise ModelError(f"threshold={threshold} and nms={nms} must lie between 0 and 1. For 25 % give 0.25.")
        if resize not in (None, *_FITS):
            raise ModelError(f"resize is {resize!r}. Give {' or '.join(_FITS)}.")
        if tile is not None and tile < _SMALLEST_TILE:
            raise ModelError(f"tile is {tile}. Give a tile's side in the image's pixels, such as 640.")
        if isinstance(task, YoloDetections) and len(model.labels) not in (0, task.classes):
            raise ModelError(
                f"There are {len(model.labels)} labels for the {task.classes} classes of {model.origin.name}. "
                "Give the names file that it was trained with, one name a line."
            )
        self.predictor, self.task, self.labels = predictor, task, labels_by_number(model)
        self.threshold, self.clip, self.tile = threshold, clip, tile
        self.nms = nms or 1.0  # as in Darknet and OpenCV, 0 turns it off
        self.wanted = None if classes is None else [number for each in classes for number in self.numbers_of(each)]
        if isinstance(task, RegionDetections) and resize == "letterbox":
            raise ModelError(f"{model.origin.name} takes each image in its own proportions. Leave resize out.")
        own_fit = model.picture.fit if model.picture.fit in _FITS else "stretch"
        self.how = replace(model.picture, fit=cast(Any, resize or own_fit))
        self.input_name, shape = image_input(model)
        self.shape = (1, shape[1], *(size or shape[2:]))
        self.outputs, self.zooms = _outputs_of(task), isinstance(task, RegionDetections) and not size
        if self.shape[2:] != shape[2:]:
            limits.checked_size(self.shape, f"size={self.shape[2:]}")
            input_size.require_fitting(model.graph, {**model.graph.inputs, self.input_name: self.shape}, self.shape[2:])

    def numbers_of(self, wanted: int | str) -> list[int]:
        name, count = self.predictor.model.origin.name, getattr(self.task, "classes", len(self.labels) or 2**24)
        if numbers := [at for at, label in enumerate(self.labels) if label == wanted]:
            return numbers
        if str(wanted).isdecimal() and int(wanted) < count:
            return [int(wanted)]
        if isinstance(wanted, str) and not wanted.isdecimal() and not self.labels:
            raise ModelError(f"{name} has no class names, so {wanted!r} is unknown. Give its labels, or class numbers.")
        near = difflib.get_close_matches(str(wanted), self.labels, 1)
        remedy = f"Did you mean {near[0]!r}?" if near else f"Give one of its labels, or a number below {count}."
        raise ModelError(f"{name} has no class {wanted!r}. {remedy}")

    def misfit(self, shape: Shape) -> ModelError | None:
        graph = self.predictor.model.graph
        try:
            graph.shapes({**graph.inputs, self.input_name: shape})
        except ModelError as error:
            return error
        return None

    def batch_size(self) -> int:
        """Some nets take one image at a time."""
        batch = min(max(_BATCH_PIXELS // (self.shape[2] * self.shape[3]), 1), _MAX_BATCH)
        return 1 if self.misfit((batch, *self.shape[1:])) else batch

    def expect(self, images: int) -> None:
        if not isinstance(self.task, RegionDetections):
            self.predictor.expect(images, {self.input_name: self.shape}, self.outputs)

    def prepare(self, image: DecodedImage) -> Iterator[Window]:
        """Yield an input for each window of the image. Tiles are made as they are needed."""
        pixels = image.plain(self.shape[1])
        for x0, y0, x1, y1 in detection_tiles.windows(pixels.shape, self.tile):
            size, zooms = self.size_for((y1 - y0, x1 - x0))
            yield Window(normalised(fitted(pixels[y0:y1, x0:x1], size, self.how), self.how), (y1 - y0, x1 - x0), zooms)

    def size_for(self, window: Shape) -> tuple[Shape, np.ndarray]:
        """A region detector takes each image in its own proportions."""
        size = self.shape[2:]
        if self.zooms and isinstance(self.task, RegionDetections):
            zoom = self.task.zoom(window)
            size = tuple(max(round(side * zoom), 1) for side in window)
            if not self.misfit((*self.shape[:2], *size)):
                return size, np.array([zoom, zoom])
            # PVANet joins maps of several strides.
            size = tuple(max(side // _COARSEST_STRIDE, 1) * _COARSEST_STRIDE for side in size)
        return size, np.divide(size, window)[::-1]

    def run(self, prepared: Iterable[Window], batch: int = 1) -> Iterator[tuple[Detections, float]]:
        """Yield each input's candidates, with its part of the network's time."""
        prepared = iter(prepared)
        while inputs := list(itertools.islice(prepared, batch)):
            if isinstance(self.task, RegionDetections):
                yield from (self.run_regions(self.task, each) for each in inputs)
                continue
            start = time.perf_counter()
            array = np.concatenate([each.array for each in inputs]) if inputs[1:] else inputs[0].array
            outputs = self.predictor.predict({self.input_name: array}, self.outputs, finite=True)
            seconds = (time.perf_counter() - start) / len(inputs)
            yield from (
                (candidates(self.task, outputs, at, self.shape, self.threshold), seconds) for at in range(len(inputs))
            )

    def run_regions(self, task: RegionDetections, window: Window) -> tuple[Detections, float]:
        start, info = time.perf_counter(), np.full(self.predictor.model.graph.inputs[task.info], window.zooms[0], "f")
        info.flat[:2] = window.array.shape[2:]
        outputs = self.predictor.predict({self.input_name: window.array, task.info: info}, self.outputs, finite=True)
        seconds = time.perf_counter() - start
        return task.decode(outputs, window.size, window.zooms, self.threshold), seconds

    def boxes(self, ran: Iterator[tuple[Detections, float]], image: Shape) -> DetectionResult:
        """Take one image's windows from `ran`. `image` starts with its height and width."""
        windows, parts, seconds = detection_tiles.windows(image, self.tile), [], 0.0
        for (x0, y0, x1, y1), (found, spent) in zip(windows, ran, strict=False):
            parts.append(self.kept(found, (y1 - y0, x1 - x0)))
            seconds += spent
        found = detection_tiles.merged(parts, windows, self.nms, distance_power(self.task)) if parts[1:] else parts[0]
        boxes = found.boxes * (image[1], image[0], image[1], image[0])
        rows = zip(found.classes.tolist(), found.scores.tolist(), boxes.tolist(), strict=True)
        result = DetectionResult(
            (Detection(self.label(at), score, tuple(box), at) for at, score, box in rows), *image[:2]
        )
        result.seconds = seconds
        return result

    def kept(self, found: Detections, window: Shape) -> Detections:
        if self.wanted is not None:
            found = found.take(np.flatnonzero(np.isin(found.classes, self.wanted)))
        if self.how.fit == "letterbox":
            found = found.within(image_frame(window, self.shape[2:], self.how))
        found = found.take(nms(found, self.nms, distance_power(self.task)))
        if not self.clip:
            return found
        found = found._replace(boxes=found.boxes.clip(0, 1))
        return found.take(np.flatnonzero((found.boxes[:, 2:] > found.boxes[:, :2]).all(1)))

    def label(self, index: int) -> str:
        return self.labels[index] if index < len(self.labels) else str(index)

    def detect(self, images: Sequence[ImageLike], bgr: bool = False) -> list[DetectionResult]:
        """Images are decoded as their batch comes up, so a long list takes no more memory than a short one."""
        shapes: list[Shape] = []

        def prepared() -> Iterator[Window]:
            for image in images:
                decoded = in_rgb(image, bgr)
                shapes.append(decoded.pixels.shape)
                yield from self.prepare(decoded)

        ran, results = self.run(prepared(), self.batch_size() if len(images) > 1 else 1), []
        for at, first in enumerate(ran):
            results.append(self.boxes(itertools.chain([first], ran), shapes[at]))
            results[-1]._remember(images[at], bgr)
        return results
