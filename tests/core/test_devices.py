import json
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.compute.steps import step_of
from rewarm.engines import choice, cost_model
from rewarm.engines.device import Device
from rewarm.engines.opencl import engine as opencl_engine
from rewarm.engines.torch import engine as torch_engine
from rewarm.model.job import Spec, prediction_job
from rewarm.training.memory.planner import update_job
from tests.projects import BATCH_NORM, write_project

CARD = Device("cuda:0", "gpu", "A card", 2**33, ("torch",))
OPENCL_GPU = Device("opencl:0", "gpu", "Another card", 2**33, ("opencl",))
TORCH = choice.Preference(False, "it suits")
X = np.random.default_rng(0).random((2, 1, 8, 8), np.float32)


@pytest.fixture
def machine(monkeypatch):
    def have(cards=(), opencl=()):
        monkeypatch.setattr(choice.TORCH, "gpus", lambda: list(cards))
        monkeypatch.setattr(choice.OPENCL, "devices", lambda: list(opencl))
        monkeypatch.setattr(choice.OPENCL, "missing", lambda: {"opencl": "No OpenCL driver is installed."})
        monkeypatch.setattr(choice.OPENCL, "problem", lambda device: device.problem)
        monkeypatch.setattr(choice.TORCH, "problem", lambda device: device.problem)
        monkeypatch.setattr(opencl_engine, "_has_system_driver", lambda: True)
        monkeypatch.setattr(torch_engine, "_has_nvidia_driver", lambda: True)

    return have


@pytest.fixture
def model(solver):
    return rewarm.load(solver.with_name("net.prototxt"), allow_missing=True)


def test_auto_takes_cuda_then_an_opencl_gpu_then_the_cpu_and_says_why(machine):
    def automatic():
        return choice.choose("auto", None, TORCH).placement

    machine([CARD], [OPENCL_GPU])
    assert (automatic().device, automatic().engine) == ("cuda:0", "torch")
    machine([], [OPENCL_GPU])
    assert (automatic().device, automatic().engine) == ("opencl:0", "opencl")
    assert "no CUDA" in automatic().reason
    machine([], [replace(OPENCL_GPU, problem="it gave wrong numbers")])
    assert automatic().device == "cpu"
    assert "not opencl:0 (it gave wrong numbers)" in automatic().reason


@pytest.mark.parametrize(
    ("device", "engine", "words"),
    [
        ("cuda:1", None, "no cuda:1. This machine has cuda:0"),
        ("mps", None, "There is no mps device"),
        ("opencl", None, "No OpenCL driver"),
        ("cpu", "opencl", "opencl engine cannot run on the CPU"),
        ("cuda", "opencl", "cannot run on cuda:0"),
        ("cuda", "native", "cannot run on cuda:0"),
        ("cuda", "onnxruntime", "only predicts"),
        ("gpu", None, "Use auto, cpu"),
        ("cpu", "caffe", "no engine 'caffe'"),
    ],
)
def test_what_was_asked_for_and_is_absent_is_an_error(machine, device, engine, words):
    machine([CARD])
    with pytest.raises(rewarm.RewarmError, match=words):
        choice.choose(device, engine, TORCH, training=True)


def test_a_cpu_only_pytorch_beside_an_nvidia_card_is_explained(monkeypatch, cli):
    monkeypatch.setattr(torch_engine, "_torch_build", lambda: "cpu")
    monkeypatch.setattr(torch_engine, "_has_nvidia_driver", lambda: True)
    assert "install a CUDA build" in json.loads(cli("devices", "--json")[1])["missing"]["cuda"]


def test_the_self_test_runs_on_every_device(cli, opencl):
    status, out, _ = cli("devices", "--check")
    assert (status, out.count("passed")) == (0, len(rewarm.devices()))


def test_tuning_reports_each_learned_layer(solver, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path / "cache"))
    status, out, _ = cli("devices", "--tune", "net.prototxt", "--device", "cpu", "--json")
    assert status == 0
    assert {each["layers"][0] for each in json.loads(out)} == {"conv", "score"}


def test_mixed_precision_says_where_it_has_no_instructions(model):
    with pytest.warns(rewarm.RewarmWarning, match="no bfloat16 instructions"):
        model.on("cpu", "onnxruntime", precision="mixed")


def devices_touched(job, device):
    """Run a step on fake tensors, which refuse operands from two devices as real ones would."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        state, feed = (
            {
                name: torch.empty(spec.shape, dtype=getattr(torch, spec.dtype), device=device)
                for name, spec in specs.items()
            }
            for specs in (job.state(), job.feeds())
        )
        outputs = step_of(job, torch.device(device))(state, feed)
    return {str(tensor.device) for tensor in (*state.values(), *outputs.values())}


def test_a_convnet_predicts_and_updates_on_cuda(tmp_path):
    stage = prepare_training(write_project(tmp_path, extra=BATCH_NORM))[0].recipe.stages[0]
    specs = {name: Spec(shape) for name, shape in stage.graph.inputs.items()}
    for job in (prediction_job(stage.graph, specs), update_job(stage)):
        assert devices_touched(job, "cuda:0") == {"cuda:0"}


def test_fake_tensors_would_notice():
    with FakeTensorMode(), pytest.raises(RuntimeError, match="device"):
        torch.empty(2, device="meta") + torch.empty(2)


def test_a_net_keeps_its_device_in_another_thread(model, place):
    with model.on(**place) as net:
        here, there = net.predict({"data": X}, ["score"]), []
        thread = threading.Thread(target=lambda: there.append((net.predict({"data": X}, ["score"]), net.placement)))
        thread.start()
        thread.join()
    np.testing.assert_array_equal(there[0][0]["score"], here["score"])
    assert there[0][1].engine == place["engine"]
    with pytest.raises(rewarm.RewarmError, match="closed"):
        net.predict({"data": X}, ["score"])


def test_a_run_s_engine_follows_its_schedule_and_not_its_calls(solver):
    short = prepare_training(solver)[0].recipe
    long = replace(short, stages=(replace(short.stages[0], steps=100_000),))
    for steps in (None, 9):
        assert [cost_model.for_training(recipe, steps).compiled for recipe in (short, long)] == [False, True]
