"""Refuse arguments of the wrong type at the door, where the message can still name them."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from rewarm.errors import ModelError


def require_whole(**arguments: object) -> None:
    """None passes, for the arguments that may be left out."""
    for name, value in arguments.items():
        if not isinstance(value, Integral | None):
            raise ModelError(f"{name} is {value!r:.60}. Give a whole number.")


def require_text(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str | None):
            raise ModelError(f"{name} is {value!r:.60}. Give one string.")


def require_numbers(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Real):
            raise ModelError(f"{name} is {value!r:.60}. Give a number.")


def require_shapes(shapes: object) -> None:
    def is_shape(shape: object) -> bool:
        return isinstance(shape, tuple | list) and all(isinstance(size, Integral) and int(size) > 0 for size in shape)

    if not (isinstance(shapes, Mapping) and all(isinstance(name, str) and is_shape(shapes[name]) for name in shapes)):
        raise ModelError(f"shapes is {shapes!r:.60}. Give them by input, as in {{'data': (1, 3, 416, 416)}}.")


def require_names(outputs: object) -> None:
    if not (isinstance(outputs, Sequence | Mapping | set) and all(isinstance(name, str) for name in outputs)):
        raise ModelError(f"outputs is {outputs!r:.60}. Give a list of names, such as ['prob'].")


def as_inputs(inputs: Any) -> dict[str, np.ndarray] | np.ndarray:
    try:
        if isinstance(inputs, Mapping):
            return {str(name): np.asarray(each) for name, each in inputs.items()}
        return np.asarray(inputs)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"An input cannot be made an array: {str(error).rstrip('.')}. Pass NumPy arrays.") from error
