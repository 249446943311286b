"""waifu2x.lua."""

import re
from collections.abc import Sequence
from pathlib import Path

import rewarm
from rewarm.cli.upscaling import Conversion, convert_all, folder_conversions, names_a_file, require_safe, result_suffix
from rewarm.cli.waifu2x.flags import METHODS, Flags
from rewarm.cli.waifu2x.ports import translated
from rewarm.errors import FormatError, RewarmError
from rewarm.files.listing import paths_listed
from rewarm.files.paths import existing
from rewarm.files.text import lines_of, read_lines
from rewarm.tasks.model_folder import ModelFolder

FLAGS = (
    *("i", "l", "o", "m", "method", "scale", "noise_level", "model_dir", "name", "depth"),
    *("crop_size", "batch_size", "resume", "tta", "tta_level", "q", "width", "height", "format"),
)
# Where waifu2x, waifu2x-caffe and waifu2x-ncnn-vulkan look.
USUAL_FOLDERS = ("models/cunet/art", "models/cunet", "models-cunet")


def convert(arguments: Sequence[str]) -> None:
    flags = Flags(translated(arguments), FLAGS)
    method = flags.choice("method" if flags.get("method") else "m", "noise_scale", METHODS)
    tile = flags.whole("crop_size", 0) or None
    options = {
        "depth": flags.whole("depth", 8, (8, 16)),
        "tta": flags.whole("tta_level", 8, (2, 4, 8)) if flags.switch("tta") else 1,
        "noise": flags.whole("noise_level", 1, (0, 1, 2, 3)) if "noise" in method else None,
        **size_of(flags, method),
    }
    conversions = conversions_of(flags, method)
    require_safe(conversions, Path(flags["l"]) if flags.get("l") else None)
    if flags.switch("resume"):
        conversions = [(source, target) for source, target in conversions if not target.exists()]
    with rewarm.Upscaler(
        models_of(flags, method), device=flags.device(), engine=flags.get("engine"), tile=tile
    ) as made:
        convert_all(made, conversions, flags.switch("q"), **options)


def size_of(flags: Flags, method: str) -> dict[str, float | None]:
    if method == "noise":
        return {"scale": 1}
    sides: dict[str, float | None] = {name: flags.whole(name, 0) or None for name in ("width", "height")}
    return sides if any(sides.values()) else {"scale": flags.number("scale", 2)}


def models_of(flags: Flags, method: str) -> Path:
    named = flags.get("model_dir") or next((each for each in USUAL_FOLDERS if Path(each).is_dir()), None)
    if not named:
        raise RewarmError(f"There are no models in {', '.join(USUAL_FOLDERS)}. Name their folder with -model_dir.")
    folder = existing(named)
    if not folder.is_dir():
        raise FormatError(f"{folder} is a file. Give the folder that holds the models, or use `rewarm upscale`.")
    if method == "user":
        return ModelFolder(folder).require(flags.get("name", "user"))
    if not rewarm.Upscaler.is_folder(folder):
        raise FormatError(f"{folder} has no models named like noise1_model.t7 or scale2.0x_model.t7. Check the folder.")
    return folder


def conversions_of(flags: Flags, method: str) -> list[Conversion]:
    pattern, suffix = flags.get("o", "(auto)"), f".{flags.get('format', 'png').lstrip('.')}"
    if flags.get("l"):
        sources = listed(existing(flags["l"]))
    elif not flags.get("i"):
        raise RewarmError("There is nothing to convert. Give an image or a folder with -i, or a list with -l.")
    elif (given := existing(flags["i"])).is_dir():
        conversions = folder_conversions(
            given, Path(f"{given.resolve()}_{method}" if "o" not in flags else pattern), suffix
        )
        if "%" not in pattern and not names_a_file(Path(pattern)):
            return conversions
        sources = [source for source, _ in conversions]
    else:
        sources = [given]
    if pattern == "(auto)":
        return [(each, each.parent / f"{each.stem}_{method}{result_suffix(each, suffix)}") for each in sources]
    if Path(pattern).is_dir():
        return [(each, Path(pattern, each.stem + result_suffix(each, suffix))) for each in sources]
    return [(source, filled(pattern, source.stem, number)) for number, source in enumerate(sources, 1)]


def listed(listing: Path) -> list[Path]:
    """A line that is not found keeps its place in the numbering, and is reported when its turn comes."""
    lines = lines_of(listing.read_bytes(), listing) if listing.is_fifo() else read_lines(listing)
    found, missing = paths_listed(listing, lines)
    if not (found or missing):
        raise RewarmError(f"{listing} lists no image. Put one path on each line.")
    return [path for _, path in sorted([*found, *((number, Path(line)) for number, line in missing)])]


def filled(pattern: str, stem: str, number: int) -> Path:
    """Put the name for %s, and the number for %d or a form such as %06d."""
    return Path(
        re.sub(r"%(s|%|\d{0,2}d)", lambda found: {"s": stem, "%": "%"}.get(found[1]) or found[0] % number, pattern)
    )
