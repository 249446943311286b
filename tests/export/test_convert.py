"""What an ONNX file declares and holds, and `rewarm convert`."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import rewarm
from rewarm.api.model import Model
from rewarm.formats import onnx as writer
from rewarm.formats.onnx import table
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.pointwise import Activation, Dropout
from tests.export import nets
from tests.ops.table import Case, prediction_graph


def declared(path):
    graph = onnx.load(path).graph
    return {
        each.name: [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim]
        for each in (*graph.input, *graph.output)
    }


@pytest.fixture
def convert(cli, tmp_path):
    def run(text, target, *arguments):
        definition, weights = nets.write(tmp_path, text)
        return cli("convert", definition, "--weights", weights, "--out", tmp_path / target, *arguments)

    return run


def test_a_file_keeps_names_and_labels_and_opens_only_the_sizes_that_may_change(tmp_path):
    labels = ["één", "two", "3", "4", "5"]
    rewarm.load(*nets.write(tmp_path, nets.classifier()), labels=labels).save(tmp_path / "net.onnx")
    assert declared(tmp_path / "net.onnx") == {"data": ["batch", 3, 12, 12], "prob": ["batch", 5]}
    message = onnx.load(tmp_path / "net.onnx")
    assert {"conv/1", "conv/1/norm", "relu", "prob"} <= {node.name for node in message.graph.node}
    assert {"conv/1", "train"} <= {name for node in message.graph.node for name in node.output}
    assert json.loads({each.key: each.value for each in message.metadata_props}["labels"]) == labels
    rewarm.load(*nets.write(tmp_path, nets.ssd())).save(tmp_path / "net.onnx")
    expected = {"data": ["batch", 3, "height", "width"], "detection_out": [1, 1, "detections", 7]}
    assert declared(tmp_path / "net.onnx") == expected


@pytest.mark.parametrize(
    "text",
    [nets.ssd(), nets.ssd("CORNER"), nets.ssd("CORNER_SIZE", "nms_threshold: 0.8 eta: 0.9")],
    ids=["centre", "corner", "eta"],
)
def test_an_ssd_detects_the_same_at_any_size(text, tmp_path):
    model = rewarm.load(*nets.write(tmp_path, text))
    model.save(tmp_path / "net.onnx")
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    with model.on("cpu", "onnxruntime") as net:
        for blob in (nets.noise(1, 3, 48, 48), nets.noise(3, 3, 30, 70), np.zeros((1, 3, 3, 3), np.float32)):
            expected = net.predict(blob)["detection_out"]
            np.testing.assert_allclose(session.run(None, {"data": blob})[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "text", [nets.yolo(), nets.yolo(nms_kind="greedynms", new_coords=1), nets.yolo_v2()], ids=["v3", "v4", "v2"]
)
def test_a_yolo_with_suppression_finds_what_detect_finds(text, tmp_path):
    model, frame = rewarm.load(*nets.write(tmp_path, text)), nets.frame(64, 64)
    with model.on("cpu", "onnxruntime") as net:
        expected = sorted(net.detect(frame, 0.3, 0.4, clip=False), key=lambda each: (each.index, -each.score))
    assert len(expected) > 5
    blob = {"data": (frame.transpose(2, 0, 1)[None] / 255).astype(np.float32)}
    for threshold, wanted in ((0.3, expected), (1.0, [])):
        model.save(tmp_path / "net.onnx", nms=0.4, threshold=threshold)
        onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
        [rows] = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, blob)
        table = np.reshape([(0, each.index, each.score, *np.divide(each.box, 64)) for each in wanted], (-1, 7))
        np.testing.assert_allclose(rows, table, rtol=1e-4, atol=1e-4)


def test_weights_too_large_for_one_file_go_beside_it(convert, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "LARGEST_FILE", 1000)
    assert convert(nets.ssd(), "net.onnx")[0] == 0
    assert {each.name for each in tmp_path.iterdir()} == {"net.prototxt", "net.caffemodel", "net.onnx", "net.onnx.data"}
    onnx.checker.check_model(tmp_path / "net.onnx")


def test_a_layer_without_a_form_is_named(tmp_path):
    graph, _, _ = prediction_graph(Case(Dropout(0.5), [(1, 3)]))
    with pytest.raises(rewarm.RewarmError, match=r"'layer' \(Dropout\)"):
        Model(ModelData(graph, Origin("test"))).save(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "target", "arguments", "compared"),
    [
        (nets.ssd(), "net.onnx", [], {"detection_out", "loc", "scores", "priors"}),
        (nets.yolo(), "net.onnx", ["--decode"], {"layer8", "layer13", "boxes", "scores"}),
        (nets.yolo(), "net.onnx", ["--nms", "0.45"], {"layer8", "layer13", "detections"}),
        (nets.ssd(), "net.py", [], {"detection_out", "loc", "scores", "priors"}),
        (nets.yolo(), "copy.weights", [], {"layer8", "layer13"}),
        (nets.classifier(), "deep/er/net.safetensors", [], {"prob"}),
        (nets.classifier(), "copy.caffemodel.h5", [], {"prob"}),
        (nets.classifier(), "copy.prototxt", [], set()),
    ],
    ids=["ssd", "decode", "nms", "source", "weights", "snapshot", "hdf5", "definition"],
)
def test_convert_compares_what_it_writes(text, target, arguments, compared, convert, tmp_path):
    status, output, errors = convert(text, target, "--json", *arguments)
    assert status == 0, errors
    report = json.loads(output)
    assert {each["output"] for each in report["differences"]} == compared
    assert report["verified"] == bool(compared) and (tmp_path / target).is_file()
    if target.endswith((".onnx", ".py")):
        assert len({each["inputs"] for each in report["differences"]}) == 2


def test_a_snapshot_goes_back_to_its_family_verified(convert, cli, tmp_path):
    convert(nets.yolo(), "net.safetensors")
    status, output, _ = cli("convert", tmp_path / "net.safetensors", tmp_path / "back.weights")
    assert status == 0 and "largest difference is 0" in output
    assert (tmp_path / "back.weights").read_bytes() == (tmp_path / "net.weights").read_bytes()
    assert not (tmp_path / "definition.cfg").exists()


def test_a_fixed_shape_and_an_image_to_compare_on(convert, tmp_path):
    Image.fromarray(nets.frame()).save(tmp_path / "frame.png")
    assert "1x3x64x64" in convert(nets.yolo(), "open.onnx", tmp_path / "frame.png")[1]
    assert convert(nets.yolo(), "net.onnx", "--shape", "2x3x32x96")[0] == 0
    assert declared(tmp_path / "net.onnx") == {
        "data": [2, 3, 32, 96],
        "layer8": [2, 16, 4, 12],
        "layer13": [2, 16, 8, 24],
    }
    assert "Shape" not in {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}


def test_a_wrong_copy_fails_and_replaces_nothing(convert, tmp_path, monkeypatch):
    assert convert(nets.classifier(), "net.onnx", "--no-verify")[0] == 0
    earlier = (tmp_path / "net.onnx").read_bytes()
    monkeypatch.setitem(table._FORMS, Activation, (lambda op, call: call.x.then("Abs"), lambda op: False))
    status, _, errors = convert(nets.classifier(), "net.onnx")
    assert status == 1 and "'prob' differs" in errors
    assert (tmp_path / "net.onnx").read_bytes() == earlier and len(list(tmp_path.iterdir())) == 3
    assert "unverified" in convert(nets.classifier(), "net.onnx", "--no-verify")[1]


@pytest.mark.parametrize(
    ("target", "arguments", "words"),
    [
        ("net.caffemodel", [], "also an input"),
        ("net.solverstate", [], "also an input"),
        ("net.weights", [], "can be saved as"),
        ("net.onnx", ["--decode"], "no YOLO heads"),
        ("net.safetensors", ["--shape", "1x3x12x12"], "for ONNX"),
        ("net.onnx", ["--shape", "big"], "write a shape as"),
        ("net.onnx", ["--shape", "x=1x3x12x12"], "no input x"),
        ("net.onnx", ["--shape", "1x3x20x20"], "'train'"),
    ],
)
def test_refusals_leave_the_folder_as_it_was(target, arguments, words, convert, tmp_path):
    status, _, errors = convert(nets.classifier(), target, *arguments)
    assert status == 1 and words in errors and ".partial" not in errors
    assert {each.name for each in tmp_path.iterdir()} == {"net.prototxt", "net.caffemodel"}


def test_weights_given_in_the_place_of_the_target_survive(cli, tmp_path):
    definition, weights = nets.write(tmp_path, nets.yolo())
    before = Path(weights).read_bytes()
    status, _, errors = cli("convert", definition, weights, "--allow-missing")
    assert status == 1 and "--weights" in errors and Path(weights).read_bytes() == before
    assert cli("convert", definition, weights, tmp_path / "net.onnx")[0] == 0
