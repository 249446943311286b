"""Read a constructor's arguments as the types that they must have, or name the line that stands in the way."""

import difflib
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rewarm.errors import FormatError
from rewarm.formats.mocha.julia.library import MISFITS, grid_of
from rewarm.formats.mocha.julia.values import Made, Symbol, Unknown, describe
from rewarm.model.record import Shape

_LARGEST = float(np.finfo(np.float32).max)


class Fields:
    """Named values, with the `place` and the `title` that errors about them carry."""

    def __init__(self, values: Mapping[str, Any], place: str, title: str, kind: str = "") -> None:
        self.values = values
        self.place = place
        self.title = title
        self.kind = kind

    def refusal(self, cause: str, remedy: str = "Correct it in the script.") -> FormatError:
        return FormatError(f"{self.place}: {self.title}: {cause}. {remedy}")

    def wrong(self, name: str, value: Any, wanted: str) -> FormatError:
        items = value if isinstance(value, list | tuple) else [value]
        unknown = next((each for each in items if isinstance(each, Unknown)), None)
        if unknown:
            source = f" ({unknown.place})" if unknown.place not in ("", self.place) else ""
            cause = f"{name} cannot be followed, because {unknown.reason}{source}"
            return self.refusal(cause, "Write its value into the script.")
        if value is None:
            return self.refusal(f"{name} is missing", f"Give it {wanted}.")
        return self.refusal(f"{name} must be {wanted}, not {describe(value)}")

    def require_known(self, known: Collection[str]) -> None:
        for name in self.values:
            if name not in known:
                near = difflib.get_close_matches(name, list(known), n=1)
                raise self.refusal(f"it has no field {name!r}", f"Did you mean {near[0]}?" if near else "Remove it.")

    def whole(self, name: str, least: int = 1) -> int:
        value = self.values.get(name)
        if not _is_whole(value, least):
            raise self.wrong(name, value, "a whole number" + f" of at least {least}" * (least >= 0))
        return int(self.values[name])

    def wholes(self, name: str, count: int | None = None, least: int = 1) -> Shape:
        value = self.values.get(name)
        if not isinstance(value, list | tuple) or len(value) != (count or len(value) or 1):
            raise self.wrong(name, value, f"{count or 'some'} whole numbers")
        if not all(_is_whole(each, least) for each in value):
            raise self.wrong(name, value, f"whole numbers of at least {least}")
        return tuple(map(int, value))

    def number(self, name: str, least: float = -_LARGEST, most: float = _LARGEST) -> float:
        value = self.values.get(name)
        if not isinstance(value, int | float) or not least <= value <= most:
            bounds = f" of at least {least:g}" * (least > -_LARGEST) + f" up to {most:g}" * (most < _LARGEST)
            raise self.wrong(name, value, f"a number{bounds}")
        return float(value)

    def flag(self, name: str) -> bool:
        value = self.values.get(name)
        if not isinstance(value, bool):
            raise self.wrong(name, value, "true or false")
        return value

    def text(self, name: str) -> str:
        value = self.values.get(name)
        if not isinstance(value, str):
            raise self.wrong(name, value, "a string")
        return str(value)

    def items(self, name: str) -> Sequence[Any]:
        value = self.values.get(name)
        if not isinstance(value, list | tuple):
            raise self.wrong(name, value, "a list")
        return value

    def symbols(self, name: str) -> tuple[str, ...]:
        items = self.items(name)
        if not all(isinstance(each, Symbol) and each for each in items):
            raise self.wrong(name, items, "a list of symbols such as [:data]")
        return tuple(map(str, items))

    def array(self, name: str) -> np.ndarray:
        """Return numbers that the script spells out or computes, with Julia's order of axes."""
        value = self.values.get(name)
        try:
            values = grid_of(value).values
        except MISFITS:
            raise self.wrong(name, value, "an array of numbers") from None
        if values is None or not (np.abs(values) <= _LARGEST).all():
            raise self.refusal(f"the numbers in {name} cannot be followed", "Write them into the script.")
        return np.atleast_1d(values)

    def choice(self, name: str, signatures: Mapping[str, Mapping[str, Any]]) -> "Fields":
        """Return the arguments of the constructor in a field. `signatures` has their names and defaults."""
        return self.constructed(name, self.values.get(name), signatures)

    def constructed(self, name: str, value: Any, signatures: Mapping[str, Mapping[str, Any]]) -> "Fields":
        if not isinstance(value, Made) or value.kind not in signatures:
            raise self.wrong(name, value, " or ".join(f"{kind}(...)" for kind in signatures))
        defaults = signatures[value.kind]
        given = dict(zip(defaults, value.arguments, strict=False)) | value.fields
        fields = Fields({**defaults, **given}, value.place or self.place, f"{self.title}, {value.kind}", value.kind)
        fields.require_known(defaults)
        if len(value.arguments) > len(defaults):
            raise fields.refusal(f"it takes {len(defaults)} argument(s), not {len(value.arguments)}")
        return fields


def _is_whole(value: Any, least: int) -> bool:
    return isinstance(value, int | float) and least <= value < 2**53 and value == math.floor(value)
