"""Read `-name value` pairs, as Torch's CmdLine does."""

from collections.abc import Collection, Sequence

from rewarm.cli.original_flags import is_whole, suggestion, value_of
from rewarm.errors import RewarmError

PLACEMENT = ("gpu", "device", "engine")
# These chose kernels, threads, a file's encoding or a plot. Results do not depend on them.
WITHOUT_EFFECT = ("backend", "force_cudnn", "thread", "load_mode", "plot")
METHODS = ("noise", "scale", "noise_scale", "user")


class Flags(dict[str, str]):
    def __init__(self, arguments: Sequence[str], known: Collection[str]) -> None:
        super().__init__()
        known = [*known, *PLACEMENT, *WITHOUT_EFFECT]
        words = iter(arguments)
        for word in words:
            name = word.lstrip("-")
            if name == word or name not in known:
                near = suggestion(name, known)
                raise RewarmError(f"waifu2x has no flag {word!r} here. {near}See `rewarm waifu2x -h`.")
            self[name] = value_of(word, words)

    def choice(self, name: str, default: str, choices: Sequence[str]) -> str:
        value = self.get(name) or default
        if value not in choices:
            raise RewarmError(f"-{name} is {value!r}. Give one of {', '.join(choices)}.")
        return value

    def whole(self, name: str, default: int, choices: Sequence[int] = ()) -> int:
        text = self.get(name, str(default)).removesuffix(".0")
        if not is_whole(text) or (choices and int(text) not in choices):
            wanted = f"one of {', '.join(map(str, choices))}" if choices else "a whole number"
            raise RewarmError(f"-{name} is {text!r}. Give {wanted}.")
        return int(text)

    def number(self, name: str, default: float) -> float:
        try:
            return float(self.get(name, default))
        except ValueError:
            raise RewarmError(f"-{name} is {self[name]!r}. Give a number, such as {default}.") from None

    def switch(self, name: str) -> bool:
        return bool(self.whole(name, 0, (0, 1)))

    def device(self) -> str:
        """waifu2x counts CUDA devices from 1."""
        if self.get("device") or not self.get("gpu"):
            return self.get("device") or "auto"
        numbers = self["gpu"].split(",")
        if not all(each.isdecimal() and len(each) < 4 and int(each) > 0 for each in numbers):
            raise RewarmError(f"-gpu is {self['gpu']!r}. Give CUDA device numbers from 1, or use -device cpu.")
        return ",".join(f"cuda:{int(each) - 1}" for each in numbers)
