"""A class keeps its number, whatever the folders and lists of another data set look like."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm.data.darknet.image_lists import classed_images
from rewarm.data.darknet.image_sets import ImageSet
from tests.pitfalls.colours import (
    BLUE,
    BODY,
    DATABASE,
    GREEN,
    INPUT,
    RED,
    SCORES,
    SOFTMAX,
    caffe_model,
    folders,
    image,
    metrics_of,
    scores_of,
)

NET = DATABASE % "" + BODY + SCORES
NAMES = ["red", "green", "blue"]
COLOURS = {"red": RED, "green": GREEN, "blue": BLUE}
pytestmark = pytest.mark.filterwarnings("error::rewarm.RewarmWarning")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def splits(**colours):
    for split in ("train", "val"):
        folders(f"set/{split}", **colours)


@pytest.mark.parametrize("labels", [NAMES, ["Red", "Green", "Blue"], ["red n1", "green n2", "blue n3"]])
def test_folders_are_matched_to_the_labels_by_name(labels):
    splits(**COLOURS)
    assert metrics_of(caffe_model(NET, labels=labels), data="set")["accuracy"] == 1


def test_a_class_that_is_absent_is_named_and_shifts_no_other():
    splits(green=GREEN, blue=BLUE)
    with pytest.warns(rewarm.RewarmWarning, match="no images of red"):
        assert metrics_of(caffe_model(NET, labels=NAMES), data="set")["accuracy"] == 1


def test_numbered_folders_keep_their_numbers_across_a_gap():
    splits(**{"0": RED, "2": BLUE})
    with pytest.warns(rewarm.RewarmWarning, match="no images of 1"):
        assert metrics_of(caffe_model(NET), data="set")["accuracy"] == 1


def test_a_class_of_the_test_split_alone_is_not_dropped():
    splits(a=RED, b=GREEN, c=BLUE)
    folders("set/val", d=RED)
    with pytest.raises(rewarm.RewarmError, match="classes that the model lacks: d"):
        metrics_of(caffe_model(NET), data="set")


def test_a_folder_without_images_is_no_class():
    folders("set", 10, a=RED, b=GREEN, c=BLUE)
    Path("set/__MACOSX").mkdir()
    Path("set/Notes").mkdir()
    with pytest.warns(rewarm.RewarmWarning, match="no class, and is left out: Notes"):
        assert metrics_of(caffe_model(NET), data="set")["accuracy"] == 1


@pytest.mark.parametrize(
    "line",
    ["{split}/{name}/0.png {number}", "{name}/0.png {number}", '"{name}/0.png","{number}"', "{name}/0.png;{name}"],
)
def test_a_list_numbers_the_folders_beside_it(line):
    splits(**COLOURS)
    for split in ("train", "val"):
        lines = [line.format(split=split, name=name, number=number) for number, name in enumerate(NAMES)]
        Path(f"set/{split}.txt").write_text("\n".join(['"file","label"', *lines]))
    model = caffe_model(NET, labels=None if "number" in line else NAMES)
    assert metrics_of(model, data="set")["accuracy"] == 1


def test_a_resumed_run_refuses_a_renamed_class_and_a_new_run_takes_it():
    splits(a=RED, b=GREEN, c=BLUE)
    options = {"engine": "torch", "quiet": True, "steps": 1}
    run = rewarm.train(caffe_model(NET, solver=True), data="set", out="run", **options)
    assert run.model.labels == ("a", "b", "c")
    for split in ("train", "val"):
        shutil.move(f"set/{split}/a", f"set/{split}/z")
    with pytest.raises(rewarm.RewarmError, match="the model lacks: z"):
        rewarm.train(resume="run", **options)
    with pytest.warns(rewarm.RewarmWarning, match=r"classes were a, b, c.*b, c, z"):
        assert rewarm.train(run.model, data="set", out="new", **options).model.labels == ("b", "c", "z")


@pytest.mark.parametrize("layout", ["train/0_{}.png", "{}/0.png"])
def test_darknet_tells_the_class_of_trains_from_the_split(layout):
    names = ["car", "train", "truck"]
    Path("set").mkdir()
    Path("set/a.names").write_text("\n".join(names))
    for name in names:
        image("set/" + layout.format(name), RED)
    assert classed_images(ImageSet.open(Path("set")), "train", 3)[1].tolist() == [0, 1, 2]


def test_labels_that_do_not_fit_are_counted():
    with pytest.raises(rewarm.RewarmError, match=r"4 labels for 3 classes.*'background'"):
        scores_of(caffe_model(INPUT + BODY, labels=["background", *NAMES]), image("a.png", RED))
    with pytest.warns(rewarm.RewarmWarning, match="6 labels for 3 classes"):
        scores_of(caffe_model(INPUT + BODY, labels=NAMES * 2), "a.png")


def test_one_sigmoid_is_the_probability_of_the_second_class():
    body = INPUT + BODY.replace("num_output: 3", "num_output: 1")
    scores = scores_of(caffe_model(body + SOFTMAX.replace("Softmax", "Sigmoid")), image("a.png", RED))
    assert scores == pytest.approx([1 / (1 + np.exp(5.1)), 1 / (1 + np.exp(-5.1))], abs=1e-5)
    with pytest.raises(rewarm.RewarmError, match=r"one number.*predict"):
        scores_of(caffe_model(body), "a.png")


def test_of_several_heads_the_one_shown_is_named():
    second = BODY.splitlines()[2].replace('"fc"', '"fc2"').replace("3", "2")
    text = INPUT + BODY + SOFTMAX + second + 'layer { name: "sex" type: "Softmax" bottom: "fc2" top: "sex" }'
    with pytest.warns(rewarm.RewarmWarning, match=r"this is 'prob'\. For sex"):
        assert np.argmax(scores_of(caffe_model(text, labels=NAMES), image("a.png", GREEN))) == 1
    assert len(scores_of(caffe_model(text), "a.png", output="prob")) == 3
