"""What detection returns."""

import csv
import io
import json
import os
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rewarm.errors import DataError
from rewarm.files.images import DecodedImage, ImageLike, open_image, save_image
from rewarm.files.outputs import require_replaceable
from rewarm.files.paths import PathLike

CSV_COLUMNS = ("input", "frame", "index", "label", "score", "x0", "y0", "x1", "y1")

_SHOWN_SIDE = 960


@dataclass(frozen=True)
class Detection:
    """`box` is (x0, y0, x1, y1) in the image's pixels. `index` is the class's number, and `label` its name or that."""

    label: str
    score: float
    box: tuple[float, float, float, float]
    index: int


class DetectionResult(list[Detection]):
    """The detections of one image, best first.

    `source` is the image's or video's path, or "". A video's results have the number of their `frame`, from 0, and
    its `time` in seconds. `seconds` is what the network took.
    """

    def __init__(self, detections: Iterable[Detection] = (), height: int = 0, width: int = 0) -> None:
        super().__init__(detections)
        self.height, self.width, self.source, self.seconds = height, width, "", 0.0
        self.frame: int | None = None
        self.time: float | None = None
        self._image: DecodedImage | weakref.ref[Any] | None = None
        self._bgr = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_image": None}

    @property
    def boxes(self) -> np.ndarray:
        """N x 4, as (x0, y0, x1, y1)."""
        return np.array([each.box for each in self], np.float32).reshape(-1, 4)

    @property
    def scores(self) -> np.ndarray:
        return np.array([each.score for each in self], np.float32)

    @property
    def classes(self) -> np.ndarray:
        return np.array([each.index for each in self], np.int64)

    def to_json(self) -> str:
        """Return one entry of `rewarm detect --json`."""
        place = {"input": self.source} | ({} if self.frame is None else {"frame": self.frame})
        return json.dumps(place | {"width": self.width, "height": self.height, "detections": list(map(vars, self))})

    def to_csv(self, header: bool = True) -> str:
        text = io.StringIO()
        rows = (
            (
                self.source,
                self.frame,
                each.index,
                each.label,
                f"{each.score:.5f}",
                *(f"{edge:.2f}" for edge in each.box),
            )
            for each in self
        )
        csv.writer(text, lineterminator="\n").writerows([*[CSV_COLUMNS] * header, *rows])
        return text.getvalue()

    def draw(self, image: ImageLike | None = None) -> np.ndarray:
        """Return the image with its boxes and labels, as H x W x 3 bytes. They are in BGR order if it came so.

        Results may be collected without end, so they keep no array or bytes alive: pass such an `image` again.
        """
        drawn = self._drawn(image)
        return np.array(drawn[..., ::-1] if self._bgr else drawn, order="C")

    def save(self, path: PathLike, image: ImageLike | None = None) -> None:
        """Write what `draw` gives to an image file."""
        require_replaceable(Path(path), Path(self.source) if self.source else None)
        save_image(Path(path), DecodedImage(self._drawn(image)))

    def _remember(self, image: ImageLike, bgr: bool) -> None:
        self._bgr = bgr and isinstance(image, np.ndarray)
        if isinstance(image, str | os.PathLike):
            self.source = os.fspath(image)
        elif not isinstance(image, bytes):
            self._image = weakref.ref(image)

    def _drawn(self, image: ImageLike | None) -> np.ndarray:
        from rewarm.tasks.annotation import Mark, annotated

        held = self._image() if isinstance(self._image, weakref.ref) else self._image
        found = next((each for each in (image, held, self.source or None) if each is not None), None)
        if found is None:
            raise DataError("These detections do not keep their image. Pass it: draw(image).")
        decoded = found if isinstance(found, DecodedImage) else in_rgb(found, self._bgr)
        # An image of another size, such as a preview, gets the boxes scaled to it.
        zoom = np.tile(np.divide(decoded.pixels.shape[1::-1], (self.width, self.height)), 2)
        return annotated(decoded.plain(), [Mark(each.box * zoom, each.index, each.label, each.score) for each in self])

    def _repr_png_(self) -> bytes | None:
        try:
            image, content = Image.fromarray(self._drawn(None)), io.BytesIO()
        except DataError:
            return None
        image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
        image.save(content, "png")
        return content.getvalue()

    def _repr_html_(self) -> str:
        from rewarm.report import notebook

        rows = [(each.label, f"{each.score:.3f}", *(f"{edge:.1f}" for edge in each.box)) for each in self]
        image = self._repr_png_()
        table = notebook.table(f"{len(self)} found", CSV_COLUMNS[3:], rows)
        return (notebook.png(image) if image else "") + table


def in_rgb(image: ImageLike, bgr: bool) -> DecodedImage:
    """Only arrays can be in BGR order."""
    decoded = open_image(image)
    if bgr and isinstance(image, np.ndarray) and decoded.pixels.shape[2] >= 3:
        return DecodedImage(np.ascontiguousarray(decoded.pixels[..., 2::-1]))
    return decoded
