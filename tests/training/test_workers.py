import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import rewarm
from benchmarks.darknet_nets import Cfg
from rewarm.api.preparation import prepare_training
from rewarm.training.run import run_training
from tests.projects import NET, logged, write_project

TORCH = {"engine": "torch", "quiet": True}
TWO_DEVICES = os.environ | {"POCL_DEVICES": "pthread pthread"}


def test_workers_make_the_same_updates_and_their_snapshot_resumes_on_fewer(solver):
    alone = rewarm.train(solver, data="data.npz", device="cpu", out="alone", **TORCH)
    three = rewarm.train(solver, data="data.npz", device="cpu,cpu,cpu", steps=20, out="shared", **TORCH)
    rest = rewarm.train(resume="shared", device="cpu", **TORCH)
    np.testing.assert_allclose(three.losses + rest.losses, alone.losses, rtol=1e-4)
    assert any("effective batch is 8" in each["text"] for each in logged(Path("shared"), "note"))


def test_batch_norm_on_two_opencl_devices_matches_twice_the_subdivisions(tmp_path, opencl):
    net = Cfg(32, batch=4)
    net.conv(8, 3, 4)
    net.conv(14, 1, activation="linear", normalise=0)
    net.add("region", anchors="1,1, 3,3", bias_match=1, classes=2, num=2, softmax=1)
    text = str(net).replace("learning_rate=1e-06", "learning_rate=0.001")
    (tmp_path / "one.cfg").write_text(text)
    (tmp_path / "two.cfg").write_text(text.replace("subdivisions=1", "subdivisions=2"))
    random = np.random.default_rng(0)
    truth = np.concatenate([random.uniform(0.2, 0.6, (4, 2, 4)), np.ones((4, 2, 1))], 2)
    np.savez(tmp_path / "batch.npz", data=random.random((4, 3, 32, 32)), truth=truth)
    script = (
        "import rewarm, numpy; rewarm.train('one.cfg', data=dict(numpy.load('batch.npz')), steps=4, seed=1, "
        "device='opencl:0,opencl:1', out='shared')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=TWO_DEVICES, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    assert "Batch-norm statistics are taken per worker" in done.stderr
    data = dict(np.load(tmp_path / "batch.npz"))
    alone = rewarm.train(
        tmp_path / "two.cfg", data=data, steps=4, seed=1, device="cpu", out=tmp_path / "alone", **TORCH
    )
    np.testing.assert_allclose(
        [loss for each in logged(tmp_path / "shared", "steps") for loss in each["losses"]], alone.losses, rtol=1e-4
    )
    for key, array in rewarm.load(tmp_path / "shared").weights.items():
        np.testing.assert_allclose(array, alone.model.weights[key], rtol=1e-4, atol=1e-5, err_msg=key)


def test_two_torchrun_nodes_on_loopback(solver):
    alone = rewarm.train(solver, device="cpu", out="alone", **TORCH)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    train = ["-m", "rewarm", "train", solver, "--device", "cpu", "--engine", "torch", "--out", "nodes", "--json"]
    nodes = [
        subprocess.Popen([*launch, f"--node-rank={rank}", *train], stdout=subprocess.PIPE, text=True) for rank in (0, 1)
    ]
    try:
        outputs = [node.communicate(timeout=240)[0] for node in nodes]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    np.testing.assert_allclose(json.loads(outputs[0])["losses"], alone.losses, rtol=1e-4)
    assert logged(Path("nodes"), "start")[0]["workers"] == 2


def test_a_killed_worker_stops_the_run_and_it_resumes(solver):
    alone = rewarm.train(solver, device="cpu", out="alone", **TORCH)

    def workers():
        return [each for each in psutil.Process().children() if "rewarm.training.distributed.worker" in each.cmdline()]

    def kill(event):
        if event.kind == "snapshot" and not event["best"]:
            workers()[0].kill()

    model, options = prepare_training(solver, out="run")
    with pytest.raises(rewarm.RewarmError, match="A worker has died"):
        run_training(model, replace(options, device="cpu,cpu", engine="torch", listeners=[kill]))
    assert not workers()
    np.testing.assert_allclose(rewarm.train(resume="run", device="cpu", **TORCH).losses, alone.losses[10:], rtol=1e-4)


def test_a_batch_that_cannot_be_shared_exactly_is_refused(tmp_path):
    solver = write_project(tmp_path, NET.replace('top: "loss"', 'top: "loss" loss_param { ignore_label: 2 }'))
    with pytest.raises(rewarm.RewarmError, match=r"loss needs the whole batch.*iter_size"):
        rewarm.train(solver, device="cpu,cpu", out=tmp_path / "run", **TORCH)
