"""`rewarm compare`, and what `inspect` says and draws of a model's connections."""

import itertools
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.compute import registry
from rewarm.formats.onnx import table
from rewarm.model.ops.pointwise import Activation
from tests.export import nets

SVG = "{http://www.w3.org/2000/svg}"


@pytest.mark.parametrize(
    ("text", "key", "layer"),
    [
        (nets.yolo(), "layer6/scales", "layer6"),
        (nets.classifier(), "conv/1/norm/mean", "conv/1/norm"),
        (nets.ssd(), "far_conf/bias", "far_conf"),
    ],
    ids=["yolo", "in place", "ssd"],
)
@pytest.mark.parametrize("copy", ["copy.safetensors", "copy.onnx", "copy.py"])
def test_a_fault_planted_in_one_layer_is_found_there(text, key, layer, copy, tmp_path):
    model = rewarm.load(*nets.write(tmp_path, text))
    model.save(tmp_path / copy)
    same = rewarm.compare(model, tmp_path / copy)
    assert same.first is None and len(same.layers) > 4 and same.outputs
    model.weights[key][1] += 25
    found = rewarm.compare(tmp_path / copy, model)
    assert found.first == layer
    before = found.layers[: [each.output for each in found.layers].index(layer)]
    assert before and all(each.relative < 1e-5 for each in before)


def test_the_command_names_the_layer_that_one_engine_gets_wrong(cli, tmp_path, monkeypatch):
    definition, weights = nets.write(tmp_path, nets.yolo())
    Image.fromarray(nets.frame()).save(tmp_path / "frame.png")
    engines = ["--engine", "torch", "--engine", "onnxruntime"]
    command = ["compare", definition, "--weights", weights, *engines, "--input", tmp_path / "frame.png"]
    status, output, errors = cli(*command)
    assert status == 0 and "agree" in output and "onnxruntime" in errors
    right = registry.form_of(Activation("mish"))
    monkeypatch.setitem(registry._FORMS, Activation, lambda op, call: right(op, call) + 0.1 * (op.kind == "mish"))
    status, output, _ = cli(*command)
    assert status == 1 and "'layer3' is the first to differ" in output
    assert json.loads(cli(*command, "--json")[1])["first"] == "layer3"
    assert cli(*command, "--tolerance", "10")[0] == 0


def test_a_fault_that_watching_every_layer_hides_is_still_placed(tmp_path, monkeypatch):
    """As in a fused kernel, which runs only while nobody asks for the value inside it."""
    model = rewarm.load(*nets.write(tmp_path, nets.yolo()))
    faulty = rewarm.load(*nets.write(tmp_path, nets.yolo()))
    faulty.weights["layer6/biases"] += 1
    with model.on("cpu", "torch") as net, model.on("cpu", "torch") as right, faulty.on("cpu", "torch") as wrong:

        def predict(inputs, outputs, graph):
            return (right if len(outputs) > 3 else wrong)._predictor.predict(inputs, outputs, graph)

        monkeypatch.setattr(net._predictor, "predict", predict)
        assert rewarm.compare(model, net).first == "layer6"


def test_a_failed_conversion_names_the_layer(tmp_path, monkeypatch):
    table.form_of(Activation("relu"))
    monkeypatch.setitem(table._FORMS, Activation, (lambda op, call: call.x.then("Abs"), lambda op: False))
    with pytest.raises(rewarm.RewarmError, match="first layer that differs is 'relu'"):
        rewarm.convert(rewarm.load(*nets.write(tmp_path, nets.classifier())), tmp_path / "net.onnx")


def test_two_weights_files_a_fixed_size_and_renamed_layers(cli, tmp_path):
    definition, weights = nets.write(tmp_path, nets.classifier())
    model = rewarm.load(definition, weights)
    model.save(tmp_path / "fixed.onnx", shapes={"data": (3, 3, 12, 12)})
    assert cli("compare", definition, tmp_path / "fixed.onnx", "--weights", weights)[0] == 0
    (tmp_path / "renamed.prototxt").write_text(nets.classifier().replace('name: "relu"', 'name: "rectifier"'))
    found = rewarm.compare(model, rewarm.load(tmp_path / "renamed.prototxt", weights), nets.noise(2, 3, 12, 12))
    assert (found.first, found.unmatched) == (None, ("relu", "rectifier"))
    model.weights["train/bias"] = np.arange(5)
    model.save(tmp_path / "other.caffemodel")
    status, output, _ = cli("compare", definition, "--weights", weights, "--weights", tmp_path / "other.caffemodel")
    assert status == 1 and "'train' is the first" in output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a second model"),
        (["--engine", "torch"] * 3, "given 3 times"),
        (["text.onnx"], "no valid ONNX"),
        (["text.py"], "no net from load()"),
        (["absent.onnx"], "absent.onnx"),
    ],
)
def test_refusals(arguments, words, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    definition, weights = nets.write(tmp_path, nets.classifier())
    for name in ("text.onnx", "text.py"):
        (tmp_path / name).write_text("answer = 42\n")
    status, _, errors = cli("compare", definition, *arguments, "--weights", weights)
    assert status == 1 and words in errors and "internal" not in errors


def test_inspect_says_what_feeds_each_layer_and_draws_it(cli, tmp_path):
    definition, _ = nets.write(tmp_path, nets.ssd().replace('name: "rows"', 'name: "<rows> & more"'))
    status, output, _ = cli("inspect", definition, "--graph", tmp_path / "net.svg", "--json")
    feeds = {each["name"]: each["inputs"] for each in json.loads(output)["layers"]}
    assert status == 0 and feeds["near"] == ["data"] and feeds["far"] == ["near/relu"]
    assert feeds["far_priors"] == ["far/relu", "data"] and "loc, scores, priors" in cli("inspect", definition)[1]
    svg = ElementTree.parse(tmp_path / "net.svg").getroot()
    assert [each.find(f"{SVG}text").text for each in svg.iter(f"{SVG}g")] == ["data", *feeds]
    assert len(svg.findall(f"{SVG}path")) == sum(map(len, feeds.values()))
    spans = sorted(
        (y, x - width / 2, x + width / 2)
        for each in svg.iter(f"{SVG}g")
        for x, y in [map(float, each.get("transform")[10:-1].split())]
        for width in [float(each.find(f"{SVG}rect").get("width"))]
    )
    assert all(one[0] < other[0] or one[2] < other[1] for one, other in itertools.pairwise(spans))
    assert cli("inspect", definition, "--graph", tmp_path / "net.png")[0] == 1
