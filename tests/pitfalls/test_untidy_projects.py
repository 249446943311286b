"""Whole projects as people have them."""

import gc
import lzma
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.data.loader import Opening, open_sources
from rewarm.model.sources.labelled import LabelledSamples
from tests.darknet.nets import write_net
from tests.projects import NET, logged, samples, write_project

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}
UNTIDY = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
    "blanks": lambda text: ("\n" + text.replace("\n", " \t\n\n")).rstrip().encode(),
}


@pytest.fixture
def listed(tmp_path, monkeypatch):
    """A project that trains and tests on the twelve images of train.txt."""
    monkeypatch.chdir(tmp_path)
    images, labels = samples(12)
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(f"é {number}.png")
    Path("train.txt").write_text("".join(f"é {at}.png {label}\n" for at, label in enumerate(labels)), "utf-8")
    net = NET.replace('"Data"', '"ImageData"').replace("data_param", "image_data_param").replace("backend: LMDB", "")
    return write_project(tmp_path, net.replace("train_lmdb", "train.txt").replace("test_lmdb", "train.txt"))


@pytest.mark.parametrize("save", UNTIDY.values(), ids=UNTIDY)
def test_class_names_however_they_were_saved(tmp_path, save):
    definition, weights = write_net(tmp_path)
    for name in ("other.txt", "net.names"):
        (tmp_path / name).write_bytes(save("café\ntea cup\n"))
    assert rewarm.load(definition, weights).labels == ("café", "tea cup")
    assert rewarm.load(definition, weights, labels=tmp_path / "other.txt").labels == ("café", "tea cup")


def test_an_image_list_however_it_was_saved(listed):
    def batch():
        return open_sources([LabelledSamples("train.txt", ("data", "label"), 12)], Opening()).at(0)

    clean, text = batch(), Path("train.txt").read_text("utf-8")
    for save in UNTIDY.values():
        Path("train.txt").write_bytes(save(text))
        np.testing.assert_equal(batch(), clean)


def test_a_backslash_that_reads_as_an_escape_is_still_a_slash(solver):
    Path("data").mkdir()
    for name in ("train_lmdb", "test_lmdb"):
        Path(name).rename(f"data/{name}")
    Path("net.prototxt").write_text(Path("net.prototxt").read_text().replace('source: "', 'source: "data\\'))
    assert len(rewarm.train(solver, steps=1, **TORCH).losses) == 1


def test_missing_and_broken_images_of_a_caffe_list_are_reported_together(listed):
    Path("é 9.png").unlink()
    Path("é 11.png").write_bytes(Path("é 11.png").read_bytes()[:60])
    with pytest.raises(rewarm.RewarmError, match=r"(?s)train.txt:10: cannot find.*train.txt:12: .*11.png"):
        rewarm.train(listed, steps=1, **TORCH)


def test_classes_that_the_net_lacks_are_reported_before_their_batch_comes(listed):
    with Path("train.txt").open("a", encoding="utf-8") as file:
        file.write("é 0.png 1\n" * 30 + "é 0.png 3\né 0.png 7\n")
    with pytest.raises(rewarm.RewarmError, match=r"(?s)train.txt:43: .* label 3.*train.txt:44: .*has 3 classes"):
        rewarm.train(listed, steps=1, **TORCH)


def test_test_data_that_is_missing_stops_a_run_before_step_one(solver):
    Path("test_lmdb/data.mdb").unlink()
    with pytest.raises(rewarm.RewarmError, match="test_lmdb"):
        rewarm.train(solver, out="run", **TORCH)
    assert not list(Path().glob("run/*.safetensors"))


def test_training_and_prediction_turn_an_image_the_same_way(tmp_path):
    from rewarm.files.images import open_image

    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.arange(24, dtype=np.uint8).reshape(4, 6)
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    (tmp_path / "list.txt").write_text("a.png 0")
    batch = open_sources([LabelledSamples(str(tmp_path / "list.txt"), ("data",), 1)], Opening()).at(0)
    np.testing.assert_array_equal(batch["data"][0, 0], np.rot90(stored, -1))
    np.testing.assert_array_equal(open_image(tmp_path / "a.png").pixels[..., 0], np.rot90(stored, -1))


def test_a_solver_state_says_what_it_lacks_and_is_no_solver(solver):
    rewarm.train(solver, steps=1, **TORCH).model.save("a.solverstate")
    Path("a.caffemodel").write_bytes(lzma.compress(Path("a.caffemodel").read_bytes()))
    rewarm.train(solver, resume="a.solverstate", steps=1, out="resumed", **TORCH)
    assert any("no data position or random state" in each["text"] for each in logged(Path("resumed"), "note"))
    with pytest.raises(rewarm.RewarmError, match="is a solver state"):
        rewarm.train("a.solverstate", **TORCH)
    Path("a.caffemodel").rename("b.caffemodel")
    with pytest.raises(rewarm.RewarmError, match="holds weights, not a solver state"):
        rewarm.train(solver, resume="b.caffemodel", **TORCH)


@pytest.mark.parametrize("engine", ["torch", "onnxruntime"])
def test_loading_and_closing_leaves_no_objects_behind(solver, engine):
    def objects_after(cycles):
        for _ in range(cycles):
            with rewarm.load("net.prototxt", allow_missing=True).on("cpu", engine) as net:
                net.predict({"data": np.ones((1, 1, 8, 8))}, ["score"])
        gc.collect()
        return len(gc.get_objects())

    warm = objects_after(3)
    assert objects_after(20) - warm < 20
