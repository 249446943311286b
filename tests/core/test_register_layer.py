"""A layer of the user's own, in every family and on every engine."""

import struct

import numpy as np
import pytest

import rewarm
from rewarm.formats.torch7.objects import Tensor, module
from rewarm.formats.torch7.serialiser import serialise
from rewarm.model import custom
from tests.caffe.nets import inputs, layer, predict, saved
from tests.darknet.nets import cfg
from tests.mocha.files import write_hdf5

X = np.random.default_rng(0).standard_normal((2, 3, 4, 4)).astype(np.float32)
GAINS = np.float32([1, -2, 3])
EXPECTED = (X * GAINS[:, None, None])[:, :, ::2, ::2] + 0.25
NET = layer("Gain", settings="gain_param { step: 2 shift: 0.25 }")


def gain(x, gains, *, step, shift=0.0):
    return (x * gains[:, None, None])[:, :, ::step, ::step] + shift


def register(name="Gain", function=gain):
    rewarm.register_layer(
        name,
        function,
        lambda x, step: (*x[:2], x[2] // step, x[3] // step),
        parameters=lambda x: {"gains": GAINS[: x[1]]},
    )


@pytest.fixture(autouse=True)
def own_registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(custom, "_LAYERS", {})


def caffe_model():
    return rewarm.load(saved("net.prototxt", inputs(data=X.shape) + NET), allow_missing=True)


@pytest.mark.parametrize("engine", ["torch", "native", "onnxruntime"])
def test_it_predicts_on_every_engine_and_follows_a_new_function(engine):
    for factor in (1, 2):
        register(function=lambda *tensors, step, shift, factor=factor: factor * gain(*tensors, step=step, shift=shift))
        with caffe_model().on("cpu", engine) as net:
            np.testing.assert_allclose(net.predict(X)["out"], factor * EXPECTED, atol=1e-6)
            np.testing.assert_allclose(net.predict(X[:1, :, :2])["out"], factor * EXPECTED[:1, :, :1], atol=1e-6)


def test_it_trains_as_a_layer_and_as_a_loss_and_its_snapshot_needs_it(place):
    register()
    rewarm.register_layer("costs.Squares", lambda x, y: (x - y).square().mean(), lambda x, y: (), loss=True)
    loss = layer("Python", "out target", "loss", 'python_param { module: "costs" layer: "Squares" }')
    saved("net.prototxt", inputs(data=X.shape, target=EXPECTED.shape) + NET + loss)
    saved("solver.prototxt", 'net: "net.prototxt" base_lr: 1 lr_policy: "fixed" max_iter: 40')
    data = {"data": X, "target": X[:, :, ::2, ::2] * 0.5 + 0.25}
    run = rewarm.train("solver.prototxt", data=data, out="run", quiet=True, **place)
    np.testing.assert_allclose(rewarm.load(run.snapshot).weights["out/gains"], 0.5, atol=1e-3)
    custom.unregister("Gain")
    with pytest.raises(rewarm.RewarmError, match=r"'Gain'.*register_layer"):
        predict(rewarm.load(run.snapshot), data=X)


def darknet_files():
    weights = struct.pack("<3iQ", 0, 2, 0, 0) + (2 * GAINS).tobytes()
    return saved("net.cfg", cfg("gain step=2 shift=.25", width=4, height=4)), saved("net.weights", weights)


def torch7_files():
    return (saved("net.t7", serialise(module("my.Gain", gains=Tensor.of(2 * GAINS), step=2, shift=0.25))),)


def mocha_files():
    write_hdf5("weights.hdf5", {"g___gains": 2 * GAINS})
    data = "MemoryDataLayer(tops=[:data], batch_size=2, data=Array[zeros(4,4,3,2)])"
    own = 'GainLayer(name="g", bottoms=[:data], tops=[:out], step=2, shift=0.25)'
    return saved("net.jl", f'using Mocha\nnet = Net("net", backend, [{data}, {own}])'), "weights.hdf5"


@pytest.mark.parametrize(
    ("name", "files"), [("gain", darknet_files), ("my.Gain", torch7_files), ("GainLayer", mocha_files)]
)
def test_the_other_families_point_to_it_and_load_its_weights(name, files):
    with pytest.raises(rewarm.RewarmError, match="register_layer"):
        rewarm.load(*files())
    register(name)
    [found] = predict(rewarm.load(*files()), data=X).values()
    np.testing.assert_allclose(found, 2 * EXPECTED - 0.25, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, gains: x, r"gave \[\(2, 3, 4, 4\)\], but its shape rule promised \[\(2, 3, 2, 2\)\]"),
        (lambda x, gains, *, stride: x, "missing a required .*'stride'"),
    ],
)
def test_a_function_that_does_not_fit_is_explained(function, message):
    register(function=function)
    with pytest.raises(rewarm.RewarmError, match=message):
        predict(caffe_model(), data=X)


def test_a_function_that_works_in_place_leaves_its_input_alone():
    rewarm.register_layer("Zero", lambda x: x.zero_())
    net = inputs(data=X.shape) + layer("Zero", tops="zero") + layer("Eltwise", "data zero")
    np.testing.assert_array_equal(predict(rewarm.load(saved("net.prototxt", net)), data=X)["out"], X)
