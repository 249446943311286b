"""`Model.weights`."""

import difflib
from collections.abc import Iterator, MutableMapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from rewarm.errors import ModelError
from rewarm.model.graph import Parameter
from rewarm.model.model import ModelData
from rewarm.model.weights import listed


class NoSuchWeightError(ModelError, KeyError):
    __str__ = ModelError.__str__  # a KeyError would quote its message


class Weights(MutableMapping[str, np.ndarray]):
    """A model's arrays by name. Assign to a key, or edit its array in place.

    Nets and runs share the model's arrays, but never one that the user holds: an array is copied when
    it is first handed out, and from then on for each net. So a model that nobody edits is held once.
    """

    def __init__(self, model: ModelData) -> None:
        self._model = model
        self._handed_out: set[str] = set()

    def __repr__(self) -> str:
        return f"<rewarm.Weights {listed(f'{key} {array.shape}' for key, array in self._model.weights.items())}>"

    def __len__(self) -> int:
        return len(self._model.weights)

    def __iter__(self) -> Iterator[str]:
        return iter(self._model.weights)

    def __contains__(self, key: object) -> bool:
        return key in self._model.weights

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self:
            raise _unknown(key, list(self))
        if key not in self._handed_out:
            self._put(key, self._model.weights[key].copy())
        return self._model.weights[key]

    def __setitem__(self, key: str, value: ArrayLike) -> None:
        if key in self._handed_out and value is self._model.weights[key]:
            return  # `weights[key] *= 2` has done its work already
        parameters = self._model.parameters()
        if key not in parameters:
            raise _unknown(key, list(parameters))
        self._put(key, _checked(key, value, parameters[key]))

    def __delitem__(self, key: str) -> None:
        """Training then starts this array afresh."""
        if key not in self:
            raise _unknown(key, list(self))
        self._handed_out.discard(key)
        self._model = replace(self._model, weights={k: array for k, array in self._model.weights.items() if k != key})

    def copy(self) -> dict[str, np.ndarray]:
        """Return a plain dict of the same arrays."""
        return dict(self)

    def _put(self, key: str, array: np.ndarray) -> None:
        self._handed_out.add(key)
        self._model = replace(self._model, weights={**self._model.weights, key: array})

    def _frozen(self) -> ModelData:
        copies = {key: self._model.weights[key].copy() for key in self._handed_out}
        return replace(self._model, weights={**self._model.weights, **copies})


def _unknown(key: object, known: list[str]) -> NoSuchWeightError:
    near = [each for each in known if each.startswith(f"{key}/")] or difflib.get_close_matches(str(key), known)
    remedy = f"Did you mean {listed(near)}?" if near else f"It has {listed(known) or 'none'}."
    return NoSuchWeightError(f"The model has no weights {key!r}. {remedy}")


def _checked(key: str, value: ArrayLike, parameter: Parameter) -> np.ndarray:
    shape = parameter.shape
    if parameter.dtype == "int8" and getattr(value, "dtype", None) != np.int8:
        raise ModelError(f"weights[{key!r}] takes an array of int8. To change real numbers, edit and quantize anew.")
    try:
        array = np.asarray(value).astype(parameter.dtype, "C", "same_kind")
    except (ValueError, TypeError, RuntimeError) as error:
        raise ModelError(f"weights[{key!r}] takes an array of real numbers: {error}") from error
    if array.shape != shape:
        raise ModelError(f"weights[{key!r}] has the shape {shape}, not {array.shape}. Reshape or transpose the array.")
    if not np.isfinite(array).all():
        raise ModelError(f"The array for weights[{key!r}] holds NaN or infinity as float32. Give finite numbers.")
    return array
