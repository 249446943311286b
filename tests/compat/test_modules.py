"""caffe.proto, caffe.io, NetSpec, coord_map and draw; and Caffe's tools."""

import pickle
from pathlib import Path

import lmdb
import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image
from rewarm.caffe.coord_map import coord_map_from_to, crop
from rewarm.caffe.proto import caffe_pb2

from rewarm import RewarmError, caffe
from rewarm.caffe import io
from rewarm.caffe import layers as L
from rewarm.formats.caffe import read_blob
from tests.compat.nets import assert_close, branching, written

IMAGE = np.random.default_rng(0).random((9, 12, 3), np.float32)


def test_install_serves_every_way_to_import():
    caffe.install()
    scope = {}
    exec("import caffe.proto.caffe_pb2 as a, caffe.draw; from caffe._caffe import Net; from caffe import *", scope)
    assert (scope["a"], scope["Net"], scope["layers"]) == (caffe_pb2, caffe.Net, L)


def test_messages_read_and_write_caffes_files():
    net = caffe.Net(branching(), caffe.TEST)
    net.save("net.caffemodel")
    stored = caffe_pb2.NetParameter.FromString(Path("net.caffemodel").read_bytes())
    assert_close(io.blobproto_to_array(stored.layer[1].blobs[0]), net.params["conv"][0].data)
    stored.layer[1].blobs[1].data[:] = [1, 2, 3]
    Path("edited.caffemodel").write_bytes(pickle.loads(pickle.dumps(stored)).SerializeToString())
    net.copy_from("edited.caffemodel")
    assert net.params["conv"][1].data.tolist() == [1, 2, 3]

    old = text_format.Merge("layers { type: HDF5_DATA } layers { type: SOFTMAX_LOSS }", caffe_pb2.NetParameter())
    assert [each.type for each in old.layers] == [9, 21]
    assert (caffe_pb2.LRNParameter().beta, caffe.params.Pooling.AVE, caffe.params.Data.LMDB) == (0.75, 1, 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_datum_keeps_its_array(dtype):
    array = (IMAGE * 255).astype(dtype).transpose(2, 0, 1)
    datum = caffe_pb2.Datum.FromString(io.array_to_datum(array, np.int64(4)).SerializeToString())
    assert datum.label == 4
    np.testing.assert_array_equal(io.datum_to_array(datum), array)


@pytest.mark.parametrize("size", [(4, 5), (20, 7)])
def test_images_are_resized_as_by_scikit_image(size):
    assert_close(io.resize_image(IMAGE, size), pytest.importorskip("skimage.transform").resize(IMAGE, size))


def test_the_transformer_and_its_inverse():
    transformer = io.Transformer({"data": (1, 3, 9, 12)})
    transformer.set_transpose("data", (2, 0, 1))
    transformer.set_channel_swap("data", (2, 1, 0))
    transformer.set_raw_scale("data", 255)
    transformer.set_mean("data", np.array([1, 2, 3]))
    transformer.set_input_scale("data", 0.5)
    prepared = transformer.preprocess("data", IMAGE)
    assert_close(prepared[0], (IMAGE[..., 2] * 255 - 1) / 2)
    assert_close(transformer.deprocess("data", prepared[None]), IMAGE)


@pytest.fixture
def mean_colour():
    """A net whose scores are its input's mean colour."""
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [4, 3, 6, 6]})
    n.mean = L.Reduction(n.data, operation=caffe.params.Reduction.MEAN, axis=2)
    caffe.Net(written(n), caffe.TEST).save("net.caffemodel")
    return "net.prototxt", "net.caffemodel"


def test_the_classifier_averages_ten_crops(mean_colour):
    classifier = caffe.Classifier(*mean_colour, image_dims=(9, 12))
    crops = [IMAGE[y : y + 6, x : x + 6] for y, x in ((0, 0), (0, 6), (3, 0), (3, 6), (1, 3))]
    assert_close(classifier.predict([IMAGE])[0], np.mean(crops, (0, 1, 2)))
    assert_close(classifier.predict([IMAGE], oversample=False)[0], crops[4].mean((0, 1)))


def test_the_detector_pads_with_the_mean(mean_colour):
    Image.new("RGB", (40, 40), (255, 0, 0)).save("red.png")
    detector = caffe.Detector(*mean_colour, mean=np.full(3, 0.5), context_pad=1)
    inside, corner = detector.detect_windows([("red.png", np.array([[10, 10, 29, 29], [0, 0, 19, 19]]))])
    assert_close(inside["prediction"], [0.5, -0.5, -0.5])
    assert_close(corner["prediction"], inside["prediction"] * 25 / 36)


def test_unnamed_layers_are_numbered_however_deep():
    x = L.Input(shape={"dim": [1, np.int64(2), 4.0]})
    for _ in range(1500):
        x = L.ReLU(x, in_place=True)
    last = x.to_proto().layer[-1]
    assert (last.name, last.top, last.bottom) == ("ReLU1500", ["Input1"], ["Input1"])
    with pytest.raises(RewarmError, match="no field 'kernel'"):
        L.Pooling(x, kernel=2).to_proto()


def test_a_crop_aligns_pixels():
    n = caffe.NetSpec()
    n.data = L.Input(shape={"dim": [1, 1, 9, 9]})
    ones = {"num_output": 1, "kernel_size": 3, "weight_filler": {"value": 1}}
    n.down = L.Convolution(n.data, stride=2, pad=4, **ones)
    n.up = L.Deconvolution(n.down, convolution_param=ones | {"stride": 2})
    n.out = crop(n.up, n.data)
    assert coord_map_from_to(n.down, n.data) == (1, 2, -3)
    spot = np.zeros((1, 1, 9, 9))
    spot[..., 4, 4] = 1
    found = caffe.Net(written(n), caffe.TEST).forward(data=spot)["out"][0, 0]
    assert found.argmax() == spot.argmax()


def records(path):
    with lmdb.open(path, readonly=True, lock=False) as database, database.begin() as transaction:
        return {key: caffe_pb2.Datum.FromString(value) for key, value in transaction.cursor()}


def test_the_tools_lead_from_images_to_features(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 4, 5, 3), np.uint8)
    Path("images").mkdir()
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(f"images/{number}.png")
    Path("list.txt").write_text("0.png 7\n1.png 8\n2.png 9\n")
    planes = pixels[..., ::-1].transpose(0, 3, 1, 2)
    for name, flags in (("raw", ["--shuffle=false", "-nogray"]), ("packed", ["-encode_type", "png"])):
        assert cli("caffe", "convert_imageset", *flags, "images/", "list.txt", name)[0] == 0
        datum = records(name)[b"00000001_1.png"]
        assert (datum.label, datum.encoded) == (8, name == "packed")
        np.testing.assert_array_equal(io.datum_to_array(datum), planes[1])
    assert "never overwritten" in cli("caffe", "convert_imageset", "images/", "list.txt", "raw")[2]

    assert "mean_value channel [2]" in cli("caffe", "compute_image_mean", "packed", "mean.binaryproto")[2]
    assert_close(read_blob(Path("mean.binaryproto"))[0], planes.mean(0))

    n = caffe.NetSpec()
    n.data, n.label = L.Data(source="raw", backend="LMDB", batch_size=2, ntop=2)
    n.half = L.Power(n.data, scale=0.5)
    n.out = L.ReLU(n.half)
    caffe.Net(written(n), caffe.TEST).save("net.caffemodel")
    assert cli("caffe", "extract_features", "net.caffemodel", "net.prototxt", "half", "features", 2, "lmdb")[0] == 0
    assert_close(io.datum_to_array(records("features")[b"0000000002"]), planes[2] / 2)

    assert cli("caffe", "draw_net", "net.prototxt", "net.dot", "--rankdir", "TB")[0] == 0
    drawn = Path("net.dot").read_bytes()
    assert b'"blob half" -> layer2' in drawn
    assert caffe.draw.draw_net(n.to_proto(), "TB", "dot") == drawn
