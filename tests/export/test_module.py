"""`Model.to_torch`."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import rewarm
from tests.export import nets

TEXTS = {"classifier": nets.classifier(), "yolo": nets.yolo(), "hed": nets.hed(), "ssd": nets.ssd()}

pytestmark = pytest.mark.filterwarnings("ignore:.*has no offset after a Deconvolution")


def assert_matches_predict(model, run, inputs):
    with model.on("cpu", "onnxruntime") as net:
        expected = net.predict(inputs)
    found = run(*map(torch.from_numpy, inputs.values()))
    found = found if isinstance(found, dict) else dict.fromkeys(expected, found)
    assert list(found) == list(expected)
    for name, array in expected.items():
        allowed = 2e-4 * np.abs(array).max(initial=0.1)
        np.testing.assert_allclose(found[name].detach().numpy(), array, rtol=0, atol=allowed, strict=True)


@pytest.mark.parametrize("name", TEXTS)
def test_the_module_and_its_export_match_predict(name, tmp_path):
    model = rewarm.load(*nets.write(tmp_path, TEXTS[name]))
    module, shape = model.to_torch(), model.describe().inputs["data"][1:]
    batch = {"inputs": ({0: torch.export.Dim.AUTO},)}
    exported = torch.export.export(module, (torch.from_numpy(nets.noise(2, *shape)),), dynamic_shapes=batch)
    for run in (module, exported.module(), pickle.loads(pickle.dumps(module))):
        assert_matches_predict(model, run, {"data": nets.noise(3, *shape)})


def test_it_trains_in_a_plain_loop_and_leaves_the_model_alone(tmp_path):
    model = rewarm.load(*nets.write(tmp_path, nets.classifier()))
    module, stored = model.to_torch(), copy.deepcopy(model.weights)
    assert [name.partition(".")[0] for name, _ in module.named_parameters()] == ["conv_1", "conv_1", "train_", "train_"]
    x, labels = torch.from_numpy(nets.noise(10, 3, 12, 12)), torch.arange(10) % 5
    optimiser, statistics, losses = torch.optim.Adam(module.parameters(), 0.02), copy.deepcopy(module.conv_1_norm), []
    with torch.inference_mode():
        module(x)
    assert torch.equal(module.conv_1_norm.mean, statistics.mean)
    module.train()
    for _ in range(25):
        optimiser.zero_grad()
        losses.append(torch.nn.functional.cross_entropy(module(data=x, outputs="train"), labels))
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 20
    assert not torch.equal(module.conv_1_norm.mean, statistics.mean)
    assert all(np.array_equal(model.weights[key], array) for key, array in stored.items())
    fresh = model.to_torch()
    fresh.load_state_dict(module.state_dict())
    assert torch.equal(fresh(x), module.eval()(x))


def test_dropout_acts_in_train_mode_alone_and_follows_the_seed(tmp_path):
    module, x = rewarm.load(*nets.write(tmp_path, nets.yolo())).to_torch(), torch.from_numpy(nets.noise(2, 3, 32, 32))
    assert module(x, outputs="layer5").all()
    masks = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        masks.append(module.train()(x, outputs="layer5") == 0)
    assert 0.1 < masks[0].float().mean() < 0.3
    assert torch.equal(masks[0], masks[1]) and not torch.equal(masks[0], masks[2])


def test_wrong_arguments_are_explained(tmp_path):
    module, x = rewarm.load(*nets.write(tmp_path, nets.classifier())).to_torch(), torch.zeros(1, 3, 12, 12)
    for call in (module, lambda: module(x, x), lambda: module(x, data=x), lambda: module(x, image=x)):
        with pytest.raises(rewarm.RewarmError, match="takes data"):
            call()
    with pytest.raises(rewarm.RewarmError, match="no output probs"):
        module(x, outputs=["probs"])


@pytest.mark.parametrize(
    "case", ["caffe/real/wechat_qr_detect", "darknet/real-yoloface-50k", "torch7/waifu2x_cunet_noise3"]
)
def test_trained_models_match_predict(case, corpus):
    files = json.loads((corpus / case / "case.json").read_text())
    model = rewarm.load(corpus / case / files["model"], files["weights"] and corpus / case / files["weights"])
    assert_matches_predict(model, model.to_torch(), dict(np.load(corpus / case / files["inputs"])))


def test_layers_are_torch_s_own_with_hooks_and_can_be_replaced(tmp_path):
    module, x = rewarm.load(*nets.write(tmp_path, nets.yolo())).to_torch(), torch.from_numpy(nets.noise(2, 3, 32, 32))
    assert [type(each) for each in module.layer0] == [nn.Conv2d, nn.BatchNorm2d, nn.LeakyReLU]
    seen = {}
    for name, layer in module.named_children():
        layer.register_forward_hook(lambda _, __, y, name=name: seen.update({name: y}))
    module(x)
    names = [f"layer{at}" for at in range(14)]
    torch.testing.assert_close({name: seen[name] for name in names}, module(x, outputs=names))
    module.layer12, module.layer13 = nn.Conv2d(16, 7, 1), nn.Identity()
    assert module(x)["layer13"].shape == (2, 7, 8, 8)
    traced = torch.fx.symbolic_trace(module)
    assert {"layer0.0", "layer12"} <= {node.target for node in traced.graph.nodes if node.op == "call_module"}
    torch.testing.assert_close(traced(x), module(x))


def test_an_array_s_released_name_and_its_layer_s_stay_one_tensor(tmp_path):
    module, x = rewarm.load(*nets.write(tmp_path, nets.yolo())).to_torch(), torch.from_numpy(nets.noise(2, 3, 32, 32))
    roles = ["weights", "scales", "biases", "mean", "variance"]
    names = [f"layer0.{role}" for role in roles]
    assert list(module.state_dict())[:5] == names and list(dict(module.named_parameters()))[:3] == names[:3]
    module = copy.deepcopy(module).double().train()
    module(x.double())
    assert module.layer0.mean is module.layer0[1].running_mean and module.layer0.weights is module.layer0[0].weight
    module.layer0.weights = nn.Parameter(torch.zeros_like(module.layer0.weights))
    assert module.float().eval()(x, outputs="layer0").std((0, 2, 3)).max() < 1e-6
    ones = {"layer0.weights": torch.ones_like(module.layer0.weights)}
    assert torch.func.functional_call(module, ones, x, {"outputs": "layer0"}).std((0, 2, 3)).min() > 0.01
    assert not module.state_dict()["layer0.weights"].any()
    module.layer0[0], module.layer0[1] = nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.Identity()
    assert torch.equal(module.state_dict()["layer0.weights"], module.layer0[0].weight)
    assert "layer0.scales" not in module.state_dict()


def test_a_released_state_with_caffe_s_summed_statistics_loads(tmp_path):
    model = rewarm.load(*nets.write(tmp_path, nets.classifier()))
    names = {"conv/1": "conv_1", "conv/1/norm": "conv_1_norm", "train": "train_"}
    parts = {key: key.rpartition("/") for key in model.weights}
    state = {f"{names[layer]}.{role}": torch.tensor(model.weights[key]) for key, (layer, _, role) in parts.items()}
    module = model.to_torch()
    for tensor in module.state_dict().values():
        tensor.zero_()
    module.load_state_dict(state)
    assert_matches_predict(model, module, {"data": nets.noise(2, 3, 12, 12)})
