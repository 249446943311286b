import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import rewarm
from rewarm.errors import RewarmError
from rewarm.formats.caffe.binary import decode
from tests.caffe.nets import BODY, ON_CPU, SCORING, caffemodel, inputs, layer, make_project, normal, saved

QUIET = {**ON_CPU, "quiet": True}


def variable(name, array):
    return layer("Parameter", "", name, f"parameter_param {{ shape {{ dim: {list(array.shape)} }} }}")


def trained(layers, start, solver='base_lr: 1 lr_policy: "fixed" max_iter: 1', **arrays):
    """Return the blob "x" after training it from `start`."""
    arrays = {"unused": np.zeros((1, 1)), **arrays}
    net = inputs(**{name: np.shape(each) for name, each in arrays.items()}) + variable("x", start) + layers
    path = saved("solver.prototxt", f"net_param {{ {net} }} {solver}")
    return rewarm.train(path, weights=caffemodel(x=[start]), data=arrays, **QUIET).model.weights["x/weights"]


def gradient(layers, start, **arrays):
    arrays = {name: np.asarray(each, np.float32) for name, each in arrays.items()}
    return start - trained(layers, start, **arrays)


def test_mvn_has_caffes_gradient_even_where_the_input_is_constant():
    x, flowing = normal(1, 2, 5), normal(1, 2, 5, seed=1)
    x[0, 1] = 3
    layers = layer("MVN", "x", "y", "mvn_param { eps: 0.5 }")
    layers += layer("Eltwise", "y flowing", "loss", "loss_weight: 1 eltwise_param { operation: PROD }")
    spread = x.std(2, keepdims=True) + 0.5
    y = (x - x.mean(2, keepdims=True)) / spread
    expected = (flowing - flowing.mean(2, keepdims=True) - y * (flowing * y).mean(2, keepdims=True)) / spread
    assert_allclose(gradient(layers, x, flowing=flowing), expected, atol=1e-5)


def test_contrastive_gradient_is_finite_for_equal_dissimilar_pairs():
    x = np.array([[1, 0], [0.3, 0.4], [0, 0]], np.float32)
    found = gradient(
        layer("ContrastiveLoss", "x other similar", "loss"),
        x,
        other=np.zeros((3, 2)),
        similar=[1, 0, 0],
        unused=np.zeros((3, 1)),
    )
    assert_allclose(found, [x[0] / 3, -x[1] * 0.5 / 0.5001 / 3, [0, 0]], atol=1e-6)


def test_propagate_down_and_loss_weights():
    x = normal(1, 3)
    layers = layer("EuclideanLoss", "x target", "counted", "loss_weight: 0.25")
    layers += layer("EuclideanLoss", "x target", "cut", "propagate_down: [false, false]")
    assert_allclose(gradient(layers, x, target=np.zeros((1, 3))), x / 4, atol=1e-6)


SLOPE = layer("Reduction", "x", "loss", "loss_weight: 1")  # every gradient is 1


@pytest.mark.parametrize(
    ("policy", "rates"),
    [
        ('"step" stepsize: 2 gamma: 0.5', [1, 1, 0.5, 0.5]),
        ('"exp" gamma: 0.5', [1, 0.5, 0.25, 0.125]),
        ('"inv" gamma: 1 power: 2', [1, 1 / 4, 1 / 9, 1 / 16]),
        ('"multistep" stepvalue: [1, 1] gamma: 0.5', [1, 0.5, 0.25, 0.25]),
        ('"poly" power: 1', [1, 0.75, 0.5, 0.25]),
        ('"sigmoid" stepsize: 2 gamma: 1', 1 / (1 + np.exp([2, 1, 0, -1]))),
        ('"fixed" iter_size: 2 clip_gradients: 1', [0.5] * 4),
    ],
    ids=lambda value: value.split('"')[1] if isinstance(value, str) else "",
)
def test_rate_policies_and_clipping_of_the_summed_gradient(policy, rates):
    found = trained(SLOPE, np.zeros(1, np.float32), f"base_lr: 1 max_iter: 4 lr_policy: {policy}")
    assert_allclose(-found, sum(rates), rtol=1e-5)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ('type: "AdamW"', "Use one of SGD, Nesterov"),
        ('type: "AdaGrad"', "takes no momentum"),
        ('test_net: "train_val.prototxt" test_net: "train_val.prototxt"', "one test_iter for each"),
        ('train_net: "train_val.prototxt"', "exactly one of net"),
    ],
    ids=range(4),
)
def test_a_faulty_solver_is_refused(extra, message):
    with pytest.raises(RewarmError, match=message):
        rewarm.train(make_project(extra), **QUIET)


@pytest.mark.parametrize(("kind", "suffix"), [("SGD", ""), ("Adam", ".h5"), ("AdaDelta", "")])
def test_a_solver_state_resumes_to_the_same_losses(kind, suffix):
    solver = make_project(f'type: "{kind}"')
    unbroken = rewarm.train(solver, **QUIET)
    rewarm.train(solver, steps=5, **QUIET).model.save(f"elsewhere/half.solverstate{suffix}")
    Path("elsewhere").rename("moved")
    resumed = rewarm.train(solver, resume=f"moved/half.solverstate{suffix}", **QUIET)
    assert resumed.losses == unbroken.losses[5:]
    assert resumed.metrics == unbroken.metrics


def test_a_solver_state_has_what_caffe_needs_and_fits_no_other_solver():
    run = rewarm.train(make_project(), **QUIET)
    assert run.metrics["accuracy"] == 1
    run.model.save("end.solverstate")
    state = decode(Path("end.solverstate").read_bytes(), "SolverState", "state")
    assert (state.iter, state.learned_net, state.current_step) == (8, "end.caffemodel", 1)
    assert [each.shape for each in state.history] == [(4, 1, 3, 3), (4,), (4,), (4,), (1,), (3, 144), (3,)]
    assert_array_equal(rewarm.load("end.solverstate").weights["fc/bias"], run.model.weights["fc/bias"])
    with pytest.raises(RewarmError, match="7 history blobs, where 14 are needed"):
        rewarm.train(make_project('type: "Adam"'), resume="end.solverstate", **QUIET)
    Path("end.solverstate").unlink()
    with pytest.raises(RewarmError, match="holds weights, not a solver state"):
        rewarm.train(make_project(), resume="end.caffemodel", **QUIET)


def test_fine_tuning_makes_a_changed_head_anew(capsys):
    solver = make_project('weights: "start.caffemodel"')
    start = normal(4, 1, 3, 3)
    caffemodel("start.caffemodel", conv=[start, np.zeros(4)], fc=[np.zeros((9, 144)), np.zeros(9)])
    weights = rewarm.train(solver, steps=0, **ON_CPU).model.weights
    assert_array_equal(weights["conv/weights"], start)
    assert weights["fc/weights"].shape == (3, 144)
    assert "Made anew: norm, fc" in capsys.readouterr().err


def test_several_test_nets_by_state():
    solver = make_project('test_iter: 1 test_state { stage: "plain" } test_state { stage: "more" }')
    extra = layer("Accuracy", "fc label", "top2", 'include { stage: "more" } accuracy_param { top_k: 2 }')
    saved("train_val.prototxt", Path("train_val.prototxt").read_text() + extra)
    assert rewarm.train(solver, steps=1, **QUIET).metrics.keys() == {
        "accuracy",
        "loss",
        "test1/accuracy",
        "test1/loss",
        "top2",
    }


def test_dummy_data_is_drawn_anew_for_each_batch():
    dummy = 'dummy_data_param { shape { dim: [2, 3] } data_filler { type: "gaussian" } data_filler { value: 1 } }'
    net = (
        layer("DummyData", "", "noise ones", dummy)
        + layer("Bias", "noise", "shifted")
        + layer("EuclideanLoss", "shifted ones", "loss")
    )
    solver = saved("solver.prototxt", f'net_param {{ {net} }} base_lr: 0 lr_policy: "fixed" max_iter: 3')
    assert len(set(rewarm.train(solver, **QUIET).losses)) == 3


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ('"xavier"', 0, (1 / 50) ** 0.5),
        ('"msra" variance_norm: FAN_OUT', 0, (2 / 200) ** 0.5),
        ('"gaussian" std: 2 sparse: 50', 0, 1),
        ('"positive_unitball"', 1 / 50, 1 / 50 / 3**0.5),
    ],
)
def test_random_fillers(filler, mean, deviation):
    dense = layer(
        "InnerProduct", settings=f"inner_product_param {{ num_output: 200 weight_filler {{ type: {filler} }} }}"
    )
    weights = rewarm.load(saved("net.prototxt", inputs(data=(1, 50)) + dense), allow_missing=True).weights[
        "out/weights"
    ]
    assert_allclose((weights.mean(), weights.std()), (mean, deviation), atol=deviation / 20)


def test_a_folder_of_images_replaces_input_layers_and_databases():
    for index in range(4):
        Path("images/train", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + index, 30), (index % 2 * 9, 0, 0)).save(f"images/train/{'ab'[index % 2]}/{index}.png")
    shutil.copytree("images/train", "images/test")
    cropped = 'data_param { source: "gone" batch_size: 2 } transform_param { crop_size: 7 mean_value: [1, 2, 3] }'
    for start in (inputs(label=(2,), data=(2, 3, 7, 7)), layer("Data", "", "data label", cropped)):
        solver = f'net_param {{ {start + BODY + SCORING} }} base_lr: 0.01 lr_policy: "fixed" max_iter: 1 test_iter: 9'
        run = rewarm.train(saved("solver.prototxt", solver), data="images", **QUIET)
        assert run.model.weights["fc/weights"].shape == (3, 100)
        assert run.metrics.keys() == {"accuracy", "loss"}
