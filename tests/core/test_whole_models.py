"""A loaded model needs its files no more."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import rewarm
from tests.projects import NET, samples, write_project

IMAGES, LABELS = samples(8)
CFG = "[net] batch=4 width=8 height=8 channels=1 max_batches=5 [connected] output=3 activation=linear [softmax]"
LAYERS = """
d = MemoryDataLayer(name="d", tops=[:data, :label], batch_size=4, data=Array[zeros(8, 8, 1, 8), zeros(1, 8)])
f = InnerProductLayer(name="ip", output_dim=3, bottoms=[:data], tops=[:ip])
l = SoftmaxLossLayer(name="loss", bottoms=[:ip, :label])
"""


def caffe(folder):
    np.save(folder / "mean.npy", np.float32([3]))
    model = rewarm.load(write_project(folder, NET), allow_missing=True, settings={"mean": folder / "mean.npy"})
    return model, {"data": IMAGES / 255, "label": LABELS}, {}


def darknet(folder):
    (folder / "net.cfg").write_text("\n".join(CFG.split()))
    return rewarm.load(folder / "net.cfg", allow_missing=True), {"data": IMAGES / 255, "truth": np.eye(3)[LABELS]}, {}


def mocha(folder):
    (folder / "layers.jl").write_text(LAYERS)
    (folder / "net.jl").write_text('using Mocha\ninclude("layers.jl")\n')
    settings = {"max_iter": 5, "lr_policy": "LRPolicy.Fixed(0.01)"}
    return (
        rewarm.load(folder / "net.jl", allow_missing=True),
        {"data": IMAGES / 255, "label": LABELS[:, None]},
        settings,
    )


def torch7(folder):
    rewarm.load("waifu2x:vgg_7", allow_missing=True).save(folder / "net.safetensors")
    rewarm.load("waifu2x:vgg_7", folder / "net.safetensors").save(folder / "net.t7")
    arrays = {"data": np.full((2, 3, 16, 16), 0.5), "target": np.full((2, 12), 0.5)}
    return rewarm.load(folder / "net.t7"), arrays, {"batch_size": 2}


@pytest.mark.parametrize("family", [caffe, darknet, mocha, torch7])
def test_a_model_trains_alike_after_its_files_have_gone(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("files").mkdir()
    model, arrays, settings = family(Path("files"))
    options = {"data": arrays, "settings": settings, "steps": 2, "seed": 1, "engine": "torch", "quiet": True}
    before = rewarm.train(model, out="before", **options).losses
    shutil.rmtree("files")
    assert rewarm.train(pickle.loads(pickle.dumps(model)), out="after", **options).losses == before


def test_a_profile_has_the_loss_after_the_files_have_changed(solver):
    model = rewarm.load(solver, allow_missing=True)
    Path("net.prototxt").write_text("changed")
    assert not [note for note in rewarm.profile(model, train=True, runs=1, engine="torch").notes if "No loss" in note]


def test_a_snapshot_trains_on_after_it_is_deleted(solver):
    model = rewarm.load(rewarm.train(solver, steps=1, out="run", engine="torch", quiet=True).snapshot)
    shutil.rmtree("run")
    assert len(rewarm.train(model, steps=2, engine="torch", quiet=True).losses) == 2


def test_results_can_be_named_in_annotations(solver):
    model = rewarm.load(solver, allow_missing=True)
    with model.on("cpu", "onnxruntime") as net:
        results = (net, net.placement, net.classify(IMAGES[0, 0])[0], model.describe(), model.weights)
    classes = (rewarm.Net, rewarm.Placement, rewarm.ClassScore, rewarm.Description, rewarm.Weights)
    assert tuple(map(type, results)) == classes


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.on(precision=["strict"]),
        lambda model: model.on(engine=["torch"]),
        lambda model: rewarm.profile(model, size=1.5),
        lambda model: rewarm.profile(model, settings=np.ones(3)),
        lambda model: rewarm.load("net.prototxt", settings=np.ones(3)),
        lambda model: rewarm.load("net.prototxt", settings={3: 4}),
        lambda model: rewarm.evaluate(model, settings=np.ones(3)),
        lambda model: rewarm.train(model, precision=["strict"], quiet=True),
        lambda model: rewarm.train(model, memory_limit=[1], quiet=True),
        lambda model: rewarm.train("base_lr: 0.01 " * 40),
        lambda model: rewarm.train(model, out="a\0b"),
        lambda model: model.save("x" * 300 + ".onnx"),
    ],
)
def test_a_slip_in_an_argument_is_refused_clearly(solver, call):
    model = rewarm.load(solver, allow_missing=True)
    with pytest.raises(rewarm.RewarmError):
        call(model)
