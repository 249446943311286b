"""What `Model.on` returns."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from rewarm.api.arguments import as_inputs, require_names, require_numbers, require_whole
from rewarm.engines.device import Placement
from rewarm.tasks.predictor import Predictor

if TYPE_CHECKING:
    from rewarm.files.images import ImageLike
    from rewarm.tasks.classify import ClassScore
    from rewarm.tasks.detect import Detection

Shapes = Sequence[int] | Mapping[str, Sequence[int]]


class Net:
    """A model on a device. It keeps that device whichever thread calls it.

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

    def classify(self, image: "ImageLike", top: int = 5) -> "list[ClassScore]":
        """Return the likeliest classes, best first, each with its `label`, `score` and `index`."""
        from rewarm.tasks.classify import classify

        require_numbers(top=top)
        require_whole(top=top)
        return classify(self._predictor, image, top)

    def detect(
        self,
        image: "ImageLike",
        threshold: float = 0.25,
        nms: float = 0.45,
        resize: str | None = None,
        clip: bool = True,
    ) -> "list[Detection]":
        """Return the objects found, best first, each with its `label`, `score` and `box` (x0, y0, x1, y1)."""
        from rewarm.tasks.detect import detect

        require_numbers(threshold=threshold, nms=nms)
        return detect(self._predictor, image, threshold, nms, resize, clip)

    def upscale(self, image: "ImageLike", tile: int | None = None, tta: int = 1) -> np.ndarray:
        """Return the denoised or enlarged image, as an H x W [x C] integer array."""
        from rewarm.tasks.upscale import upscale

        return upscale(self._predictor, image, tile, tta)
