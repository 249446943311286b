"""What rewarm.dnn says about a net, against the installed OpenCV 4."""

import sys
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm import RewarmError, dnn
from rewarm.compat.opencv.net import Indices
from rewarm.formats.torch7.objects import Tensor
from rewarm.formats.torch7.serialiser import serialise
from tests.darknet.nets import write_net

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="the oracle is OpenCV 4")

SHAPE = (2, 4, 8, 8)
NET = """input: "data" input_shape { dim: 1 dim: 4 dim: 8 dim: 8 }
layer { name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 4 kernel_size: 3 group: 2 } }
layer { name: "scale" type: "Scale" bottom: "a" top: "a" scale_param { bias_term: true } }
layer { name: "relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Sigmoid" bottom: "a" top: "b" }
layer { name: "both" type: "Concat" bottom: "a" bottom: "b" top: "both" }
layer { name: "pool" type: "Pooling" bottom: "both" top: "pool" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "ip" type: "InnerProduct" bottom: "pool" top: "ip" inner_product_param { num_output: 5 } }
layer { name: "prob" type: "Softmax" bottom: "ip" top: "prob" }
"""


@pytest.fixture
def files():
    Path("net.prototxt").write_text(NET)
    rewarm.load("net.prototxt", allow_missing=True).save("net.caffemodel")
    return "net.prototxt", "net.caffemodel"


def test_shapes_flops_and_memory(files):
    ours, theirs = (module.readNetFromCaffe(*files) for module in (dnn, cv2.dnn))
    assert repr(ours.getLayersShapes(SHAPE)) == repr(theirs.getLayersShapes(SHAPE))
    for arguments in ((SHAPE,), *((layer, SHAPE) for layer in range(9))):
        assert ours.getFLOPS(*arguments) == theirs.getFLOPS(*arguments), arguments
        assert ours.getMemoryConsumption(*arguments) == theirs.getMemoryConsumption(*arguments), arguments


def test_a_detectors_shapes(tmp_path):
    paths = list(map(str, write_net(tmp_path)))
    ours, theirs = (module.readNetFromDarknet(*paths).getLayersShapes([(1, 3, 32, 32)]) for module in (dnn, cv2.dnn))
    assert repr(ours[2]) == repr(theirs[2])


def test_renamed_inputs_the_dump_and_opencvs_error(files):
    net = dnn.readNetFromCaffe(*files)
    net.setInputsNames(["image"])
    net.setInputShape("image", SHAPE)
    assert "output: 2 x 5" in net.dump()
    assert '"b" -> "both"' in net.dump()
    net.setInput(np.zeros(SHAPE), "image")
    assert net.forward().shape == (2, 5)
    with pytest.raises(cv2.error, match="It takes image") as caught:
        net.setInput(np.zeros(SHAPE), "data")
    assert isinstance(caught.value, RewarmError)


def test_a_torch_blob():
    Path("blob.t7").write_bytes(serialise(Tensor.of(np.arange(24).reshape(1, 2, 3, 4))))
    np.testing.assert_array_equal(dnn.readTorchBlob("blob.t7"), cv2.dnn.readTorchBlob("blob.t7"), strict=True)


def test_old_indices(files, monkeypatch):
    monkeypatch.setattr(Indices, "as_columns", False)
    copy = type(cv2)("cv2")
    copy.dnn = type(cv2)("dnn")
    vars(copy.dnn).update(vars(cv2.dnn))
    monkeypatch.setitem(sys.modules, "cv2", copy)
    dnn.install(old_indices=True)
    net = copy.dnn.readNetFromCaffe(*files)
    assert [net.getLayerNames()[i[0] - 1] for i in net.getUnconnectedOutLayers()] == ["prob"]
    assert copy.dnn.NMSBoxes([(0, 0, 5, 5), (9, 9, 5, 5)], [0.6, 0.9], 0.5, 0.5).tolist() == [[1], [0]]
