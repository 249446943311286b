import signal
from pathlib import Path

import numpy as np
import pytest

import rewarm
from tests.projects import logged, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}


def assert_same_weights(one, other):
    for key, array in one.weights.items():
        np.testing.assert_array_equal(other.weights[key], array)


def test_steps_in_pieces_are_those_of_one_call(solver, place):
    whole = rewarm.train(solver, data="data.npz", steps=9, out="whole", quiet=True, **place)
    with rewarm.Trainer(solver, data="data.npz", out="pieces", quiet=True, **place) as trainer:
        losses = trainer.step(2)
        early = trainer.model
        assert trainer.test() == rewarm.evaluate(trainer.save(), quiet=True, **place)
        assert losses + trainer.step(0) + trainer.step(7) == whole.losses
        assert trainer.test() == whole.metrics
        assert_same_weights(trainer.model, whole.model)
    assert early.describe().step == 2
    assert_same_weights(rewarm.load("pieces"), whole.model)


def test_single_steps_keep_the_schedule_and_go_past_its_end(solver):
    whole = rewarm.train(solver, steps=32, out="whole", **TORCH)
    with rewarm.Trainer(solver, out="single", **TORCH) as trainer:
        assert [loss for _ in range(32) for loss in trainer.step()] == whole.losses
    for kind in ("snapshot", "test"):
        single, together = ([each["step"] for each in logged(Path(name), kind)] for name in ("single", "whole"))
        assert single == together[: len(single)] and 30 in single
    assert rewarm.load("single").describe().step == 32


def test_steps_cross_from_stage_to_stage(tmp_path):
    x, y = np.random.default_rng(0).random((12, 4)), np.arange(12) % 2
    sizes = {"hidden_layers_structure": [3], "n_epochs_rbm": 2, "n_iter_backprop": 2, "batch_size": 4}
    rewarm.dbn.SupervisedDBNClassification(**sizes, verbose=False).fit(x, y, out=tmp_path / "fit")
    start = {"resume": tmp_path / "fit/step-0000001.safetensors", "data": {"data": x, "target": y}}
    whole = rewarm.train(**start, out=tmp_path / "whole", **TORCH)
    with rewarm.Trainer(**start, out=tmp_path / "pieces", **TORCH) as trainer:
        assert [loss for count in (2, 3, 1, 5) for loss in trainer.step(count)] == whole.losses


def test_workers_follow_a_stepped_run(solver):
    whole = rewarm.train(solver, steps=5, out="whole", **TORCH)
    with rewarm.Trainer(solver, out="two", **TORCH | {"device": "cpu,cpu"}) as trainer:
        losses = trainer.step(2)
        trainer.test(), trainer.save()
        np.testing.assert_allclose(losses + trainer.step(3), whole.losses, rtol=1e-4)


def test_a_trainer_leaves_signals_alone_between_steps_and_refuses_use_once_closed(solver):
    handler = signal.getsignal(signal.SIGINT)
    with rewarm.Trainer(solver, out="run", **TORCH) as trainer:
        assert signal.getsignal(signal.SIGINT) == handler
        for wrong in (-1, 1.5, None):
            with pytest.raises(rewarm.RewarmError, match="steps is"):
                trainer.step(wrong)
    assert not list(Path("run").glob("*.safetensors"))
    with pytest.raises(rewarm.RewarmError, match="closed"):
        trainer.step()


def test_a_diverged_trainer_neither_goes_on_nor_saves(tmp_path):
    solver = write_project(tmp_path, base_lr=1e30)
    with rewarm.Trainer(solver, out=tmp_path / "run", **TORCH) as trainer:
        with pytest.raises(rewarm.RewarmError, match="first appears"):
            trainer.step(5)
        with pytest.raises(rewarm.RewarmError, match="cannot go on"):
            trainer.save()
    assert not list(tmp_path.glob("run/step*"))
