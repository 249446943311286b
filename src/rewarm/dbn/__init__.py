"""Deep belief networks as scikit-learn estimators, in place of the `dbn` and `dbn.tensorflow` packages."""

from typing import Any

from rewarm.dbn.estimator import read_network
from rewarm.dbn.supervised import SupervisedDBNClassification, SupervisedDBNRegression
from rewarm.dbn.unsupervised import BinaryRBM, UnsupervisedDBN
from rewarm.files.paths import PathLike

__all__ = ["BinaryRBM", "SupervisedDBNClassification", "SupervisedDBNRegression", "UnsupervisedDBN", "load"]


def load(path: PathLike) -> Any:
    """Open what any estimator saved, a run's folder, or a pickle of the original package. No code is run."""
    network = read_network(path)
    classes = (BinaryRBM, UnsupervisedDBN, SupervisedDBNClassification, SupervisedDBNRegression)
    return next(each for each in classes if each._kind == network.kind)._of(network)
