"""What scripts of Caffe's time expect of NumPy and OpenCV, where today's lack it under that name."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMPY_NAMES = {
    "complex": complex,
    "float": float,
    "int": int,
    "object": object,
    "str": str,
    "float_": np.float64,
    "string_": np.bytes_,
    "Inf": np.inf,
    "NaN": np.nan,
    "alltrue": np.all,
    "asscalar": np.ndarray.item,
    "product": np.prod,
    "round_": np.round,
}


def restore_numpy() -> None:
    for name, value in _NUMPY_NAMES.items():
        vars(np).setdefault(name, value)
    vars(np.lib).setdefault("pad", np.pad)
    if not isinstance(np.fromstring, functools.partial):
        vars(np)["fromstring"] = functools.partial(_from_string, np.fromstring)


def _from_string(of_text: Callable[..., Any], string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
    return of_text(string, dtype, count, sep=sep) if sep else np.frombuffer(string, dtype, count).copy()


def allow_headless(cv2: Any) -> None:
    """An OpenCV without windows refuses even to wait for a key or to close none, as scripts do that show nothing."""

    def or_else(function: Callable[..., Any], result: int | None) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            with contextlib.suppress(cv2.error):
                return function(*arguments, **named)
            return result

        return call

    cv2.waitKey, cv2.destroyAllWindows = or_else(cv2.waitKey, -1), or_else(cv2.destroyAllWindows, None)
