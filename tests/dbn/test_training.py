"""The updates against the original's formulas, and the promises of the common loop."""

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, softmax

import rewarm
from rewarm.dbn import BinaryRBM, SupervisedDBNClassification, SupervisedDBNRegression, UnsupervisedDBN

QUIET = {"verbose": False, "device": "cpu", "random_state": 0}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.random((10, 6)), np.arange(10) % 3
SMALL = {"hidden_layers_structure": [5, 4], "batch_size": 4, "learning_rate": 0.1, "learning_rate_rbm": 0.1}


def weights_of(estimator):
    return estimator.to_model().weights


def assert_alike(first, second, tolerance=0.0):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_allclose(first[key], second[key], rtol=0, atol=tolerance)


@pytest.mark.parametrize("rounds", [1, 3])
@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
def test_contrastive_divergence_is_the_originals(monkeypatch, activation, rounds):
    """With the noise fixed at 0.1, a unit is on when it is above that. A short batch counts as a full one."""
    import torch

    monkeypatch.setattr("rewarm.compute.noise.Noise.uniform", lambda self, shape, stream: torch.full(shape, 0.1))
    settings = {"activation_function": activation, "contrastive_divergence_iter": rounds, "batch_size": 16, **QUIET}
    start, trained = (BinaryRBM(5, learning_rate=0.5, n_epochs=epochs, **settings).fit(X) for epochs in (0, 1))
    activate = expit if activation == "sigmoid" else lambda values: np.maximum(values, 0)
    hidden = first = activate(X @ start.W.T + start.c)
    for _ in range(rounds):
        visible = activate((hidden > 0.1) @ start.W + start.b)
        hidden = activate(visible @ start.W.T + start.c)
    np.testing.assert_allclose(trained.W, start.W + 0.5 * (first.T @ X - hidden.T @ visible) / 16, atol=1e-6)
    np.testing.assert_allclose(trained.c, start.c + 0.5 * (first - hidden).sum(0) / 16, atol=1e-6)
    np.testing.assert_allclose(trained.b, start.b + 0.5 * (X - visible).sum(0) / 16, atol=1e-6)


@pytest.mark.parametrize("cls", [SupervisedDBNClassification, SupervisedDBNRegression])
def test_fine_tuning_is_the_originals(monkeypatch, cls):
    """The noise is fixed so that dropout takes every third unit."""
    import torch

    def uniform(self, shape, stream):
        return (torch.arange(shape[1]) % 3).float().expand(shape) / 3

    monkeypatch.setattr("rewarm.compute.noise.Noise.uniform", uniform)
    settings = {"hidden_layers_structure": [5], "learning_rate": 0.5, "l2_regularization": 2.0, "dropout_p": 0.25}
    classifies = cls is SupervisedDBNClassification
    start, trained = (
        cls(n_iter_backprop=epochs, n_epochs_rbm=0, batch_size=16, **settings, **QUIET).fit(X, Y) for epochs in (0, 1)
    )
    [before], [after] = (each.unsupervised_dbn.rbm_layers for each in (start, trained))
    matrix, bias, inputs = before.W / 0.75, before.c / 0.75, X * (np.arange(6) % 3 > 0)
    hidden = expit(inputs @ matrix.T + bias) * (np.arange(5) % 3 > 0)
    scores = hidden @ start.W.T + start.b
    outer = softmax(scores, 1) - np.eye(3)[Y] if classifies else scores - Y[:, None]
    inner, shrink = outer @ start.W * hidden * (1 - hidden), 1 - 0.5 * 2 / 10
    np.testing.assert_allclose(trained.W, shrink * start.W - 0.5 * outer.T @ hidden / 16, atol=1e-6)
    np.testing.assert_allclose(trained.b, start.b - 0.5 * outer.sum(0) / 16, atol=1e-6)
    np.testing.assert_allclose(after.W, 0.75 * (shrink * matrix - 0.5 * inner.T @ inputs / 16), atol=1e-6)
    np.testing.assert_allclose(after.c, 0.75 * (bias - 0.5 * inner.sum(0) / 16), atol=1e-6)


def test_opencl_samples_and_learns_as_the_cpu_does(opencl):
    settings = {**SMALL, "hidden_layers_structure": [5], "n_epochs_rbm": 2, "n_iter_backprop": 2, "dropout_p": 0.2}
    first, second = (
        SupervisedDBNClassification(**settings, **QUIET | {"device": each}).fit(X, Y) for each in ("cpu", opencl)
    )
    assert (second.placement_.device, second.placement_.engine) == (opencl, "opencl")
    assert_alike(first, second, 1e-5)


def test_sparse_and_memory_mapped_input_give_the_same_weights(tmp_path):
    np.save(tmp_path / "x.npy", X)
    forms = (X, scipy.sparse.coo_array(X), np.load(tmp_path / "x.npy", mmap_mode="r"))
    plain, *others = (UnsupervisedDBN([5, 4], learning_rate_rbm=0.1, batch_size=4, **QUIET).fit(each) for each in forms)
    for other, form in zip(others, forms[1:], strict=True):
        assert_alike(plain, other, 1e-6)
        np.testing.assert_allclose(other.transform(form), plain.transform(X), atol=1e-6)


@pytest.mark.parametrize("stop", [2, 8, 14])
def test_a_run_resumes_exactly_from_within_any_stage(tmp_path, stop):
    def estimator(**changes):
        return SupervisedDBNClassification(n_epochs_rbm=2, n_iter_backprop=2, dropout_p=0.2, **SMALL | QUIET | changes)

    unbroken = estimator().fit(X, Y, out=tmp_path / "whole")
    snapshot = tmp_path / "whole" / f"step-{stop:07d}.safetensors"
    assert_alike(unbroken, estimator(random_state=9).fit(X, Y, resume=snapshot, out=tmp_path / "rest"))
    assert_alike(unbroken, rewarm.dbn.load(tmp_path / "rest"))
    with pytest.raises(rewarm.RewarmError, match="differs from this one in its layer sizes"):
        estimator(hidden_layers_structure=[5]).fit(X, Y, resume=snapshot)


def test_a_warm_pre_training_step_on_opencl_moves_no_weights_or_activations(opencl, monkeypatch):
    from rewarm.engines.compiled.workspace import CompiledWorkspace
    from rewarm.engines.opencl.driver import TALLY
    from rewarm.training.loop import StageLoop

    steps, feeds, step, run = [], [], StageLoop.step, CompiledWorkspace.run

    def counted_step(self, *arguments):
        before = TALLY.copies.copy(), TALLY.created.copy()
        outputs = step(self, *arguments)
        steps.append((TALLY.copies - before[0], TALLY.created - before[1]))
        return outputs

    monkeypatch.setattr(StageLoop, "step", counted_step)
    monkeypatch.setattr(
        CompiledWorkspace, "run", lambda self, program, feed: feeds.append(feed) or run(self, program, feed)
    )
    BinaryRBM(5, n_epochs=2, batch_size=4, **QUIET | {"device": opencl}).fit(X)
    assert len(steps) == 6
    # The host sends row numbers, their mask and a few scalars, and nothing comes back.
    assert max(array.size for feed in feeds for array in feed.values()) == 4
    assert {name for feed in feeds for name in feed} == {"$rows", "mask", "$counters", "$weighing", "$settings"}
    for copies, created in steps[1:]:
        assert set(copies) <= {"to device"} and copies.total() <= 5
        assert not created
