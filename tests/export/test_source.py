"""Each op as a module, and the PyTorch source that `Model.save` writes."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import rewarm
from rewarm.api.model import Model
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.losses import SquaredError
from rewarm.model.ops.pooling import Pool
from tests.export import nets
from tests.ops.table import Case, all_cases, prediction_graph

TEXTS = {"classifier": nets.classifier(), "yolo": nets.yolo(), "hed": nets.hed(), "ssd": nets.ssd()}
NOISY = ("ContrastiveDivergence", "CropTo", "Dropout", "StochasticPool", "UniformNoise")

pytestmark = pytest.mark.filterwarnings("ignore:.*has no offset after a Deconvolution")


def exported(model, folder):
    model.save(folder / "copy.py")
    return runpy.run_path(str(folder / "copy.py"))["load"]()


def model_of(case):
    graph, inputs, weights = prediction_graph(case)
    for key in list(weights)[: 3 - case.op.affine] if str(case) == "BatchNorm" else ():
        graph.parameters[key] = replace(graph.parameters[key], role="statistic")
    for key in list(weights)[1:] if str(case) == "Recurrence" else ():
        graph.parameters[key] = replace(graph.parameters[key], role="carried")
        del weights[key]
    return Model(ModelData(graph, Origin("test"), weights)), inputs


def assert_computes_the_same(model, modules, inputs):
    with model.on("cpu", "torch") as net:
        expected = net.predict(inputs)
    for module in modules:
        found = module(*map(torch.from_numpy, inputs.values()))
        found = found if isinstance(found, dict) else dict.fromkeys(expected, found)
        assert list(found) == list(expected)
        for name, array in expected.items():
            allowed = 2e-5 * np.abs(array[np.isfinite(array)]).max(initial=0.1)
            np.testing.assert_allclose(found[name].detach().numpy(), array, rtol=0, atol=allowed, strict=True)


@pytest.mark.parametrize("case", [case for case in all_cases() if str(case) not in NOISY], ids=str)
def test_every_op_runs_in_a_module_and_its_trace_and_is_written_or_refused(case, tmp_path):
    model, inputs = model_of(case)
    modules = [model.to_torch(), torch.fx.symbolic_trace(model.to_torch())]
    try:
        modules.append(exported(model, tmp_path))
    except rewarm.RewarmError as error:
        assert f"no PyTorch source for the layer(s) 'layer' ({case})" in str(error)
    assert_computes_the_same(model, modules, inputs)


def test_pooling_is_the_same_at_every_size_and_not_only_the_declared_one():
    random = np.random.default_rng(0)
    for _ in range(150):
        window, stride = (tuple(random.integers(1, 5, 2).tolist()) for _ in range(2))
        padding = tuple((int(pad := random.integers(size)), int(random.choice([pad, size - 1]))) for size in window)
        choices = (("max", "average"), ("down", "up"), ("window", "padded", "inside"))
        kind, rounding, divisor = (str(random.choice(each)) for each in choices)
        model, _ = model_of(Case(Pool(kind, window, stride, padding, rounding, divisor), [(1, 2, 8, 8)]))
        x = nets.noise(1, 2, *random.integers(4, 11, 2))
        assert_computes_the_same(model, [model.to_torch()], {"input0": x})


def test_the_files_need_no_rewarm_and_are_tidy(tmp_path):
    expected = {}
    for name, text in TEXTS.items():
        model = rewarm.load(*nets.write(tmp_path, text), labels=[f"class 'é' {at}" for at in range(40)])
        model.save(tmp_path / f"{name}.py")
        np.save(tmp_path / name, x := nets.noise(2, *model.describe().inputs["data"][1:]))
        with model.on("cpu", "torch") as net:
            expected[name] = sum(float(np.abs(each).sum()) for each in net.predict(x).values())
    script = f"""
import importlib, json, sys, numpy, torch
sys.modules["rewarm"] = None
for name in {list(TEXTS)}:
    y = importlib.import_module(name).load()(data=torch.from_numpy(numpy.load(name + ".npy")))
    print(sum(each.abs().sum().item() for each in (y.values() if isinstance(y, dict) else [y])))
"""
    found = subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert list(map(json.loads, found.stdout.split())) == pytest.approx(list(expected.values()), 1e-4), found.stderr
    for check in (["check", "--select", "B,E,F,I,W"], ["format", "--diff"]):
        ruff = subprocess.run([sys.executable, "-m", "ruff", *check, "--isolated", "--no-cache"], cwd=tmp_path)
        assert ruff.returncode == 0


def test_every_helper_keeps_its_layout_when_it_is_copied():
    from rewarm.compute.module import detectors, layers

    files = [layers.__file__, detectors.__file__]
    assert not subprocess.run([sys.executable, "-m", "ruff", "format", "--diff", "--isolated", *files]).returncode


def test_the_source_has_the_usual_layers_and_is_called_as_the_module_is(tmp_path):
    model, x = rewarm.load(*nets.write(tmp_path, nets.classifier())), torch.from_numpy(nets.noise(2, 3, 12, 12))
    net = exported(model, tmp_path)
    assert (type(net.conv_1), type(net.conv_1_norm), type(net.train_)) == (nn.Conv2d, nn.BatchNorm2d, nn.Linear)
    assert not net.training and "self.conv_1 = nn.Conv2d(3, 4, 3)" in (tmp_path / "copy.py").read_text()
    names = ["conv/1", "train", "prob"]
    torch.testing.assert_close(net(data=x, outputs=names), model.to_torch()(x, outputs=names))
    torch.testing.assert_close(torch.fx.symbolic_trace(net)(x), net(x))


def test_names_from_a_model_file_stay_text(tmp_path):
    hostile = ["class", "self", "x", "forward", "7", "é", r"a\"\"\"\nraise SystemExit\n\"\"\"", r"b\\", "');1/0#", "F"]
    text = nets.image_input("in-put", 2, 4)
    for name, bottom in zip(hostile, ["in-put", *hostile], strict=False):
        settings = "convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: 'gaussian' } }"
        text += f'layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}" {settings} }}\n'
    text += f'layer {{ name: "sum" type: "Eltwise" bottom: "x" bottom: "self" top: "{hostile[6]}2" }}'
    (tmp_path / 'n""".prototxt').write_text(text, "utf-8")
    model = rewarm.load(tmp_path / 'n""".prototxt', labels=['"""', "\\", "\n'"], allow_missing=True)
    net, x = exported(model, tmp_path), nets.noise(1, 2, 4, 4)
    assert_computes_the_same(model, [net, torch.fx.symbolic_trace(model.to_torch())], {"in-put": x})
    assert net(**{"in-put": torch.from_numpy(x)}, outputs="');1/0#").shape == x.shape
    assert runpy.run_path(str(tmp_path / "copy.py"))["LABELS"] == list(model.labels)


def test_a_refusal_writes_nothing_and_no_other_weights_are_replaced(tmp_path):
    with pytest.raises(rewarm.RewarmError, match="to_torch"):
        model_of(Case(SquaredError(), [(2, 3), (2, 3)]))[0].save(tmp_path / "net.py")
    assert not list(tmp_path.iterdir())
    model = rewarm.load(*nets.write(tmp_path, nets.yolo()))
    model.save(tmp_path / "net.safetensors")
    with pytest.raises(rewarm.RewarmError, match="not theirs"):
        model.save(tmp_path / "net.py")
    assert rewarm.load(tmp_path / "net.safetensors").weights.keys() == model.weights.keys()
    for _ in range(2):
        model.save(tmp_path / "other.py")


@pytest.mark.parametrize("name", ["classifier", "yolo"])
@pytest.mark.parametrize("way", ["module", "source"])
def test_weights_trained_in_pytorch_go_back_into_the_family_s_file(name, way, tmp_path):
    definition, weights = nets.write(tmp_path, TEXTS[name])
    model = rewarm.load(definition, weights)
    module = (model.to_torch() if way == "module" else exported(model, tmp_path)).train()
    x = nets.noise(4, *model.describe().inputs["data"][1:])
    module(torch.from_numpy(x), outputs=next(iter(model.describe().outputs))).square().mean().backward()
    torch.optim.Adam(module.parameters(), 0.05).step()
    model.load_torch(module if way == "module" else module.state_dict())
    model.save(weights)
    assert_computes_the_same(rewarm.load(definition, weights), [module.eval()], {"data": x})


def test_weights_that_do_not_fit_are_refused_whole(tmp_path):
    model = rewarm.load(*nets.write(tmp_path, nets.classifier()))
    before, module = model.weights["conv/1/weights"].copy(), model.to_torch()
    nn.init.zeros_(module.conv_1.weight)
    module.train_ = nn.Linear(400, 2)
    with pytest.raises(rewarm.RewarmError, match=r"train_.weight is \(2, 400\), but .* needs \(5, 400\)"):
        model.load_torch(module)
    with pytest.raises(rewarm.RewarmError, match=r"lacks conv_1.weights.* has 0.conv_1.weights"):
        model.load_torch(nn.Sequential(module))
    with pytest.raises(rewarm.RewarmError, match="state_dict"):
        model.load_torch("net.pt")
    assert np.array_equal(model.weights["conv/1/weights"], before)
    (tmp_path / "two.prototxt").write_text(nets.classifier().replace("num_output: 5", "num_output: 2"))
    changed = rewarm.load(tmp_path / "two.prototxt", allow_missing=True)
    changed.load_torch(module)
    assert_computes_the_same(changed, [module], {"data": nets.noise(2, 3, 12, 12)})
