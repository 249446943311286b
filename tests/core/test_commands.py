import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rewarm
from tests.projects import logged, samples


@pytest.fixture
def trained(solver):
    return rewarm.train(solver, engine="torch", out="run", quiet=True)


def imports_torch(*arguments):
    script = "import sys; from rewarm.cli.main import run; assert not run(sys.argv[1:]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return done.stdout.endswith("True\n")


def test_help_inspect_and_light_predictions_do_not_import_torch(trained):
    np.save("x.npy", np.ones((1, 1, 8, 8)))
    predict = ("predict", "run", "x.npy", "--outputs", "score")
    assert not imports_torch("--help")
    assert not imports_torch("inspect", "solver.prototxt")
    assert not imports_torch(*predict)
    imports_torch(*predict, "--engine", "native")
    assert not imports_torch(*predict, "--engine", "native")


def test_the_demo_moves_between_engines(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    status, out, _ = cli("demo")
    folder = Path("rewarm-demo")
    assert status == 0
    assert [each["engine"] for each in logged(folder, "start")] == ["torch", "native"]
    accuracy = logged(folder, "test")[-1]["metrics"]["accuracy"]
    assert accuracy >= 0.97
    assert f"{accuracy:.1%}" in out


def test_train_says_where_it_runs_and_prints_json(solver, cli):
    status, out, err = cli("train", solver, "--steps", 3, "--engine", "torch", "--device", "cpu", "--json")
    assert status == 0
    assert len(json.loads(out)["losses"]) == 3
    assert "cpu" in err.splitlines()[0]
    assert "torch engine" in err.splitlines()[0]


def test_inspect_counts_parameters_and_flops(solver, cli):
    description = json.loads(cli("inspect", "net.prototxt", "--json")[1])
    conv = next(layer for layer in description["layers"] if layer["name"] == "conv")
    batch = description["inputs"]["data"][0]
    assert (conv["shapes"], conv["parameters"], conv["flops"]) == ([[batch, 8, 6, 6]], 80, batch * 2 * 9 * 8 * 36)
    assert description["parameters"] == 80 + 3 * 288 + 3


def test_classify_goes_on_past_a_broken_image(trained, cli):
    images, labels = samples(2, 5)
    Path("images").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(f"images/{number}.png")
    Path("images/broken.png").write_bytes(b"")
    Path("names.txt").write_bytes(b"top\r\nmiddle\r\nbottom\r\n")
    status, out, err = cli("classify", "run", "images", "--labels", "names.txt", "--top", 1, "--json")
    assert [each["classes"][0]["label"] for each in json.loads(out)] == [
        ("top", "middle", "bottom")[at] for at in labels
    ]
    assert status == 1
    assert "broken.png is empty" in err


def test_predict_saves_outputs_but_never_over_its_input(trained, cli):
    x = np.random.default_rng(0).random((5, 1, 8, 8))
    np.savez("in.npz", data=x)
    assert cli("predict", "run", "in.npz", "--outputs", "conv", "--out", "out.npz", "--engine", "torch")[0] == 0
    with trained.model.on("cpu", "torch") as net:
        np.testing.assert_array_equal(np.load("out.npz")["conv"], net.predict({"data": x}, ["conv"])["conv"])
    assert "also an input" in cli("predict", "run", "in.npz", "--out", "in.npz")[2]


def test_a_refusal_has_no_traceback_unless_asked(cli, tmp_path):
    status, out, err = cli("inspect", tmp_path / "absent\x1b[2J.cfg")
    assert (status, out) == (1, "")
    assert err.startswith("error: ")
    assert "Traceback" not in err
    assert "\x1b" not in err
    with pytest.raises(rewarm.RewarmError):
        cli("inspect", tmp_path / "absent.cfg", "--debug")


@pytest.mark.parametrize(
    ("inputs", "outputs", "words"),
    [
        ({"data": np.ones((1, 1, 9, 9))}, ["score"], r"Layer 'score' has weights of shape \(3, 288\)"),
        ({"data": np.ones((1, 1, 2, 2))}, ["conv"], "Layer 'conv'.*too small"),
        ({"image": np.ones((1, 1, 8, 8))}, ["conv"], "takes data, but was given image"),
        ({"data": np.ones((1, 8, 8))}, ["conv"], "N x C x H x W"),
        ({"data": np.ones((1, 1, 8, 8))}, ["scores"], "Did you mean score"),
    ],
)
def test_wrong_inputs_are_explained(trained, inputs, outputs, words):
    with trained.model.on("cpu", "torch") as net, pytest.raises(rewarm.RewarmError, match=words):
        net.predict(inputs, outputs)


def test_a_layer_renamed_for_deployment_is_named_with_its_near_match(trained):
    Path("deploy.prototxt").write_text(Path("net.prototxt").read_text().replace('name: "score"', 'name: "scores"'))
    trained.model.save("net.caffemodel")
    for weights in ("net.caffemodel", trained.snapshot):
        with pytest.raises(rewarm.RewarmError, match=r"'score'.*'scores'|'scores'.*'score'"):
            rewarm.load("deploy.prototxt", weights).on("cpu")
