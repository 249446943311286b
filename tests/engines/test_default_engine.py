"""With no engine named, no call waits for the compiler, and a forked child is served."""

import os
import subprocess
import sys

import numpy as np
import pytest

import rewarm
from rewarm.engines import cost_model
from rewarm.engines.native import toolchain
from rewarm.engines.native.background import BUILDER
from rewarm.files import cache

NET = """
input: "data" input_shape { dim: 2 dim: 3 dim: 64 dim: 64 }
layer { name: "c" type: "Convolution" bottom: "data" top: "c"
        convolution_param { num_output: 32 kernel_size: 3 weight_filler { type: "msra" } } }
"""


def image(side=64, batch=2):
    return np.random.default_rng(0).random((batch, 3, side, side), np.float32)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "UNSAVED", {})
    monkeypatch.setattr(cost_model, "calls_worth_compiling", lambda job: 1)
    (tmp_path / "net.prototxt").write_text(NET)
    return rewarm.load("net.prototxt", allow_missing=True)


def engine_after(net, x):
    net.predict(x)
    return net.placement.engine


@pytest.mark.parametrize("writable", [True, False])
def test_a_size_that_recurs_is_compiled_in_another_process(model, monkeypatch, tmp_path, writable):
    if not writable:
        (tmp_path / "cache").touch()
    monkeypatch.setattr(toolchain, "build", lambda *_, **__: pytest.fail("a call waited for the compiler"))
    with model.on("cpu") as net:
        expected = net.predict(image())["c"]
        assert [engine_after(net, image(side)) for side in (9, 10, 11)] == ["onnxruntime"] * 3
        assert BUILDER._build is None
        assert engine_after(net, image()) == "onnxruntime"
        BUILDER._build.process.wait()
        np.testing.assert_allclose(net.predict(image())["c"], expected, atol=1e-4)
        assert net.placement.engine == "native"
        assert [engine_after(net, image(side)) for side in (12, 64)] == ["onnxruntime", "native"]
    with model.on("cpu") as net:
        assert engine_after(net, image()) == "native"


def test_a_build_that_fails_is_reported_and_not_repeated(model, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/python")
    with model.on("cpu") as net:
        assert [engine_after(net, image()) for _ in range(3)] == ["onnxruntime"] * 3
        assert "compiling failed: the compiling process did not start" in net.placement.reason


def test_warming_up_compiles_at_once(model):
    with model.on("cpu") as net:
        net.warm_up()
        net.warm_up([(1, 3, 9, 9), {"data": (1, 3, 10, 10)}])
        assert [engine_after(net, each) for each in (image(), image(9, 1), image(10, 1))] == ["native"] * 3
        for wrong in ("416", {"image": (1, 3, 9, 9)}, (1, 3, 0, 9), 416):
            with pytest.raises(rewarm.RewarmError, match="Give a shape such as"):
                net.warm_up(wrong)


FORKS = """
import multiprocessing, sys, numpy as np, rewarm
model, x = rewarm.load("net.prototxt", allow_missing=True), np.ones((2, 3, 64, 64), np.float32)
def child(engine):
    try:
        for each in (net, model.on("cpu", engine)):
            assert np.allclose(each.predict(x)["c"], expected, atol=1e-4)
        print("served", flush=True)
    except rewarm.RewarmError as error:
        print("refused" if "forked" in str(error) else error, flush=True)
    net.close()
for engine in (None if name == "default" else name for name in sys.argv[1:]):
    net = model.on("cpu", engine)
    expected = net.predict(x)["c"]
    process = multiprocessing.get_context("fork").Process(target=child, args=(engine,))
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0 and np.array_equal(net.predict(x)["c"], expected)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_is_served_or_told_why_not(model, opencl):
    command = [sys.executable, "-c", FORKS, "default", "native", "default", "torch", "opencl", "default"]
    found = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "2"}, text=True)
    assert found.split() == ["served"] * 4 + ["refused", "served"]


def test_onnx_runtime_sends_nothing_unless_the_user_says_so(model, monkeypatch):
    for before, after in ((None, "1"), ("0", "0")):
        monkeypatch.setattr(os, "environ", {} if before is None else {"ORT_DISABLE_TELEMETRY": before})
        with model.on("cpu", "onnxruntime") as net:
            net.predict(image())
        assert os.environ["ORT_DISABLE_TELEMETRY"] == after
