"""The settings that a Caffe model takes when it is loaded."""

import re
from dataclasses import dataclass
from typing import Any

from rewarm.errors import RewarmError
from rewarm.formats.caffe.layers.arranging import CROP_RULES
from rewarm.formats.caffe.message import Message
from rewarm.formats.request import Request
from rewarm.model.record import Shape


@dataclass(frozen=True)
class Settings:
    crop: str
    state: Message
    input_shape: Shape
    more_weights: tuple[str, ...]
    outputs: tuple[str, ...]

    @classmethod
    def of(cls, request: Request) -> "Settings":
        request.require_known_settings("crop", "input_shape", "level", "more_weights", "outputs", "stage")
        given = request.settings
        crop = str(given.get("crop", "")).replace("center", "centre")
        if crop and crop not in CROP_RULES:
            raise RewarmError(f"The setting crop is one of {', '.join(CROP_RULES)}, not {crop!r}.")
        level, shape = (_numbers(name, given.get(name)) for name in ("level", "input_shape"))
        if min(shape, default=1) < 1:
            raise RewarmError("The setting input_shape takes positive numbers.")
        state = Message("State").changed(stage=_items(given.get("stage")) or None, level=level[0] if level else None)
        return cls(crop, state, shape, tuple(_items(given.get("more_weights"))), tuple(_items(given.get("outputs"))))


def _items(value: Any, separators: str = ",") -> list[str]:
    items = value if isinstance(value, list | tuple) else re.split(separators, "" if value is None else str(value))
    return [text for each in items if (text := str(each).strip())]


def _numbers(name: str, value: Any) -> Shape:
    try:
        return tuple(map(int, _items(value, "[,x ]")))
    except ValueError:
        raise RewarmError(f"The setting {name} takes whole numbers, not {value!r}.") from None
