import copy
import pickle

import numpy as np
import pytest

import rewarm

ONES = np.ones((1, 2), np.float32)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.prototxt").write_text(
        'input: "data" input_shape { dim: 1 dim: 2 } layer { name: "fc" type: "InnerProduct" bottom: "data" '
        'top: "fc" inner_product_param { num_output: 3 weight_filler { value: 1 } } }'
    )
    return rewarm.load(tmp_path / "net.prototxt", allow_missing=True)


def answer(net):
    with net:
        return net.predict(ONES)["fc"][0].tolist()


def test_an_assigned_array_is_run_and_saved(model, tmp_path):
    given = np.float32([7, 8, 9])
    model.weights["fc/bias"] = given
    given[:] = 0
    model.weights["fc/weights"] *= 2
    assert answer(model.on("cpu", "onnxruntime")) == [11, 12, 13]
    model.save(tmp_path / "edited.caffemodel")
    assert rewarm.load(tmp_path / "edited.caffemodel").weights["fc/bias"].tolist() == [7, 8, 9]


@pytest.mark.parametrize("engine", ["onnxruntime", "torch"])
def test_a_net_keeps_the_weights_that_it_was_opened_with(model, engine):
    nets = [model.on("cpu", engine)]
    held = model.weights["fc/weights"]
    for _ in range(2):
        held += 1
        nets.append(model.on("cpu", engine))
    model.weights.update({"fc/weights": np.zeros((3, 2))})
    assert [answer(net)[0] for net in nets] == [2, 4, 6]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("fc/weights", np.ones((2, 3)), r"shape \(3, 2\), not \(2, 3\)"),
        ("fc/bias", 0, r"shape \(3,\)"),
        ("fc/bias", ["a", "b", "c"], "real numbers"),
        ("fc/bias", [1, np.nan, 1], "NaN"),
        ("fc", np.ones(3), "Did you mean fc/weights, fc/bias"),
    ],
)
def test_a_misfit_is_refused_and_changes_nothing(model, key, value, cause):
    with pytest.raises(rewarm.RewarmError, match=cause):
        model.weights[key] = value
    assert answer(model.on("cpu", "onnxruntime")) == [2, 2, 2]


def test_the_weights_behave_as_a_dict(model):
    assert model.weights.get("other") is None
    bias = model.weights.pop("fc/bias")
    assert list(model.weights) == ["fc/weights"]
    model.weights["fc/bias"] = bias
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.weights["fc/bias"] += 1
        assert twin.weights["fc/bias"].tolist() == [1, 1, 1]
    assert not model.weights["fc/bias"].any()
