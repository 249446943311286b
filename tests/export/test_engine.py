"""The onnxruntime engine."""

import numpy as np
import pytest

import rewarm
from rewarm.engines.onnxruntime import workspace
from rewarm.engines.onnxruntime.workspace import OnnxRuntimeWorkspace, can_run
from rewarm.model.job import Spec, prediction_job
from tests.export import nets


@pytest.fixture
def model(tmp_path):
    return rewarm.load(*nets.write(tmp_path, nets.yolo()))


def test_two_sessions_serve_any_number_of_sizes(model, monkeypatch):
    opened, open_session = [], workspace.open_session
    monkeypatch.setattr(workspace, "open_session", lambda *given: opened.append(1) or open_session(*given))
    with model.on("cpu", "onnxruntime") as net, model.on("cpu", "torch") as reference:
        for size in [*range(1, 41), 1]:
            blob = nets.noise(1 + size % 2, 3, 16, 8 * size)
            found = net.predict(blob)["layer13"]
            if size % 13 == 1:
                np.testing.assert_allclose(found, reference.predict(blob)["layer13"], atol=1e-4)
    assert len(opened) == 2


def test_an_open_net_is_apart_from_the_weights_and_from_its_earlier_outputs(model):
    blob = nets.frame(32, 32).transpose(2, 0, 1)[None]
    weights = model.weights
    with model.on("cpu", "onnxruntime") as net:
        first = net.predict(blob)["layer8"]
        kept = first.copy()
        weights["layer0/weights"][:] = 0
        net.predict(blob // 2)
        np.testing.assert_array_equal(first, kept)
        np.testing.assert_array_equal(net.predict(blob.astype(np.float32))["layer8"], kept)


@pytest.mark.parametrize("fused", [True, False])
def test_timings_account_for_every_layer_that_computes(model, fused):
    data, workspace = model._data, OnnxRuntimeWorkspace()
    workspace.write(data.weights)
    job = prediction_job(data.graph, {"data": Spec((1, 3, 64, 64))})
    timings = workspace.timings(job, {"data": nets.noise(1, 3, 64, 64)}, fused)
    passing = {"layer5", "layer9"}
    assert {layer for each in timings for layer in each.layers} == {node.layer for node in data.graph.nodes} - passing
    convolutions = [each.layers[0] for each in timings if "Conv" in each.kernel]
    assert sorted(convolutions) == ["layer0", "layer12", "layer3", "layer6", "layer7"]
    assert fused or all(len(each.layers) == 1 for each in timings)
    assert all(each.start >= 0 and each.device_time >= 0 for each in timings)
    assert workspace.need(job) > 4 * 3 * 64 * 64


def test_carried_state_is_refused_by_the_engine_and_announced_by_the_writer(tmp_path):
    text = 'input: "x" input_shape { dim: 3 dim: 2 dim: 4 } input: "cont" input_shape { dim: 3 dim: 2 }\n'
    (tmp_path / "net.prototxt").write_text(
        text + nets.layer("memory", "LSTM", "x cont", "recurrent_param { num_output: 5 }")
    )
    model = rewarm.load(tmp_path / "net.prototxt", allow_missing=True)
    assert not can_run(model._data.graph)
    with pytest.raises(rewarm.RewarmError, match="state of memory"), model.on("cpu", "onnxruntime") as net:
        net.predict({"x": nets.noise(3, 2, 4), "cont": np.ones((3, 2))})
    with pytest.warns(rewarm.RewarmWarning, match="memory will start afresh"):
        model.save(tmp_path / "net.onnx")
