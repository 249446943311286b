import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rewarm
from rewarm.errors import FormatError, ModelError, RewarmWarning
from rewarm.formats.caffe.stored import read_weights
from rewarm.model.tasks.base import Classification
from tests.caffe.nets import BODY, blob, caffemodel, fields, inputs, layer, make_project, normal, predict, run, saved

X, WEIGHTS, BIAS = normal(2, 4), normal(3, 4, seed=1), normal(3, seed=2)
DENSE = layer("InnerProduct", settings="inner_product_param { num_output: 3 }")
NET = inputs(data=(2, 4)) + DENSE


def shape_of(array):
    return 7, fields(*((1, size) for size in array.shape))


ENCODINGS = {
    "doubles": lambda array: fields(shape_of(array), (8, array.astype("<f8").tobytes())),
    "four old axes": lambda array: fields(*enumerate((1, 1, 1, *array.shape)[-4:], 1), (5, array.tobytes())),
    "vectors with four axes": lambda array: blob(array.reshape(1, -1, 1, 1) if array.ndim == 1 else array),
    "raw halves": lambda array: fields(shape_of(array), (10, 2), (12, array.astype("<f2").tobytes())),
    "raw floats": lambda array: fields(shape_of(array), (10, 1), (12, array.tobytes())),
    "unpacked": lambda array: fields(shape_of(array)) + b"".join(b"\x2d" + each.tobytes() for each in array.ravel()),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_blobs_in_every_encoding(encoding):
    weights = caffemodel(out=[ENCODINGS[encoding](array) for array in (WEIGHTS, BIAS)])
    assert_allclose(
        run(DENSE, weights, data=X)["out"], X @ WEIGHTS.T + BIAS, atol=4e-3 if "halves" in encoding else 1e-6
    )


def test_halves_as_opencv_shrinks_them():
    cv2 = pytest.importorskip("cv2")
    rewarm.load(saved("net.prototxt", NET), caffemodel(out=[WEIGHTS, BIAS])).save("whole.caffemodel")
    cv2.dnn.shrinkCaffeModel("whole.caffemodel", "half.caffemodel")
    assert_array_equal(rewarm.load("net.prototxt", "half.caffemodel").weights["out/weights"], WEIGHTS.astype("f2"))


@pytest.mark.parametrize("order", ["mean variance count scale bias", "scale bias mean variance count"])
def test_nvcaffe_batch_norm_is_read_and_written_in_its_own_order(order):
    held = {"mean": normal(4), "variance": np.arange(1, 5), "scale": normal(4, seed=1), "bias": normal(4, seed=2)}
    count = 7 if order.endswith("count") else 1  # any other count in third place marks the sums of Intel's fork
    weights = caffemodel(out=[np.reshape(held.get(role, count), (1, -1, 1, 1)) for role in order.split()])
    expected = (X - held["mean"]) / np.sqrt(held["variance"] + 1e-5) * held["scale"] + held["bias"]
    assert_allclose(run(layer("BatchNorm"), weights, data=X)["out"], expected, atol=1e-5)
    rewarm.load("net.prototxt", weights).save("copy.caffemodel")
    for role, array in zip(order.split(), read_weights(Path("copy.caffemodel"))["out"], strict=True):
        assert_allclose(array, held.get(role, 1))


@pytest.mark.parametrize("name", ["copy.caffemodel", "copy.caffemodel.h5"])
def test_shared_and_oddly_named_weights_survive_saving(name):
    tied = 'param { name: "tied" } inner_product_param { num_output: 4 weight_filler { type: "gaussian" } }'
    text = inputs(data=(2, 4)) + layer("InnerProduct", "data", "a", tied, "block/one")
    text += layer("InnerProduct", "a", "b", tied, "twin") + layer(
        "PReLU", "b", "out", "prelu_param { channel_shared: true }", "twin"
    )
    model = rewarm.load(saved("net.prototxt", text), allow_missing=True)
    assert list(model.weights) == ["block/one/weights", "block/one/bias", "twin/bias", "twin#2/slopes"]
    model.save(name)
    again = rewarm.load("net.prototxt", name)
    assert {key: each.tolist() for key, each in again.weights.items()} == {
        key: each.tolist() for key, each in model.weights.items()
    }


def test_a_caffemodel_describes_itself_even_after_a_native_snapshot():
    text = inputs(data=(2, 1, 8, 8)) + layer("Interp", "data", "data", "interp_param { zoom_factor: 2 }") + BODY
    model, x = rewarm.load(saved("net.prototxt", text), allow_missing=True), normal(2, 1, 8, 8)
    model.save("model.safetensors")
    rewarm.load("model.safetensors").save("alone.caffemodel")
    assert_array_equal(predict(rewarm.load("alone.caffemodel"), data=x)["fc"], predict(model, data=x)["fc"])


def test_a_forks_field_numbers_do_not_matter():
    # 143 is `input_param` in BVLC Caffe, and `interp_param` in DeepLab's.
    zoom = fields((1, "zoom"), (2, "Interp"), (3, "data"), (4, "out"), (143, fields((3, 2))))
    path = saved("fork.caffemodel", fields((3, "data"), *((4, size) for size in (1, 1, 2, 2)), (100, zoom)))
    assert predict(rewarm.load(path), data=normal(1, 1, 2, 2))["out"].shape == (1, 1, 3, 3)


def test_a_training_net_predicts_with_its_data_layers_as_inputs():
    make_project()
    model = rewarm.load("train_val.prototxt", allow_missing=True)
    assert predict(model, data=normal(1, 1, 8, 8)).keys() == {"fc"}
    assert model._data.task == Classification("fc", normalised=False)
    model.save("deploy.prototxt")
    model.save("net.caffemodel")
    shutil.rmtree("test_lmdb")
    for alone in (rewarm.load("deploy.prototxt", "net.caffemodel"), rewarm.load("net.caffemodel")):
        assert alone._data.graph.inputs == {"data": (6, 1, 8, 8)}
        assert alone._data.picture.scale == 1 / 128
    with pytest.raises(rewarm.RewarmError, match="input_shape"):
        rewarm.load("train_val.prototxt", "net.caffemodel")
    assert rewarm.load("train_val.prototxt", "net.caffemodel", settings={"input_shape": "1,8,8"}).weights


def test_without_data_the_weights_tell_the_size_of_the_input():
    text = layer("Data", "", "data label", 'data_param { source: "gone" batch_size: 2 }') + DENSE
    with pytest.warns(RewarmWarning, match=r"\(3, 32, 32\) is the first usual size"):
        rewarm.load(saved("net.prototxt", text), caffemodel(out=[np.zeros((3, 3072)), BIAS]))


def test_a_renamed_layer_is_an_error_with_the_near_match():
    with pytest.raises(ModelError, match=r"'out_new'.*renamed to 'out'"):
        run(DENSE, caffemodel(out_new=[WEIGHTS, BIAS]), data=X)


@pytest.mark.parametrize("blobs", [[WEIGHTS.T, BIAS], [WEIGHTS], [WEIGHTS, BIAS, BIAS]], ids=["shape", "few", "many"])
def test_weights_that_do_not_fit_are_refused(blobs):
    with pytest.raises(ModelError, match=r"'out' holds .*the net needs \(3, 4\), \(3,\)"):
        rewarm.load(saved("net.prototxt", NET), caffemodel(out=blobs))


def test_files_are_taken_for_what_they_hold():
    net, weights = saved("net.prototxt", NET), caffemodel(out=[WEIGHTS, BIAS])
    assert_array_equal(rewarm.load(net, saved("packed", gzip.compress(weights.read_bytes()))).weights["out/bias"], BIAS)
    with pytest.warns(RewarmWarning, match="in that order"):
        assert_array_equal(rewarm.load(weights, net).weights["out/bias"], BIAS)
    mistakes = {
        "cut short": weights.read_bytes()[:-5],
        "a saved web page": "<!DOCTYPE html><html></html>",
        "Git LFS pointer": "version https://git-lfs.github.com/spec/v1\n",
        "mean file": blob(WEIGHTS),
    }
    for cause, content in mistakes.items():
        with pytest.raises(FormatError, match=cause):
            rewarm.load(net, saved("wrong.caffemodel", content))


def test_weights_within_the_definition():
    blobs = "blobs { shape { dim: [1, 2] } data: [2, 3] } inner_product_param { num_output: 1 bias_term: false }"
    assert run(layer("InnerProduct", settings=blobs), data=[[1, 10]])["out"].tolist() == [[32]]


def test_a_snapshot_as_caffe_writes_it_predicts_alone():
    def snapshot_layer(name, kind, bottoms, tops, *rest):
        return 100, fields(
            (1, name), (2, kind), *((3, each) for each in bottoms), *((4, each) for each in tops), (10, 0), *rest
        )

    copies = ["out_fc_0_split_0", "out_fc_0_split_1"]
    layers = [
        snapshot_layer(
            "data", "MemoryData", [], ["data", "label"], (8, fields((1, 0))), (119, fields(*enumerate((2, 4, 1, 1), 1)))
        ),
        snapshot_layer("drop", "Dropout", ["data"], ["data"]),
        snapshot_layer(
            "fc", "InnerProduct", ["data"], ["out"], (7, blob(WEIGHTS)), (7, blob(BIAS)), (117, fields((1, 3)))
        ),
        snapshot_layer("out_fc_0_split", "Split", ["out"], copies),
        snapshot_layer("loss", "SoftmaxWithLoss", [copies[0], "label"], ["loss"]),
        snapshot_layer("accuracy", "Accuracy", [copies[1], "label"], ["accuracy"]),
    ]
    found = predict(rewarm.load(saved("snapshot.caffemodel", fields((1, "net"), *layers))), data=X[..., None, None])
    assert found.keys() == {"out"}
    assert_allclose(found["out"], X @ WEIGHTS.T + BIAS, atol=1e-6)
