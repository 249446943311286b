"""What `rewarm detect` and `rewarm darknet` share: from inputs, through a detector, to sinks."""

import contextlib
import sys
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rewarm.cli.output import say
from rewarm.errors import DataError, RewarmError
from rewarm.files import images
from rewarm.files.animation import is_animation
from rewarm.files.content import Kind, recognise
from rewarm.files.paths import existing, find
from rewarm.files.text import read_lines
from rewarm.report.displays import Display, open_display
from rewarm.tasks import video
from rewarm.tasks.detect import Detection, Detector
from rewarm.tasks.frames import Frame, Pace, detections_in

Sink = Callable[[Frame, list[Detection]], None]

_ENDLESS = 10**6  # frames to expect of a stream


@dataclass(frozen=True)
class Input:
    """An image, or a video or an animation. `name` is the relative path that its results are saved under."""

    source: str
    name: Path
    is_video: bool = False


def inputs_of(arguments: Sequence[str]) -> list[Input]:
    """Each argument is an image, a video, a folder, a text file that lists images, a URL or camera:N."""
    return [each for argument in arguments for each in _inputs_of(argument)]


def _inputs_of(argument: str) -> list[Input]:
    if video.is_live(argument):
        return [Input(argument, Path("stream"), is_video=True)]
    path = existing(argument)
    if path.is_dir():
        found = [Input(str(each), each.relative_to(path), is_animation(each)) for each in images.images_in(path)]
        if not found:
            raise DataError(f"{path} holds no images. Check the path; name videos one by one.")
        return found
    if path.suffix.lower() in images.SUFFIXES or (kind := recognise(path)) is Kind.IMAGE:
        return [Input(str(path), Path(path.name), is_animation(path))]
    if path.suffix.lower() in (".txt", ".list"):
        listed = [find(line, path, f"{path}:{number}") for number, line in read_lines(path)]
        return [Input(str(each), Path(each.name)) for each in listed]
    if kind in (Kind.DARKNET_WEIGHTS, Kind.SNAPSHOT, Kind.PROTOBUF) and path.suffix.lower() not in video.SUFFIXES:
        raise DataError(f"{path} is {kind.value}, not an image or a video. Pass weights as --weights FILE.")
    return [Input(str(path), Path(path.name), is_video=True)]


def detect_all(detector: Detector, inputs: Sequence[Input], sinks: Sequence[Sink]) -> int:
    """Return the number of images that could not be read. Each is reported, and the others go on."""
    unreadable: list[str] = []
    total, live = sum(map(_length, inputs)), any(video.is_live(each.source) for each in inputs)
    detector.expect(total)
    say(f"Running on {detector.predictor.placement}")
    pace = Pace()
    with (
        contextlib.closing(open_display(sys.stderr) if total > 1 else Display(sys.stderr)) as display,
        contextlib.closing(_frames(inputs, unreadable)) as frames,
        contextlib.closing(detections_in(detector, frames, pace, live)) as results,
    ):
        try:
            for frame, found in results:
                for sink in sinks:
                    sink(frame, found)
                if pace.frames != total:
                    display.progress("Frame", pace.frames, max(total, pace.frames + 1), pace.speed())
        except KeyboardInterrupt:
            # A camera has no other end, and the files so far must be finished properly.
            if not live:
                raise
    if pace.frames:
        say(pace)
    return len(unreadable)


def require_all_read(unreadable: int) -> None:
    if unreadable:
        raise DataError(f"{unreadable} input(s) could not be read in full, as listed above. The rest is done.")


def _length(given: Input) -> int:
    if not given.is_video:
        return 1
    if video.is_live(given.source):
        return _ENDLESS
    with contextlib.suppress(DataError), contextlib.closing(video.open_clip(given.source)) as clip:
        return clip.length
    return 1  # its fault is reported when its turn comes


def _frames(inputs: Sequence[Input], unreadable: list[str]) -> Generator[Frame, None, None]:
    for given in inputs:
        number = -1
        try:
            if given.is_video:
                with contextlib.closing(video.open_clip(given.source)) as clip:
                    for number, timed in enumerate(clip):
                        yield Frame(given.source, given.name, timed.image, number, clip, timed)
            else:
                yield Frame(given.source, given.name, images.open_image(given.source))
        except RewarmError as error:
            if len(inputs) == 1 and number < 0:
                raise
            say(f"error: {error}")
            unreadable.append(given.source)
