"""A deep belief network as plain data, between the estimators, the pickles and the common model."""

import json
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import RewarmError

RBM, UNSUPERVISED = "BinaryRBM", "UnsupervisedDBN"
CLASSIFIER, REGRESSOR = "SupervisedDBNClassification", "SupervisedDBNRegression"

_COMMON = {
    "activation_function": "sigmoid",
    "optimization_algorithm": "sgd",
    "contrastive_divergence_iter": 1,
    "batch_size": 32,
    "verbose": True,
}
_STACK = {**_COMMON, "hidden_layers_structure": (100, 100), "learning_rate_rbm": 1e-3, "n_epochs_rbm": 10}
_SUPERVISED = {**_STACK, "learning_rate": 1e-3, "n_iter_backprop": 100, "l2_regularization": 1.0, "dropout_p": 0}
DEFAULTS: dict[str, dict[str, Any]] = {
    RBM: {**_COMMON, "n_hidden_units": 100, "learning_rate": 1e-3, "n_epochs": 10},
    UNSUPERVISED: _STACK,
    CLASSIFIER: _SUPERVISED,
    REGRESSOR: _SUPERVISED,
}
_CHOICES = {"activation_function": ("sigmoid", "relu"), "optimization_algorithm": ("sgd",)}
_AT_LEAST_ONE = ("contrastive_divergence_iter", "batch_size", "n_hidden_units")
_COUNTS = ("n_epochs", "n_epochs_rbm", "n_iter_backprop")

OUTPUT_WEIGHTS, OUTPUT_BIAS = "output/weights", "output/bias"


class SettingError(RewarmError, ValueError):
    """scikit-learn, like the original, expects a `ValueError`."""


@dataclass(frozen=True)
class BeliefNetwork:
    """`kind` is the estimator's class, and `settings` its arguments, without the device.

    `outputs` is 0 until there is an output layer. A classifier's `classes` are sorted, in the order of that layer's
    rows. With `flat_targets` a regressor was fitted on a vector, and predicts one.
    """

    kind: str
    settings: Mapping[str, Any]
    features: int
    outputs: int = 0
    classes: tuple[Any, ...] = ()
    class_type: str = ""
    flat_targets: bool = False
    feature_names: tuple[str, ...] = ()
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of features, and of units in each hidden layer."""
        hidden = [self.settings["n_hidden_units"]] if self.kind == RBM else self.settings["hidden_layers_structure"]
        return (self.features, *hidden)

    def document(self) -> bytes:
        return json.dumps({name: value for name, value in vars(self).items() if name != "weights"}).encode()

    @classmethod
    def of_document(cls, document: bytes, weights: Mapping[str, np.ndarray]) -> "BeliefNetwork":
        fields = json.loads(document)
        fields |= {name: tuple(fields[name]) for name in ("classes", "feature_names")}
        return cls(**fields | {"settings": checked_settings(fields["kind"], fields["settings"])}, weights=weights)


def hidden_keys(layer: int) -> tuple[str, str, str]:
    """Return the keys of W, c and b of a machine. Layers count from 1."""
    return f"rbm{layer}/weights", f"rbm{layer}/hidden_bias", f"rbm{layer}/visible_bias"


def checked_settings(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the estimator's arguments as plain Python values, or say which one is wrong."""
    settings = {name: _checked(kind, name, given.get(name, default)) for name, default in DEFAULTS[kind].items()}
    if isinstance(given.get("random_state"), numbers.Integral):
        settings["random_state"] = int(given["random_state"])
    return settings


def _checked(kind: str, name: str, value: Any) -> Any:
    def require(holds: object, wanted: str) -> None:
        if not holds:
            shown = f"{value!r:.60}" if isinstance(value, str | float) or _is_count(value, -(2**31)) else "this value"
            raise SettingError(f"{kind}: {name} cannot be {shown}. Give {wanted}.")

    if name == "verbose":
        return bool(value)
    if name in _CHOICES:
        require(isinstance(value, str) and value in _CHOICES[name], " or ".join(map(repr, _CHOICES[name])))
        return str(value)
    if name == "hidden_layers_structure":
        listed = isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim == 1)
        fits = listed and 0 < len(value) <= limits.NESTING and all(_is_count(each, 1) for each in value)
        require(fits, "a list with the number of units in each hidden layer, such as [256, 256]")
        return [int(each) for each in value]
    if name in _AT_LEAST_ONE or name in _COUNTS:
        require(_is_count(value, name in _AT_LEAST_ONE), f"a whole number of at least {int(name in _AT_LEAST_ONE)}")
        return int(value)
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    limit = 1 if name == "dropout_p" else 2**63
    require(
        number and 0 <= value < limit and math.isfinite(value), "a number in [0, 1)" if limit == 1 else "a number >= 0"
    )
    return float(value)


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, int | np.integer) and least <= int(value) < 2**31
