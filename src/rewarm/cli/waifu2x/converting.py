"""waifu2x.lua."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from rewarm.api.model import load
from rewarm.cli.upscaling import Conversion, convert_all, require_safe
from rewarm.cli.waifu2x.flags import METHODS, Flags, model_name
from rewarm.errors import FormatError, RewarmError
from rewarm.files.paths import existing, locate
from rewarm.files.text import lines_of, read_lines
from rewarm.tasks.predictor import Predictor
from rewarm.tasks.upscale import Upscaler

FLAGS = (
    *("i", "l", "o", "m", "method", "scale", "noise_level", "model_dir", "name", "depth"),
    *("crop_size", "batch_size", "resume", "tta", "tta_level", "q"),
)
MODEL_SUFFIXES = (".t7", ".t7.gz", ".json", ".safetensors")

Wanted = tuple[str, int]  # a model's name, and the scale to run it at


def convert(arguments: Sequence[str]) -> None:
    flags = Flags(arguments, FLAGS)
    method = flags.choice("method" if flags.get("method") else "m", "noise_scale", (*METHODS, "user"))
    depth, tile = flags.whole("depth", 8, (8, 16)), flags.whole("crop_size", 0) or None
    tta = flags.whole("tta_level", 8, (2, 4, 8)) if flags.switch("tta") else 1
    conversions = conversions_of(flags, method)
    require_safe(conversions, Path(flags["l"]) if flags.get("l") else None)
    if flags.switch("resume"):
        conversions = [(source, target) for source, target in conversions if not target.exists()]
    folder = existing(flags.get("model_dir", "models/cunet/art"))
    with contextlib.ExitStack() as stack:

        def opened(name: str, scale: int) -> Upscaler:
            path = model_in(folder, name)
            if path is None:
                held = ", ".join(sorted(each.name for each in folder.glob("*_model.*"))) or "no models"
                raise FormatError(
                    f"{folder} has no {name}_model.t7, but {held}. Check -model_dir, -m and -noise_level."
                )
            predictor = Predictor(load(path)._data, flags.device(), flags.get("engine"))
            return Upscaler(stack.enter_context(contextlib.closing(predictor)), tile, tta, scale)

        wanted, for_alpha = models_for(flags, method, folder)
        stages = [opened(*each) for each in wanted]
        convert_all(conversions, stages, depth, opened(*for_alpha) if for_alpha else None, flags.switch("q"))


def model_in(folder: Path, name: str) -> Path | None:
    return next((path for suffix in MODEL_SUFFIXES if (path := folder / f"{name}_model{suffix}").is_file()), None)


def models_for(flags: Flags, method: str, folder: Path) -> tuple[list[Wanted], Wanted | None]:
    """Return the models to run in turn, and the one for alpha where it is another: alpha has no JPEG noise."""
    level = flags.whole("noise_level", 1, (0, 1, 2, 3))
    scale = flags.whole("scale", 2, range(2 if "scale" in method else 1, 9))
    if method == "user":
        return [(flags.get("name", "user"), scale)], None
    denoiser = (model_name(level, 1), 1)
    scaler = (model_name(None, scale), scale)
    both = (model_name(level, scale), scale)
    if method != "noise_scale":
        return [denoiser if method == "noise" else scaler], None
    if not model_in(folder, both[0]):
        return [denoiser, scaler], None
    return [both], scaler if model_in(folder, scaler[0]) else None


def conversions_of(flags: Flags, method: str) -> list[Conversion]:
    if flags.get("l"):
        listing = existing(flags["l"])
        lines = lines_of(listing.read_bytes(), listing) if listing.is_fifo() else read_lines(listing)
        sources = [locate(line, listing) or Path(line) for _, line in lines]
        if not sources:
            raise RewarmError(f"{listing} lists no image. Put one path on each line.")
    elif flags.get("i"):
        sources = [existing(flags["i"])]
    else:
        raise RewarmError("There is nothing to convert. Give an image with -i, or a list of images with -l.")
    pattern = flags.get("o", "(auto)")
    if pattern == "(auto)":
        return [(source, source.parent / f"{source.stem}_{method}.png") for source in sources]
    return [(source, filled(pattern, source.stem, number)) for number, source in enumerate(sources, 1)]


def filled(pattern: str, stem: str, number: int) -> Path:
    """Put the name for %s, and the number for %d or a form such as %06d."""
    return Path(
        re.sub(r"%(s|%|\d{0,2}d)", lambda found: {"s": stem, "%": "%"}.get(found[1]) or found[0] % number, pattern)
    )
