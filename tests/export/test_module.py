"""`Model.to_torch`."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch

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
