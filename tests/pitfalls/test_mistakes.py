"""A newcomer's slips get a refusal that names them, and lose nothing."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rewarm
from tests.darknet.nets import write_net

SNAPSHOT = Path(__file__).parent.parent / "core" / "fixtures" / "version-1.safetensors"
IMAGE = np.zeros((8, 8), np.uint8)

CALLS = {
    "empty string": lambda net: rewarm.load(""),
    "does not exist": lambda net: rewarm.load("~no-such-user/net.cfg"),
    "labels is 10": lambda net: rewarm.load(SNAPSHOT, labels=10),
    "not a list of class names": lambda net: rewarm.load(SNAPSHOT, labels=SNAPSHOT),
    "settings is 'mean=1'": lambda net: rewarm.load(SNAPSHOT, settings="mean=1"),
    "mean is None": lambda net: rewarm.load(SNAPSHOT, settings={"mean": None}),
    "mean is {}": lambda net: rewarm.load(SNAPSHOT, settings={"mean": {}}),
    "shapes is": lambda net: rewarm.load(SNAPSHOT).save("net.onnx", shapes=(1, 1, 8, 8)),
    "cannot be made an array": lambda net: net.predict([[1, 2], [3]]),
    "was given 0": lambda net: net.predict({0: IMAGE}),
    "outputs is": lambda net: net.predict(IMAGE, [3]),
    "top is '3'": lambda net: net.classify(IMAGE, "3"),
    "is a folder": lambda net: net.classify("."),
    "holds numbers": lambda net: net.classify(np.array([["a"]])),
    "steps is 2.0": lambda net: rewarm.train(resume=SNAPSHOT, steps=2.0, out="new"),
    "batches is 'all'": lambda net: rewarm.evaluate(SNAPSHOT, batches="all"),
    "data is a tuple": lambda net: rewarm.train(SNAPSHOT, data=(IMAGE, IMAGE)),
    "Name its solver": lambda net: rewarm.train(resume="x.npy"),
    "holds no native snapshot": lambda net: rewarm.train(resume="."),
    "Pass N x C x H x W": lambda net: net.predict(np.zeros((2, 8, 8, 1))),
    "nms is None": lambda net: net.detect(IMAGE, nms=None),
}


@pytest.fixture(autouse=True)
def run_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    shutil.copy(SNAPSHOT, "run/last.safetensors")
    np.save("x.npy", np.ones((1, 1, 8, 8)))


@pytest.mark.parametrize("words", CALLS)
def test_a_wrong_argument_is_named(words):
    with rewarm.load(SNAPSHOT).on("cpu", "torch") as net, pytest.raises(rewarm.RewarmError, match=words):
        CALLS[words](net)


def test_labels_by_number_are_put_in_order():
    assert rewarm.load(SNAPSHOT, labels={1: "b", 0: "a", 2: "c"}).labels == ("a", "b", "c")


def test_a_detector_is_no_classifier(tmp_path):
    with rewarm.load(*write_net(tmp_path)).on("cpu", "torch") as net, pytest.raises(rewarm.RewarmError, match="detect"):
        net.classify(IMAGE)


@pytest.mark.parametrize("command", [("convert", "run"), ("predict", "run", "x.npy")])
def test_a_run_folders_snapshot_is_never_an_output(cli, command):
    status, _, err = cli(*command, "--out", "run/last.safetensors")
    assert status == 1 and "also an input" in err
    assert Path("run/last.safetensors").read_bytes() == SNAPSHOT.read_bytes()


def test_a_folder_is_no_output_file(cli):
    assert "it is a folder" in cli("predict", "run", "x.npy", "--outputs", "score", "--out", ".")[2]


@pytest.mark.parametrize(
    ("file", "right", "wrong", "refusal"),
    [("net", "num_output: 8", "num_ouput: 8", "must all be positive"), ("solver", "base_lr", "baselr", "no base_lr")],
)
def test_a_misspelt_field_is_named_before_the_error_that_it_causes(solver, cli, file, right, wrong, refusal):
    path = Path(f"{file}.prototxt")
    path.write_text(path.read_text().replace(right, wrong))
    status, _, err = cli("train", solver)
    assert status == 1
    assert re.search(rf"(?s){file}.prototxt:\d+: \S+ \(did you mean {right.partition(':')[0]}\?\).*{refusal}", err)


def test_results_replace_earlier_results_and_nothing_else(cli, tmp_path):
    definition, weights = write_net(tmp_path)
    Image.fromarray(IMAGE).save("a.png")
    Path("a.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    command = ("darknet", "detect", definition, weights, "a.png", "-engine", "torch", "-out")
    assert [cli(*command, out)[0] for out in ("found.json", "found.json", "a.txt")] == [0, 0, 1]
    assert Path("a.txt").read_text() == "0 0.5 0.5 0.2 0.2\n"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("convert run --out a.onnx --threshold 0.5", "Add --nms"),
        ("convert run --out a.onnx --shape 8x8", "give every axis"),
        ("profile run --compare cpu,onnxrutime", "Did you mean onnxruntime"),
        (f"inspect {os.devnull}", "a pipe or a device"),
    ],
)
def test_a_wrong_option_is_named(cli, command, words):
    status, _, err = cli(*command.split())
    assert status == 1 and words in err
