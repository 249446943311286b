"""Each layer against its formula, written out in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

import rewarm
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.model.ops.selection import CropTo
from tests.mocha.files import memory_data, write_hdf5

X = np.random.default_rng(0).standard_normal((2, 5, 4, 7)).astype(np.float32)
ENDS = "bottoms=[:data], tops=[:out]"


def predicted(path, inputs):
    with rewarm.load(path, allow_missing=True).on("cpu", "torch") as net:
        return net.predict(inputs)


def pooled(x, axis, size, stride, starts_at, count, fold):
    windows = (
        range(max(starts_at + at * stride, 0), min(starts_at + at * stride + size, x.shape[axis]))
        for at in range(count)
    )
    return np.stack([fold(x.take(window, axis), axis) for window in windows], axis)


def normalised(axes, size):
    squares = X * X
    for axis in axes:
        squares = pooled(squares, axis, size, 1, -((size - 1) // 2), X.shape[axis], np.sum) / size
    return X / (2 + 0.5 * squares) ** 0.75


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("PoolingLayer(kernel=(2,3), stride=(2,2),", pooled(pooled(X, 3, 2, 2, 0, 4, np.max), 2, 3, 2, 0, 2, np.max)),
        (
            "PoolingLayer(kernel=(3,1), stride=(3,1), pad=(1,0), pooling=Pooling.Mean(),",
            pooled(X, 3, 3, 3, -1, 3, np.sum) / 3,
        ),
        ("PoolingLayer(neuron=Neurons.ReLU(0.25),", np.maximum(X, 0.25)),
        ("PoolingLayer(neuron=Neurons.LReLU(),", np.where(X > 0, X, X / 100)),
        ("PoolingLayer(neuron=Neurons.Sigmoid(),", 1 / (1 + np.exp(-X))),
        ("PoolingLayer(neuron=Neurons.Tanh(),", np.tanh(X)),
        ("PoolingLayer(neuron=Neurons.Exponential(),", np.exp(X)),
        ("ChannelPoolingLayer(kernel=2, stride=2,", pooled(X, 1, 2, 2, 0, 3, np.max)),
        ("ChannelPoolingLayer(kernel=1, stride=3,", X[:, ::3]),
        (
            "ChannelPoolingLayer(kernel=3, stride=2, pad=(1,2), channel_dim=1, pooling=Pooling.Mean(),",
            pooled(X, 3, 3, 2, -1, 4, np.sum) / 3,
        ),
        ("LRNLayer(kernel=4, scale=0.5, shift=2,", normalised([1], 4)),
        ("LRNLayer(kernel=3, scale=0.5, shift=2, channel_dim=2,", normalised([2], 3)),
        ("LRNLayer(kernel=3, scale=0.5, shift=2, mode=LRNMode.WithinChannel(),", normalised([2, 3], 3)),
        ("SoftmaxLayer(", softmax(X, 1)),
        ("SoftmaxLayer(dim=1,", softmax(X, 3)),
        ("ArgmaxLayer(dim=-3,", X.argmax(2, keepdims=True)),
        ("PowerLayer(power=3, scale=2, shift=-1,", (2 * X - 1) ** 3),
        ("ReshapeLayer(shape=(14, 10),", X.reshape(2, 10, 14)),
        ("CropLayer(crop_size=(4, 1), random_crop=true, random_mirror=true,", X[:, :, 1:2, 1:5]),
        ("IdentityLayer(", X),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_layer_gives_its_formula(script, layer, expected):
    found = predicted(script(memory_data(data=X.shape) + f"{layer} {ENDS})"), X)["out"]
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5, strict=False)
    assert found.shape == expected.shape


def test_branches_transformers_and_output_names(script, tmp_path):
    write_hdf5(tmp_path / "mean.hdf5", {"mean": X[0]})
    path = script(
        memory_data(pixels=X.shape)[:-2]
        + """, transformers=[(:pixels, DataTransformers.Scale(scale=2)),
                             (:pixels, DataTransformers.SubMean(mean_file="mean.hdf5"))])
        SplitLayer(bottoms=[:pixels], tops=[:a, :b, :c])
        PowerLayer(power=2, shift=9, bottoms=[:a, :b], tops=[:a2, :b2])
        ElementWiseLayer(operation=ElementWiseFunctors.Divide(), bottoms=[:c, :a2], tops=[:ratio])
        ConcatLayer(dim=2, bottoms=[:ratio, :b2], tops=[:joined])
        ArgmaxLayer(bottoms=[:c], tops=[:best])
        Index2OnehotLayer(n_class=5, bottoms=[:best], tops=[:hot])
        MemoryOutputLayer(name="kept", bottoms=[:joined])
        HDF5OutputLayer(filename="out.hdf5", datasets=[:marks], bottoms=[:hot])
        """
    )
    found, x = predicted(path, {"data": X}), 2 * X - X[0]
    np.testing.assert_allclose(found["kept"], np.concatenate([x / (x + 9) ** 2, (x + 9) ** 2], 2), rtol=1e-4)
    np.testing.assert_array_equal(found["marks"], x == x.max(1, keepdims=True))
    assert not (tmp_path / "out.hdf5").exists()


def test_initialisers(script):
    initialisers = {
        "xavier": "XavierInitializer()",
        "gauss": "GaussianInitializer(mean=2, std=0.5)",
        "orthogonal": "OrthogonalInitializer(3.0)",
        "constant": "ConstantInitializer(0.25)",
    }
    layers = "".join(
        f'InnerProductLayer(name="{name}", output_dim=40, weight_init={call}, bottoms=[:data], tops=[:{name}])\n'
        for name, call in initialisers.items()
    )
    weights = rewarm.load(script(memory_data(data=(1, 75)) + layers), allow_missing=True).weights
    assert 0.19 < np.abs(weights["xavier/weight"]).max() <= 0.2
    assert (weights["gauss/weight"].mean(), weights["gauss/weight"].std()) == pytest.approx((2, 0.5), abs=0.03)
    np.testing.assert_allclose(weights["orthogonal/weight"] @ weights["orthogonal/weight"].T, 9 * np.eye(40), atol=1e-4)
    assert (weights["constant/weight"] == 0.25).all()


RANDOM = np.random.default_rng(1)
P, Q = RANDOM.uniform(0.1, 0.9, (2, 4, 3))
LABELS = np.array([[0], [2], [1], [2]])
HOT, WEIGHTS = np.eye(3)[LABELS[:, 0]], np.array([1.0, 2.0, 6.0])
SIGNS, COST = 4 * HOT - 2, np.abs(np.arange(3)[:, None] - 0.5 * np.arange(3))


def transported():
    kernel, scaling = np.exp(-2 * COST), np.full((4, 3), 1 / 3)
    for _ in range(5):
        scaling = P / ((Q / (scaling @ kernel)) @ kernel.T)
    return (scaling * ((Q / (scaling @ kernel)) @ (kernel * COST).T)).sum(), np.log(scaling) / 2


@pytest.mark.parametrize(
    ("layer", "second", "total", "gradient"),
    [
        ("SoftmaxLossLayer(weight=2.0,", LABELS, -2 * (HOT * log_softmax(P, 1)).sum(), 2 * (softmax(P, 1) - HOT)),
        (
            "SoftmaxLossLayer(weights=[1, 2, 6],",
            LABELS,
            -(HOT * WEIGHTS / 3 * log_softmax(P, 1)).sum(),
            (softmax(P, 1) - HOT) * WEIGHTS[LABELS] / 3,
        ),
        (
            "MultinomialLogisticLossLayer(weights=[1, 2, 6], normalize=:no,",
            LABELS,
            -(HOT * WEIGHTS * np.log(P)).sum(),
            -HOT * WEIGHTS / P,
        ),
        ("SoftlabelSoftmaxLossLayer(", Q, -(Q * log_softmax(P, 1)).sum(), softmax(P, 1) - Q),
        ("SquareLossLayer(weight=3.0,", Q, 1.5 * ((P - Q) ** 2).sum(), 3 * (P - Q)),
        ("HingeLossLayer(weight=3.0,", SIGNS, np.maximum(1 - P * SIGNS, 0).sum(), -3 * SIGNS * (P * SIGNS < 1)),
        ("BinaryCrossEntropyLossLayer(", Q, -(Q * np.log(P) + (1 - Q) * np.log(1 - P)).sum(), (P - Q) / (P * (1 - P))),
        ("GaussianKLLossLayer(", Q, (P**2 + Q**2 - 2 * np.log(Q) - 1).sum() / 2, P),
        ("WassersteinLossLayer(M=[abs(i - j / 2) for i=0:2, j=0:2], lambda=2.0, sinkhorn_iter=5,", Q, *transported()),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_loss_has_mochas_value_and_gradient(script, tmp_path, layer, second, total, gradient):
    """With one-hot samples, a dense layer's weights are its outputs, and one step shows their gradient."""
    path = script(
        memory_data(data=(4, 4), label=second.shape)
        + 'InnerProductLayer(name="ip", output_dim=3, bottoms=[:data], tops=[:ip])\n'
        + f"{layer} bottoms=[:ip, :label])"
    )
    run = rewarm.train(
        path,
        weights=write_hdf5(tmp_path / "start.hdf5", {"ip___weight": P.T, "ip___bias": np.zeros((1, 3))}),
        data={"data": np.eye(4), "label": second},
        settings={"max_iter": 1, "regu_coef": 0, "lr_policy": "LRPolicy.Fixed(4.0)"},
        device="cpu",
        engine="torch",
        out="run",
    )
    assert run.losses[0] == pytest.approx(total / 4, rel=1e-4)
    np.testing.assert_allclose(P - run.model.weights["ip/weight"].T, gradient, rtol=1e-4, atol=1e-5)


def test_accuracies(script):
    path = script(
        memory_data(data=(4, 3), label=(4, 1), signs=(4, 3))
        + "AccuracyLayer(bottoms=[:data, :label])\nBinaryAccuracyLayer(threshold=0.5, bottoms=[:data, :signs])"
    )
    scores = np.array([[1, 1, 0], [1, 0, 1], [0, 2, 1], [0, 0, 1]])
    metrics = rewarm.evaluate(
        path, data={"data": scores, "label": LABELS, "signs": SIGNS}, device="cpu", engine="torch"
    )
    assert dict(metrics) == pytest.approx({"accuracy": 3 / 4, "binary-accuracy": 9 / 12})


def test_random_crops_are_windows_from_everywhere_and_some_are_mirrored():
    images = torch.arange(200 * 2 * 4 * 5.0).reshape(200, 2, 4, 5)
    op, device = CropTo((3, 3), random=True, mirror=True), torch.device("cpu")
    crops = form_of(op)(op, Call([images], [], Context(device, Noise(device)), 0))
    seen = set()
    for image, crop in zip(images, crops, strict=True):
        top, left = divmod(int(crop.min() - image.min()), 5)
        mirrored = bool(crop[0, 0, 0] > crop[0, 0, 1])
        assert torch.equal(crop.flip(2) if mirrored else crop, image[:, top : top + 3, left : left + 3])
        seen.add((top, left, mirrored))
    assert len(seen) == 2 * 3 * 2
