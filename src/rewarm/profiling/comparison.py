"""The same work on several devices."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rewarm.engines.choice import ENGINES, place_named
from rewarm.errors import DeviceError


@dataclass(frozen=True)
class DeviceDifference:
    """Where two results differ most. `relative` is `absolute` over the largest value of that output."""

    output: str
    absolute: float
    relative: float


def places_in(text: str) -> list[tuple[str, str | None]]:
    """Read DEVICE, ENGINE or DEVICE/ENGINE, with commas between."""
    places = [place_named(each.strip().lower()) for each in text.split(",") if each.strip()]
    for device, engine in places:
        near = difflib.get_close_matches(device, ENGINES, 1)
        if near and not engine and not device.startswith(near[0]):
            raise DeviceError(f"--compare {text}: there is no device or engine {device!r}. Did you mean {near[0]}?")
    if len(places) < 2:
        raise DeviceError(f"--compare {text} names fewer than two places. Write it like native,torch,onnxruntime.")
    return places


def largest_difference(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> DeviceDifference:
    """Results that differ in shape, or in where they are finite, are infinitely far apart."""
    differences = []
    for name, one in first.items():
        other, finite = second[name], np.isfinite(one)
        if one.shape != other.shape or not np.array_equal(finite, np.isfinite(other)):
            return DeviceDifference(name, np.inf, np.inf)
        one, other = one[finite].astype(np.float64), other[finite]
        absolute = float(np.abs(one - other).max(initial=0))
        scale = float(max(np.abs(one).max(initial=0), np.abs(other).max(initial=0)))
        differences.append(DeviceDifference(name, absolute, absolute and absolute / scale))
    return max(differences, key=lambda each: each.absolute)
