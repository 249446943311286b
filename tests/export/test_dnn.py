"""rewarm.dnn against the installed OpenCV 4."""

import gc
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm import RewarmError, dnn
from tests.export import nets, scripts

cv2 = pytest.importorskip("cv2")
pytestmark = [
    pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="the oracle is OpenCV 4"),
    pytest.mark.filterwarnings("ignore:.*(has no offset after a Deconvolution|has no option)"),
]

DARKNET_CLASSIFIER = (
    nets.section("net", width=8, height=8, channels=3)
    + nets.block(4)
    + nets.section("connected", output=6, activation="relu")
    + nets.section("softmax")
)
TEXTS = {
    "ssd": nets.ssd(),
    "hed": nets.hed().replace('name: "score1"', 'name: "score1_layer"'),
    "classifier": nets.classifier(),
    "yolo": nets.yolo(scale_x_y=1.1),
    "scaled yolo": nets.yolo(new_coords=1, scale_x_y=2, thresh=0.3, nms_threshold=0.5),
    "yolo v2": nets.yolo_v2(),
    "darknet classifier": DARKNET_CLASSIFIER,
}


@pytest.fixture
def repaired(monkeypatch):
    """A module like OpenCV 5's, after `install`."""

    def read_other(*arguments, **named):
        return "OpenCV's own"

    bare = types.ModuleType("cv2")
    kept = ("blobFromImage", "NMSBoxes", "DNN_BACKEND_OPENCV", "DNN_TARGET_CPU")
    bare.dnn = types.SimpleNamespace(readNet=read_other, DetectionModel=read_other)
    vars(bare.dnn).update({name: getattr(cv2.dnn, name) for name in kept})
    bare.resize = cv2.resize
    monkeypatch.setitem(sys.modules, "cv2", bare)
    dnn.install()
    return bare


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("script", "text", "trained"),
    [
        (scripts.ssd, nets.ssd(), None),
        (scripts.yolo, nets.yolo(), None),
        (scripts.yolo, nets.yolo_v2(), None),
        (scripts.detection_model, nets.yolo(), None),
        (scripts.detection_model, nets.yolo_v2(), None),
        (scripts.detection_model, nets.ssd(), None),
        (scripts.hed, nets.hed(), None),
        (scripts.colorization, nets.colorization(), nets.colorization(trained_part=True)),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_script_gives_the_same_after_install(script, text, trained, repaired, tmp_path):
    files = nets.write(tmp_path, text, trained)
    expected = script(cv2, *files, nets.frame())
    assert expected.size > 12
    assert_close(script(repaired, *files, nets.frame()), expected)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("name", TEXTS)
def test_layers_have_opencvs_names_types_and_outputs(name, batch, tmp_path):
    files = nets.write(tmp_path, TEXTS[name])
    ours, theirs = dnn.readNet(*files), cv2.dnn.readNet(*files)
    names = theirs.getLayerNames()
    assert ours.getLayerNames() == names
    assert ours.getUnconnectedOutLayersNames() == theirs.getUnconnectedOutLayersNames()
    assert_close(ours.getUnconnectedOutLayers(), theirs.getUnconnectedOutLayers())
    for each in names:
        own, other = ours.getLayer(ours.getLayerId(each)), theirs.getLayer(each)
        assert (own.name, own.type) == (other.name, other.type)
        for found, expected in zip(own.blobs, () if other.type == "Region" else other.blobs, strict=True):
            assert_close(found, expected)
    blob = nets.noise(batch, *rewarm.load(*files).describe().inputs["data"][1:])
    for net in (ours, theirs):
        net.setInput(blob, scalefactor=0.5, mean=(0.1, 0.2, 0.3))
    assert_close(ours.forward(), theirs.forward())
    for net in (ours, theirs):
        net.setInput(blob)
    inner = [names[2], *theirs.getUnconnectedOutLayersNames()]
    for found, expected in zip(ours.forward(inner), theirs.forward(inner), strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize("case", ["nn_lenet_double", "nn_residual_style", "nn_concat_depthconcat", "nn_fullconv"])
def test_torch_files_have_opencvs_names_and_outputs(case, corpus):
    path = str(corpus / "torch7" / case / "net.t7")
    ours, theirs = dnn.readNetFromTorch(path), cv2.dnn.readNetFromTorch(path)
    assert ours.getLayerNames() == theirs.getLayerNames()
    assert ours.getUnconnectedOutLayersNames() == theirs.getUnconnectedOutLayersNames()
    ours.setInput(np.load(corpus / "torch7" / case / "inputs.npz")["data"])
    assert_close(ours.forward(), np.load(corpus / "torch7" / case / "expected.npz")["output"])


def test_a_torch_buffer_runs_as_the_model_does(tmp_path):
    model = rewarm.load("waifu2x:upconv_7", allow_missing=True)
    model.save(tmp_path / "net.t7")
    net, blob = dnn.readNetFromTorch((tmp_path / "net.t7").read_bytes()), nets.noise(1, 3, 18, 18)
    net.setInput(blob)
    assert net.getLayerNames()[0] == "l1_Convolution"
    with model.on("cpu") as placed:
        assert_close(net.forward(), placed.predict(blob)["output"])


@pytest.mark.parametrize(("name", "framework"), [("classifier", "caffe"), ("yolo", "darknet")])
def test_buffers_and_either_order_give_the_same_net(name, framework, tmp_path):
    definition, weights = nets.write(tmp_path, TEXTS[name])
    text, arrays = Path(definition).read_bytes(), np.fromfile(weights, np.uint8)
    reader = getattr(dnn, f"readNetFrom{framework.title()}")
    found = [reader(Path(definition), weights), reader(text, arrays), dnn.readNet(framework, arrays, text)]
    found += [dnn.readNet(weights, definition), dnn.readNet(model=definition, config=weights, framework=framework)]
    for net in found:
        net.setInput(nets.noise(1, 3, 12, 12) if framework == "caffe" else nets.noise(1, 3, 32, 32))
        assert_close(net.forward(), found[0].forward())


@pytest.mark.parametrize("crop", [False, True])
def test_models_prepare_frames_as_opencv_does(crop, tmp_path):
    files = nets.write(tmp_path, nets.classifier())
    results = []
    for module in (dnn, cv2.dnn):
        model = module.ClassificationModel(*files).setEnableSoftmaxPostProcessing(crop)
        model.setInputScale(0.01).setInputMean((100, 120, 140)).setInputSwapRB(True).setInputCrop(crop)
        results.append((model.predict(nets.frame())[0], np.array(model.classify(nets.frame()))))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


def test_suppression_across_classes_and_no_detections(tmp_path):
    files = nets.write(tmp_path, nets.yolo())
    ours, theirs = (module.DetectionModel(*files) for module in (dnn, cv2.dnn))
    for model in (ours, theirs):
        model.setNmsAcrossClasses(True).setInputSize(96, 64).setInputScale(1 / 255)
    for arguments in ((0.3, 0.3), (0.4,)):
        for found, expected in zip(*(each.detect(nets.frame(), *arguments) for each in (ours, theirs)), strict=True):
            assert_close(found, expected)
    assert ours.detect(nets.frame(), 1.0, 0.4) == theirs.detect(nets.frame(), 1.0, 0.4) == ((), (), ())


def test_a_registered_class_serves_an_unknown_type_with_its_parameters(tmp_path):
    class Times:
        def __init__(self, params, blobs):
            self.factor = params["factor"] * len(params["axis"])

        def getMemoryShapes(self, inputs):
            return inputs

        def forward(self, inputs):
            return [inputs[0] * self.factor]

    text = nets.image_input("x", 1, 2) + nets.layer("y", "Times", "x", "times_param { factor: 1.5 axis: 1 axis: 2 }")
    dnn.registerLayer("Times", Times)
    try:
        net = dnn.readNetFromCaffe(text.encode())
        net.setInput(np.ones((2, 1, 3, 3)))
        assert_close(net.forward(), np.full((2, 1, 3, 3), 3, np.float32))
        (tmp_path / "net.prototxt").write_text(text)
        with pytest.raises(RewarmError, match="Times"):
            rewarm.load(tmp_path / "net.prototxt")
    finally:
        dnn.unregisterLayer("Times")


def test_blobs_assigned_after_a_pass_take_effect(tmp_path):
    net = dnn.readNet(*nets.write(tmp_path, nets.classifier()))
    net.setInput(nets.noise(1, 3, 12, 12))
    before = net.forward("train")
    net.setParam("train", 1, net.getParam("train", 1) + 1)
    assert_close(net.forward("train"), before + 1)
    assert net.getPerfProfile()[0] > 0


def test_mistakes_are_explained(tmp_path):
    definition, weights = nets.write(tmp_path, nets.colorization(), nets.colorization(trained_part=True))
    net = dnn.readNetFromCaffe(definition, weights)
    net.setInput(nets.noise(1, 1, 8, 8))
    for mistake, words in [
        (net.forward, "conv8_313_rh, class8_ab"),
        (lambda: net.getLayer("class8_a"), "class8_ab"),
        (lambda: net.setInput(0, "data"), "data_l"),
        (lambda: setattr(net.getLayer("class8_ab"), "blobs", [np.ones((2, 3))]), "313"),
        (lambda: dnn.readNetFromDarknet(definition, weights), "caffe model"),
        (lambda: dnn.readNet("net.onnx"), "net.onnx"),
        (lambda: dnn.DetectionModel(net).detect(nets.frame()), "no SSD or YOLO"),
        (lambda: dnn.Model(net).predict(None), "imread"),
    ]:
        with pytest.raises(RewarmError, match=words):
            mistake()


def test_a_target_that_is_missing_is_refused_and_the_net_frees_its_device(tmp_path):
    net = dnn.readNet(*nets.write(tmp_path, nets.classifier()))
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_MYRIAD)
    with pytest.raises(RewarmError, match="set DNN_TARGET_CPU"):
        _ = net.placement
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_CPU)
    assert net.placement.device == "cpu"
    predictor = net._predictor
    del net
    gc.collect()
    with pytest.raises(RewarmError, match="closed"):
        predictor.workspace.wait()


def test_install_leaves_to_opencv_what_it_can_read(repaired, monkeypatch):
    installed = repaired.dnn.readNet
    dnn.install()
    assert repaired.dnn.readNet is installed
    assert repaired.dnn.readNet("net.onnx") == repaired.dnn.DetectionModel("net.pb", "net.pbtxt") == "OpenCV's own"
    monkeypatch.setitem(sys.modules, "cv2", cv2)
    own = cv2.dnn.readNetFromCaffe
    dnn.install()
    assert cv2.dnn.readNetFromCaffe is own


def test_detection_and_export_import_neither_opencv_nor_torch(tmp_path):
    code = (
        "import sys, numpy, rewarm, rewarm.dnn\n"
        "model = rewarm.dnn.DetectionModel(*sys.argv[1:3]).setInputScale(1 / 255)\n"
        "assert len(model.detect(numpy.full((50, 70, 3), 99, 'uint8'), 0.2, 0.4)[0])\n"
        "rewarm.load(*sys.argv[1:3]).save(sys.argv[3])\n"
        "assert not {'cv2', 'torch', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, *nets.write(tmp_path, nets.yolo()), tmp_path / "net.onnx"], check=True)
