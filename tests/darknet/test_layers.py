import numpy as np
import pytest

import rewarm
from tests.darknet.nets import cfg, write_net

X = np.random.default_rng(0).normal(0, 3, (2, 8, 4, 6)).astype(np.float32)


@pytest.fixture
def run(tmp_path):
    def run_layers(*sections, arrays=(), x=X):
        model = rewarm.load(*write_net(tmp_path, cfg(*sections, channels=8, height=4, width=6), arrays))
        with model.on("cpu", "torch") as net:
            [output] = net.predict(x).values()
        return output

    return run_layers


def logistic(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "leaky": lambda x: np.where(x > 0, x, 0.1 * x),
    "relie": lambda x: np.where(x > 0, x, 0.01 * x),
    "relu6": lambda x: x.clip(0, 6),
    "ramp": lambda x: x * (x > 0) + 0.1 * x,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 0.01 * (x - 4) + 1], 0.125 * x + 0.5),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 0.001 * (x - 1) + 1], x),
    "selu": lambda x: 1.0507 * np.where(x >= 0, x, 1.6732 * np.expm1(x)),
    "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x * x / 2 + x], 0),
    "gelu": lambda x: x / 2 * (1 + np.tanh(0.797885 * x + 0.035677 * x**3)),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(run, name):
    np.testing.assert_allclose(run(f"activation activation={name}"), ACTIVATIONS[name](X), atol=1e-5)


@pytest.mark.parametrize("size", [(4, 6), (10, 2)])
def test_both_reorgs_work_at_any_size(run, size):
    x = np.random.default_rng(1).random((2, 8, *size), np.float32)

    def phases(array):
        return np.concatenate([array[:, :, dy::2, dx::2] for dy in (0, 1) for dx in (0, 1)], 1)

    np.testing.assert_array_equal(run("reorg3d stride=2", x=x), phases(x))
    misread = phases(x.reshape(2, 2, 2 * size[0], 2 * size[1]))
    np.testing.assert_array_equal(run("reorg stride=2", x=x), misread.reshape(phases(x).shape))
    np.testing.assert_array_equal(run("reorg3d stride=2", "reorg3d stride=2 reverse=1", x=x), x)


def test_a_shortcut_samples_or_spreads_a_layer_of_another_size(run):
    pooled = X.reshape(2, 8, 2, 2, 3, 2).max((3, 5))
    np.testing.assert_allclose(run("empty", "maxpool stride=2", "shortcut from=0"), pooled + X[:, :, ::2, ::2])
    spread = X.repeat(2, 2).repeat(2, 3)
    spread[:, :, ::2, ::2] += X
    np.testing.assert_allclose(run("empty", "upsample", "shortcut from=0"), spread)


def test_a_shortcut_adds_only_the_channels_in_common(run):
    expected = X.copy()
    expected[:, :4] += X[:, 4:]
    np.testing.assert_allclose(
        run("empty", "route layers=0 groups=2 group_id=1", "route layers=0", "shortcut from=1"), expected
    )


def test_pooling_pads_after_and_never_counts_the_padding(run):
    padded = np.pad(X, ((0, 0), (0, 0), (0, 1), (0, 1)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 2), (2, 3))
    np.testing.assert_array_equal(run("maxpool size=2 stride=1"), np.nanmax(windows, (4, 5)))
    np.testing.assert_allclose(run("local_avgpool size=2 stride=1"), np.nanmean(windows, (4, 5)), atol=1e-6)


def test_squeeze_and_excitation(run):
    found = run("empty", "avgpool", "scale_channels from=0")
    np.testing.assert_allclose(found, X * X.mean((2, 3), keepdims=True), atol=1e-5)


def test_a_connected_layer_stores_its_weights_before_its_statistics(run):
    random = np.random.default_rng(2)
    weights, (biases, scales, mean, variance) = random.normal(0, 0.1, (3, 192)), random.uniform(0.5, 1.5, (4, 3))
    found = run(
        "connected output=3 batch_normalize=1 activation=linear", arrays=[biases, weights, scales, mean, variance]
    )
    expected = (X.reshape(2, -1) @ weights.T - mean) / np.sqrt(variance + 1e-5) * scales + biases
    np.testing.assert_allclose(found, expected.reshape(2, 3, 1, 1), atol=1e-4)


def test_shared_weights_are_stored_once(run):
    weights, layer = np.random.default_rng(3).normal(0, 0.3, (8, 8)), "convolutional filters=8 activation=linear"
    found = run(layer, f"{layer} share_index=0", arrays=[np.zeros(8), weights])
    np.testing.assert_allclose(found, np.einsum("kc,nchw->nkhw", weights @ weights, X), atol=1e-4)


def test_heads_squash_all_but_the_sizes(run):
    expected = np.concatenate([logistic(X[:, :2]) * 1.2 - 0.1, X[:, 2:4], logistic(X[:, 4:])], 1)
    np.testing.assert_allclose(run("empty", "yolo classes=3 scale_x_y=1.2"), expected, atol=1e-6)
    classes = run("empty", "region classes=3 softmax=1")[:, 5:]
    np.testing.assert_allclose(classes, np.exp(X[:, 5:]) / np.exp(X[:, 5:]).sum(1, keepdims=True), atol=1e-6)
