"""A newcomer's slips get a refusal that names them, and lose nothing."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rewarm
from tests.darknet.nets import write_net

SNAPSHOT = Path(__file__).parent.parent / "core" / "fixtures" / "version-1.safetensors"
PICTURE = np.zeros((8, 8), np.uint8)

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
    "was given 0": lambda net: net.predict({0: PICTURE}),
    "outputs is": lambda net: net.predict(PICTURE, [3]),
    "top is '3'": lambda net: net.classify(PICTURE, "3"),
    "is a folder": lambda net: net.classify("."),
    "holds numbers": lambda net: net.classify(np.array([["a"]])),
    "steps is 2.0": lambda net: rewarm.train(resume=SNAPSHOT, steps=2.0, out="new"),
    "batches is 'all'": lambda net: rewarm.evaluate(SNAPSHOT, batches="all"),
    "data is a tuple": lambda net: rewarm.train(SNAPSHOT, data=(PICTURE, PICTURE)),
    "Name its solver": lambda net: rewarm.train(resume="x.npy"),
    "nms is None": lambda net: net.detect(PICTURE, nms=None),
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
        net.classify(PICTURE)


@pytest.mark.parametrize("command", [("convert", "run"), ("predict", "run", "x.npy")])
def test_a_run_folders_snapshot_is_never_an_output(cli, command):
    status, _, err = cli(*command, "--out", "run/last.safetensors")
    assert status == 1 and "also an input" in err
    assert Path("run/last.safetensors").read_bytes() == SNAPSHOT.read_bytes()


def test_a_folder_is_no_output_file(cli):
    assert "it is a folder" in cli("predict", "run", "x.npy", "--outputs", "score", "--out", ".")[2]
