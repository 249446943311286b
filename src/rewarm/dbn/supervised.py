"""A pre-trained stack with an output layer, fine-tuned by backpropagation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from rewarm.data.loader import dense
from rewarm.dbn.estimator import UNIT_SCALE, Estimator, alias
from rewarm.dbn.unsupervised import UnsupervisedDBN
from rewarm.errors import ModelError, warn
from rewarm.files.paths import PathLike
from rewarm.formats.dbn import graphs
from rewarm.formats.dbn.network import (
    CLASSIFIER,
    DEFAULTS,
    OUTPUT_BIAS,
    OUTPUT_WEIGHTS,
    REGRESSOR,
    UNSUPERVISED,
    BeliefNetwork,
    SettingError,
)


class _FineTuned(Estimator):
    W, b = alias("output_weights_"), alias("output_bias_")
    unsupervised_dbn = alias("unsupervised_dbn_")

    def __init__(
        self,
        *,
        hidden_layers_structure: Sequence[int] = (100, 100),
        activation_function: str = "sigmoid",
        optimization_algorithm: str = "sgd",
        learning_rate: float = 1e-3,
        learning_rate_rbm: float = 1e-3,
        n_iter_backprop: int = 100,
        l2_regularization: float = 1.0,
        n_epochs_rbm: int = 10,
        contrastive_divergence_iter: int = 1,
        batch_size: int = 32,
        dropout_p: float = 0,
        verbose: bool = True,
        device: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.hidden_layers_structure = hidden_layers_structure
        self.activation_function = activation_function
        self.optimization_algorithm = optimization_algorithm
        self.learning_rate = learning_rate
        self.learning_rate_rbm = learning_rate_rbm
        self.n_iter_backprop = n_iter_backprop
        self.l2_regularization = l2_regularization
        self.n_epochs_rbm = n_epochs_rbm
        self.contrastive_divergence_iter = contrastive_divergence_iter
        self.batch_size = batch_size
        self.dropout_p = dropout_p
        self.verbose = verbose
        self.device = device
        self.random_state = random_state

    @property
    def num_classes(self) -> int:
        return len(self.b)

    def pre_train(self, X: Any, *, out: PathLike | None = None, resume: PathLike | None = None) -> Self:
        """Train the hidden layers alone. `fit(..., pre_train=False)` goes on from them."""
        return self._pre_train(X, out, resume)

    def fit(
        self,
        X: Any,
        y: Any = None,
        pre_train: bool = True,
        *,
        out: PathLike | None = None,
        resume: PathLike | None = None,
    ) -> Self:
        """Pre-train, then fine-tune. `out` is a folder for snapshots, and `resume` one to go on from."""
        samples, y = self._samples(X, y, multi_output=self._kind == REGRESSOR, y_numeric=self._kind == REGRESSOR)
        count, features = samples.shape
        network = self._blank(features) if pre_train or resume else self._pre_trained(features)
        network, targets = self._with_targets(network, y)
        stages = (*(graphs.pre_training(network, count) if pre_train else ()), graphs.fine_tuning(network, count))
        return self._train(network, stages, {graphs.DATA: samples, graphs.TARGET: targets}, out, resume)

    def _with_targets(self, network: BeliefNetwork, y: Any) -> tuple[BeliefNetwork, np.ndarray]:
        raise NotImplementedError

    def _pre_trained(self, features: int) -> BeliefNetwork:
        if not hasattr(self, "unsupervised_dbn_"):
            raise NotFittedError(
                "There are no hidden layers to go on from. Call pre_train, or fit with pre_train=True."
            )
        network = self._hidden_layers()
        if network.features != features:
            self.n_features_in_ = network.features
            raise SettingError(f"X has {features} features, but pre-training had {network.features}. Pre-train again.")
        return network

    def _hidden_layers(self) -> BeliefNetwork:
        stack = self.unsupervised_dbn_._fitted_network()
        blank = self._blank(stack.features)
        fitted = {name: stack.settings[name] for name in ("hidden_layers_structure", "activation_function")}
        return replace(blank, settings={**blank.settings, **fitted}, weights=stack.weights)

    def _adopt(self, network: BeliefNetwork) -> None:
        super()._adopt(network)
        settings = {name: network.settings[name] for name in DEFAULTS[UNSUPERVISED]}
        stack = replace(network, kind=UNSUPERVISED, settings=settings | {"device": self.device})
        self.unsupervised_dbn_ = UnsupervisedDBN._of(stack)
        for name, key in (("output_weights_", OUTPUT_WEIGHTS), ("output_bias_", OUTPUT_BIAS)):
            if network.outputs:
                setattr(self, name, np.require(network.weights[key], requirements="W"))
            elif hasattr(self, name):
                delattr(self, name)

    def _network(self) -> BeliefNetwork:
        network = self._hidden_layers()
        if not hasattr(self, "output_weights_"):
            return network
        matrix, bias = (np.asarray(each, np.float32) for each in (self.W, self.b))
        if matrix.shape != (*bias.shape, network.widths[-1]):
            raise ModelError(f"W is {matrix.shape} and b {bias.shape}. W must be (len(b), {network.widths[-1]}).")
        return replace(
            network, outputs=bias.size, weights={**network.weights, OUTPUT_WEIGHTS: matrix, OUTPUT_BIAS: bias}
        )

    def _outputs(self, X: Any) -> np.ndarray:
        if not hasattr(self, "output_weights_"):
            raise NotFittedError(f"This {self._kind} is not fitted yet. Call fit before predicting.")
        return self._forward(X, graphs.OUTPUT)


class SupervisedDBNClassification(ClassifierMixin, _FineTuned):
    """Fitted: `unsupervised_dbn`, `W` (classes, hidden), `b`, and `classes_`, whose sorted order the columns have."""

    _kind = CLASSIFIER

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # with the original's default rates
        return tags

    @property
    def idx_to_label_map(self) -> dict[int, Any]:
        return dict(enumerate(self.classes_.tolist()))

    @property
    def label_to_idx_map(self) -> dict[Any, int]:
        return {label: index for index, label in self.idx_to_label_map.items()}

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])

    def predict_proba(self, X: Any) -> np.ndarray:
        probabilities = self._outputs(X)
        # Float32 sums to one only roughly, and callers such as np.random.choice check it in float64.
        return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))

    def predict_proba_dict(self, X: Any) -> list[dict[Any, float]]:
        return [dict(zip(self.classes_.tolist(), row, strict=True)) for row in self.predict_proba(X).tolist()]

    def _with_targets(self, network: BeliefNetwork, y: Any) -> tuple[BeliefNetwork, np.ndarray]:
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        return _with_classes(replace(network, outputs=len(classes)), classes), numbers.astype(np.float32)

    def _adopt(self, network: BeliefNetwork) -> None:
        super()._adopt(network)
        if network.outputs:
            self.classes_: np.ndarray = np.array(network.classes, network.class_type or None)

    def _network(self) -> BeliefNetwork:
        network = super()._network()
        return _with_classes(network, self.classes_) if network.outputs else network


def _with_classes(network: BeliefNetwork, classes: np.ndarray) -> BeliefNetwork:
    plain = classes.astype(str) if classes.dtype.kind in "MmS" else classes
    values = tuple(each.item() if isinstance(each, np.generic) else each for each in plain)
    return replace(network, classes=values, class_type=classes.dtype.str)


class SupervisedDBNRegression(RegressorMixin, _FineTuned):
    """Fitted: `unsupervised_dbn`, `W` (targets, hidden) and `b`."""

    _kind = REGRESSOR

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.regressor_tags.poor_score = True  # with the original's default rates
        return tags

    def predict(self, X: Any) -> np.ndarray:
        """Return (samples, targets), or a vector if `y` was one."""
        predictions = self._outputs(X)
        return predictions[:, 0] if self._flat_targets else predictions

    def _with_targets(self, network: BeliefNetwork, y: Any) -> tuple[BeliefNetwork, np.ndarray]:
        targets = dense(y).reshape(y.shape[0], -1)
        if (size := float(np.sqrt(np.square(targets, dtype=float).mean(axis=0)).max())) > UNIT_SCALE:
            warn(f"The targets are about {size:.3g} in size, and may not be learned. Standardise them first.")
        return replace(network, outputs=targets.shape[1], flat_targets=y.ndim == 1), targets

    def _adopt(self, network: BeliefNetwork) -> None:
        super()._adopt(network)
        self._flat_targets = network.flat_targets

    def _network(self) -> BeliefNetwork:
        return replace(super()._network(), flat_targets=getattr(self, "_flat_targets", False))
