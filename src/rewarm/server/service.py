"""What the routes do, without HTTP. Everything here blocks, and runs on a worker thread."""

import contextlib
import io
import math
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from rewarm.api.model import Model
from rewarm.api.net import Net
from rewarm.api.upscaling import Upscaler
from rewarm.errors import DataError, ModelError, RewarmError
from rewarm.files.arrays import open_npz, read_npy
from rewarm.files.images import DAMAGE, FORMATS, open_image
from rewarm.model.detections import DetectionTask
from rewarm.model.tasks.base import Classification
from rewarm.model.tasks.regions import RegionDetections
from rewarm.model.tasks.upscaling import ImageTranslation, geometry_of
from rewarm.tasks.images import input_from
from rewarm.tasks.upscale import Size

_NPY, _NPZ = b"\x93NUMPY", b"PK\x03\x04"
_NUMBERS_FOR_A_PIXEL = 4  # what one layer may hold of an array's prediction, for each pixel that is allowed
_PROBE = np.zeros((16, 16, 3), np.uint8)


class TooLargeError(RewarmError):
    """A request asks for more than the service's limits allow."""


@dataclass(frozen=True)
class Header:
    """What an image's first bytes say of it. The size is as stored, before any turn."""

    kind: str
    width: int
    height: int
    frames: int


class Service:
    """`tasks` names the routes that the model can serve, its own first. Opening it warms it up.

    Every upload must pass `check` first.
    """

    def __init__(self, name: str, source: Model | Path, max_pixels: int, **where: Any) -> None:
        self.name, self.max_pixels = name, max_pixels
        self._data = source._frozen() if isinstance(source, Model) else None
        self.tasks = self._tasks()
        self._net: Net | None = None
        self.upscaler: Upscaler | None = None
        self.own_scale = 2.0
        with contextlib.ExitStack() as stack:
            if isinstance(source, Model):
                self._net = stack.enter_context(source.on(**where))
            if "upscale" in self.tasks:
                self.upscaler = stack.enter_context(Upscaler(source, **where))
            self._warm_up()
            self.close = stack.pop_all().close

    def _tasks(self) -> tuple[str, ...]:
        if self._data is None:
            return ("upscale", "api")
        if isinstance(self._data.task, DetectionTask | RegionDetections):
            return ("detect", "predict")
        if isinstance(self._data.task, ImageTranslation) or geometry_of(self._data.graph):
            return ("upscale", "predict")
        takes_images = [len(shape) == 4 for shape in self._data.graph.inputs.values()] == [True]
        return ("classify", "predict") if isinstance(self._data.task, Classification) and takes_images else ("predict",)

    def _warm_up(self) -> None:
        """One real call also shows any fault of the model or its labels before a client meets it."""
        if self.upscaler:
            self.upscaler.warm_up()
            noise = next(iter(self.upscaler.noise_levels), None)
            self.own_scale = len(self.upscaler.upscale(_PROBE, noise=noise)) / len(_PROBE)
            return
        self.net.warm_up()
        if self.tasks[0] != "predict":
            getattr(self.net, self.tasks[0])(_PROBE)

    @property
    def net(self) -> Net:
        assert self._net
        return self._net

    def description(self) -> dict[str, Any]:
        placements = self.upscaler.placements if self.upscaler else [self.net.placement]
        return {
            "name": self.name,
            "tasks": self.tasks,
            "placement": f"{placements[0].device} ({placements[0].engine})",
            "inputs": dict(self._data.graph.inputs) if self._data else {},
            "labels": self._data.labels if self._data else (),
            "scale": self.own_scale if self.upscaler else None,
            "noise_levels": self.upscaler.noise_levels if self.upscaler else (),
            "styles": self.upscaler.styles if self.upscaler else (),
            "max_pixels": self.max_pixels,
        }

    def check(self, content: bytes, takes_arrays: bool) -> None:
        """Refuse what a look at the header shows to be no image, or too large."""
        if not (takes_arrays and content.startswith((_NPY, _NPZ))):
            self._header(content)

    def detect(self, content: bytes, **options: Any) -> dict[str, Any]:
        pixels = open_image(content).pixels
        found = self.net.detect(pixels, **options)
        return {"width": pixels.shape[1], "height": pixels.shape[0], "detections": [vars(each) for each in found]}

    def classify(self, content: bytes, top: int) -> dict[str, Any]:
        return {"classes": [vars(each) for each in self.net.classify(content, top)]}

    def predict(self, content: bytes, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        assert self._data
        is_array = content.startswith((_NPY, _NPZ))
        inputs = self._arrays(content) if is_array else input_from(self._data, content)
        return self.net.predict(inputs, outputs or None)

    def upscale(self, content: bytes, kind: str | None, size: Size, **options: Any) -> tuple[bytes, str]:
        """Return the encoded result and its kind: PNG unless one is asked for, or an animation's own."""
        assert self.upscaler
        header = self._header(content)
        # Whichever way the image turns out to be upright, it is doubled until it covers the size.
        sides = (header.height, header.width)
        ratio = max(size.ratio(each) or self.own_scale for each in (sides, sides[::-1]))
        step = max(self.own_scale, 2)
        covering = step ** math.ceil(math.log(min(ratio, 2**20), step) - 1e-9) if ratio > 1 else 1
        self._require_pixels(header.frames * math.prod(sides) * covering**2, "Enlarging it takes")
        kind = kind or (header.kind if header.frames > 1 else "png")
        with _in_file(content) as source:
            target = source.with_name(f"result.{kind}")
            self.upscaler.convert(source, target, **vars(size), **options)
            return target.read_bytes(), kind

    def _header(self, content: bytes) -> Header:
        """Nothing is decoded before its size is known."""
        try:
            with Image.open(io.BytesIO(content), formats=FORMATS) as image:
                frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
                # Only a TIFF's pages may differ in size.
                pages = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
                width, height = max((page.size for page in pages), key=math.prod)
                self._require_pixels(width * height, "The image has")
                return Header(str(image.format).lower(), width, height, frames)
        except Image.DecompressionBombError as error:
            raise TooLargeError(f"The image has over {self.max_pixels:,} pixels. Send a smaller one.") from error
        except DAMAGE as error:
            raise DataError("The upload is not a readable image. Send JPEG, PNG, BMP, GIF, TIFF or WebP.") from error

    def _require_pixels(self, count: float, subject: str) -> None:
        if count > self.max_pixels:
            raise TooLargeError(
                f"{subject} {count:,.0f} pixels, and this service allows {self.max_pixels:,}. "
                "Ask for less, or start the service with a larger --max-pixels."
            )

    def _arrays(self, content: bytes) -> Mapping[str, np.ndarray]:
        assert self._data
        graph, room = self._data.graph, _NUMBERS_FOR_A_PIXEL * self.max_pixels
        with _in_file(content) as path:
            if content.startswith(_NPY):
                arrays = dict.fromkeys(list(graph.inputs)[:1], read_npy(path))
            else:
                with open_npz(path) as archive, zipfile.ZipFile(path) as packed:
                    if sum(each.file_size for each in packed.infolist()) > room:
                        raise TooLargeError(f"The arrays hold over {room:,} bytes. Send fewer samples.")
                    arrays = {name: np.asarray(archive[name]) for name in archive}
        # Shapes that do not fit are refused by the net, with its own advice.
        with contextlib.suppress(ModelError):
            shapes = graph.shapes(
                {name: arrays[name].shape if name in arrays else own for name, own in graph.inputs.items()}
            )
            if max(map(math.prod, shapes.values())) > max(room, *map(math.prod, graph.shapes().values())):
                raise TooLargeError(f"A layer would hold over {room:,} numbers. Send fewer or smaller samples.")
        return arrays


@contextlib.contextmanager
def _in_file(content: bytes) -> Iterator[Path]:
    """The client's name for the file is never used as a path, and the path is never shown to the client."""
    with tempfile.TemporaryDirectory(prefix="rewarm-") as folder:
        path = Path(folder, "upload")
        path.write_bytes(content)
        try:
            yield path
        except RewarmError as error:
            raise type(error)(str(error).replace(str(path), "The upload").replace(f"{folder}/", "")) from error
