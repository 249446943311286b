"""Darknet's arguments: words in order, and flags anywhere among them."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rewarm.cli.original_flags import is_whole, suggestion, value_of
from rewarm.errors import DeviceError, RewarmError, warn
from rewarm.files.paths import locate
from rewarm.files.text import lines_of

SWITCHES = """benchmark benchmark_layers clear cuda_debug_sync dont_show dontdraw_bbox ext_output letter_box map nogpu
    save_labels show show_imgs topk"""
VALUED = """avgframes c chart device engine gpus height hier http_post_host i iou_thresh json_file_output json_port
    mAP_epochs mjpeg_port num_of_clusters out out_filename points prefix s seed t thresh time_limit_sec width"""
_NO_DISPLAY = "rewarm opens no window, and neither serves nor sends a stream"
_WITHOUT_EFFECT = {
    **dict.fromkeys(("json_port", "mjpeg_port", "http_post_host", "show", "show_imgs"), _NO_DISPLAY),
    "avgframes": "each frame is searched by itself",
    "benchmark_layers": "`rewarm profile` times each layer",
    "chart": "chart.png is drawn from the run's log, which a resumed run continues",
    "dontdraw_bbox": "frames that are saved have their boxes drawn",
    "s": "no frame is skipped",
}
_EVERYWHERE = ("device", "engine", "i", "gpus", "nogpu", "dont_show", "hier")
_PROMPT = "Enter Image Path: "
HELP = "See `rewarm darknet -h`."


class Arguments:
    def __init__(self, given: Sequence[str]) -> None:
        self.words: list[str] = []
        self.flags: dict[str, str] = {}
        switches, valued, remaining, name = SWITCHES.split(), VALUED.split(), iter(given), ""
        for word in remaining:
            before, name = name, word.lstrip("-")
            if before in self.flags and before in switches and word in ("0", "1"):
                warn(f"-{before} takes no value. It is on, as in Darknet, and the {word} is passed over.")
            elif name == word or not name:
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
        """`words` is as in the usage: "DATA CFG [WEIGHTS]". Flags that this command passes over draw a warning."""
        names = words.split()
        least = sum(not name.startswith("[") for name in names)
        if len(self.words) < least or (len(self.words) > len(names) and "..." not in words):
            raise RewarmError(f"This command takes {words}, but was given {' '.join(self.words) or 'nothing'}. {HELP}")
        for name in (each for each in self.flags if each not in (*flags.split(), *_EVERYWHERE)):
            warn(f"-{name} has no effect: {_WITHOUT_EFFECT.get(name, 'it changes nothing in this command')}.")
        self.flags = {name: value for name, value in self.flags.items() if name in (*flags.split(), *_EVERYWHERE)}

    def path(self, position: int) -> Path:
        return Path(self.words[position])

    def images(self, first: int) -> Iterable[str]:
        """Without words, each line of standard input is asked for once the one before has been answered."""
        return self.words[first:] or _asked()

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


def _asked() -> Iterator[str]:
    count = 0
    while True:
        print(_PROMPT, end="", flush=True)
        if not (content := sys.stdin.buffer.readline()):
            break
        if b"\0" in content:  # UTF-16 cannot be parted into lines before it is decoded
            content += sys.stdin.buffer.read()
        for _, line in lines_of(content, Path("standard input")):
            count += 1
            yield line if os.path.exists(line) else str(locate(line) or line)  # noqa: PTH110 (any length)
    print(flush=True)
    if not count:
        raise RewarmError("Name an image, or send a list of them to standard input.")


def whole(text: str, what: str, least: int) -> int:
    if not is_whole(text) or int(text) < least:
        raise RewarmError(f"{what} is {text!r}. Give a whole number from {least}.")
    return int(text)
