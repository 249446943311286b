"""OpenCV 4's `Model`, `ClassificationModel` and `DetectionModel`: a net with its pre- and post-processing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rewarm.compat.opencv.blobs import Preparation
from rewarm.compat.opencv.errors import methods_raise_cv2_errors
from rewarm.compat.opencv.net import Indices, Net
from rewarm.compat.opencv.readers import Source, readNet
from rewarm.errors import ModelError
from rewarm.model.boxes import Detections, nms


@methods_raise_cv2_errors
class Model:
    """Takes a `Net`, or the two files as `readNet` does."""

    def __init__(self, model: Net | Source = "", config: Source = "", *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._outputs = self._net.getUnconnectedOutLayersNames()
        shape = next(iter(self._net._model.graph.inputs.values()), ())
        stated = len(shape) == 4 and self._net._model.origin.family != "torch7"
        self._preparation = Preparation((shape[3], shape[2]) if stated else (0, 0))

    def _prepare(self, **changes: Any) -> Self:
        self._preparation = replace(self._preparation, **changes)
        return self

    def setInputParams(
        self, scale: Any = 1.0, size: Sequence[int] = (0, 0), mean: Any = (), swapRB: bool = False, crop: bool = False
    ) -> None:
        self.setInputSize(size)._prepare(scale=scale, mean=mean, swap=swapRB, crop=crop)

    def setInputSize(self, size: Any = None, height: int | None = None, *, width: int | None = None) -> Self:
        """Take (width, height), as a pair or as two numbers."""
        pair = size if height is None else (size if width is None else width, height)
        return self._prepare(size=(int(pair[0]), int(pair[1])))

    def setInputScale(self, scale: Any) -> Self:
        return self._prepare(scale=scale)

    def setInputMean(self, mean: Any) -> Self:
        return self._prepare(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> Self:
        return self._prepare(swap=swapRB)

    def setInputCrop(self, crop: bool) -> Self:
        return self._prepare(crop=crop)

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._outputs = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: np.ndarray) -> tuple[np.ndarray, ...]:
        self._net.setInput(self._preparation.blob(frame))
        outputs: tuple[np.ndarray, ...] = self._net.forward(self._outputs)
        return outputs


@methods_raise_cv2_errors
class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._softmax = enable
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: np.ndarray) -> tuple[int, float]:
        """Return the best class and its score."""
        outputs = self.predict(frame)
        if len(outputs) != 1:
            raise ModelError(f"A classifier has one output, and this net has {len(outputs)}. Call setOutputNames.")
        scores = outputs[0].ravel()
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


@methods_raise_cv2_errors
class DetectionModel(Model):
    """For nets that end in SSD's DetectionOutput or in YOLO's heads."""

    _across_classes = False

    def __init__(self, model: Net | Source = "", config: Source = "", *, network: Net | None = None) -> None:
        super().__init__(model, config, network=network)
        self._net._suppresses = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: np.ndarray, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Return class numbers, scores, and boxes as (left, top, width, height); three empty tuples if none."""
        kind = self._net.getLayer(self._net.getLayerNames()[-1]).type
        if kind not in ("Region", "DetectionOutput"):
            raise ModelError(f"This net ends in a {kind} layer, so it is no SSD or YOLO. Use predict or forward.")
        outputs = self.predict(frame)
        size, threshold = np.array(frame.shape[1::-1]), np.float32(confThreshold)
        found = _best_classes(outputs, size, threshold) if kind == "Region" else _listed(outputs, size, threshold)
        corner = found.boxes[:, :2].clip(0, size - 1)
        found = found._replace(
            boxes=np.column_stack([corner, np.maximum(np.minimum(found.boxes[:, 2:], size - corner), 1)])
        )
        if kind == "Region" and nmsThreshold:
            found = self._suppressed(found.take(found.scores > threshold), nmsThreshold)
        if not len(found.scores):
            return (), (), ()
        return (
            Indices.shaped(found.classes.astype(np.int32)),
            Indices.shaped(found.scores),
            found.boxes.astype(np.int32),
        )

    def _suppressed(self, found: Detections, overlap: float) -> Detections:
        groups = np.zeros_like(found.classes) if self._across_classes else found.classes
        corners = np.column_stack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]]).astype(np.float64)
        kept = nms(Detections(corners, found.scores, groups), overlap)
        return found.take(kept[np.argsort(groups[kept], kind="stable")])


def _whole(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values).clip(-(2**30), 2**30).astype(np.int64)


def _best_classes(outputs: Sequence[np.ndarray], size: np.ndarray, threshold: np.float32) -> Detections:
    """Each of YOLO's rows gives one box at most. Pixels are rounded towards zero at every step, as in OpenCV."""
    rows = np.concatenate([each[each[:, 4] >= threshold] for each in outputs])
    rows = rows[rows[:, 5:].max(1) >= threshold]
    centres, sides = (_whole(rows[:, at : at + 2] * size.astype(np.float32)) for at in (0, 2))
    return Detections(np.column_stack([centres - sides // 2, sides]), rows[:, 5:].max(1), rows[:, 5:].argmax(1))


def _listed(outputs: Sequence[np.ndarray], size: np.ndarray, threshold: np.float32) -> Detections:
    """Corners are taken for pixels, unless that leaves a side of two or less."""
    rows = np.concatenate([each.reshape(-1, 7) for each in outputs])
    rows = rows[rows[:, 2] >= threshold]
    corners = _whole(rows[:, 3:])
    in_shares = (corners[:, 2:] - corners[:, :2] <= 1).any(1, keepdims=True)
    corners = np.where(in_shares, _whole(rows[:, 3:] * np.tile(size, 2).astype(np.float32)), corners)
    return Detections(
        np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2] + 1]), rows[:, 2], _whole(rows[:, 1])
    )
