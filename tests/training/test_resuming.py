import errno
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.formats import native
from rewarm.training.run import run_training
from tests.projects import BATCH_NORM, logged, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}


def test_a_run_learns_and_leaves_its_folder(solver, place):
    run = rewarm.train(solver, out="run", quiet=True, **place)
    assert len(run.losses) == 30
    assert run.metrics["accuracy"] == 1
    assert run.placement.engine == place["engine"]
    names = {path.name for path in Path("run").glob("[!.]*")}
    steps = {f"step-00000{step}.safetensors" for step in (10, 20, 30)}
    assert names == {"last.safetensors", "best.safetensors", "events.jsonl", *steps}
    assert run.snapshot.read_bytes() == Path("run/last.safetensors").read_bytes()
    assert [loss for event in logged(Path("run"), "steps") for loss in event["losses"]] == run.losses
    assert rewarm.evaluate("run", quiet=True, **place) == run.metrics


def test_resuming_mid_epoch_is_bit_identical_with_shuffle_and_dropout(solver, place):
    whole = rewarm.train(solver, data="data.npz", out="whole", quiet=True, **place)
    first = rewarm.train(solver, data="data.npz", steps=9, out="parts", quiet=True, **place)
    second = rewarm.train(resume="parts", quiet=True, **place)
    assert first.losses + second.losses == whole.losses
    assert second.snapshot.parent == Path("parts")
    for key, array in whole.model.weights.items():
        np.testing.assert_array_equal(second.model.weights[key], array)


@pytest.mark.parametrize("order", [1, -1])
def test_a_snapshot_resumes_on_the_other_engine(solver, opencl, order):
    one, other = [TORCH, {"device": opencl, "quiet": True}][::order]
    whole = rewarm.train(solver, data="data.npz", out="whole", **one)
    resumed = rewarm.train(resume="whole/step-0000010.safetensors", steps=10, out="other", **other)
    np.testing.assert_allclose(resumed.losses, whole.losses[10:20], rtol=1e-4)
    for word in (b"opencl", b"torch", b"cuda", b"engine"):
        assert word not in resumed.snapshot.read_bytes().replace(str(solver.parent).encode(), b"")


def test_running_statistics_and_adam_resume_exactly(tmp_path):
    solver = write_project(tmp_path, extra=BATCH_NORM, type="Adam", base_lr=0.001, iter_size=2)
    whole = rewarm.train(solver, out=tmp_path / "whole", **TORCH)
    resumed = rewarm.train(solver, resume=tmp_path / "whole/step-0000010.safetensors", out=tmp_path / "other", **TORCH)
    assert (resumed.losses, resumed.metrics) == (whole.losses[10:], whole.metrics)


def test_a_resume_follows_an_edited_solver_and_says_when_nothing_is_left(solver):
    rewarm.train(solver, out="run", **TORCH)
    finished = rewarm.train(solver, resume="run", **TORCH)
    assert (finished.losses, finished.snapshot.name) == ([], "step-0000030.safetensors")
    assert "Nothing is left to do" in logged(Path("run"), "warning")[0]["text"]
    solver.write_text(solver.read_text().replace("max_iter: 30", "max_iter: 34"))
    assert len(rewarm.train(solver, resume="run", **TORCH).losses) == 4


@pytest.mark.parametrize(("number", "raised"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_finishes_the_step_and_saves(solver, number, raised):
    whole = rewarm.train(solver, out="whole", **TORCH)
    model, options = prepare_training(solver, out="run")
    handler = signal.getsignal(number)

    def interrupt(event):
        if event.kind == "test" and event["step"] == 10:
            signal.raise_signal(number)

    with pytest.raises(raised):
        run_training(model, replace(options, device="cpu", engine="torch", listeners=[interrupt]))
    assert signal.getsignal(number) == handler
    assert logged(Path("run"), "end")[0]["status"] == "stopped"
    assert rewarm.train(resume="run", **TORCH).losses == whole.losses[11:]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks, to spare a hundred imports of torch")
def test_a_run_killed_a_hundred_times_ends_as_an_unbroken_one(tmp_path):
    solver = write_project(tmp_path, max_iter=40, snapshot=2, test_interval=5)
    command = [sys.executable, Path(__file__).with_name("killer.py"), solver]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.stdout, done.returncode) == ("100 kills\n", 0), done.stderr


def test_a_damaged_snapshot_gives_way_to_the_one_before(solver):
    whole = rewarm.train(solver, out="run", **TORCH)
    content = bytearray(whole.snapshot.read_bytes())
    content[-300] ^= 1
    whole.snapshot.write_bytes(content)
    with pytest.raises(rewarm.RewarmError, match="checksum"):
        rewarm.load(whole.snapshot)
    with pytest.warns(rewarm.RewarmWarning, match="step-0000030.*the snapshot before"):
        resumed = rewarm.train(resume="run", **TORCH)
    assert resumed.losses == whole.losses[20:]
    assert native.read(whole.snapshot).progress.step == 30


def test_a_full_disk_keeps_the_last_good_snapshot_and_says_so(solver, monkeypatch):
    sync = os.fsync

    def sync_until_full(descriptor):
        if Path("run/step-0000010.safetensors").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", sync_until_full)
    with pytest.raises(rewarm.RewarmError, match=r"Free some disk space.*last good snapshot is .*step-0000010"):
        rewarm.train(solver, out="run", **TORCH)
    assert rewarm.load("run").describe().step == 10
    assert not list(Path("run").glob("*.partial"))


def test_a_new_run_never_takes_an_old_ones_folder(solver):
    first = rewarm.train(solver, steps=2, **TORCH)
    kept = first.snapshot.read_bytes()
    with pytest.raises(rewarm.RewarmError, match="would overwrite"):
        rewarm.train(solver, steps=2, out=first.snapshot.parent, **TORCH)
    second = rewarm.train(solver, steps=2, seed=3, **TORCH)
    assert second.snapshot.parent.name == f"{first.snapshot.parent.name}-2"
    assert first.snapshot.read_bytes() == kept
    assert second.losses != first.losses


def test_going_back_to_an_earlier_snapshot_leaves_the_later_ones(solver):
    rewarm.train(solver, out="run", **TORCH)
    assert rewarm.train(resume="run/step-0000010.safetensors", **TORCH).snapshot.parent == Path("run-2")


@pytest.mark.parametrize("second", [{"out": "run"}, {"resume": "run"}], ids=["new", "resumed"])
def test_two_runs_cannot_write_one_folder(solver, second):
    refusals = []
    rewarm.train(solver, out="run", steps=1, **TORCH)

    def intrude(event):
        if event.kind == "start":
            with pytest.raises(rewarm.RewarmError, match="Another run is writing") as caught:
                rewarm.train(solver, **second, **TORCH)
            refusals.append(caught)

    model, options = prepare_training(solver, resume="run")
    run_training(model, replace(options, engine="torch", steps=1, listeners=[intrude]))
    assert len(refusals) == 1


def test_a_folder_that_cannot_be_made_is_refused_before_step_one(solver):
    with pytest.raises(rewarm.RewarmError, match="Cannot write to the run folder"):
        rewarm.train(solver, out=solver / "run", **TORCH)


def test_a_run_prunes_only_its_own_periodic_snapshots_and_states_the_rule(solver):
    model, options = prepare_training(solver, out="run")
    stage = replace(model.recipe.stages[0], snapshot_every=2, snapshot_kept_every=6)
    run_training(
        replace(model, recipe=replace(model.recipe, stages=(stage,))), replace(options, engine="torch", steps=3)
    )
    rewarm.train(resume="run", steps=13, **TORCH)
    assert sorted(int(path.stem[5:]) for path in Path("run").glob("step-*")) == [2, 3, 6, 12, 14, 16]
    assert any("newest two are kept, and one every 6" in each["text"] for each in logged(Path("run"), "note"))


def test_a_diverging_run_names_the_layer_and_keeps_its_snapshot(tmp_path, place):
    solver = write_project(tmp_path, lr_policy="step", stepsize=12, gamma=1e30)
    with pytest.raises(rewarm.RewarmError, match=r"layer '(conv|score|loss)'.*last good snapshot is .*step-0000010"):
        rewarm.train(solver, out=tmp_path / "run", quiet=True, **place)
    assert all(np.isfinite(array).all() for array in rewarm.load(tmp_path / "run").weights.values())


def test_fine_tuning_starts_at_zero_and_lists_what_it_did(solver):
    trained = rewarm.train(solver, out="first", **TORCH)
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace("num_output: 3", "num_output: 4"))
    run = rewarm.train(solver, weights=trained.snapshot, steps=0, out="second", **TORCH)
    assert run.model.describe().step == 0
    np.testing.assert_array_equal(run.model.weights["conv/weights"], trained.model.weights["conv/weights"])
    assert {"Loaded: conv", "Skipped: score", "Made anew: score"} <= {
        each["text"] for each in logged(Path("second"), "note")
    }
    with pytest.raises(rewarm.RewarmError, match=r"'score/weights' is stored as \(3, 288\)"):
        rewarm.train(solver, resume="first", out="third", **TORCH)


def test_a_model_trains_on_arrays_in_order(solver):
    arrays = np.load("data.npz")
    data = {"data": arrays["x_train"] / np.float32(256), "label": arrays["y_train"]}
    from_files = rewarm.train(solver, steps=9, out="files", **TORCH)
    start = rewarm.train(solver, steps=0, out="start", **TORCH).model
    assert rewarm.train(start, data=data, steps=9, out="arrays", **TORCH).losses == from_files.losses
    with pytest.raises(rewarm.RewarmError, match="data= lacks 'data'"):
        rewarm.train(resume="arrays", **TORCH)
    with pytest.raises(rewarm.RewarmError, match=r"label 3\.\nLayer 'loss' has 3 classes"):
        rewarm.train(solver, data=data | {"label": data["label"] + 1}, out="wrong", **TORCH)
