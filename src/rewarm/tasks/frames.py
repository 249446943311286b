"""Run a detector over images or video, decoding and resizing the next frames while the network works."""

import contextlib
import itertools
import time
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rewarm.data.prefetch import DEPTH, prefetched
from rewarm.errors import warn
from rewarm.files.animation import TimedImage
from rewarm.files.images import DecodedImage
from rewarm.report.monitor import Monitor
from rewarm.tasks.detect import Detection, Detector
from rewarm.tasks.video import Clip

STAGES = ("decode", "resize", "network", "boxes")


@dataclass(frozen=True)
class Frame:
    """`name` is a relative path to save results under. The other fields are for the frames of a `clip`.

    `number` counts them from 0, and `timed` holds the same image with its time.
    """

    source: str
    name: Path
    image: DecodedImage
    number: int | None = None
    clip: Clip | None = None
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


def detections_in(
    detector: Detector, frames: Iterator[Frame], pace: Pace, live: bool = False
) -> Generator[tuple[Frame, list[Detection]], None, None]:
    """A `live` source sets its own pace, so waiting for it is no fault. It reads ahead by itself."""

    def prepare(_: int) -> tuple[Frame, np.ndarray, float, float] | None:
        start = time.perf_counter()
        frame = next(frames, None)
        decoded = time.perf_counter()
        if frame is None:
            return None
        return frame, detector.prepare(frame.image), decoded - start, time.perf_counter() - decoded

    monitor, asked = Monitor(warn, "frame", live), time.perf_counter()
    with contextlib.closing(prefetched(prepare, itertools.count(), 0 if live else DEPTH)) as queue:
        while item := next(queue):
            frame, prepared, *seconds = item
            start = time.perf_counter()
            outputs = detector.run(prepared)
            computed = time.perf_counter()
            found = detector.boxes(outputs, frame.image.pixels.shape)
            pace.count([*seconds, computed - start, time.perf_counter() - computed])
            yield frame, found
            done = time.perf_counter()
            monitor.add(1, {"data": start - asked, "compute": computed - start, "output": done - computed})
            asked = done
