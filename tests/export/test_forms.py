"""Every op's ONNX form against its PyTorch form, with fixed sizes and with open ones."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

from rewarm import RewarmError
from rewarm.api.model import Model
from rewarm.formats.onnx.table import form_of
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.convolution import Convolution, TransposedConvolution
from rewarm.model.ops.layout import Reshape, Resize
from rewarm.model.ops.normalisation import BatchNorm, LocalResponseNorm
from rewarm.model.ops.pooling import Pool
from tests.ops.table import Case, all_cases, prediction_graph

pytestmark = pytest.mark.filterwarnings("ignore:ONNX keeps no state")

TRAINING_ONLY = {
    "ContrastiveDivergence",
    "DistributionLoss",
    "Dropout",
    "MultiBoxLoss",
    "YoloV3Loss",
    "YoloV2Loss",
    "StochasticPool",
    "UniformNoise",
    "WassersteinLoss",
}
HOST_ONLY = {"CascadeDetections", "CascadeProposals", "RefinedRegions", "RegionsByScale"}
X = (2, 4, 7, 9)
AWKWARD = [
    Case(Convolution(3, (2, 2), padding=((-1, 1), (0, -2))), [X]),
    Case(Convolution(3, (2,), (1,), ((1, 0),), (1,)), [X]),
    Case(TransposedConvolution(4, (2, 2), (3, 3), groups=2, extra=(2, 1)), [X]),
    Case(LocalResponseNorm(4, 0.5, 0.75), [X]),
    Case(BatchNorm(averaging="sums"), [(5,)], {2: [0]}),
    Case(Reshape((2, -1), axis=1, span=1), [X]),
    Case(Resize("nearest", (1.7, 0.6)), [X]),
    Case(Resize("bilinear", (1 / 3, 4), inset=1), [X]),
    Case(Resize("bilinear", align_corners=False), [X, (1, 1, 5, 20)]),
]
CASES = [case for case in all_cases() + AWKWARD if form_of(case.op)]


def model_of(case):
    graph, inputs, weights = prediction_graph(case)
    return Model(ModelData(graph, Origin("test", "case"), weights)), inputs


def predict(model, inputs, engine):
    with model.on("cpu", engine) as net:
        return net.predict(inputs)


def exported(model, path):
    model.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda inputs: dict(
        zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, rtol=2e-5, atol=2e-5, strict=True)


def test_only_training_ops_lack_a_form():
    lacking = {str(case) for case in all_cases() if not form_of(case.op) and not getattr(case.op, "random", False)}
    assert lacking - {"CropTo"} <= TRAINING_ONLY | HOST_ONLY


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_engine_and_the_file_match_torch(case, tmp_path):
    model, inputs = model_of(case)
    expected = predict(model, inputs, "torch")
    assert_same(predict(model, inputs, "onnxruntime"), expected)
    run = exported(model, tmp_path / "case.onnx")
    assert_same(run(inputs), expected)
    if all(isinstance(each, tuple) and len(each) == 4 for each in case.inputs):
        larger = {name: np.pad(array, ((0, 1), (0, 0), (2, 3), (4, 0)), "wrap") for name, array in inputs.items()}
        try:
            expected = predict(model, larger, "torch")
        except RewarmError:
            return
        assert_same(run(larger), expected)


@pytest.mark.parametrize("kind", ["max", "window", "padded", "inside"])
def test_one_file_pools_rightly_at_every_size(kind, tmp_path):
    geometries = [(3, 2, (0, 0)), (3, 2, (1, 1)), (2, 3, (1, 1)), (1, 3, (0, 0)), (2, 2, (0, 1)), (2, 1, (2, 2))]
    for (window, stride, pad), rounding in itertools.product(geometries, ["up", "down"]):
        settings = ((window, window), (stride, stride), (pad, pad), rounding)
        op = Pool("max", *settings) if kind == "max" else Pool("average", *settings, kind)
        model, _ = model_of(Case(op, [(1, 2, 8, 8)]))
        run = exported(model, tmp_path / "pool.onnx")
        for size in [(4, 5), (6, 7)]:
            inputs = {"input0": np.random.default_rng(0).standard_normal((1, 2, *size), np.float32)}
            expected = predict(model, inputs, "torch")
            assert_same(run(inputs), expected)
            assert_same(predict(model, inputs, "onnxruntime"), expected)
