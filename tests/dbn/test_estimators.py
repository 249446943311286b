import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import check_estimator

from rewarm import RewarmError, RewarmWarning
from rewarm.dbn import BinaryRBM, SupervisedDBNClassification, SupervisedDBNRegression, UnsupervisedDBN

QUIET = {"verbose": False, "device": "cpu"}
TINY = {"hidden_layers_structure": [4], "n_epochs_rbm": 1, "n_iter_backprop": 2, "random_state": 0, **QUIET}
RANDOM = np.random.default_rng(0)
X = RANDOM.random((30, 3))
NAMES = np.array(["rose", "iris", "lily"])[X.argmax(1)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        BinaryRBM(4, n_epochs=1, batch_size=100, **QUIET),
        UnsupervisedDBN([4, 3], n_epochs_rbm=1, batch_size=100, **QUIET),
        SupervisedDBNClassification(batch_size=100, **TINY),
        SupervisedDBNRegression(batch_size=100, **TINY),
    ],
    ids=lambda each: type(each).__name__,
)
def test_scikit_learns_estimator_checks(estimator):
    exceptions = {"check_fit2d_predict1d": "like the original, it takes a vector as one sample"}
    results = check_estimator(estimator, expected_failed_checks=exceptions, on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}
    assert sum(each["status"] == "passed" for each in results) > 40


def test_digits_are_learned_through_a_pipeline():
    images, digits = load_digits(return_X_y=True)
    settings = {"learning_rate_rbm": 0.05, "learning_rate": 0.1, "n_epochs_rbm": 2, "n_iter_backprop": 8}
    classifier = SupervisedDBNClassification(
        **TINY | settings | {"hidden_layers_structure": [64]}, activation_function="relu"
    )
    assert (
        make_pipeline(MinMaxScaler(), classifier).fit(images[::2], digits[::2]).score(images[1::2], digits[1::2]) > 0.85
    )


def test_grid_search_data_frames_and_string_labels():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    search = GridSearchCV(SupervisedDBNClassification(**TINY), {"hidden_layers_structure": [[2], [3, 2]]}, cv=2)
    best = search.fit(frame, pd.Series(NAMES)).best_estimator_
    assert best.classes_.tolist() == ["iris", "lily", "rose"]
    assert best.label_to_idx_map == {"iris": 0, "lily": 1, "rose": 2}
    assert clone(best).get_params() == best.get_params()
    [by_label] = best.predict_proba_dict(frame.iloc[0])
    assert max(by_label, key=by_label.get) == best.predict(frame)[0]
    with pytest.raises(ValueError, match="feature names"):
        best.predict(frame[["b", "a", "c"]])
    features = make_pipeline(UnsupervisedDBN([2], n_epochs_rbm=1, **QUIET), LogisticRegression()).set_output(
        transform="pandas"
    )
    assert list(features.fit(frame, NAMES)[0].transform(frame)) == ["unsuperviseddbn0", "unsuperviseddbn1"]


def test_numpys_global_seed_repeats_a_fit():
    def fitted(seed):
        np.random.seed(seed)
        return BinaryRBM(3, n_epochs=1, **QUIET).fit(X).W

    assert np.array_equal(fitted(1), fitted(1))
    assert not np.array_equal(fitted(1), fitted(2))


def test_one_feature_one_unit_and_one_sample():
    regressor = SupervisedDBNRegression(**TINY | {"hidden_layers_structure": [1, 1]}).fit(X[:, :1], X[:, 1:])
    assert [each.W.shape for each in regressor.unsupervised_dbn.rbm_layers] == [(1, 1), (1, 1)]
    assert (regressor.transform(X[0, :1]).shape, regressor.predict(X[0, :1]).shape) == ((1,), (1, 2))


def test_unscaled_inputs_and_targets_draw_a_warning():
    with pytest.warns(RewarmWarning, match="X reaches 255"):
        BinaryRBM(2, n_epochs=1, **QUIET).fit((X > 0.5) * np.uint8(255))
    with pytest.warns(RewarmWarning, match="Standardise"):
        SupervisedDBNRegression(**TINY).fit(X, 150 + X[:, 0])


@pytest.mark.parametrize(
    "setting",
    [
        {"activation_function": "tanh"},
        {"optimization_algorithm": "adam"},
        {"hidden_layers_structure": []},
        {"dropout_p": 1},
        {"batch_size": 0},
        {"learning_rate": float("nan")},
    ],
)
def test_a_wrong_argument_is_a_value_error_at_fit_time(setting):
    estimator = SupervisedDBNClassification(**TINY | setting)
    with pytest.raises(ValueError, match=next(iter(setting))) as raised:
        estimator.fit(X, NAMES)
    assert isinstance(raised.value, RewarmError)


def test_a_device_that_cannot_serve_is_an_error():
    with pytest.raises(RewarmError, match="opencl"):
        BinaryRBM(device="opencl:99").fit(X)


def test_fine_tuning_goes_on_from_pre_training():
    estimator = SupervisedDBNClassification(**TINY | {"n_iter_backprop": 0})
    with pytest.raises(NotFittedError):
        estimator.fit(X, NAMES, pre_train=False)
    features = estimator.pre_train(X).transform(X)
    with pytest.raises(NotFittedError):
        estimator.predict(X)
    estimator.set_params(random_state=1).fit(X, NAMES, pre_train=False)
    np.testing.assert_array_equal(estimator.transform(X), features)


def test_edited_weights_take_effect():
    machine = BinaryRBM(2, n_epochs=0, **QUIET).fit(X)
    machine.W, machine.c[:] = np.zeros((2, 3)), 0
    np.testing.assert_allclose(machine.transform(X), 0.5, atol=1e-6)


@pytest.mark.parametrize(
    ("estimator", "method", "y"),
    [
        (BinaryRBM(2, n_epochs=1, **QUIET), "transform", None),
        (UnsupervisedDBN([3, 2], "relu", n_epochs_rbm=1, **QUIET), "transform", None),
        (SupervisedDBNClassification(**TINY), "predict_proba", NAMES),
        (SupervisedDBNRegression(**TINY), "predict", X[:, 0]),
    ],
)
def test_saving_and_converting_keep_the_answers(tmp_path, estimator, method, y):
    expected = getattr(estimator.fit(X, y), method)(X)
    estimator.save(tmp_path / "model.pkl")
    assert (tmp_path / "model.pkl").read_bytes()[8:10] == b'{"'
    for copy in (type(estimator).load(tmp_path / "model.pkl"), pickle.loads(pickle.dumps(estimator))):
        assert copy.get_params() | QUIET == estimator.get_params()
        np.testing.assert_array_equal(getattr(copy.set_params(device="cpu"), method)(X), expected)
    with estimator.to_model().on("cpu", "torch") as net:
        np.testing.assert_allclose(net.predict(X)["output"].reshape(expected.shape), expected, atol=1e-6)
    with pytest.raises(RewarmError, match=f"holds a {type(estimator).__name__}"):
        (UnsupervisedDBN if isinstance(estimator, BinaryRBM) else BinaryRBM).load(tmp_path / "model.pkl")


def test_each_stage_reports_its_device_and_its_epochs(capsys):
    estimator = SupervisedDBNClassification(
        **TINY | {"verbose": True, "n_epochs_rbm": 2, "batch_size": 8, "learning_rate": 0}
    )
    estimator.fit(X, NAMES)
    printed = capsys.readouterr().out
    assert re.findall(r"\[START\] (.*) on cpu ", printed) == ["pre-training rbm1", "fine-tuning"]
    errors, losses = (
        re.findall(rf"Epoch \d finished \t{what} (.*)", printed) for what in ("RBM .* error", "ANN .* loss")
    )
    [machine], hidden = estimator.unsupervised_dbn.rbm_layers, estimator.transform(X)
    rebuilt = 1 / (1 + np.exp(-(hidden @ machine.W + machine.b)))
    own = estimator.predict_proba(X)[np.arange(30), np.searchsorted(estimator.classes_, NAMES)]
    assert (len(errors), len(losses)) == (2, 2)
    assert float(errors[1]) == pytest.approx(((rebuilt - X) ** 2).sum(1).mean(), abs=1e-5)
    assert float(losses[1]) == pytest.approx(-np.log(own).mean(), abs=1e-5)
