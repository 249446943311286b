"""Read and write video through PyAV."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import DataError
from rewarm.files.atomic import replacing

SUFFIXES = frozenset({".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv"})
CAMERA = "camera:"

_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska", ".avi": "avi", ".webm": "webm"}
_CAMERAS = {"linux": ("v4l2", "/dev/video{}"), "darwin": ("avfoundation", "{}"), "win32": ("dshow", "video={}")}
_USUAL_RATE = Fraction(25)


def _av() -> Any:
    try:
        import av
    except ImportError:
        raise DataError('Video needs PyAV. Install it with: pip install "rewarm[video]"') from None
    return av


def is_live(source: str) -> bool:
    return source.startswith(CAMERA) or "://" in source


class Video:
    """A file, a stream's URL, or "camera:N". Iterating gives upright H x W x 3 RGB frames."""

    def __init__(self, source: str) -> None:
        self.source, av = source, _av()
        with self._damage_reported():
            if source.startswith(CAMERA):
                driver, device = _CAMERAS.get(sys.platform, _CAMERAS["linux"])
                self.container = av.open(device.format(source.removeprefix(CAMERA)), format=driver)
            elif is_live(source):
                self.container = av.open(source)
            else:
                # A file may be a playlist, which must not lead onto the network.
                self.container = av.open(f"file:{source}", options={"protocol_whitelist": "file"})
        if not self.container.streams.video:
            self.close()
            raise DataError(f"{source} holds no video. Pass an image, a folder or a video.")
        self.stream = self.container.streams.video[0]
        self.rate = Fraction(self.stream.average_rate or _USUAL_RATE)
        # Some containers state only a duration.
        self.length: int = self.stream.frames or int((self.container.duration or 0) / av.time_base * self.rate) or 1

    def __iter__(self) -> Iterator[np.ndarray]:
        converter = _av().video.reformatter.VideoReformatter()  # a frame's own would be set up anew each time
        with self._damage_reported():
            for frame in self.container.decode(self.stream):
                limits.require_within(frame.width * frame.height, limits.IMAGE_PIXELS, f"{self.source}: a frame's size")
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                yield np.ascontiguousarray(np.rot90(pixels, round(getattr(frame, "rotation", 0) / 90)))

    def close(self) -> None:
        self.container.close()

    @contextlib.contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (_av().FFmpegError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise DataError(f"{self.source} cannot be read as an image or a video: {cause}. Check the file.") from error


@contextlib.contextmanager
def video_writer(path: Path, rate: Fraction) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that appends an RGB frame. The file appears once it is whole."""
    av, kind = _av(), _CONTAINERS.get(path.suffix.lower())
    if kind is None:
        raise DataError(f"{path}: cannot write a video of this kind. Use {', '.join(_CONTAINERS)}.")
    codec = "libvpx" if kind == "webm" else "libx264" if "libx264" in av.codecs_available else "mpeg4"
    with replacing(path, durable=False) as temporary, av.open(f"file:{temporary}", "w", format=kind) as container:
        options = {"preset": "veryfast"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=rate.limit_denominator(1001), options=options)

        def append(pixels: np.ndarray) -> None:
            # Common players want 4:2:0, which needs even sides.
            pixels = np.pad(pixels, ((0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)), "edge")
            if not stream.codec_context.is_open:
                stream.height, stream.width, stream.pix_fmt = *pixels.shape[:2], "yuv420p"
                if codec != "libx264":
                    stream.bit_rate = int(stream.width * stream.height * rate / 5)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))

        yield append
        if stream.codec_context.is_open:
            container.mux(stream.encode())
