"""Write changed frames with their source's timing, sound and pixel aspect."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import DataError, warn
from rewarm.files import animation
from rewarm.files.animation import TimedImage
from rewarm.files.atomic import replacing
from rewarm.tasks.video import Clip, Video, is_live, open_container, pyav


@dataclass(frozen=True)
class _Container:
    """Sound in one of the `copied` codecs is kept as it is, and any other is encoded as `sound`."""

    name: str
    sound: str
    copied: tuple[str, ...]


_MPEG_SOUND = ("aac", "mp3", "ac3", "eac3", "alac")
_CONTAINERS = {
    ".mp4": _Container("mp4", "aac", _MPEG_SOUND),
    ".m4v": _Container("mp4", "aac", _MPEG_SOUND),
    ".mov": _Container("mov", "aac", (*_MPEG_SOUND, "pcm_s16le")),
    ".mkv": _Container("matroska", "aac", (*_MPEG_SOUND, "pcm_s16le", "opus", "vorbis", "flac", "dts", "mp2")),
    ".avi": _Container("avi", "pcm_s16le", ("mp3", "ac3", "pcm_s16le")),
    ".webm": _Container("webm", "libopus", ("opus", "vorbis")),
}
SUFFIXES = frozenset(_CONTAINERS) | frozenset(animation.KINDS)

_TICKS = {"libx264": 90_000, "libvpx": 90_000, "mpeg4": 60_000}  # in a second; MPEG-4 counts them in 16 bits
_BT601 = 6  # the matrix that frames are converted with. Players take untagged HD for BT.709
_SOUND_RATE = 48_000
_HELD_PIXELS = 4 * limits.IMAGE_PIXELS

Append = Callable[[TimedImage], None]


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"{path}: cannot write a video of this kind. Use {', '.join(sorted(SUFFIXES))}.")


@contextlib.contextmanager
def video_writer(path: Path, source: Clip, unfinished: Path | None = None) -> Iterator[Append]:
    """Yield a function that appends a frame. Whatever stops the work, the frames so far become a playable file.

    That file is `unfinished`, if one is given, and `path` then stays as it was.
    """
    require_writable(path)
    is_video, count, stop = path.suffix.lower() in _CONTAINERS, 0, None
    if isinstance(source, Video) and source.has_sound and (is_live(source.source) or not is_video):
        warn(f"{path} will be silent: sound is kept only from a video file to a video file.")
    with contextlib.ExitStack() as stack:
        write: Append

        def append(frame: TimedImage) -> None:
            nonlocal count, write
            if not count:
                write = stack.enter_context((_video_file if is_video else _animation_file)(unfinished or path, source))
            write(frame)
            count += 1

        try:
            yield append
        except BaseException as error:
            if not count:
                raise
            stop = error
    if stop:
        warn(f"{unfinished or path} is unfinished, and holds the first {count:,} frame(s).")
        raise stop
    if unfinished and count:
        unfinished.replace(path)


@contextlib.contextmanager
def _animation_file(path: Path, source: Clip) -> Iterator[Append]:
    frames: list[TimedImage] = []

    def append(frame: TimedImage) -> None:
        if (len(frames) + 1) * frame.image.pixels[..., 0].size > _HELD_PIXELS:
            raise DataError(f"{path}: an animation is made in memory, and this one is too long. Write an .mp4.")
        frames.append(frame)

    yield append
    animation.save_animation(path, frames, 0 if isinstance(source, Video) else source.plays)


@contextlib.contextmanager
def _video_file(path: Path, source: Clip) -> Iterator[Append]:
    kind = _CONTAINERS[path.suffix.lower()]
    with contextlib.ExitStack() as stack:
        temporary = stack.enter_context(replacing(path, durable=False))
        container = stack.enter_context(pyav().open(f"file:{temporary}", "w", format=kind.name))
        images, sound = _ImageTrack(container, source), None
        if isinstance(source, Video) and source.has_sound and not is_live(source.source):
            sound = _Sound(stack.enter_context(open_container(source.source)), source, container, kind)

        def append(frame: TimedImage) -> None:
            images.append(frame)
            if sound:
                sound.copy_until(frame.time + frame.duration)

        yield append
        images.finish()
        if sound:
            sound.finish()


class _ImageTrack:
    def __init__(self, container: Any, source: Clip) -> None:
        kind, rate = container.format.name, source.rate.limit_denominator(1001)
        codec = "libvpx" if kind == "webm" else "libx264"
        codec = codec if kind != "avi" and codec in pyav().codecs_available else "mpeg4"
        options = {"preset": "veryfast", "crf": "18"} if codec == "libx264" else {}
        self.container, self.stream = container, container.add_stream(codec, rate=rate, options=options)
        self.tick = 1 / rate if kind == "avi" else Fraction(1, _TICKS[codec])
        self.rate, self.latest, self.durations = rate, -1, dict[int, int]()
        context = self.stream.codec_context
        context.time_base, context.pix_fmt, context.colorspace = self.tick, "yuv420p", _BT601
        if isinstance(source, Video):
            context.sample_aspect_ratio = source.pixel_aspect

    def append(self, timed: TimedImage) -> None:
        pixels, context = timed.image.plain(), self.stream.codec_context
        # Common players want 4:2:0, which needs even sides.
        pixels = np.pad(pixels, ((0, len(pixels) % 2), (0, pixels.shape[1] % 2), (0, 0)), "edge")
        if not context.is_open:
            context.height, context.width = pixels.shape[:2]
            if context.name != "libx264":
                context.bit_rate = max(int(context.width * context.height * self.rate / 5), 200_000)
        frame = pyav().VideoFrame.from_ndarray(pixels, format="rgb24")
        self.latest = max(round(timed.time / self.tick), self.latest + 1)
        frame.pts, frame.time_base = self.latest, self.tick
        self.durations[self.latest] = max(round(timed.duration / self.tick), 1)
        self._mux(self.stream.encode(frame))

    def finish(self) -> None:
        self._mux(self.stream.encode())

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = self.durations.pop(packet.pts, 0)
            self.container.mux(packet)


class _Sound:
    """Every sound track of a file, which is read a second time, in step with the frames that are written."""

    def __init__(self, given: Any, source: Video, container: Any, kind: _Container) -> None:
        self.source, self.container = source, container
        self.tracks, self.encoded = dict[int, Any](), set[int]()
        self.reached, self.skipped = Fraction(-1), 0
        streams = [each for each in given.streams.audio if each.codec_context]
        for stream in streams:
            if stream.codec_context.codec.canonical_name in kind.copied:
                self.tracks[stream.index] = container.add_stream_from_template(stream)
            else:
                layout = "mono" if stream.channels == 1 else "stereo"
                self.tracks[stream.index] = container.add_stream(kind.sound, rate=_SOUND_RATE, layout=layout)
                self.encoded.add(stream.index)
        if len(streams) < len(given.streams.audio):
            warn(f"{source.source} has a sound track of an unknown kind, which is left out.")
        self.packets = (each for each in given.demux(streams) if each.size) if streams else iter(())

    def copy_until(self, time: Fraction | float) -> None:
        while self.reached < time:
            try:
                if (packet := next(self.packets, None)) is None:
                    return
                self._copy(packet)
            except pyav().FFmpegError:
                self.skipped += 1

    def finish(self) -> None:
        """Sound may outlast the last frame. Of a video that was stopped, it ends with the frames."""
        if self.source.is_read:
            self.copy_until(float("inf"))
        for index in self.encoded:
            self.container.mux(self.tracks[index].encode())
        if self.skipped:
            warn(f"{self.source.source} is damaged: {self.skipped:,} packet(s) of sound were skipped.")

    def _copy(self, packet: Any) -> None:
        index, shift = packet.stream.index, round(self.source.start / packet.time_base)
        if packet.pts is not None and packet.dts is not None:
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            self.reached = packet.pts * packet.time_base
        if index in self.encoded:
            for frame in packet.decode():
                self.container.mux(self.tracks[index].encode(frame))
        else:
            packet.stream = self.tracks[index]
            self.container.mux(packet)
