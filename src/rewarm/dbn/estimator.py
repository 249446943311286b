"""What the four estimators share."""

from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rewarm.api.model import Model, as_path
from rewarm.data.loader import dense
from rewarm.dbn import fitting
from rewarm.errors import FormatError, warn
from rewarm.files.paths import PathLike
from rewarm.formats import dispatch, native
from rewarm.formats.dbn import graphs, network_of
from rewarm.formats.dbn.network import BeliefNetwork, checked_settings
from rewarm.formats.request import Request
from rewarm.model.recipe import Stage
from rewarm.tasks.predictor import Predictor

UNIT_SCALE = 10  # features or targets beyond this were probably never scaled

_MIN_ROWS, _MAX_ROWS = 32, 2048
_ELEMENTS_AT_ONCE = 2**22


def alias(name: str) -> Any:
    """The original's name for a fitted attribute, which scikit-learn wants to end in an underscore."""
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))


def read_network(path: PathLike) -> BeliefNetwork:
    return network_of(dispatch.read(Request(as_path(path))), str(path))


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """An estimator holds NumPy arrays and nothing of a device, so it can be copied and pickled."""

    _kind: ClassVar[str]
    device: str
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def transform(self, X: Any) -> np.ndarray:
        """Return the last hidden layer's activations, without sampling. A single sample gives a vector."""
        features = self._forward(X, graphs.FEATURES)
        return features[0] if _is_one_sample(X) else features

    def save(self, save_path: PathLike) -> None:
        """Write a native snapshot, whatever the suffix."""
        native.write(graphs.model_of(self._fitted_network()), Path(save_path))

    @classmethod
    def load(cls, load_path: PathLike) -> Self:
        """Open what `save` wrote, a run's folder, or a pickle of the original package. No code is run."""
        network = read_network(load_path)
        if network.kind != cls._kind:
            raise FormatError(f"{load_path} holds a {network.kind}, not a {cls._kind}. Open it with rewarm.dbn.load.")
        return cls._of(network)

    def to_model(self) -> Model:
        """Return a copy as a `rewarm.Model`, with the input "data" and the output "output"."""
        network = self._fitted_network()
        return Model(
            graphs.model_of(replace(network, weights={key: each.copy() for key, each in network.weights.items()}))
        )

    @classmethod
    def _of(cls, network: BeliefNetwork) -> Self:
        estimator = cls(**network.settings)
        estimator._adopt(network)
        return estimator

    def _adopt(self, network: BeliefNetwork) -> None:
        """Take a network's arrays as the fitted attributes."""
        self.n_features_in_ = network.features
        self._n_features_out = network.widths[-1]
        if network.feature_names:
            self.feature_names_in_ = np.array(network.feature_names, object)

    def _network(self) -> BeliefNetwork:
        """Return the network that the fitted attributes make, as they are now."""
        raise NotImplementedError

    def _fitted_network(self) -> BeliefNetwork:
        check_is_fitted(self)
        return self._network()

    def _blank(self, features: int) -> BeliefNetwork:
        names = tuple(getattr(self, "feature_names_in_", ()))
        return BeliefNetwork(
            self._kind, checked_settings(self._kind, self.get_params(deep=False)), features, feature_names=names
        )

    def _samples(self, X: Any, *y: Any, **options: Any) -> Any:
        """Check training data. Nothing is converted or copied that can be read a batch at a time."""
        checked = validate_data(self, X, *y, accept_sparse="csr", **options)
        samples = checked[0] if y else checked
        reach = max(float(samples.max()), -float(samples.min()))
        if reach > UNIT_SCALE:
            warn(f"X reaches {reach:g}, but the units of a deep belief network expect 0..1. Scale it first.")
        return checked

    def _pre_train(self, X: Any, out: PathLike | None, resume: PathLike | None) -> Self:
        samples = self._samples(X)
        network = self._blank(samples.shape[1])
        return self._train(network, graphs.pre_training(network, samples.shape[0]), {graphs.DATA: samples}, out, resume)

    def _train(
        self,
        network: BeliefNetwork,
        stages: tuple[Stage, ...],
        arrays: dict[str, Any],
        out: PathLike | None,
        resume: PathLike | None,
    ) -> Self:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        trained, self.placement_ = fitting.fit(network, stages, arrays, self.device, seed, out, resume)
        self._adopt(trained)
        return self

    def _forward(self, X: Any, output: str) -> np.ndarray:
        network = self._fitted_network()
        if _is_one_sample(X):
            X = X.to_frame().T if hasattr(X, "to_frame") else np.reshape(X, (1, -1))
        samples = validate_data(self, X, accept_sparse="csr", reset=False)
        count = samples.shape[0]
        # Whole powers of two keep down the number of shapes that a device compiles for.
        most = min(_MAX_ROWS, max(1, _ELEMENTS_AT_ONCE // max(network.widths)))
        rows = 1 << (min(max(count, _MIN_ROWS), most) - 1).bit_length()
        result = np.empty((count, network.widths[-1] if output == graphs.FEATURES else network.outputs))
        predictor = Predictor(graphs.model_of(network), self.device)
        try:
            for first in range(0, count, rows):
                batch = dense(samples[first : first + rows])
                padded = np.pad(batch, ((0, rows - len(batch)), (0, 0)))
                result[first : first + rows] = predictor.predict(padded, [output])[output][: len(batch)]
        finally:
            predictor.close()
        return result


def _is_one_sample(X: Any) -> bool:
    return not np.ndim(X[0]) if isinstance(X, list | tuple) and X else getattr(X, "ndim", 2) == 1
