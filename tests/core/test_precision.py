"""Mixed precision, quantized models and float16 ONNX, as users meet them."""

import json
import math

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

import rewarm
from benchmarks.darknet_nets import Cfg
from benchmarks.seeding import sample_input, seeded
from rewarm.compiler.pipeline import compile
from rewarm.compute.tracing import trace
from rewarm.engines.native.targets import LEVELS, Platform
from rewarm.engines.torch import workspace as torch_workspace
from rewarm.model.job import Spec, prediction_job
from tests.projects import BATCH_NORM, samples, write_project

INPUT = sample_input((1, 3, 32, 32))


def detector(batch=1):
    """It has a padded pool, a depthwise layer, a shortcut and a concatenation."""
    net = Cfg(32, batch)
    net.conv(16, 3, 2)
    early = net.pool(2, 1)
    net.conv(16, 3, groups=16)
    net.conv(16, 1, activation="linear")
    net.add("shortcut", **{"from": -3}, activation="linear")
    net.route(net.conv(24, 1), early)
    net.pool(2, 2)
    net.yolo("0,1,2")
    return str(net)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "net.cfg"
    path.write_text(detector())
    return seeded(path)


@pytest.fixture(scope="module")
def small(whole):
    return whole.quantize(np.concatenate([INPUT, sample_input((3, 3, 32, 32), 1)]), tolerance=math.inf)


def predict(model, engine="torch", inputs=INPUT, **options):
    with model.on("cpu", engine, **options) as net:
        [output] = net.predict(inputs).values()
    return output


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean())


def test_a_quantized_model_is_close_and_holds_integers(whole, small):
    assert 1e-4 < distance(predict(small), predict(whole)) < 0.05
    integers = sum(each.size for each in small.weights.values() if each.dtype == np.int8)
    assert integers == 16 * 27 + 16 * 16 + 24 * 16 + 255 * 40


@pytest.mark.parametrize("engine", ["native", "onnxruntime"])
def test_engines_agree_on_a_quantized_model(small, engine):
    assert distance(predict(small, engine), predict(small)) < 1e-3


def test_every_quantized_layer_gets_the_integer_kernels(small):
    job = prediction_job(small._data.graph, {"data": Spec(INPUT.shape)})
    executable = compile(trace(job), Platform("", "", LEVELS["avx512vnni"]).target(2))
    assert {each.label for each in executable.launches if each.problem} == {
        "direct int8",
        "pointwise int8",
        "depthwise",
    }


def test_a_quantized_model_reopens_and_becomes_a_module(small, tmp_path):
    small.save(tmp_path / "small.safetensors")
    again = rewarm.load(tmp_path / "small.safetensors")
    np.testing.assert_array_equal(predict(again), predict(small))
    with torch.no_grad():
        assert distance(again.to_torch().eval()(torch.from_numpy(INPUT)).numpy(), predict(small)) < 1e-3


def run_onnx(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options).run(None, {"data": INPUT})[0]


def test_a_quantized_model_exports_in_qdq_form(small, tmp_path):
    assert rewarm.convert(small, tmp_path / "small.onnx")
    nodes = onnx.load(tmp_path / "small.onnx").graph.node
    makers = {name: node.op_type for node in nodes for name in node.output}
    factors = [{makers.get(name) for name in node.input[:2]} for node in nodes if node.op_type == "Conv"]
    assert factors.count({"DequantizeLinear"}) == 4
    assert distance(run_onnx(tmp_path / "small.onnx"), predict(small)) < 0.01


def test_half_onnx_has_float16_weights_and_float32_ends(whole, tmp_path):
    assert rewarm.convert(whole, tmp_path / "half.onnx", half=True)
    large = [
        each for each in onnx.load(tmp_path / "half.onnx").graph.initializer if len(each.dims) == 4 and each.dims[0] > 1
    ]
    assert {each.data_type for each in large} == {onnx.TensorProto.FLOAT16}
    found = run_onnx(tmp_path / "half.onnx")
    assert found.dtype == np.float32 and 0 < distance(found, predict(whole)) < 3e-3


def test_a_layer_that_suffers_stays_in_float_and_the_estimate_holds(tmp_path, cli):
    (tmp_path / "net.cfg").write_text(detector())
    model = seeded(tmp_path / "net.cfg")
    # One channel that the last layer ignores takes up nearly all of its input's range.
    model.weights["layer5/biases"][0] = 300
    model.weights["layer8/weights"][:, 0] = 0
    model.save(tmp_path / "net.weights")
    np.save(tmp_path / "inputs.npy", INPUT)
    arguments = [tmp_path / name for name in ("net.cfg", "inputs.npy")]
    status, out, _ = cli(
        "quantize", *arguments, "--weights", tmp_path / "net.weights", "--out", tmp_path / "s.safetensors", "--json"
    )
    report = json.loads(out)
    assert status == 0 and {each["layer"]: each["reason"] for each in report["layers"] if each["reason"]} == {
        "layer2": "depthwise",
        "layer8": "too sensitive",
    }
    measured = distance(predict(rewarm.load(tmp_path / "s.safetensors")), predict(model))
    assert report["error"] / 1.5 < measured < report["error"] * 1.5


def test_the_command_scores_before_and_after(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    rewarm.train(write_project(tmp_path, extra=BATCH_NORM), engine="torch", out="run", quiet=True)
    (tmp_path / "images").mkdir()
    for number, image in enumerate(samples(6)[0]):
        Image.fromarray(image[0]).save(f"images/{number}.png")
    status, out, err = cli("quantize", "run", "images", "--data", "data.npz", "--out", "small.safetensors")
    assert status == 0, err
    assert "2 of 2 layers in int8" in out and ["accuracy", "1.0000", "1.0000"] in map(str.split, out.splitlines())
    assert rewarm.evaluate("small.safetensors", engine="torch", quiet=True)["accuracy"] == 1
    with pytest.raises(rewarm.RewarmError, match="is quantized"):
        rewarm.train("small.safetensors", quiet=True)


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda whole, small, folder: small.quantize(INPUT), "quantized already"),
        (lambda whole, small, folder: small.save(folder / "net.weights"), ".safetensors or .onnx"),
        (lambda whole, small, folder: small.save(folder / "net.onnx", half=True), "smaller than float16"),
        (lambda whole, small, folder: whole.quantize([]), "nothing to calibrate on"),
        (lambda whole, small, folder: whole.quantize(INPUT[0]), "shaped like"),
        (lambda whole, small, folder: whole.quantize(INPUT * np.nan), "not finite"),
        (lambda whole, small, folder: whole.quantize(INPUT, tolerance=1e-9), "greater tolerance"),
    ],
)
def test_what_cannot_be_done_is_explained(whole, small, tmp_path, act, words):
    with pytest.raises(rewarm.RewarmError, match=words):
        act(whole, small, tmp_path)


def test_pytorch_trains_a_detector_in_bfloat16(tmp_path, monkeypatch):
    monkeypatch.setattr(torch_workspace, "multiplies_bfloat16", lambda device: True)
    (tmp_path / "net.cfg").write_text(detector(2))
    batch = {"data": sample_input((2, 3, 32, 32)), "truth": np.float32([[[0.5, 0.5, 0.4, 0.5, 3]]] * 2)}

    def losses(precision):
        options = {"engine": "torch", "precision": precision, "out": tmp_path / precision, "seed": 0, "quiet": True}
        return np.array(rewarm.train(tmp_path / "net.cfg", data=batch, steps=3, **options).losses)

    assert 0 < abs(losses("mixed") / losses("default") - 1).max() < 0.01


@pytest.mark.parametrize(
    ("level", "precision", "advised"),
    [
        ("avx512bf16", "default", ["mixed", "quantize"]),
        ("avx2", "default", ["quantize"]),
        ("plain", "default", []),
        ("avx512bf16", "mixed", []),
    ],
)
def test_a_net_says_which_types_would_be_faster(whole, monkeypatch, level, precision, advised):
    monkeypatch.setattr("rewarm.engines.native.pool.this_platform", lambda: Platform.here(LEVELS[level]))
    with whole.on("cpu", "native", precision=precision) as net:
        assert [word for word in ("mixed", "quantize") if word in str(net.placement)] == advised
