"""Prediction prepares an image as the model's own test does."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.data.loader import Opening, open_sources
from tests.pitfalls.colours import BODY, DATABASE, INPUT, SCORES, caffe_model
from tests.projects import write_lmdb

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 22, 3), np.uint8)
LISTED = (
    'layer { name: "d" type: "ImageData" top: "data" top: "label" transform_param { %s } '
    'image_data_param { source: "list.txt" batch_size: 1 %s } }'
)
CROP = "crop_size: 8 scale: 0.5 mean_value: [1, 2, 3]"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")
    Path("list.txt").write_text("a.png 0")


def assert_alike(layer, data=None, **settings):
    from rewarm.api.preparation import read_with_data

    Path("net.prototxt").write_text(layer + BODY + SCORES)
    tested = read_with_data("net.prototxt", None, "test", data, settings)[0]
    batch = open_sources(tested.recipe.stages[0].tests[0].sources, Opening()).at(0)["data"][:1]
    for model in (
        [rewarm.Model(tested)] if data else [rewarm.Model(tested), rewarm.load("net.prototxt", settings=settings)]
    ):
        np.testing.assert_allclose(model.preprocess("a.png")["data"], batch, atol=1e-4)
    return batch[0]


@pytest.mark.parametrize("transform", ["", CROP])
@pytest.mark.parametrize("size", ["new_height: 9 new_width: 16", "new_height: 16 new_width: 9"])
def test_a_list_that_is_resized(transform, size):
    assert_alike(LISTED % (transform, size))


def test_a_list_that_is_only_cropped():
    expected = (PIXELS[2:10, 7:15, ::-1] - np.float32([1, 2, 3])) / 2
    np.testing.assert_array_equal(assert_alike(LISTED % (CROP, "")), expected.transpose(2, 0, 1))


def test_a_database_tells_the_size_before_the_crop():
    write_lmdb("db", [PIXELS.transpose(2, 0, 1)[::-1]], [0])
    assert_alike(DATABASE % f"transform_param {{ {CROP} }}")


@pytest.mark.parametrize("settings", [{}, {"mean": "9,8,7", "input_scale": 0.1, "channel_order": "rgb"}])
def test_folders_in_place_of_a_database_and_the_settings(settings):
    for split in ("train", "test"):
        Path(f"set/{split}/0").mkdir(parents=True)
        Image.fromarray(PIXELS).save(f"set/{split}/0/a.png")
    assert_alike(DATABASE % f"transform_param {{ {CROP} }}", "set", **settings)


def test_hdf5_rows_are_transformed_nowhere_and_that_is_said():
    with h5py.File("rows.h5", "w") as file:
        file["data"], file["label"] = PIXELS.transpose(2, 0, 1)[None, ::-1], [0]
    layer = 'layer { name: "d" type: "HDF5Data" top: "data" top: "label" transform_param { scale: 0.5 } '
    with pytest.warns(rewarm.RewarmWarning, match="HDF5Data does not transform"):
        assert_alike(layer + 'hdf5_data_param { source: "rows.h5" batch_size: 1 } }')


@pytest.mark.parametrize("shape", [(3,), (1, 3), (1, 1, 3), (3, 1, 1), (1, 3, 1, 1), (8, 8, 3), (1, 12, 10, 3)])
def test_a_mean_may_have_its_channels_last(shape):
    values = np.float32([10, 60, 160])
    mean = np.broadcast_to(values, shape) if shape[-1] == 3 else values.reshape(shape)
    prepared = caffe_model(INPUT + BODY, settings={"mean": mean}).preprocess(np.zeros((8, 8, 3), np.uint8))["data"]
    np.testing.assert_array_equal(prepared[0], np.broadcast_to(-values[:, None, None], (3, 8, 8)))


def test_darknet_takes_four_channels_to_train_and_to_predict():
    Path("net.cfg").write_text(
        "[net]\nbatch=2\nwidth=8\nheight=8\nchannels=4\nmax_batches=2\nhue=.1\nexposure=1.5\n"
        "[convolutional]\nfilters=2\nsize=1\nactivation=linear\n[avgpool]\n[softmax]\n"
    )
    for name, alpha in (("clear", 0), ("solid", 255)):
        Path(f"set/{name}").mkdir(parents=True)
        Image.new("RGBA", (12, 12), (51, 102, 153, alpha)).save(f"set/{name}/a.png")
    model = rewarm.train("net.cfg", data="set", engine="torch", quiet=True).model
    np.testing.assert_allclose(model.preprocess("set/clear/a.png")["data"][0, :, 4, 4], [0.2, 0.4, 0.6, 0], atol=1e-6)
    batch = open_sources(model._data.recipe.stages[0].sources, Opening()).at(0)
    assert batch["data"][:, 3, 4, 4].tolist() == batch["truth"][:, 1].tolist()
    assert batch["data"][:, :3, 4, 4].min() > 0.05


def test_mocha_trains_on_folders_as_it_predicts():
    Path("net.jl").write_text(
        'using Mocha\nd = HDF5DataLayer(name="d", source="gone.txt", batch_size=1)\n'
        'f = InnerProductLayer(name="ip", output_dim=2, bottoms=[:data], tops=[:ip])\n'
        'l = SoftmaxLossLayer(name="loss", bottoms=[:ip, :label])\n'
    )
    for folder in ("train/a", "train/b", "test/a", "test/b"):
        Path("set", folder).mkdir(parents=True)
        Image.fromarray(PIXELS).save(f"set/{folder}/a.png")
    settings = {"max_iter": 1, "lr_policy": "LRPolicy.Fixed(1e-9)"}
    model = rewarm.train("net.jl", data="set", settings=settings, engine="torch", quiet=True).model
    batch = open_sources(model._data.recipe.stages[0].sources, Opening()).at(0)["data"]
    np.testing.assert_array_equal(batch[0], PIXELS.transpose(2, 0, 1))
    np.testing.assert_array_equal(model.preprocess("a.png")["data"], batch)
