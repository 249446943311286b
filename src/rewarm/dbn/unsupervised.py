"""Restricted Boltzmann machines, alone and stacked."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from rewarm.dbn.estimator import Estimator, alias
from rewarm.errors import ModelError
from rewarm.files.paths import PathLike
from rewarm.formats.dbn.network import DEFAULTS, RBM, UNSUPERVISED, BeliefNetwork, hidden_keys


class _PreTrained(Estimator):
    def fit(self, X: Any, y: Any = None, *, out: PathLike | None = None, resume: PathLike | None = None) -> Self:
        """Train by contrastive divergence. `out` is a folder for snapshots, and `resume` one to go on from."""
        return self._pre_train(X, out, resume)


class BinaryRBM(_PreTrained):
    """A restricted Boltzmann machine. Fitted: `W` (hidden, visible), `c` (hidden bias) and `b` (visible bias)."""

    _kind = RBM
    W, c, b = alias("components_"), alias("intercept_hidden_"), alias("intercept_visible_")
    n_visible_units = alias("n_features_in_")

    def __init__(
        self,
        n_hidden_units: int = 100,
        activation_function: str = "sigmoid",
        optimization_algorithm: str = "sgd",
        learning_rate: float = 1e-3,
        n_epochs: int = 10,
        contrastive_divergence_iter: int = 1,
        batch_size: int = 32,
        verbose: bool = True,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_hidden_units = n_hidden_units
        self.activation_function = activation_function
        self.optimization_algorithm = optimization_algorithm
        self.learning_rate = learning_rate
        self.n_epochs = n_epochs
        self.contrastive_divergence_iter = contrastive_divergence_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.device = device
        self.random_state = random_state

    def _adopt(self, network: BeliefNetwork) -> None:
        super()._adopt(network)
        self.W, self.c, self.b = (np.require(network.weights[key], requirements="W") for key in hidden_keys(1))
        self._activation = network.settings["activation_function"]

    def _network(self) -> BeliefNetwork:
        matrix, hidden, visible = arrays = [np.asarray(each, np.float32) for each in (self.W, self.c, self.b)]
        if matrix.ndim != 2 or matrix.shape != (*hidden.shape, *visible.shape):
            raise ModelError(
                f"W is {matrix.shape}, c {hidden.shape} and b {visible.shape}. W must be (len(c), len(b))."
            )
        blank = self._blank(visible.size)
        fitted = {
            "n_hidden_units": hidden.size,
            "activation_function": getattr(self, "_activation", self.activation_function),
        }
        return replace(
            blank, settings={**blank.settings, **fitted}, weights=dict(zip(hidden_keys(1), arrays, strict=True))
        )


class UnsupervisedDBN(_PreTrained):
    """A stack of machines, each trained on the activations of the one before. Fitted: `rbm_layers`."""

    _kind = UNSUPERVISED

    def __init__(
        self,
        hidden_layers_structure: Sequence[int] = (100, 100),
        activation_function: str = "sigmoid",
        optimization_algorithm: str = "sgd",
        learning_rate_rbm: float = 1e-3,
        n_epochs_rbm: int = 10,
        contrastive_divergence_iter: int = 1,
        batch_size: int = 32,
        verbose: bool = True,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.hidden_layers_structure = hidden_layers_structure
        self.activation_function = activation_function
        self.optimization_algorithm = optimization_algorithm
        self.learning_rate_rbm = learning_rate_rbm
        self.n_epochs_rbm = n_epochs_rbm
        self.contrastive_divergence_iter = contrastive_divergence_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.device = device
        self.random_state = random_state

    @property
    def rbm_layers(self) -> list[BinaryRBM] | None:
        return getattr(self, "rbm_layers_", None)

    @rbm_layers.setter
    def rbm_layers(self, layers: list[BinaryRBM]) -> None:
        self.rbm_layers_ = layers

    def _adopt(self, network: BeliefNetwork) -> None:
        super()._adopt(network)
        self.rbm_layers_ = []
        for layer, width in enumerate(network.widths[1:], 1):
            settings = {name: network.settings.get(f"{name}_rbm", network.settings.get(name)) for name in DEFAULTS[RBM]}
            weights = {own: network.weights[key] for own, key in zip(hidden_keys(1), hidden_keys(layer), strict=True)}
            machine = BeliefNetwork(
                RBM, settings | {"n_hidden_units": width}, network.widths[layer - 1], weights=weights
            )
            self.rbm_layers_.append(BinaryRBM._of(machine).set_params(device=self.device))

    def _network(self) -> BeliefNetwork:
        machines = [each._fitted_network() for each in self.rbm_layers_]
        widths = [each.widths[1] for each in machines]
        activations = {each.settings["activation_function"] for each in machines}
        if len(activations) != 1 or [each.features for each in machines[1:]] != widths[:-1]:
            raise ModelError("The rbm_layers do not make a stack. Give them one activation, and sizes that follow on.")
        weights = {
            key: machine.weights[own]
            for layer, machine in enumerate(machines, 1)
            for own, key in zip(hidden_keys(1), hidden_keys(layer), strict=True)
        }
        blank = self._blank(machines[0].features)
        fitted = {"hidden_layers_structure": widths, "activation_function": activations.pop()}
        return replace(blank, settings={**blank.settings, **fitted}, weights=weights)
