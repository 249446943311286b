"""Darknet's arguments: words in order, and flags anywhere among them."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rewarm.cli.original_flags import is_whole, suggestion, value_of
from rewarm.errors import DeviceError, RewarmError, warn

SWITCHES = "clear dont_show ext_output letter_box map nogpu save_labels show show_imgs topk"
VALUED = """c device engine gpus height hier i iou_thresh json_port mjpeg_port num_of_clusters out out_filename
    points seed t thresh width"""
_DISPLAYS = ("json_port", "mjpeg_port", "show", "show_imgs")
_EVERYWHERE = ("device", "engine", "i", "gpus", "nogpu", "dont_show", *_DISPLAYS)
HELP = "See `rewarm darknet -h`."


class Arguments:
    def __init__(self, given: Sequence[str]) -> None:
        self.words: list[str] = []
        self.flags: dict[str, str] = {}
        switches, valued, remaining = SWITCHES.split(), VALUED.split(), iter(given)
        for word in remaining:
            name = word.lstrip("-")
            if name == word:
                self.words.append(word)
            elif name in switches:
                self.flags[name] = ""
            elif name in valued:
                self.flags[name] = value_of(word, remaining)
            else:
                near = suggestion(name, switches + valued)
                raise RewarmError(f"rewarm darknet does not implement the flag {word}. {near}{HELP}")

    def __contains__(self, flag: str) -> bool:
        return flag in self.flags

    def expect(self, words: str, flags: str = "") -> None:
        """`words` is as in the usage: "DATA CFG [WEIGHTS]". Flags that this command would pass over are refused."""
        names = words.split()
        least = sum(not name.startswith("[") for name in names)
        if len(self.words) < least or (len(self.words) > len(names) and "..." not in words):
            raise RewarmError(f"This command takes {words}, but was given {' '.join(self.words) or 'nothing'}. {HELP}")
        if stray := [name for name in self.flags if name not in (*flags.split(), *_EVERYWHERE)]:
            raise RewarmError(f"-{stray[0]} has no meaning for this command. Leave it out. {HELP}")
        for name in (each for each in _DISPLAYS if each in self):
            warn(f"-{name} has no effect: rewarm opens no window and serves no stream.")

    def path(self, position: int) -> Path:
        return Path(self.words[position])

    def images(self, first: int) -> list[str]:
        listed = self.words[first:] or (
            [] if sys.stdin.isatty() else [line.strip() for line in sys.stdin if line.strip()]
        )
        if not listed:
            raise RewarmError("Name an image, or send a list of them to standard input.")
        return listed

    def number(self, flag: str, default: float) -> float:
        try:
            return float(self.flags.get(flag, default))
        except ValueError:
            raise RewarmError(f"-{flag} is {self.flags[flag]!r}. Give a number.") from None

    def whole(self, flag: str, default: int | None = None, least: int = 1) -> int:
        if flag not in self and default is None:
            raise RewarmError(f"This command needs -{flag} N. {HELP}")
        return whole(self.flags.get(flag, str(default)), f"-{flag}", least)

    @property
    def engine(self) -> str | None:
        return self.flags.get("engine")

    def device(self, several: bool = False) -> str:
        """GPUs count from 0: the CUDA ones, or where there are none the OpenCL devices, as in that port."""
        if "device" in self:
            return self.flags["device"]
        listed = self.flags.get("gpus", self.flags.get("i"))
        if "nogpu" in self or listed == "-1":
            return "cpu"
        if listed is None:
            return "auto"
        from rewarm.api.devices import devices

        names = [each.name for each in devices()]
        known = [each for each in names if each.startswith("cuda")] or [
            each for each in names if each.startswith("opencl")
        ]
        numbers = [whole(each, "A GPU's number", 0) for each in listed.split(",")]
        if max(numbers) >= len(known):
            raise DeviceError(f"There is no GPU {max(numbers)}: this machine has {', '.join(names)}. Use -device NAME.")
        return ",".join(known[each] for each in (numbers if several else numbers[:1]))


def whole(text: str, what: str, least: int) -> int:
    if not is_whole(text) or int(text) < least:
        raise RewarmError(f"{what} is {text!r}. Give a whole number from {least}.")
    return int(text)
