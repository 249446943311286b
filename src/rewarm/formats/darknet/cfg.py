"""The syntax of a .cfg: sections of `key=value` lines."""

import functools
import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from rewarm import limits
from rewarm.errors import FormatError

SETTING = 0  # the line of an option that the caller set

YOLOR_KINDS = ("shift_channels", "control_channels")

_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "local_avg": "local_avgpool",
    "soft": "softmax",
    "silence": "empty",
    "yolo4": "yolo",
    "depthwise_convolutional": "depthwise",
}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_WHOLE = re.compile(r"[-+]?\d+", re.ASCII)
_LARGEST_WHOLE = 2**31 - 1
_LARGEST_FLOAT = 3.4e38


@dataclass
class Section:
    """`options` holds (text, line) by key. `remarks` is shared by a file's sections, and keeps each once."""

    kind: str
    file: str
    line: int
    remarks: dict[str, None]
    options: dict[str, tuple[str, int]] = field(default_factory=dict)

    def __contains__(self, key: str) -> bool:
        return key in self.options

    def place(self, key: str = "") -> str:
        line = self.options[key][1] if key in self else self.line
        return f"{self.file} (its settings)" if line == SETTING else f"{self.file}:{line}"

    def remark(self, key: str, text: str) -> None:
        self.remarks[f"{self.place(key)}: {text}"] = None

    def refusal(self, key: str, remedy: str) -> FormatError:
        if key not in self and (written := next((each for each in self.options if each.lower() == key), None)):
            return FormatError(f"{self.place(written)}: [{self.kind}] has {written}. Keys are lower case: write {key}.")
        found = f"has {key}={self.options[key][0]:.60}" if key in self else f"has no {key}"
        return FormatError(f"{self.place(key)}: [{self.kind}] {found}. {remedy}")

    def text(self, key: str, default: str = "") -> str:
        return self.options[key][0] if key in self else default

    def choice(self, key: str, default: str, choices: Collection[str]) -> str:
        if self.text(key, default) not in choices:
            raise self.refusal(key, f"rewarm implements {', '.join(choices)}.")
        return self.text(key, default)

    def whole(self, key: str, default: int, least: int = -_LARGEST_WHOLE) -> int:
        value = self._whole(key, self.text(key)) if key in self else default
        if value < least:
            raise self.refusal(key, f"It must be at least {least}.")
        return value

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.whole(key, default))

    def number(self, key: str, default: float, least: float = -math.inf, most: float = math.inf) -> float:
        value = self._number(key, self.text(key)) if key in self else default
        if not least <= value <= most:
            raise self.refusal(key, f"It must lie between {least:g} and {most:g}.")
        return value

    def wholes(self, key: str) -> tuple[int, ...]:
        return tuple(self._whole(key, each) for each in self._items(key))

    def numbers(self, key: str) -> tuple[float, ...]:
        return tuple(self._number(key, each) for each in self._items(key))

    def _items(self, key: str) -> list[str]:
        return [each for each in self.text(key).split(",") if each]

    def _number(self, key: str, text: str) -> float:
        match = _NUMBER.match(text)
        if re.fullmatch(r"[-+]?\d*,\d+", text):
            raise self.refusal(key, f"Darknet stops reading at the comma: write {text.replace(',', '.')}.")
        if not match or abs(float(match[0])) > _LARGEST_FLOAT:
            raise self.refusal(key, "Give a number.")
        if match[0] != text:
            self.remark(key, f"{key}={text:.60} is read as {match[0]}, as Darknet reads it.")
        return float(match[0])

    def _whole(self, key: str, text: str) -> int:
        match = _WHOLE.match(text)
        if not match or len(match[0]) > 20 or abs(int(match[0])) > _LARGEST_WHOLE:
            raise self.refusal(key, f"Give a whole number up to {_LARGEST_WHOLE:,}.")
        if not re.fullmatch(r"(\.0*)?", text[match.end() :]):
            self.remark(key, f"{key}={text:.60} is read as {match[0]}, as Darknet reads it.")
        return int(match[0])


@dataclass
class Cfg:
    """`layers` are numbered from zero. `remarks` is what the user should be warned of.

    `trees` has each class's parent, by the name of the file that an option `tree` gives.
    """

    net: Section
    layers: list[Section]
    remarks: dict[str, None]
    trees: dict[str, tuple[int, ...]] = field(default_factory=dict)

    @functools.cached_property
    def is_yolor(self) -> bool:
        """Whether it has words of YOLOR's alone. That PyTorch program reads some common sections in its own way."""
        return any(each.kind in YOLOR_KINDS or each.text("activation") == "silu" for each in self.layers)


def parse(text: str, file: str) -> Cfg:
    sections: list[Section] = []
    remarks: dict[str, None] = {}
    for number, raw in enumerate(text.split("\n"), 1):
        # Blanks mean nothing anywhere in a line.
        line = "".join(raw.partition("#")[0].partition(";")[0].split())
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("["):
            limits.require_within(len(sections), limits.LAYERS, f"{file}:{number}: the number of layers")
            kind = line[1:].partition("]")[0]
            sections.append(Section(_ALIASES.get(kind, kind), file, number, remarks))
        elif not equals or not sections:
            remarks[f"{file}:{number}: {raw.strip()!r:.60} is no key=value of a section, and is skipped."] = None
        elif key in sections[-1]:
            used, first = sections[-1].options[key]
            remarks[
                f"{file}:{number}: {key:.60} is set again. The value on line {first} ({used:.60}) is used, "
                "as in Darknet. Remove one of the two lines."
            ] = None
        else:
            sections[-1].options[key] = (value, number)
    if not sections or sections[0].kind != "net":
        raise FormatError(f"{sections[0].place() if sections else file}: a cfg starts with [net]. Add that section.")
    if len(sections) == 1:
        raise FormatError(f"{file} has no layers. Check that the file is whole.")
    return Cfg(sections[0], sections[1:], remarks)
