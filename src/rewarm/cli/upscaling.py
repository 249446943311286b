"""Convert many files, for `rewarm upscale` and `rewarm waifu2x`."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rewarm
from rewarm.cli.output import say, show
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files import animation, images
from rewarm.files.listing import images_in
from rewarm.files.outputs import identity, require_all_replaceable
from rewarm.report.displays import open_display
from rewarm.report.monitor import Monitor
from rewarm.tasks import video, video_writing

Conversion = tuple[Path, Path]  # from, to


def is_video(path: Path) -> bool:
    return path.suffix.lower() in video.SUFFIXES


def names_a_file(path: Path) -> bool:
    return path.suffix.lower() in images.SUFFIXES | video_writing.SUFFIXES and not path.is_dir()


def result_suffix(source: Path, for_images: str = ".png") -> str:
    """Animations and videos keep their kind, if it can be written."""
    if is_video(source) or animation.is_animation(source):
        return source.suffix if source.suffix.lower() in video_writing.SUFFIXES else ".mp4"
    return for_images


def folder_conversions(given: Path, folder: Path, suffix: str = ".png") -> list[Conversion]:
    # An output folder inside the input holds earlier results, which are no inputs.
    inside = folder.resolve() if given.resolve() in folder.resolve().parents else None
    found = [each for each in images_in(given) if not (inside and inside in each.resolve().parents)]
    if not found:
        raise DataError(f"{given} holds no images. Check the path; name videos one by one.")
    return [(each, folder / each.relative_to(given).with_suffix(result_suffix(each, suffix))) for each in found]


def require_safe(conversions: Sequence[Conversion], *others: Path | None) -> None:
    """Refuse, before any work, outputs that would replace an input or one another."""
    require_all_replaceable((target for _, target in conversions), [*(source for source, _ in conversions), *others])
    taken: dict[object, Path] = {}
    for source, target in conversions:
        suffixes = video_writing.SUFFIXES if is_video(source) else images.SUFFIXES
        if target.suffix.lower() not in suffixes and not (names_a_file(target) and animation.is_animation(source)):
            raise RewarmError(f"{target} cannot hold the result of {source}. Use {', '.join(sorted(suffixes))}.")
        if identity(first := taken.setdefault(identity(target), source)) != identity(source):
            raise RewarmError(
                f"{first} and {source} would both be saved as {target}. Rename one, or number the outputs."
            )


def convert_all(
    upscaler: "rewarm.Upscaler", conversions: Sequence[Conversion], quiet: bool = False, **options: Any
) -> None:
    """A file that cannot be read is reported and passed over, and fails the command at the end."""
    failed, monitor = 0, Monitor(warn, "megapixel")
    placements: set[str] = set()
    for number, (source, target) in enumerate(conversions):
        ahead = len(conversions) - number - 1 if number == failed else 0
        try:
            with contextlib.closing(open_display(sys.stderr)) as display:
                progress = None if quiet else lambda done, total: display.progress("Frame", done, total, "")
                result = upscaler.convert(source, target, ahead=ahead, progress=progress, **options)
        except DataError as error:
            if len(conversions) == 1:
                raise
            say(f"error: {error}")
            failed += 1
            continue
        monitor.add(result.frames * result.width * result.height / 1e6, result.seconds)
        if not quiet:
            for placement in set(map(str, upscaler.placements)) - placements:
                placements.add(placement)
                say(f"Running on {placement}")
            frames = f", {result.frames:,} frames" * (result.frames > 1)
            show(f"{target}: {result.width} x {result.height}{frames}, {sum(result.seconds.values()):.2f} s")
    if failed:
        raise DataError(f"{failed} of {len(conversions)} files could not be read. The others were converted.")
