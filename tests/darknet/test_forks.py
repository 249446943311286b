"""The sections of YOLOv1 and of the forks, against plain loops written from each one's source."""

import itertools
import struct

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax

import rewarm
from tests.darknet.nets import cfg, write_net

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((1, 4, 4, 6)).astype(np.float32)


@pytest.fixture
def opened(tmp_path):
    def open_net(*sections, arrays=(), shape=X.shape):
        text = cfg(*sections, **dict(zip(("channels", "height", "width"), shape[1:], strict=True)))
        return rewarm.load(*write_net(tmp_path, text, arrays)).on("cpu", "torch")

    return open_net


def output(net, x=X):
    [found] = net.predict(x).values()
    return found


def test_the_opencl_port_s_yolo4_is_yolo(opened):
    head, x = "classes=1 num=1 mask=0 anchors=2,3 scale_x_y=1.2", RANDOM.standard_normal((1, 6, 4, 6), np.float32)
    with opened(f"yolo4 {head}", shape=x.shape) as port, opened(f"yolo {head}", shape=x.shape) as usual:
        np.testing.assert_array_equal(output(port, x), output(usual, x))
        np.testing.assert_allclose(output(port, x)[0, 0], 1.2 * expit(x[0, 0]) - 0.1, atol=1e-6)


def convolved(x, weights_at):
    """3 x 3 windows with padding, and the filters for each place."""
    padded = np.pad(x[0], ((0, 0), (1, 1), (1, 1)))
    rows = [[np.tensordot(weights_at(y, x), padded[:, y : y + 3, x : x + 3], 3) for x in range(6)] for y in range(4)]
    return np.transpose(rows, (2, 0, 1))[None]


def test_a_local_layer_has_filters_for_each_place(opened):
    biases, weights = RANDOM.standard_normal((2, 4, 6)), RANDOM.standard_normal((4, 6, 2, 4, 3, 3))
    with opened("local size=3 pad=1 filters=2 activation=linear", arrays=[biases, weights]) as net:
        np.testing.assert_allclose(output(net), convolved(X, lambda y, x: weights[y, x]) + biases, atol=1e-5)


@pytest.mark.parametrize(("option", "x"), [("xnor", np.sign(X)), ("binary", X)])
def test_binary_convolutions(opened, option, x):
    weights = RANDOM.standard_normal((2, 4, 3, 3))
    signs = np.array([np.sign(each) * np.abs(each).mean() for each in weights])
    with opened(f"convolutional size=3 pad=1 filters=2 activation=linear {option}=1", arrays=[[1, 1], weights]) as net:
        np.testing.assert_allclose(output(net), convolved(x, lambda *_: signs) + 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["rnn", "crnn pad=1"])
def test_a_recurrent_layer_carries_its_state(opened, kind):
    shapes = [(3, X.size), (3, 3), (2, 3)] if kind == "rnn" else [(3, 4, 3, 3), (3, 3, 3, 3), (2, 3, 3, 3)]
    weights = [RANDOM.normal(0, 0.3, shape) for shape in shapes]

    def part(at, x):
        return np.tanh(0.5 + (weights[at] @ x.ravel() if kind == "rnn" else convolved(x, lambda *_: weights[at])))

    state = np.zeros(3 if kind == "rnn" else (1, 3, 4, 6))
    arrays = [array for each in weights for array in (np.full(len(each), 0.5), each)]
    with opened(f"{kind} hidden=3 output=2 activation=tanh", arrays=arrays) as net:
        for _ in range(3):
            state = part(0, X) + part(1, state)
            np.testing.assert_allclose(output(net).ravel(), part(2, state).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("section", "version", "order"),
    [
        ("gru", (0, 2, 5), "uz ur uh wz wr wh"),
        ("gru tanh=1", (0, 2, 0), "wz wr wh uz ur uh"),
        ("lstm", (0, 2, 5), "wf wi wg wo uf ui ug uo"),
        ("lstm", (0, 2, 0), "wi wf wo wg ui uf uo ug"),
    ],
)
def test_gates_are_read_in_the_order_of_the_fork_that_wrote_them(tmp_path, section, version, order):
    parts = {
        name: [RANDOM.normal(0, 0.4, shape) for shape in (3, (3, X.size if "u" in name else 3))]
        for name in order.split()
    }
    floats = np.concatenate([each.ravel() for pair in parts.values() for each in pair]).astype("<f4")
    definition, weights = write_net(tmp_path, cfg(f"{section} output=3", channels=4, height=4, width=6), [floats])
    weights.write_bytes(struct.pack("<3iQ", *version, 0) + floats.tobytes())

    def gate(name, state):
        return sum(parts[side + name][0] + parts[side + name][1] @ x for side, x in (("u", X.ravel()), ("w", state)))

    model, state, cell = rewarm.load(definition, weights), np.zeros(3), 0
    with model.on("cpu", "torch") as net:
        for _ in range(3):
            if section == "lstm":
                cell = expit(gate("f", state)) * cell + expit(gate("i", state)) * np.tanh(gate("g", state))
                state = expit(gate("o", state)) * np.tanh(cell)
            else:
                z, h = expit(gate("z", state)), gate("h", expit(gate("r", state)) * state)
                state = z * state + (1 - z) * (np.tanh(h) if "tanh" in section else expit(h))
            np.testing.assert_allclose(output(net).ravel(), state, atol=1e-5)
    model.save(tmp_path / "again.weights")
    assert (tmp_path / "again.weights").read_bytes() == weights.read_bytes()


@pytest.mark.parametrize("kind", ["depthwise filters=4", "depthwise_convolutional"])
def test_mobilenets_block(opened, kind):
    arrays = [RANDOM.standard_normal(shape) for shape in (4, (4, 1, 3, 3), (1, 4), (4, 1))]
    bias, filters, squeeze, excite = map(torch.from_numpy, arrays)
    x = F.hardswish(F.conv2d(torch.from_numpy(X).double(), filters, bias, padding=1, groups=4))
    gate = F.hardsigmoid(excite @ (squeeze @ x.mean((0, 2, 3))).relu())
    with opened(f"{kind} size=3 pad=1 activation=h_swish", "se filters=4", arrays=arrays) as net:
        np.testing.assert_allclose(output(net), x * gate[:, None, None], atol=1e-5)


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        (["empty", "channel_slice from=-1 start=1 end=3"], X[:, 1:3]),
        (["empty", "route layers=0,0", "channel_shuffle groups=2"], X.repeat(2, 1)),
        (["empty", "route_lhalf layers=-1"], X[:, :2]),
        (["reorg extra=2"], np.append(X, [0, 0]).reshape(1, -1, 1, 1)),
        (["maxpool size=1 stride=2,1"], X[:, :, ::2]),
        (
            ["reorg", "activation activation=silu"],
            np.hstack([(X * expit(X))[..., y::2, x::2] for x in (0, 1) for y in (0, 1)]),
        ),
    ],
)
def test_rearrangements(opened, sections, expected):
    with opened(*sections) as net:
        np.testing.assert_allclose(output(net), expected, atol=1e-6)


def assert_detects(net, expected):
    """`expected` has rows of (class, score, x, y, w, h) for an image of 100 x 100."""
    found = net.detect(np.zeros((100, 100, 3), np.uint8), threshold=0.05, nms=0, clip=False)
    rows = [(label, score, x - w / 2, y - h / 2, x + w / 2, y + h / 2) for label, score, x, y, w, h in expected]
    rows = sorted((row for row in rows if row[1] > 0.05), key=lambda row: -row[1])
    assert len(rows) > 3
    np.testing.assert_allclose([(each.index, each.score, *np.divide(each.box, 100)) for each in found], rows, atol=1e-4)


@pytest.mark.parametrize(("power", "normalised"), [(2, 0), (1, 1)])
def test_yolov1_detects(opened, power, normalised):
    values = RANDOM.random(4 * (3 + 5 * 2))
    scores = softmax(values[:12].reshape(4, 3), 1) if normalised else values[:12].reshape(4, 3)
    expected = []
    for cell, box, label in itertools.product(range(4), range(2), range(3)):
        x, y, w, h = values[20 + (cell * 2 + box) * 4 :][:4]
        score = values[12 + cell * 2 + box] * scores[cell, label]
        expected.append((label, score, (x + cell % 2) / 2, (y + cell // 2) / 2, w**power, h**power))
    head = f"detection side=2 num=2 classes=3 sqrt={power - 1} softmax={normalised}"
    with opened(
        "connected output=52 activation=linear", head, arrays=[values, np.zeros((52, 12))], shape=(1, 3, 2, 2)
    ) as net:
        np.testing.assert_allclose(output(net, X[:, :3, :2, :2]).ravel(), [*scores.ravel(), *values[12:]], atol=1e-6)
        assert_detects(net, expected)


def test_yolov1_is_exported_with_its_boxes(tmp_path):
    text = cfg("connected output=52 activation=linear", "detection side=2 num=2 classes=3 sqrt=1", width=2, height=2)
    model = rewarm.load(*write_net(tmp_path, text, [RANDOM.random(52), np.zeros((52, 12))]))
    model.save(tmp_path / "net.onnx", decode=True)
    assert {"boxes", "scores"} <= {each.name for each in onnx.load(tmp_path / "net.onnx").graph.output}


def constant_grid(values):
    """Return a section that gives `values`, C x 2 x 2, for any input of 2 x 2 pixels, and its arrays."""
    return f"local filters={len(values)} activation=linear", [values, np.zeros(values.size * 3)]


def test_gaussian_yolo_detects(opened):
    values, expected = RANDOM.standard_normal((2, 11, 2, 2)), []
    for at, y, x, label in itertools.product(range(2), repeat=4):
        raw, own = values[at, :, y, x], expit(values[at, :, y, x])
        sizes = np.exp(raw[[4, 6]]) * [(1, 2), (3, 1)][at] / 2
        expected.append(
            (label, own[8] * own[9 + label] * (1 - own[1:8:2].mean()), (x + own[0]) / 2, (y + own[2]) / 2, *sizes)
        )
    section, arrays = constant_grid(values.reshape(-1, 2, 2))
    with opened(section, "Gaussian_yolo num=2 classes=2 anchors=1,2,3,1", arrays=arrays, shape=(1, 3, 2, 2)) as net:
        assert_detects(net, expected)


def test_yolor_shifts_scales_and_squares(opened, tmp_path):
    values, shift, scale = (RANDOM.standard_normal(shape) for shape in ((7, 2, 2), 7, 7))
    expected = []
    for y, x, label in itertools.product(range(2), repeat=3):
        own = expit((values[:, y, x] + shift) * scale)
        expected.append(
            (label, own[4] * own[5 + label], *(own[:2] * 2 - 0.5 + (x, y)) / 2, *(own[2:4] * 2) ** 2 * (0.5, 1))
        )
    section, arrays = constant_grid(values)
    sections = [section, "implicit_add filters=7", "implicit_mul filters=7", "route layers=0", "shift_channels from=1"]
    sections += ["control_channels from=2", "yolo num=1 classes=2 anchors=1,2"]
    with opened(*sections, arrays=[*arrays, shift, scale], shape=(1, 3, 2, 2)) as net:
        assert_detects(net, expected)
    with pytest.raises(rewarm.RewarmError, match="can predict, but rewarm does not train or test YOLOR"):
        rewarm.train(tmp_path / "net.cfg", data=tmp_path)


PARENTS = [-1, -1, 0, 0, 0, 1, 1, 2, 2, 7, 0]


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "words.tree").write_text("".join(f"n{at} {parent}\r\n" for at, parent in enumerate(PARENTS)))
    groups = [[0, 1], [2, 3, 4], [5, 6], [7, 8], [9], [10]]

    def probabilities(logits):
        conditional = np.concatenate([softmax(logits[group]) for group in groups])
        absolute = conditional.copy()
        for at, parent in enumerate(PARENTS):
            absolute[at] *= absolute[parent] if parent >= 0 else 1
        return conditional, absolute

    return {PARENTS[group[0]]: group for group in groups}, probabilities


def test_a_tree_classifies_by_its_leaves(opened, tree, tmp_path):
    logits = RANDOM.standard_normal(11)
    conditional, absolute = tree[1](logits)
    sections = ("connected output=11 activation=linear", "softmax tree=words.tree")
    with opened(*sections, arrays=[logits, np.zeros((11, 12))], shape=(1, 3, 2, 2)) as net:
        np.testing.assert_allclose(output(net, X[:, :3, :2, :2]).ravel(), conditional, atol=1e-6)
        found = {each.index: each.score for each in net.classify(np.zeros((2, 2, 3), np.uint8), top=7)}
    assert found == pytest.approx({at: absolute[at] for at in range(11) if at not in PARENTS}, abs=1e-6)
    model = rewarm.load(tmp_path / "net.cfg", tmp_path / "net.weights")
    (tmp_path / "words.tree").write_text("a -1\nb 1\n")
    model.save(tmp_path / "again.weights")
    with pytest.raises(rewarm.RewarmError, match=r"words.tree:2: 'b 1' is no line of a tree"):
        rewarm.load(tmp_path / "net.cfg")
    with pytest.raises(rewarm.RewarmError, match="does not train or test tree="):
        rewarm.train(model, data=tmp_path)


@pytest.mark.parametrize("threshold", [0.05, 0.5, 0.99])
def test_a_tree_gives_each_box_the_deepest_class_that_is_sure_enough(tree, tmp_path, threshold):
    (children, probabilities), values, expected = tree, 2 * RANDOM.standard_normal((4, 16, 2, 2)), []
    values[:, :5] /= 4
    for at, y, x in itertools.product(range(4), range(2), range(2)):
        raw, label, belief = values[at, :, y, x], -1, 1
        absolute = probabilities(raw[5:])[1]
        while label in children:
            best = max(children[label], key=absolute.__getitem__)
            belief *= absolute[best]
            if belief <= threshold:
                label = best if label < 0 else label
                break
            label = best
        expected.append((label, expit(raw[4]), *np.add(expit(raw[:2]), (x, y)) / 2, *np.exp(raw[2:4]) / 4))
    section, arrays = constant_grid(values.reshape(-1, 2, 2))
    text = cfg(section, "region num=4 classes=11 softmax=1 tree=words.tree", width=2, height=2)
    model = rewarm.load(*write_net(tmp_path, text, arrays), settings={"hier_thresh": threshold})
    with model.on("cpu", "torch") as net:
        assert_detects(net, expected)


def test_a_variance_just_below_zero_is_no_misfit(opened):
    arrays = [np.zeros(4), np.ones(4), np.zeros(4), np.full(4, -7e-44)]
    with opened("batchnorm", arrays=arrays) as net:
        np.testing.assert_allclose(output(net), X / 1e-5**0.5, rtol=1e-5)
