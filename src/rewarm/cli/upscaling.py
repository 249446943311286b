"""Convert many images, for `rewarm upscale` and `rewarm waifu2x`."""

import time
from collections.abc import Sequence
from pathlib import Path

from rewarm.cli.output import say, show
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files.images import SUFFIXES, open_image, save_image
from rewarm.report.monitor import Monitor
from rewarm.tasks.upscale import Upscaler, convert

Conversion = tuple[Path, Path]  # from, to


def require_safe(conversions: Sequence[Conversion], *others: Path | None) -> None:
    """Refuse, before any work, outputs that would replace an input or one another."""
    inputs = {identity(each) for each in (*(source for source, _ in conversions), *others) if each}
    taken: dict[object, Path] = {}
    for source, target in conversions:
        if target.suffix.lower() not in SUFFIXES:
            raise RewarmError(f"{target}: cannot write an image of this kind. Use {', '.join(sorted(SUFFIXES))}.")
        if identity(target) in inputs:
            raise RewarmError(f"{target} is also an input, and would be lost. Choose another output path.")
        if identity(first := taken.setdefault(identity(target), source)) != identity(source):
            raise RewarmError(
                f"{first} and {source} would both be saved as {target}. Rename one, or number the outputs."
            )


def identity(path: Path) -> object:
    """The same for all names of one file, hard links included."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()


def convert_all(
    conversions: Sequence[Conversion],
    stages: Sequence[Upscaler],
    depth: int | None = None,
    for_alpha: Upscaler | None = None,
    quiet: bool = False,
) -> None:
    """An image that cannot be read is reported and passed over, and fails the command at the end."""
    failed, monitor = 0, Monitor(warn, "megapixel")
    placements: set[str] = set()
    for number, (source, target) in enumerate(conversions):
        start = time.perf_counter()
        try:
            image = open_image(source)
        except RewarmError as error:
            if len(conversions) == 1:
                raise
            say(f"error: {error}")
            failed += 1
            continue
        if number == failed:
            for stage in stages:
                stage.expect(image.pixels.shape[0], image.pixels.shape[1], len(conversions) - number - 1)
        opened = time.perf_counter()
        result = convert(image, stages, depth, for_alpha)
        converted = time.perf_counter()
        save_image(target, result)
        seconds = {"data": opened - start, "compute": converted - opened, "output": time.perf_counter() - converted}
        monitor.add(image.pixels[..., 0].size / 1e6, seconds)
        for placement in {str(stage.predictor.placement) for stage in stages} - placements:
            placements.add(placement)
            if not quiet:
                say(placement)
        if not quiet:
            height, width, _ = result.pixels.shape
            show(f"{target}: {width} x {height}, {sum(seconds.values()):.2f} s")
    if failed:
        raise DataError(f"{failed} of {len(conversions)} images could not be read. The others were converted.")
