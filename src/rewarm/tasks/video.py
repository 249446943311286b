"""Read video, streams and cameras through PyAV, and animations through the same interface."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rewarm import limits
from rewarm.errors import DataError, warn
from rewarm.files.animation import Animation, TimedImage, is_animation
from rewarm.files.images import DecodedImage

SUFFIXES = frozenset({".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"})
CAMERA = "camera:"
STALL_SECONDS = 15.0

_USUAL_RATE = Fraction(25)

Result = TypeVar("Result")


def pyav() -> Any:
    try:
        import av
    except ImportError:
        raise DataError('Video needs PyAV. Install it with: pip install "rewarm[video]"') from None
    return av


def is_live(source: str) -> bool:
    return source.startswith(CAMERA) or "://" in source


def open_container(source: str) -> Any:
    # Titles come in any code page, and none is used.
    options: dict[str, Any] = {"metadata_errors": "replace"}
    if not is_live(source):
        # A file may be a playlist, which must not lead onto the network.
        return pyav().open(f"file:{source}", options={"protocol_whitelist": "file"}, **options)
    if source.startswith(CAMERA):
        source, own = _camera(source.removeprefix(CAMERA))
        options |= own
    # The wait for a frame ends first. This one only ends the thread that was left waiting.
    return pyav().open(source, timeout=2 * STALL_SECONDS, **options)


def _camera(name: str) -> tuple[str, dict[str, Any]]:
    """Return what FFmpeg calls the camera of this number or name, and how to open it."""
    if sys.platform == "darwin":
        # FFmpeg would ask for 29.97 frames a second, which a Mac's own camera refuses.
        return name, {"format": "avfoundation", "options": {"framerate": "30"}}
    if sys.platform != "win32":
        return f"/dev/video{name}", {"format": "v4l2"}
    if name.isdecimal():
        # DirectShow knows cameras by name alone.
        if not hasattr(pyav(), "enumerate_input_devices"):
            raise DataError(f"This PyAV cannot number the cameras. Upgrade it, or give a name, as in {CAMERA}Webcam.")
        cameras = [each for each in pyav().enumerate_input_devices("dshow") if "video" in each.media_types]
        if int(name) >= len(cameras):
            known = ", ".join(f"{CAMERA}{at} ({each.description})" for at, each in enumerate(cameras))
            raise DataError(f"There is no {CAMERA}{name}. This machine has {known or 'no camera'}.")
        name = cameras[int(name)].name.removeprefix("video=")
    return f"video={name}", {"format": "dshow"}


class Video:
    """A file, a stream's URL, or "camera:N". Iterating gives RGB frames, turned and mirrored as a player shows them.

    Packets that cannot be decoded are passed over, and counted in `skipped`. `start` is the container's time of the
    beginning. `pixel_aspect` is a pixel's width over its height, in the latest frame.
    """

    def __init__(self, source: str) -> None:
        self.source, self.skipped, self.is_read = source, 0, False
        self._reading: Future[Any] | None = None
        with self._damage_reported():
            opening = functools.partial(open_container, source)
            self._container = self._awaited(_started(opening)) if is_live(source) else opening()
        if not self._container.streams.video:
            self.close()
            raise DataError(f"{source} holds no video. Pass an image, a folder or a video.")
        stream = self._stream = self._container.streams.best("video") or self._container.streams.video[0]
        self.rate = Fraction(stream.average_rate or stream.guessed_rate or _USUAL_RATE)
        self.start = Fraction(self._container.start_time or 0, pyav().time_base)
        self.pixel_aspect = self._stored_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self.has_sound = bool(self._container.streams.audio)
        # Some containers state only one duration, which may be that of longer sound.
        whole = Fraction(self._container.duration or 0, pyav().time_base)
        self._stated_end = (stream.duration or 0) * stream.time_base or (0 if self.has_sound else whole - self.start)
        self.length: int = stream.frames or int(whole * self.rate) or 1

    def __iter__(self) -> Iterator[TimedImage]:
        frames, count = self._timed(), 0
        try:
            with self._damage_reported():
                for frame in self._read_ahead(frames) if is_live(self.source) else frames:
                    count += 1
                    yield frame
        finally:
            if count and self.skipped:
                warn(f"{self.source} is damaged: {self.skipped:,} packet(s) were skipped, and {count:,} frames read.")
        if not count:
            raise DataError(f"{self.source} has no frame that can be decoded. Check the file.")
        self.is_read = True
        if (end := frame.time + frame.duration) < self._stated_end - 1:
            warn(f"{self.source} is cut short: it ends after {float(end):.1f} of {float(self._stated_end):.1f} s.")

    def close(self) -> None:
        # A container that a thread still waits on is freed when that thread ends.
        if self._reading is None or self._reading.done():
            self._container.close()

    def _decoded(self) -> Iterator[Any]:
        for packet in self._container.demux(self._stream):
            try:
                frames = packet.decode()
            except pyav().FFmpegError:
                self.skipped += 1
            else:
                yield from frames

    def _timed(self) -> Iterator[TimedImage]:
        converter = pyav().video.reformatter.VideoReformatter()  # a frame's own would be set up anew each time
        previous, shift = None, -self.start
        for frame in self._decoded():
            limits.require_within(frame.width * frame.height, limits.IMAGE_PIXELS, f"{self.source}: a frame's size")
            time = None if frame.pts is None else frame.pts * self._stream.time_base + shift
            # Raw streams state no times, and those of recordings that were joined start again.
            if time is None or (previous is not None and time <= previous):
                expected = Fraction(0) if previous is None else previous + 1 / self.rate
                shift += expected - time if time is not None and expected - time > 1 else 0
                time = expected
            pixels = self._displayed(converter.reformat(frame, format="rgb24").to_ndarray(), frame)
            duration = frame.duration * self._stream.time_base if frame.duration else 1 / self.rate
            yield TimedImage(DecodedImage(np.ascontiguousarray(pixels)), time, duration)
            previous = time

    def _displayed(self, pixels: np.ndarray, frame: Any) -> np.ndarray:
        """The display matrix takes (x, y) to (a x + c y, b x + d y)."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return pixels
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d, self.pixel_aspect = pixels.swapaxes(0, 1), c, b, 1 / self._stored_aspect
        return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]

    def _read_ahead(self, frames: Iterator[TimedImage]) -> Iterator[TimedImage]:
        self._reading = _started(lambda: next(frames, None))
        while frame := self._awaited(self._reading):
            self._reading = _started(lambda: next(frames, None))
            yield frame

    def _awaited(self, future: "Future[Result]") -> Result:
        try:
            return future.result(STALL_SECONDS)
        except TimeoutError:
            raise DataError(
                f"{self.source} timed out: it sent no frame for {STALL_SECONDS:g} s. Check the source and the network."
            ) from None

    @contextlib.contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (pyav().FFmpegError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"{self.source} cannot be read as an image or a video: {cause}. Check it.") from error


def _started(call: Callable[[], Result]) -> "Future[Result]":
    """FFmpeg ignores Ctrl-C while it waits, so it waits on a thread that the exit does not join, as a pool's is."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="rewarm-stream", daemon=True).start()
    return future


Clip = Video | Animation


def open_clip(source: str) -> Clip:
    """Read a live source on the main thread, where Ctrl-C can end the wait for it."""
    return Animation(source) if not is_live(source) and is_animation(Path(source)) else Video(source)
