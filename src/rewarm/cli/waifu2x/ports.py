"""The flags of waifu2x-caffe and waifu2x-ncnn-vulkan, put into waifu2x.lua's words."""

from collections.abc import Sequence

from rewarm.cli.original_flags import value_of
from rewarm.cli.waifu2x.flags import METHODS
from rewarm.errors import RewarmError, warn

_RENAMED = {
    **dict.fromkeys(("s", "scale_ratio"), "scale"),
    **dict.fromkeys(("w", "scale_width"), "width"),
    **dict.fromkeys(("h", "scale_height"), "height"),
    **dict.fromkeys(("f", "e", "output_extention"), "format"),
    **dict.fromkeys(("d", "output_depth"), "depth"),
    **dict.fromkeys(("input_file", "input_path"), "i"),
    **dict.fromkeys(("output_file", "output_path"), "o"),
    "n": "noise_level",
    "c": "crop_size",
    "b": "batch_size",
    "j": "thread",
    "mode": "m",
    "no_overwrite": "resume",
    "process": "p",
    "output_quality": "q",
    "input_extention_list": "l",
    "model_type": "y",
}
_SWITCHES = {"x": ["-tta", "1"], "v": []}
_PORTS_ONLY = {*_RENAMED, *_SWITCHES, "t", "g", "p", "y"}


def translated(arguments: Sequence[str]) -> list[str]:
    """waifu2x.lua's own arguments come back as they are. A few letters mean other things to the ports."""
    given, result, words = dict[str, str](), list[str](), iter(arguments)
    for word in words:
        if not word.startswith("-"):
            return list(arguments)
        name, equals, value = word.lstrip("-").partition("=")
        given[name] = "" if name in _SWITCHES else value if equals else value_of(word, words)
    if _PORTS_ONLY.isdisjoint(given) and given.get("m", METHODS[0]) in METHODS:
        return list(arguments)
    flags = {"noise_level": "0"}
    for name, value in given.items():
        if name in _SWITCHES:
            result += _SWITCHES[name]
        else:
            flags[_RENAMED.get(name, name)] = value
    _resolve(flags)
    return result + [word for name, value in flags.items() for word in (f"-{name}", value)]


def _resolve(flags: dict[str, str]) -> None:
    if flags.get("m", METHODS[0]) not in METHODS:
        flags["model_dir"] = flags.pop("m")
    if "y" in flags:
        flags.setdefault("model_dir", f"models/{flags.pop('y').removesuffix('_y')}")
    if flags["noise_level"] == "-1":
        flags |= {"noise_level": "0", "m": "scale"}
    # ncnn's tiles are 0 for its own choice or else at least 32, and to waifu2x-caffe -t is the switch for TTA.
    if (tile := flags.pop("t", "0").partition(",")[0]) != "0":
        flags |= {"tta": "1"} if tile == "1" else {"crop_size": tile}
    if "i" in flags and flags.pop("l", ""):
        warn("-l has no effect here: every image in the folder is converted.")
    if flags.pop("q", "-1") != "-1":
        warn("-q has no effect here: JPEG is saved at quality 95, and the others without loss.")
    process, number = flags.pop("p", ""), flags.pop("g", "") or flags.pop("gpu", "")
    if process not in ("", "cpu", "gpu", "cudnn"):
        raise RewarmError(f"-p is {process!r}. Give cpu, gpu or cudnn.")
    if process == "cpu" or number == "-1":
        flags.setdefault("device", "cpu")
    elif process or number not in ("", "auto"):
        flags.setdefault("device", f"cuda:{number or 0}")
