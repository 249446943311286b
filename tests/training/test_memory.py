import contextlib
import json
import re
from pathlib import Path

import numpy as np
import pytest

import rewarm
from benchmarks import caffe_nets
from rewarm.api.evaluation import open_evaluator
from rewarm.engines.native.runtime import NativeRuntime
from rewarm.engines.torch.workspace import TorchWorkspace
from rewarm.errors import OutOfMemoryError
from rewarm.training.memory.planner import parse_size
from tests.projects import BATCH_NORM, logged, write_project


def planned(folder):
    return logged(Path(folder), "stage")[0]["memory"]


def notes(folder):
    return " ".join(each["text"] for each in logged(Path(folder), "note"))


@pytest.fixture
def deep(tmp_path, monkeypatch):
    """Return a function that writes a chain of eight equal convolutions, and returns how to train it."""
    monkeypatch.chdir(tmp_path)

    def write(normalise):
        net, x = caffe_nets.Prototxt.taking(8, 8, 32, 32, labels=True), "data"
        for _ in range(8):
            x = net.conv(x, 8, 1, normalise=normalise)
        x = net.add("Dropout", x, settings="dropout_param { dropout_ratio: 0.1 }")
        text = net.ending(net.dense(net.average(x), 4), training=True)
        Path("net.prototxt").write_text(text.replace("num_output", 'weight_filler { type: "msra" } num_output'))
        Path("solver.prototxt").write_text(caffe_nets.solver("net.prototxt"))
        data = {"data": np.random.default_rng(0).standard_normal((8, 8, 32, 32)), "label": np.arange(8) % 4}
        return {"source": "solver.prototxt", "data": data, "steps": 3, "seed": 1, "quiet": True}

    return write


@pytest.mark.parametrize(("normalise", "method"), [(False, "slices"), (True, "recomputed")])
def test_a_limit_is_met_with_the_same_result(deep, place, normalise, method):
    settings = deep(normalise) | place
    free = rewarm.train(**settings, memory_limit="1G", out="free")
    limit = planned("free")["train"] * 6 // 10
    tight = rewarm.train(**settings, memory_limit=limit, out="tight")
    assert planned("tight")["train"] <= limit
    assert method in notes("tight")
    assert ("slices" in notes("tight")) != normalise
    np.testing.assert_allclose(tight.losses, free.losses, rtol=1e-5)
    for key, array in free.model.weights.items():
        np.testing.assert_allclose(tight.model.weights[key], array, rtol=1e-4, atol=1e-5, err_msg=key)


def test_a_run_that_cannot_fit_says_what_would(deep):
    settings = deep(True) | {"engine": "torch"}
    with pytest.raises(rewarm.RewarmError, match=r"A limit of \d+M would do, or a batch of \d") as caught:
        rewarm.train(**settings, memory_limit="1M", out="refused")
    assert not logged(Path("refused"), "steps")
    assert rewarm.train(**settings, memory_limit=re.search(r"limit of (\d+M)", str(caught.value))[1], out="run").losses


def test_running_out_of_memory_replans_and_retries(deep, monkeypatch):
    settings = deep(True) | {"engine": "torch"}
    free = rewarm.train(**settings, out="free")
    run = TorchWorkspace.run

    def run_if_small(self, program, feed):
        if program.job.kind == "gradients" and not program.job.checkpoints:
            raise OutOfMemoryError("full")
        run(self, program, feed)

    monkeypatch.setattr(TorchWorkspace, "run", run_if_small)
    with pytest.warns(rewarm.RewarmWarning, match="retried.*recomputed"):
        assert rewarm.train(**settings, out="retried").losses == free.losses


@pytest.mark.parametrize("fails", ["loading", "running"])
def test_a_device_with_less_free_than_it_says_gets_smaller_scratch(deep, fails, monkeypatch):
    settings, sizes, reserve, run = deep(False), [], NativeRuntime._reserve, NativeRuntime.run
    expected = rewarm.train(**settings, engine="torch", out="free").losses

    def reserve_if_small(self, slabs):
        sizes.append(slabs[0])
        if fails == "loading" and slabs[0] == sizes[0]:
            raise OutOfMemoryError("full")
        reserve(self, slabs)

    def run_if_small(self, program, feed):
        if self.slabs and self.slabs[0].size >= sizes[0]:
            raise OutOfMemoryError("full")
        return run(self, program, feed)

    monkeypatch.setattr(NativeRuntime, "_reserve", reserve_if_small)
    monkeypatch.setattr(NativeRuntime, "run", run_if_small)
    with pytest.warns(rewarm.RewarmWarning, match="retried.*slices"):
        assert rewarm.train(**settings, engine="native", out="retried").losses == pytest.approx(expected, 1e-4)


def test_an_array_past_the_drivers_cap_is_sliced_or_refused(deep, monkeypatch):
    need = TorchWorkspace.need

    def need_under_a_cap(self, job):
        if job.inputs["data"].shape[0] > 2:
            raise OutOfMemoryError("one array is past the cap")
        return need(self, job)

    monkeypatch.setattr(TorchWorkspace, "need", need_under_a_cap)
    rewarm.train(**deep(False), engine="torch", memory_limit="1G", out="run")
    assert "runs in 4 slices" in notes("run")
    with pytest.raises(rewarm.RewarmError, match="past the cap"):
        rewarm.train(**deep(True), engine="torch", memory_limit="1G", out="refused")


def large_net(test_batch):
    def data(phase, batch):
        shapes = f"shape {{ dim: [{batch}, 3, 128, 128] }} shape {{ dim: {batch} }}"
        settings = f"include {{ phase: {phase} }} dummy_data_param {{ {shapes} }}"
        return f'layer {{ name: "d" type: "DummyData" top: "data" top: "label" {settings} }}'

    net, x = caffe_nets.Prototxt(data("TRAIN", 16) + data("TEST", test_batch)), "data"
    for _ in range(3):
        x = net.conv(x, 16, 1)
    return net.ending(net.dense(net.average(x), 4), training=True)


def test_testing_adds_no_memory_to_training(tmp_path, cli, place):
    solver = write_project(tmp_path, large_net(100))
    status, out, _ = cli(
        "inspect", solver, "--memory", "--json", "--device", place["device"], "--engine", place["engine"]
    )
    phases = json.loads(out)["memory"]["phases"]
    assert status == 0
    assert 16 * 16 * 128 * 128 * 4 * 3 < phases["train"] < 128 * 2**20
    assert phases["test"] <= phases["train"]


def test_a_sliced_test_gives_the_same_scores(tmp_path):
    solver = write_project(tmp_path, extra=BATCH_NORM)
    run = rewarm.train(solver, steps=3, engine="torch", out=tmp_path / "run", quiet=True)
    with contextlib.closing(open_evaluator(run.model._data, engine="torch", memory_limit="24K")) as bench:
        assert bench.testers[0].slices > 1
        assert bench.score(run.model._data)[0].metrics == pytest.approx(run.metrics, rel=1e-5)


@pytest.mark.parametrize(("text", "size"), [("256M", 2**28), ("1.5 GiB", 3 * 2**29), ("64kb", 2**16), (1000, 1000)])
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["lots", "-1G", "0", "1,5G"])
def test_other_sizes_are_refused(text):
    with pytest.raises(rewarm.RewarmError, match="like 512M"):
        parse_size(text)
