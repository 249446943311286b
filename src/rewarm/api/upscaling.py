"""`rewarm.Upscaler`."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from rewarm.api.model import Model, as_path, load
from rewarm.engines.device import Placement
from rewarm.errors import RewarmError
from rewarm.files import animation
from rewarm.files.content import Kind, recognise
from rewarm.files.images import SUFFIXES, DecodedImage, ImageLike, is_image, open_image, save_image
from rewarm.files.outputs import require_replaceable
from rewarm.files.paths import PathLike, existing
from rewarm.model.tasks.upscaling import ImageTranslation
from rewarm.tasks import video
from rewarm.tasks.model_folder import NOISE_LEVELS, ModelFolder, caffe_weights_beside, style_folders
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.upscale import Networks, Size, TiledNetwork, as_array, upscaled
from rewarm.tasks.video_writing import video_writer

_USUAL_SCALE = 2

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Converted:
    """The result's size. `seconds` has the time spent on "data", "compute" and "output"."""

    width: int
    height: int
    frames: int
    seconds: Mapping[str, float]


class Upscaler:
    """Denoises and enlarges images, animations and video, with one model or a folder of waifu2x's.

    A folder's models are opened when they are first needed, and stay on the device until `close`.
    """

    def __init__(
        self,
        source: PathLike | Model,
        weights: PathLike | None = None,
        *,
        device: str = "auto",
        engine: str | None = None,
        precision: str = "default",
        tile: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._where, self._tile, self._settings = (device, engine, precision), tile, settings
        self._predictors: dict[Path | None, Predictor] = {}
        self._closed, self._lock = False, threading.Lock()
        self._folders = {} if isinstance(source, Model) or weights else _folders_of(as_path(source))
        if not self._folders:
            model = source if isinstance(source, Model) else self._load(as_path(source), weights)
            self._predictors[None] = Predictor(model._frozen(), *self._where)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the device's memory."""
        with self._lock:
            self._closed = True
            for each in self._predictors.values():
                each.close()

    @staticmethod
    def is_folder(path: PathLike) -> bool:
        """Whether a path is a folder of waifu2x's models, and not one model or a run's folder."""
        return bool(_folders_of(as_path(path)))

    @property
    def styles(self) -> tuple[str, ...]:
        """Those of "art" and "photo" that have a subfolder."""
        return tuple(filter(None, self._folders))

    @property
    def noise_levels(self) -> tuple[int, ...]:
        """The levels that a folder has models for."""
        return tuple(sorted({level for each in self._folders.values() for level in each.noise_levels()}))

    @property
    def placements(self) -> list[Placement]:
        """Where the models opened so far run."""
        return list(dict.fromkeys(each.placement for each in list(self._predictors.values())))

    def warm_up(self) -> None:
        """Open a folder's models now, and compile for the tiles that they will be given."""
        for folder in self._folders.values():
            for path in folder.models():
                self._opened(path)
        for each in list(self._predictors.values()):
            if not isinstance(each.model.task, ImageTranslation):
                TiledNetwork(each, self._tile).warm_up()

    def upscale(
        self,
        image: ImageLike,
        *,
        scale: float | None = None,
        width: int | None = None,
        height: int | None = None,
        noise: int | None = None,
        style: str | None = None,
        tta: int = 1,
    ) -> np.ndarray:
        """Return an H x W [x C] integer array. `noise` and `style` choose among a folder's models."""
        return as_array(self._upscaled(open_image(image), 0, Size(scale, width, height), noise, style, tta, None))

    def convert(
        self,
        source: PathLike,
        target: PathLike,
        *,
        scale: float | None = None,
        width: int | None = None,
        height: int | None = None,
        noise: int | None = None,
        style: str | None = None,
        tta: int = 1,
        depth: int | None = None,
        ahead: int = 0,
        progress: Progress | None = None,
    ) -> Converted:
        """Convert a file, keeping its frames, timing, sound, colour profile and DPI.

        `ahead` is the number of like images to follow, which may make compiling worth while. `progress` is told the
        frames done and their total.
        """
        source, target = existing(as_path(source)), as_path(target)
        if depth not in (None, 8, 16):
            raise RewarmError(f"depth is {depth!r:.60}. Give 8 or 16.")
        require_replaceable(target, source)
        size, clock = Size(scale, width, height), _Clock()
        work = functools.partial(self._upscaled, size=size, noise=noise, style=style, tta=tta, depth=depth)
        if _has_frames(source, target):
            result, frames = _convert_clip(source, target, work, clock, progress)
        else:
            with clock("data"):
                image = open_image(source)
            with clock("compute"):
                result, frames = work(image, ahead), 1
            with clock("output"):
                save_image(target, result)
        return Converted(result.pixels.shape[1], result.pixels.shape[0], frames, clock.seconds)

    def _upscaled(
        self,
        image: DecodedImage,
        ahead: int,
        size: Size,
        noise: int | None,
        style: str | None,
        tta: int,
        depth: int | None,
    ) -> DecodedImage:
        if noise not in (None, -1, *NOISE_LEVELS):
            raise RewarmError(f"noise is {noise!r:.60}. Give a level from 0 to 3, or -1 for none.")
        noise = None if noise is None or noise < 0 else int(noise)
        if not self._folders:
            if noise is not None or style:
                raise RewarmError("noise and style choose among a folder's models. Pass the folder, or leave them out.")
            return upscaled(image, Networks([self._predictors[None]]), size, self._tile, tta, depth, ahead)
        folder, ratio = self._folder(style), size.ratio(image.pixels.shape)
        if ratio is None:
            size = Size(ratio := _USUAL_SCALE if noise is None or folder.enlarges() else 1)
        choice = folder.choose(noise, ratio)
        # Most images have no alpha and take one pass, and need not wait for the models of the others.
        later = self._opened(choice.later) if choice.later and ratio > _USUAL_SCALE else None
        for_alpha = self._opened(choice.for_alpha) if choice.for_alpha and image.has_alpha else None
        networks = Networks([self._opened(each) for each in choice.first], later, for_alpha)
        return upscaled(image, networks, size, self._tile, tta, depth, ahead)

    def _folder(self, style: str | None) -> ModelFolder:
        if not style:
            return next(iter(self._folders.values()))
        if style not in self._folders:
            remedy = f"Choose {' or '.join(self.styles)}" if self.styles else "It holds one style: leave the choice out"
            raise RewarmError(f"The folder has no models of the style {style!r:.60}. {remedy}.")
        return self._folders[style]

    def _opened(self, path: Path) -> Predictor:
        with self._lock:
            if self._closed:
                raise RewarmError("This upscaler is closed. Use it inside its `with` block, or open another.")
            if path not in self._predictors:
                self._predictors[path] = Predictor(self._load(path, None)._frozen(), *self._where)
            return self._predictors[path]

    def _load(self, definition: Path, weights: PathLike | None) -> Model:
        """waifu2x-caffe keeps a prototxt beside a caffemodel, or beside JSON that is a whole model by itself."""
        if definition.is_dir() and (inner := sorted(each.name for each in definition.iterdir() if _folders_of(each))):
            raise RewarmError(
                f"{definition} holds several sets of models. Pass one of its folders: {', '.join(inner)}."
            )
        if definition.suffix == ".prototxt":
            weights = weights or caffe_weights_beside(definition)
            twin = existing(weights) if weights else definition.with_suffix(".json")
            if twin.is_file() and recognise(twin) is Kind.JSON:
                definition, weights = twin, None
        return load(definition, weights, settings=self._settings)


def _folders_of(path: Path) -> dict[str, ModelFolder]:
    return style_folders(path.expanduser())


def _has_frames(source: Path, target: Path) -> bool:
    suffix = target.suffix.lower()
    if animation.is_animation(source):
        return suffix in animation.KINDS or suffix not in SUFFIXES
    return source.suffix.lower() in video.SUFFIXES or (suffix in video.SUFFIXES and not is_image(source))


class _Clock:
    def __init__(self) -> None:
        self.seconds = dict.fromkeys(("data", "compute", "output"), 0.0)

    @contextlib.contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def _convert_clip(
    source: Path,
    target: Path,
    work: Callable[[DecodedImage, int], DecodedImage],
    clock: _Clock,
    progress: Progress | None,
) -> tuple[DecodedImage, int]:
    """Return the last frame and the count. A part must not pass for the result, so it has a name of its own."""
    unfinished = target.with_stem(f"{target.stem}_unfinished")
    with contextlib.closing(video.open_clip(str(source))) as clip, video_writer(target, clip, unfinished) as append:
        for count, frame in enumerate(clip, 1):
            with clock("compute"):
                result = work(frame.image, clip.length - 1 if count == 1 else 0)
            with clock("output"):
                append(replace(frame, image=result))
            if progress:
                progress(count, max(clip.length, count))
    return result, count
