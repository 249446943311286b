"""Run a detector over images or video, decoding and resizing the next frames while the network works."""

import contextlib
import itertools
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from rewarm.data.prefetch import DEPTH, prefetched
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files.animation import TimedImage
from rewarm.files.images import DecodedImage, open_image
from rewarm.report.monitor import Monitor
from rewarm.tasks import video
from rewarm.tasks.annotated_files import AnnotatedFiles
from rewarm.tasks.detect import Detector, Window
from rewarm.tasks.detection_inputs import Input, inputs_of
from rewarm.tasks.detection_results import DetectionResult, in_rgb

STAGES = ("decode", "resize", "network", "boxes")

OnError = Callable[[RewarmError], None]


@dataclass(frozen=True)
class _Frame:
    """A frame of a `clip` has its `number`, counted from 0, and is `timed`."""

    given: Input | None
    image: DecodedImage
    number: int | None = None
    clip: video.Clip | None = None
    timed: TimedImage | None = None


@dataclass
class Pace:
    """The stages overlap, so their `seconds` may add up to more than the time that has passed.

    The first frame pays for loading and compiling. Once there are others, it is left out.
    """

    frames: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    started: float = field(default_factory=time.perf_counter)
    latest: float = 0.0

    def count(self, seconds: Iterable[float]) -> None:
        if self.frames == 1:
            self.started, self.seconds = self.latest, dict.fromkeys(STAGES, 0.0)
        for stage, spent in zip(STAGES, seconds, strict=True):
            self.seconds[stage] += spent
        self.frames, self.latest = self.frames + 1, time.perf_counter()

    def speed(self) -> str:
        timed = max(self.frames - 1, 1)
        stages = ", ".join(f"{stage} {1000 * spent / timed:.1f}" for stage, spent in self.seconds.items())
        rate = timed / max(self.latest - self.started, 1e-9)
        return f"{rate:.1f} frames/s (ms a frame: {stages})"

    def __str__(self) -> str:
        counted = "1 frame, with the net's loading and compiling" if self.frames == 1 else f"{self.frames:,} frames"
        return f"{counted}, {self.speed()}"


class DetectionStream:
    """An iterator of results, which ends its reading and its output files when it is closed or used up.

    `length` is the number of frames expected, or 0 if that is unknown. `pace` prints as the speed so far.
    """

    def __init__(self, detector: Detector, source: Any, bgr: bool, out: Path | None, on_error: OnError | None) -> None:
        source = [source] if isinstance(source, str | os.PathLike) else source
        if not isinstance(source, Iterable) or isinstance(source, bytes) or getattr(source, "ndim", 4) != 4:
            raise DataError(f"A stream is a path or many images, not {type(source).__name__}. For one, use detect.")
        named = isinstance(source, Sequence) and all(isinstance(each, str | os.PathLike | Input) for each in source)
        if out and not named:
            raise DataError("out= needs a video, a folder or paths as the source. Save each result with its `save`.")
        inputs = inputs_of(source) if named else []
        self.length, self.pace = sum(each.length() for each in inputs), Pace()
        self._detector, self._bgr, self._on_error, self._alone = detector, bgr, on_error, len(inputs) == 1
        self._live = not named or any(video.is_live(each.source) for each in inputs)
        files = AnnotatedFiles(out, inputs) if out else None
        detector.expect(self.length)
        self._results = self._written(inputs if named else source, files)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DetectionResult:
        return next(self._results)

    def close(self) -> None:
        self._results.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _written(self, items: Iterable[Any], files: AnnotatedFiles | None) -> Generator[DetectionResult, None, None]:
        with contextlib.ExitStack() as stack:
            if files:
                stack.enter_context(files)
            frames = stack.enter_context(contextlib.closing(self._frames(items)))
            try:
                for frame, result in stack.enter_context(contextlib.closing(self._searched(frames))):
                    if files:
                        files.write(result.source, result._drawn(None), frame.clip, frame.timed)
                    yield result
            except (KeyboardInterrupt, GeneratorExit):
                if self._live:  # a camera has no other end, so its file is whole
                    stack.close()
                raise

    def _frames(self, items: Iterable[Any]) -> Generator[_Frame, None, None]:
        for item in items:
            number = -1
            try:
                for given in inputs_of([item]) if isinstance(item, str | os.PathLike | Input) else [None]:
                    if given is None:
                        yield _Frame(None, in_rgb(item, self._bgr))
                    elif not given.is_video:
                        yield _Frame(given, open_image(given.source))
                    else:
                        with contextlib.closing(video.open_clip(given.source)) as clip:
                            for number, timed in enumerate(clip):
                                yield _Frame(given, timed.image, number, clip, timed)
            except RewarmError as error:
                if not self._on_error or (self._alone and number < 0):
                    raise
                self._on_error(error)

    def _searched(self, frames: Iterator[_Frame]) -> Generator[tuple[_Frame, DetectionResult], None, None]:
        def prepare(_: int) -> tuple[_Frame, Iterator[Window], float, float] | None:
            start = time.perf_counter()
            frame = next(frames, None)
            decoded = time.perf_counter()
            if frame is None:
                return None
            windows = self._detector.prepare(frame.image)
            return frame, itertools.chain([next(windows)], windows), decoded - start, time.perf_counter() - decoded

        monitor, asked = Monitor(warn, "frame", self._live), time.perf_counter()
        # A live source is read on this thread, where Ctrl-C ends the wait, and only when its next frame is wanted.
        with contextlib.closing(prefetched(prepare, itertools.count(), 0 if self._live else DEPTH)) as queue:
            while item := next(queue):
                frame, prepared, *seconds = item
                start = time.perf_counter()
                result = self._detector.boxes(self._detector.run(prepared), frame.image.pixels.shape)
                computed = time.perf_counter()
                self.pace.count([*seconds, result.seconds, computed - start - result.seconds])
                result.source, result.frame = frame.given.source if frame.given else "", frame.number
                result.time = float(frame.timed.time) if frame.timed else None
                result._image, result._bgr = frame.image, self._bgr and not frame.given
                yield frame, result
                done = time.perf_counter()
                monitor.add(1, {"data": start - asked, "compute": computed - start, "output": done - computed})
                asked = done
