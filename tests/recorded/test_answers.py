"""Small nets against what Caffe 1.0 and pjreddie's Darknet made of them. The `record_` scripts wrote the answers."""

from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm.formats.caffe.stored import read_weights
from tests.compiler.rig import assert_agree

CAFFE, DARKNET = (Path(__file__).parent / name for name in ("caffe", "darknet"))
TOLERANCE = 1e-4

predicting = pytest.mark.parametrize("engine", ["torch", "native", "onnxruntime"])


def group(arrays, name):
    return {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{name}/")}


def darknet_floats(path):
    return np.fromfile(path, "<f4", offset=20)


@predicting
@pytest.mark.parametrize("name", ["windows", "pointwise"])
def test_caffe_s_outputs(name, engine):
    recorded = np.load(CAFFE / f"{name}.npz")
    with rewarm.load(CAFFE / f"{name}.prototxt", CAFFE / f"{name}.caffemodel").on("cpu", engine) as net:
        assert_agree(net.predict(group(recorded, "input")), group(recorded, "output"), TOLERANCE)


@pytest.mark.parametrize("solver", ["sgd", "nesterov", "adam"])
def test_caffe_s_training(solver, place, tmp_path):
    recorded = np.load(CAFFE / f"{solver}.npz")
    start = {"weights": CAFFE / "trained.caffemodel", "data": group(recorded, "input")}
    run = rewarm.train(CAFFE / f"{solver}.solver", **start, out=tmp_path, quiet=True, **place)
    np.testing.assert_allclose(run.losses, recorded["losses"], rtol=TOLERANCE)
    run.model.save(tmp_path / "trained.caffemodel")
    layers = read_weights(tmp_path / "trained.caffemodel").items()
    found = {f"{layer}/{at}": blob for layer, blobs in layers for at, blob in enumerate(blobs)}
    assert_agree(found, group(recorded, "weights"), TOLERANCE)


@predicting
@pytest.mark.parametrize("name", ["plumbing", "classifier", "detector"])
def test_darknet_s_outputs(name, engine):
    recorded = np.load(DARKNET / f"{name}.npz")
    with rewarm.load(DARKNET / f"{name}.cfg", DARKNET / f"{name}.weights").on("cpu", engine) as net:
        [found] = net.predict(recorded["x"][:1]).values()
    assert_agree({name: found.reshape(recorded["y"].shape)}, {name: recorded["y"]}, TOLERANCE)


@pytest.mark.parametrize("name", ["classifier", "detector"])
def test_darknet_s_training(name, place, tmp_path):
    recorded = np.load(DARKNET / f"{name}.npz")
    start = {"resume": DARKNET / f"{name}.weights", "data": {"data": recorded["x"], "truth": recorded["truth"]}}
    run = rewarm.train(DARKNET / f"{name}.cfg", **start, steps=5, out=tmp_path / "run", quiet=True, **place)
    np.testing.assert_allclose(run.losses, recorded["losses"], rtol=TOLERANCE)
    run.model.save(tmp_path / "trained.weights")
    found, expected = map(darknet_floats, (tmp_path / "trained.weights", DARKNET / f"{name}-trained.weights"))
    assert_agree({name: found}, {name: expected}, TOLERANCE)
