import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rewarm
from tests.pitfalls.colours import BLUE, BODY, GREEN, INPUT, RED, SOFTMAX, caffe_model, image

MODEL = ("net.prototxt", "--weights", "net.caffemodel", "--engine", "onnxruntime")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    caffe_model(INPUT + BODY + SOFTMAX).save("net.caffemodel")
    image("set/a.png", RED), image("set/b.jfif", GREEN, (20, 9)), image("set/deep/c.png", BLUE)
    Path("list.txt").write_text("set/a.png\nset\\b.jfif\n")


@pytest.mark.parametrize(
    ("arguments", "classes"),
    [(["set"], [0, 1, 2]), (["list.txt"], [0, 1]), (["set/deep", "set/a.png"], [2, 0]), (["set/deep"], [2])],
)
def test_the_outputs_for_many_images_are_stacked_in_order(cli, arguments, classes):
    status, out, _ = cli("predict", *MODEL, *arguments, "--out", "out.npz", "--json")
    saved = np.load("out.npz")
    assert (status, saved["prob"].argmax(1).tolist()) == (0, classes)
    assert [Path(each).stem for each in saved["images"]] == ["abc"[each] for each in classes]
    assert json.loads(out) == {name: array.tolist() for name, array in saved.items()}


def test_one_image_gives_the_outputs_alone(cli):
    assert list(json.loads(cli("predict", *MODEL, "set/a.png", "--json")[1])) == ["prob"]


def test_a_broken_image_is_named_and_the_others_are_saved(cli):
    Path("set/broken.png").write_text("<html>")
    status, _, err = cli("predict", *MODEL, "set", "--out", "out.npz")
    assert (status, len(np.load("out.npz")["prob"])) == (1, 3)
    assert "broken.png is a saved web page" in err


def test_each_of_two_image_inputs_takes_one(cli):
    second = INPUT.replace('"d"', '"e"').replace('"data"', '"other"')
    Path("two.prototxt").write_text(INPUT + second + 'layer { type: "Concat" bottom: ["data", "other"] top: "both" }')
    out = cli("predict", "two.prototxt", "set/a.png", "set/deep/c.png", "--json", "--engine", "onnxruntime")[1]
    assert np.array(json.loads(out)["both"])[0, :, 0, 0].tolist() == [0, 0, 255, 255, 0, 0]
    assert "Give one for each" in cli("predict", "two.prototxt", "set")[2]


@pytest.mark.parametrize(
    ("command", "name"),
    [("predict", name) for name in ("notes", "notes.npz", "scores.png", "list.txt")] + [("profile", "model.json")],
)
def test_an_output_takes_no_other_files_place_or_name(cli, command, name):
    kept = {"notes": "mine", "notes.npz": "mine", "model.json": '[{"weight": []}]'}
    for each, text in kept.items():
        Path(each).write_text(text)
    words = ("list.txt", "--out", name) if command == "predict" else ("--trace", name)
    status, _, err = cli(command, *MODEL, *words)
    assert (status, err.startswith(f"error: {name}"), Path("scores.png").exists()) == (1, True, False)
    assert {each: Path(each).read_text() for each in kept} == kept


def test_an_in_place_layer_can_be_asked_for():
    relu = 'layer { name: "act" type: "ReLU" bottom: "fc" top: "fc" }'
    power = 'layer { name: "twice" type: "Power" bottom: "fc" top: "fc" power_param { scale: 2 } }'
    with caffe_model(INPUT + BODY + relu + power).on("cpu", "onnxruntime") as net:
        found = net.predict(np.float32([-50, 50, 100]).repeat(64).reshape(1, 3, 8, 8), ["act", "fc"])
    np.testing.assert_allclose([found["act"][0], found["fc"][0]], [[2, 1, 0], [4, 2, 0]], rtol=1e-6)


def test_a_slash_in_a_layers_name_is_warned_of_in_hdf5():
    Path("net.prototxt").write_text(INPUT + BODY.replace('name: "fc"', 'name: "block/fc"'))
    with pytest.warns(rewarm.RewarmWarning, match="Caffe then skips.*block/fc"):
        rewarm.load("net.prototxt", allow_missing=True).save("net.caffemodel.h5")


def test_a_folder_of_several_models_is_refused_unless_one_has_the_definitions_name():
    Path("models").mkdir()
    for name in ("a_iter_5", "a_iter_10", "b"):
        os.link("net.caffemodel", f"models/{name}.caffemodel")
    with pytest.raises(rewarm.RewarmError, match=r"several models: a_iter_10\.caffemodel, b\.caffemodel"):
        rewarm.load("net.prototxt", "models")
    os.link("net.caffemodel", "models/net_iter_1.caffemodel")
    assert "fc/bias" in rewarm.load("net.prototxt", "models").weights


def test_a_name_that_the_output_cannot_encode_is_escaped():
    Path("names.txt").write_text("łoś\nb\nc\n", "utf-8")
    words = [sys.executable, "-m", "rewarm", "classify", *MODEL, "set/a.png", "--labels", "names.txt"]
    done = subprocess.run(words, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=True)
    assert rb"\u0142o\u015b" in done.stdout


def test_mocha_names_the_hdf5_file_that_is_wrong():
    import h5py

    Path("net.jl").write_text(
        'using Mocha\nd = HDF5DataLayer(name="d", source="train.txt", batch_size=4)\n'
        'f = InnerProductLayer(name="ip", output_dim=1, bottoms=[:data], tops=[:ip])\n'
    )
    Path("train.txt").write_text("t.h5")
    with h5py.File("t.h5", "w") as file:
        file["data/value"] = np.ones((4, 5))
    with pytest.raises(rewarm.RewarmError, match=r"t\.h5: 'data' is a group"):
        rewarm.load("net.jl")


def test_upscale_names_the_denoisers_that_it_passes_over(cli):
    rewarm.load("waifu2x:upconv_7", allow_missing=True).save("models/scale2.0x_model.safetensors")
    os.link("models/scale2.0x_model.safetensors", "models/noise1_model.safetensors")
    words = ("upscale", "models", "set/a.png", "--engine", "onnxruntime")
    assert "(noise1_model), and none is used" in cli(*words)[2]
    assert "warning" not in cli(*words, "--noise", "-1")[2]
