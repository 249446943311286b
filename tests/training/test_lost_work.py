"""Whatever ends or disturbs a run, its sound steps are saved where they can be found."""

import os
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.training.run import run_training
from tests.projects import logged, samples, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}


def train_until_test(solver, act):
    def listen(event):
        if event.kind == "test" and event["step"] == 10:
            act()

    model, options = prepare_training(solver, out="run")
    return run_training(model, replace(options, device="cpu", engine="torch", listeners=[listen]))


def test_a_terminal_that_hangs_up_twice_still_gets_its_snapshot(solver, hangups):
    with pytest.raises(SystemExit, match="129"):
        train_until_test(solver, lambda: [signal.raise_signal(hangups) for _ in range(2)])
    assert (rewarm.load("run").describe().step, signal.getsignal(hangups)) == (11, signal.SIG_DFL)


def test_a_run_under_nohup_ignores_a_hangup(solver, hangups):
    signal.signal(hangups, signal.SIG_IGN)
    assert len(train_until_test(solver, lambda: signal.raise_signal(hangups)).losses) == 30


def test_a_signal_between_steps_saves_too(solver, hangups):
    with pytest.raises(SystemExit), rewarm.Trainer(solver, out="run", **TORCH) as trainer:
        trainer.step(3)
        signal.raise_signal(hangups)
    assert rewarm.load("run").describe().step == 3


def test_ctrl_c_in_a_test_between_steps_costs_nothing(solver, monkeypatch):
    with rewarm.Trainer(solver, out="run", **TORCH) as trainer:
        trainer.step(3)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("rewarm.training.evaluation.tester.Tester.outputs", mock.Mock(side_effect=KeyboardInterrupt))
            trainer.test()
        trainer.step()
    assert rewarm.load("run").describe().step == 4


def test_data_that_is_not_finite_costs_no_earlier_step(tmp_path):
    solver = write_project(tmp_path, test_initialization=False)
    images, labels = samples(64)
    data = {"data": images / np.float32(256), "label": labels}
    sound = rewarm.train(solver, data=data, steps=5, out=tmp_path / "sound", **TORCH)
    data["data"][5 * 8] = np.nan
    with pytest.raises(rewarm.RewarmError, match=r"step 5 .* in the input 'data'"):
        rewarm.train(solver, data=data, out=tmp_path / "run", **TORCH)
    np.testing.assert_equal(dict(rewarm.load(tmp_path / "run").weights), dict(sound.model.weights))


@pytest.mark.parametrize("test_interval", [1, 100])
def test_the_last_good_snapshot_gives_finite_outputs(tmp_path, test_interval):
    solver = write_project(tmp_path, base_lr=1e8, snapshot=1, test_interval=test_interval)
    with pytest.raises(rewarm.RewarmError, match=r"nan|not finite") as caught:
        rewarm.train(solver, out=tmp_path / "run", **TORCH)
    named = re.search(r"last good snapshot is (\S+)\.", str(caught.value))
    assert np.isfinite(rewarm.evaluate(named[1], **TORCH)["loss"])


@pytest.mark.parametrize("fate", ["moved", "deleted", "taken"])
def test_a_folder_that_goes_away_is_made_anew_with_its_log(solver, fate):
    whole = rewarm.train(solver, steps=12, out="whole", **TORCH)
    with pytest.warns(rewarm.RewarmWarning, match="was moved or deleted"):  # noqa: SIM117
        with rewarm.Trainer(solver, out="run", **TORCH) as trainer:
            trainer.step(3)
            shutil.rmtree("run") if fate == "deleted" else Path("run").rename("kept")
            if fate == "taken":
                rewarm.train(solver, steps=1, seed=5, out="run", **TORCH)
            trainer.step(9)
    folder = Path("run-2" if fate == "taken" else "run")
    assert [loss for each in logged(folder, "steps") for loss in each["losses"]] == whole.losses
    assert rewarm.load(folder).describe().step == 12


def test_a_change_of_working_folder_moves_no_snapshot(solver, tmp_path):
    with rewarm.Trainer(solver, out="run", **TORCH) as trainer:
        home = Path("run").absolute()
        os.chdir(tmp_path / "train_lmdb")
        trainer.step()
        assert trainer.save().parent == home


def test_a_taken_folder_that_is_a_link_gives_way_to_one_inside_it(solver):
    Path("drive").mkdir()
    first = rewarm.train(solver, steps=1, **TORCH).snapshot.parent
    first.symlink_to(first.rename("drive/run").absolute())
    assert Path("drive").absolute() in rewarm.train(solver, steps=1, **TORCH).snapshot.resolve().parents
