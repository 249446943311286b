import numpy as np
import pytest

import rewarm
from rewarm.formats import torch7
from rewarm.formats.request import Request
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.objects import LuaTable, Storage, Tensor, module
from rewarm.formats.torch7.parser import parse
from tests.torch7.building import convolution, linear, numbers, predicted, saved, sequence, smoother
from tests.torch7.building import with_random_weights as randomised


def edited(path, target):
    model = rewarm.load(path)
    for number, array in enumerate(model.weights.values()):
        array += number + 1
    model.save(target)
    return model


@pytest.mark.parametrize("text", [False, True])
def test_weights_return_to_the_tree_that_they_came_from(tmp_path, text):
    flat = Storage("torch.DoubleStorage", numbers(12).astype("<f8"))
    layers = [convolution(1, 1, name="cudnn.SpatialConvolution") for _ in range(2)]
    for layer, bias_at in zip(layers, (9, 10), strict=True):
        layer.fields["weight"] = Tensor("torch.DoubleTensor", (1, 1, 3, 3), (9, 9, 3, 1), 0, flat)
        layer.fields["bias"] = Tensor("torch.DoubleTensor", (1,), (1,), bias_at, flat)
    old = module("nn.SpatialBatchNormalization", running_mean=Tensor.of(np.ones(1)), running_std=Tensor.of(np.ones(1)))
    source = saved(tmp_path / "a.t7", LuaTable(model=sequence(*layers, old), epoch=7, mean=Tensor.of(numbers(3))), text)
    model = edited(source, tmp_path / "b.t7")
    assert list(model.weights) == ["1/weight", "1/bias", "2/bias", "3/running_mean", "3/running_var"]
    for key, array in rewarm.load(tmp_path / "b.t7").weights.items():
        np.testing.assert_allclose(array, model.weights[key], rtol=1e-6)

    content = (tmp_path / "b.t7").read_bytes()
    root = parse(content, "b.t7")
    first, second, third = root["model"].fields["modules"].sequence()
    assert content.startswith(b"3\n") == text and root["epoch"] == 7 and "running_std" in third.fields
    assert first.name == "cudnn.SpatialConvolution" and first.fields["weight"].storage is second.fields["bias"].storage
    assert first.fields["weight"].storage.values[11] == flat.values[11]
    np.testing.assert_array_equal(root["mean"].array, numbers(3))


def test_overlapping_views_that_were_trained_apart_are_saved_apart(tmp_path):
    encoder, decoder = linear(3, 2), linear(2, 3)
    decoder.fields["weight"] = Tensor("torch.FloatTensor", (3, 2), (1, 3), 0, encoder.fields["weight"].storage)
    model = edited(saved(tmp_path / "a.t7", sequence(encoder, decoder)), tmp_path / "b.t7")
    np.testing.assert_equal(dict(rewarm.load(tmp_path / "b.t7").weights), dict(model.weights))


def test_a_snapshot_carries_the_tree_but_no_second_copy_of_the_weights(tmp_path):
    layer = convolution(64, 64, output=Tensor.of(numbers(1, 64, 32, 32)), gradWeight=Tensor.of(numbers(64, 576)))
    rewarm.load(saved(tmp_path / "a.t7", sequence(layer))).save(tmp_path / "a.safetensors")
    assert (tmp_path / "a.safetensors").stat().st_size < 1.1 * 64 * 576 * 4
    rewarm.load(tmp_path / "a.safetensors").save(tmp_path / "b.t7")
    np.testing.assert_array_equal(rewarm.load(tmp_path / "b.t7").weights["1/weight"], layer.fields["weight"].array)


@pytest.mark.parametrize(
    "make", [lambda: smoother(scale=2), lambda: randomised(architectures.built_in("upresnet_s", 1))]
)
def test_json_gives_the_same_network(tmp_path, make):
    source = saved(tmp_path / "a.t7", make())
    model = torch7.read(Request(source))
    torch7.write(model, tmp_path / "a.json")
    x = numbers(*model.graph.inputs["data"][:2], 22, 22, low=0)
    found, expected = (predicted(each, x)["output"].ravel() for each in (tmp_path / "a.json", source))
    assert expected.std() > 0.01
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_json_refuses_what_it_cannot_hold(tmp_path):
    model = torch7.read(Request(saved(tmp_path / "a.t7", sequence(convolution(1, 1), module("nn.Tanh")))))
    with pytest.raises(rewarm.RewarmError, match=r"Save this model as \.t7"):
        torch7.write(model, tmp_path / "a.json")
    (tmp_path / "b.json").write_text('[{"weight": [[1], [1, 2]], "bias": [0]}]')
    with pytest.raises(rewarm.RewarmError, match="layer 1 is no convolution"):
        rewarm.load(tmp_path / "b.json")


def test_weights_of_another_tree_fit_or_are_named(tmp_path):
    wide = saved(tmp_path / "wide.t7", sequence(convolution(3, 4, seed=1), convolution(4, 5)))
    narrow = saved(tmp_path / "narrow.t7", sequence(convolution(3, 4), convolution(4, 2)))
    with pytest.raises(rewarm.RewarmError, match=r"differ at 2/weight, 2/bias"):
        rewarm.load(narrow, wide)
    arrays = {"data": (1, 3, 5, 5), "target": (1, 2, 1, 1)}
    model = torch7.read(Request(narrow, wide, "fine-tune", arrays=arrays))
    assert model.unmatched == ("2/weight", "2/bias") and list(model.weights) == ["1/weight", "1/bias"]
    np.testing.assert_array_equal(model.weights["1/weight"], rewarm.load(wide).weights["1/weight"])
