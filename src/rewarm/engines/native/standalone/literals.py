"""Python values as C."""

import math
from collections.abc import Iterable


def braced(items: Iterable[object]) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def number(value: float) -> str:
    return repr(float(value)) if math.isfinite(value) else f"{'-' * (value < 0)}INFINITY"


def string(text: str) -> str:
    """Every byte is escaped, so a name from a model file stays text."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'
