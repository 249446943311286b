"""Quantities as people read them."""

import math

_UNITS = "KMGT"


def size_text(size: float) -> str:
    power = min(max(int(math.log(max(size, 1), 1024)), 1), len(_UNITS))
    return f"{size / 1024**power:.1f} {_UNITS[power - 1]}iB"


def time_text(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-5 else f"{seconds * 1e3:.3f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s"


def rate_text(per_second: float, unit: str) -> str:
    if 0 < per_second < 1:
        return f"{1 / per_second:.1f} s/{unit}"
    return f"{per_second:,.{0 if per_second >= 100 else 1}f} {unit}s/s"


def value_text(value: object, most: int = 6) -> str:
    """Show a number, or the first `most` of a list of them."""
    if isinstance(value, list):
        if len(value) == 1:
            return value_text(value[0], most)
        return f"[{', '.join([value_text(each, most) for each in value[:most]] + ['...'] * (len(value) > most))}]"
    return f"{value:.5g}" if isinstance(value, float) else str(value)
