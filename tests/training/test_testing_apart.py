import json
import threading
from dataclasses import replace
from pathlib import Path

import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.training import sweep
from rewarm.training.evaluation.evaluator import Evaluator
from rewarm.training.run import run_training
from tests.projects import logged, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}


def scores_in_log(folder):
    return {each["step"]: each["metrics"] for each in logged(Path(folder), "test") if each["step"]}


def test_scoring_a_folder_gives_the_runs_own_numbers(solver, cli, monkeypatch):
    rewarm.train(solver, out="run", **TORCH)
    for step in (10, 20, 30):
        rewarm.load(f"run/step-00000{step}.safetensors").save(f"foreign/net_iter_{step}.caffemodel")
    opened, start = [], Evaluator.__init__
    monkeypatch.setattr(Evaluator, "__init__", lambda *arguments: opened.append(start(*arguments)))
    for arguments in (["run"], [solver, "--weights", "foreign"]):
        status, out, _ = cli("test", *arguments, "--json", "--engine", "torch")
        assert status == 0
        assert {row["step"]: row["metrics"] for row in json.loads(out)} == scores_in_log("run")
    assert len(opened) == 2
    assert Path("run/scores.svg").exists()
    assert "step-0000020.safetensors" in cli("test", "run")[1]


def test_following_keeps_up_with_a_live_run_and_ends_with_it(solver, cli, monkeypatch):
    monkeypatch.setattr(sweep, "_POLL_SECONDS", 0.01)
    started, scored, score = threading.Event(), threading.Semaphore(0), Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda *arguments: (score(*arguments), scored.release())[0])
    kept_up = []

    def wait_for_follower(event):
        started.set()
        if event.kind == "snapshot" and not event["best"]:
            kept_up.append(scored.acquire(timeout=60))

    model, options = prepare_training(solver, out="run")
    trainer = threading.Thread(
        target=run_training, args=(model, replace(options, engine="torch", listeners=[wait_for_follower]))
    )
    trainer.start()
    started.wait(60)
    status, out, _ = cli("test", "run", "--follow", "--json", "--engine", "torch")
    trainer.join()
    assert (status, kept_up) == (0, [True] * 3)
    assert {row["step"]: row["metrics"] for row in map(json.loads, out.splitlines())} == scores_in_log("run")


def test_training_advances_while_another_device_tests(solver, opencl, monkeypatch):
    inside = rewarm.train(solver, out="inside", **TORCH)
    advanced, score, waits = threading.Event(), Evaluator.score, []

    def score_once_training_has_gone_on(self, model):
        if model.progress.step == 10:
            waits.append(advanced.wait(60))
        return score(self, model)

    def listen(event):
        if event.kind == "steps" and event["step"] > 10:
            advanced.set()

    monkeypatch.setattr(Evaluator, "score", score_once_training_has_gone_on)
    model, options = prepare_training(solver, out="apart")
    outcome = run_training(
        model, replace(options, device="cpu", engine="torch", test_device=opencl, listeners=[listen])
    )
    assert waits == [True]
    assert outcome.losses == inside.losses
    assert {each["device"] for each in logged(Path("apart"), "test")} == {opencl}
    for step, metrics in scores_in_log("inside").items():
        assert scores_in_log("apart")[step] == pytest.approx(metrics, rel=1e-4)
    assert (
        rewarm.load("apart/best.safetensors").describe().step == rewarm.load("inside/best.safetensors").describe().step
    )


def test_a_run_says_how_much_of_the_test_set_is_covered(tmp_path):
    rewarm.train(write_project(tmp_path, test_iter=1), steps=1, out=tmp_path / "run", **TORCH)
    assert any("10 samples, 50% of the 20" in each["text"] for each in logged(tmp_path / "run", "note"))


def test_a_whole_pass_counts_each_sample_once(solver):
    run = rewarm.train(solver, steps=2, out="run", **TORCH)
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace("batch_size: 10", "batch_size: 7"))
    assert rewarm.evaluate(solver, run.snapshot, batches=0, **TORCH) == pytest.approx(run.metrics, rel=1e-5)
