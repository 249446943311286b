"""What `Model.on` returns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from rewarm.api.arguments import as_inputs, require_names, require_numbers, require_text, require_whole
from rewarm.engines.device import Placement
from rewarm.errors import ModelError, RewarmError
from rewarm.files.paths import PathLike
from rewarm.model.input_size import as_size
from rewarm.tasks.predictor import Predictor

if TYPE_CHECKING:
    from rewarm.files.images import ImageLike
    from rewarm.tasks.classify import ClassScore
    from rewarm.tasks.detect import Detector
    from rewarm.tasks.detection_results import DetectionResult
    from rewarm.tasks.frames import DetectionStream

Shapes = Sequence[int] | Mapping[str, Sequence[int]]


class Net:
    """A model on a device. It keeps that device whichever thread calls it, and threads take turns at it.

    An `image` is a path, encoded bytes, a Pillow image, or an H x W [x C] array in RGB order.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory."""
        self._predictor.close()

    @property
    def placement(self) -> Placement:
        """The `device` and `engine` that really run, and the `reason`."""
        return self._predictor.placement

    def warm_up(self, shapes: Shapes | Sequence[Shapes] | None = None) -> None:
        """Compile now, so that later calls are fast from the first.

        `shapes` is an input's shape, a dict of shapes by input, or a list of either. By default it is the model's own.
        """
        from rewarm.tasks.warm_up import warm_up

        warm_up(self._predictor, shapes)

    def predict(
        self, inputs: Mapping[str, ArrayLike] | ArrayLike, outputs: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return the named `outputs`, which may be inner layers too. Arrays are NCHW, of any size that fits."""
        if outputs is not None:
            require_names(outputs)
        return self._predictor.predict(as_inputs(inputs), outputs)

    def classify(self, image: "ImageLike", top: int = 5, *, output: str | None = None) -> "list[ClassScore]":
        """Return the likeliest classes, best first, each with its `label`, `score` and `index`.

        `output` chooses among the heads of a net that has several.
        """
        from rewarm.tasks.classify import classify

        require_numbers(top=top)
        require_whole(top=top)
        require_text(output=output)
        return classify(self._predictor, image, top, output)

    @overload
    def detect(  # type: ignore[overload-overlap]  # a str is a sequence too
        self,
        image: "ImageLike",
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
        *,
        classes: Iterable[int | str] | int | str | None = None,
        size: int | tuple[int, int] | str | None = None,
        tile: int | None = None,
        bgr: bool = False,
    ) -> "DetectionResult": ...

    @overload
    def detect(
        self,
        image: "Sequence[ImageLike]",
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
        *,
        classes: Iterable[int | str] | int | str | None = None,
        size: int | tuple[int, int] | str | None = None,
        tile: int | None = None,
        bgr: bool = False,
    ) -> "list[DetectionResult]": ...

    def detect(
        self,
        image: "ImageLike | Sequence[ImageLike]",
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
        *,
        classes: Iterable[int | str] | int | str | None = None,
        size: int | tuple[int, int] | str | None = None,
        tile: int | None = None,
        bgr: bool = False,
    ) -> Any:
        """Return a `DetectionResult`: the objects found, best first. A list of images gives a list of results.

        `classes` keeps only those names or numbers. `size` replaces the input's side, or its (height, width). With
        `tile`, a larger image is also searched in overlapping squares of so many pixels. `bgr` is for OpenCV's arrays.
        """
        detector = self._detector(threshold, nms, resize, clip, classes, size, tile)
        if isinstance(image, list | tuple) or (isinstance(image, np.ndarray) and image.ndim == 4):
            return detector.detect(list(image), bgr)
        return detector.detect([cast("ImageLike", image)], bgr)[0]

    def stream(
        self,
        source: PathLike | Iterable[Any],
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
        *,
        classes: Iterable[int | str] | int | str | None = None,
        size: int | tuple[int, int] | str | None = None,
        tile: int | None = None,
        bgr: bool = False,
        out: PathLike | None = None,
        on_error: Callable[[RewarmError], None] | None = None,
    ) -> "DetectionStream":
        """Yield a `DetectionResult` for each frame of a video, URL, "camera:N", folder, list or iterable of images.

        `out` is a video, an image or a folder to draw the boxes into. With `on_error`, one of several inputs that
        cannot be read is passed to it, and the others go on. The other arguments are those of `detect`.
        """
        from rewarm.tasks.frames import DetectionStream

        if not isinstance(out, str | os.PathLike | None):
            raise ModelError(f"out is {out!r:.60}. Give a path.")
        detector = self._detector(threshold, nms, resize, clip, classes, size, tile)
        return DetectionStream(detector, source, bgr, Path(out) if out else None, on_error)

    def _detector(
        self, threshold: float, nms: float, resize: str | None, clip: bool, classes: Any, size: Any, tile: int | None
    ) -> "Detector":
        from rewarm.tasks.detect import Detector

        require_numbers(threshold=threshold, nms=nms)
        require_whole(tile=tile)
        if classes is not None:
            classes = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        return Detector(self._predictor, threshold, nms, resize, clip, classes, as_size(size), tile)

    def upscale(
        self,
        image: "ImageLike",
        tile: int | None = None,
        tta: int = 1,
        *,
        scale: float | None = None,
        width: int | None = None,
        height: int | None = None,
    ) -> np.ndarray:
        """Return the denoised or enlarged image, as an H x W [x C] integer array.

        For any `scale`, `width` or `height`, the model runs until the size is covered, and the result is shrunk to it.
        """
        from rewarm.tasks.upscale import Size, upscale

        return upscale(self._predictor, image, tile, tta, Size(scale, width, height))
