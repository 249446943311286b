"""The stand-in for darknet.py against rewarm's own detection, and `rewarm run`."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm import RewarmError, darknet
from tests.compat.nets import assert_close, branching
from tests.darknet.nets import write_net

FILES = ("net.cfg", "net.data", "net.weights")
PIXELS = np.random.default_rng(0).integers(0, 256, (40, 56, 3), np.uint8)


@pytest.fixture(autouse=True)
def project(tmp_path):
    write_net(tmp_path)
    Path("net.data").write_text("classes = 2\nnames = net.names\n")
    Path("net.names").write_text("red\nblue\n")
    Image.fromarray(PIXELS).save("image.png")


def assert_found(found, resize, nms=0.45):
    with rewarm.load(*FILES[::2]).on("cpu", "torch") as net:
        wanted = net.detect(PIXELS, 0.3, nms, resize, clip=False)
    found = sorted(found, key=lambda each: -each[1])
    assert len(wanted) > 3
    assert [os.fsdecode(each[0]) for each in found] == [each.label for each in wanted]
    boxes = [(score, x - w / 2, y - h / 2, x + w / 2, y + h / 2) for _, score, (x, y, w, h) in found]
    np.testing.assert_allclose(boxes, [(each.score, *each.box) for each in wanted], atol=1e-3)


def test_alexeyabs_calls():
    net, names, colours = darknet.load_network(*FILES)
    image = darknet.make_image(56, 40, 3)
    darknet.copy_image_from_bytes(image, PIXELS.tobytes())
    numbers = darknet.detect_image(net, darknet.load_meta(b"net.data"), image, 0.3)
    assert_found(numbers, "stretch")
    texts = darknet.detect_image(net, names, image, thresh=0.3)
    assert texts[-1] == (numbers[0][0].decode(), str(round(numbers[0][1] * 100, 2)), numbers[0][2])
    assert (darknet.network_width(net), list(colours)) == (32, ["red", "blue"])
    with pytest.raises(RewarmError, match="Resize it first"):
        darknet.copy_image_from_bytes(image, b"short")


def test_pjreddies_calls():
    net, meta = darknet.load_net(b"net.cfg", b"net.weights", 0), darknet.load_meta(b"net.data")
    assert_found(darknet.detect(net, meta, b"image.png", 0.3, nms=0), "letterbox", nms=0)


def test_a_batch_is_its_images_and_objectness_suppresses_across_classes():
    net, names, _ = darknet.load_network(*FILES, batch_size=2)
    images = np.random.default_rng(1).random((2, 3, 32, 32), np.float32)
    batch = darknet.IMAGE(56, 40, 3, images.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    found = darknet.network_predict_batch(net, batch, 2, 32, 32, 0.3, 0.5, None, 0, 0)[1]
    alone = darknet.array_to_image(images[1].transpose(1, 2, 0) * 255)[0]
    wanted = darknet.detect_image(net, darknet.load_meta("net.data"), alone, 0.3, nms=0)
    assert_close(
        sorted(each[1] for each in darknet.remove_negatives(found.dets, names, found.num)),
        [each[1] for each in wanted[::-1]],
    )

    def overlap(one, other):
        sides = [min(a + w / 2, b + v / 2) - max(a - w / 2, b - v / 2) for a, w, b, v in zip(*one, *other, strict=True)]
        common = np.prod(np.maximum(sides, 0))
        return common / (np.prod(one[1]) + np.prod(other[1]) - common)

    kept = []
    for each in sorted(found.dets[: found.num], key=lambda each: -each.objectness):
        box = ((each.bbox.x, each.bbox.y), (each.bbox.w, each.bbox.h))
        kept += [box] * all(overlap(box, other) <= 0.2 for other in kept)
    darknet.do_nms_obj(found.dets, found.num, 2, 0.2)
    left = [each.bbox.x for each in found.dets[: found.num] if each.objectness or any(each.prob[:2])]
    assert left == [centre[0] for centre, _ in kept]
    assert 1 < len(left) < found.num


def test_a_script_may_bring_its_own_ctypes_wrapper():
    class Detection(ctypes.Structure):
        _fields_ = [("bbox", darknet.BOX), ("classes", ctypes.c_int), *darknet.DETECTION._fields_[3:]]

    darknet.install()
    lib = ctypes.CDLL("/somewhere/libdarknet.so", ctypes.RTLD_GLOBAL)
    lib.get_network_boxes.restype, lib.load_image_color.restype = ctypes.POINTER(Detection), darknet.IMAGE
    lib.never_heard_of.argtypes = ()
    net, count = lib.load_network(b"net.cfg", b"net.weights", 0), ctypes.c_int()
    lib.network_predict_image(net, lib.load_image_color(b"image.png", 0, 0))
    found = lib.get_network_boxes(net, 56, 40, ctypes.c_float(0.3), 0.5, None, 0, ctypes.byref(count), 0)
    lib.do_nms_sort(found, count.value, 2, 0.45)
    rows = [
        (name, each.prob[at], each.bbox) for each in found[: count.value] for at, name in enumerate(("red", "blue"))
    ]
    assert_found([(name, score, (box.x, box.y, box.w, box.h)) for name, score, box in rows if score], "stretch")
    with pytest.raises(OSError, match="libother"):
        ctypes.CDLL("/somewhere/libother.so")


SCRIPT = """
import subprocess, sys
import numpy as np
import caffe, darknet
caffe.set_mode_gpu()
net = caffe.Net("net.prototxt", caffe.TEST)
print(__name__, sys.argv[1:], net.forward(data=np.ones((2, 2, 5, 5), np.float))["score"].shape, flush=True)
subprocess.run([sys.executable, "-c", "import caffe; caffe.set_mode_gpu(); print(caffe.TEST)"])
unclosed = open("unclosed.txt", "w")
unclosed.write("kept")
def fail():
    return 1 / 0
fail()
"""


def test_rewarm_run_is_python_with_the_stand_ins():
    branching()
    Path("script.py").write_text(SCRIPT)
    Path("darknet.py").write_text("raise OSError('libdarknet.so: cannot open shared object file')")
    command = [sys.executable, "-m", "rewarm", "run", "--device", "cpu", "script.py", "--debug", "-h", "--", "--device"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "__main__ ['--debug', '-h', '--', '--device'] (2, 4)\n1\n", done.stderr
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert "run.py" not in done.stderr
    assert Path("unclosed.txt").read_text() == "kept"
