import io
import json
import pickle
import re

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.tasks.annotation import Mark, annotated
from rewarm.tasks.predictor import Predictor
from tests.darknet.nets import cfg, square_image, write_net

PLAIN = ("--device", "cpu", "--engine", "torch")


def spot_detector(folder):
    """A 2 x 4 grid whose one 12 x 6 anchor finds class 1 in each cell that holds something red."""
    weights, biases = np.zeros((7, 3)), np.array([0, 0, 0, 0, -15, -9, 9])
    weights[4, 0] = 20
    head = ("convolutional filters=7 activation=linear", "yolo classes=2 anchors=12,6")
    (folder / "net.names").write_text("other\nspot\n")
    return write_net(folder, cfg("maxpool stride=8 padding=0", *head, width=32, height=16), [biases, weights])


def spotted(height, width, *spots):
    pixels = np.zeros((height, width, 3), np.uint8)
    for x, y in spots:
        pixels[y - 2 : y + 2, x - 2 : x + 2, 0] = 255
    return pixels


@pytest.fixture
def net(tmp_path):
    with rewarm.load(*spot_detector(tmp_path)).on("cpu", "torch") as opened:
        yield opened


def test_a_box_comes_in_the_image_s_own_pixels(net):
    [found] = net.detect(spotted(48, 64, (40, 12)))
    assert (found.label, found.index) == ("spot", 1) and found.score > 0.99
    assert found.box == pytest.approx((28, 3, 52, 21))


def test_letterboxing_is_undone(net):
    [found] = net.detect(spotted(32, 32, (8, 24)), resize="letterbox", clip=False)
    assert found.box == pytest.approx((-4, 18, 20, 30))
    assert net.detect(spotted(32, 32, (8, 24)), resize="letterbox")[0].box == pytest.approx((0, 18, 20, 30))


def test_threshold_and_nms(net):
    image = spotted(16, 32, (4, 4), (12, 4))
    assert [len(net.detect(image, nms=nms)) for nms in (0.45, 0.1, 0)] == [2, 1, 2]
    assert net.detect(image, threshold=0.9999) == []
    with pytest.raises(rewarm.RewarmError, match=r"give 0\.25"):
        net.detect(image, threshold=25)


def test_names_for_another_net_are_refused(tmp_path):
    with (
        rewarm.load(*spot_detector(tmp_path), labels=["a", "b", "c"]).on("cpu", "torch") as net,
        pytest.raises(rewarm.RewarmError, match="3 labels for the 2 classes"),
    ):
        net.detect(spotted(16, 32))


SSD = """
input: "data" input_shape { dim: 1 dim: 3 dim: 16 dim: 16 }
layer { name: "cell" type: "Pooling" bottom: "data" top: "cell" pooling_param { global_pooling: true } }
layer { name: "prior" type: "PriorBox" bottom: "cell" bottom: "data" top: "prior" prior_box_param { min_size: 8 } }
layer { name: "loc" type: "InnerProduct" bottom: "cell" top: "loc" inner_product_param { num_output: 4 } }
layer { name: "logits" type: "InnerProduct" bottom: "cell" top: "logits" inner_product_param { num_output: 2 } }
layer { name: "conf" type: "Softmax" bottom: "logits" top: "conf" }
layer { name: "out" type: "DetectionOutput" bottom: "loc" bottom: "conf" bottom: "prior" top: "out"
        detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.45 } } }
"""


@pytest.mark.parametrize("labels", [["background", "cat"], ["cat"]])
def test_an_ssd_s_rows_become_detections_with_or_without_a_name_for_the_background(tmp_path, labels):
    (tmp_path / "ssd.prototxt").write_text(SSD)
    with rewarm.load(tmp_path / "ssd.prototxt", labels=labels, allow_missing=True).on("cpu", "torch") as net:
        [found] = net.detect(spotted(40, 80))
        assert net.detect(spotted(40, 80), threshold=0.6) == []
    assert (found.label, found.score, found.box) == ("cat", 0.5, (20, 10, 60, 30))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spot_detector(tmp_path)
    (tmp_path / "in").mkdir()
    Image.fromarray(spotted(48, 64, (40, 12))).save("in/cell_0042.png")
    Image.fromarray(spotted(16, 32)).save("in/empty.png")
    return tmp_path


def test_a_folder_gives_every_kind_of_output(cli, folder):
    outputs = ("--json", "--out", "drawn", "--label-files", "labels", "--coco", "coco.json")
    status, out, err = cli("detect", "net.cfg", "in", "--weights", "net.weights", *outputs, *PLAIN)
    assert status == 0 and all(word in err for word in ("frames/s", "decode", "resize", "network", "boxes"))
    assert [[found["box"] for found in each["detections"]] for each in json.loads(out)] == [[[28, 3, 52, 21]], []]
    assert (folder / "labels/cell_0042.txt").read_text() == "1 0.625000 0.250000 0.375000 0.375000\n"
    assert (folder / "labels/empty.txt").read_text() == ""
    [result] = json.loads((folder / "coco.json").read_text())
    assert (result["image_id"], result["category_id"], result["bbox"]) == (42, 1, [28, 3, 24, 18])
    assert np.asarray(Image.open("drawn/cell_0042.png"))[21, 40].any()


def test_a_broken_image_is_reported_and_the_others_are_done(cli, folder):
    (folder / "in/broken.jpg").write_text("<html>")
    status, out, err = cli("detect", "net.cfg", "in", "--weights", "net.weights", "--json", *PLAIN)
    assert status == 1 and "broken.jpg is a saved web page" in err and len(json.loads(out)) == 2


@pytest.mark.parametrize("option", ["--out", "--label-files"])
def test_images_and_their_labels_are_never_overwritten(cli, folder, option):
    (folder / "in/empty.txt").write_text("0 .5 .5 .1 .1")
    before = {each: each.read_bytes() for each in (folder / "in").iterdir()}
    status, _, err = cli("detect", "net.cfg", "in", "--weights", "net.weights", option, "in", *PLAIN)
    assert status == 1 and "would be lost" in err
    assert {each: each.read_bytes() for each in (folder / "in").iterdir()} == before


def test_a_video_gives_the_boxes_of_its_frames(cli, tmp_path):
    av = pytest.importorskip("av")
    definition, weights = write_net(tmp_path)
    random = np.random.default_rng(0)
    frames = [np.asarray(square_image(random, (49, 41))[0]) for _ in range(8)]
    with av.open(tmp_path / "clip.mov", "w") as container:
        stream = container.add_stream("png", rate=10, width=49, height=41, pix_fmt="rgb24")
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    given = (tmp_path / "clip.mov", "--weights", weights, "--out", tmp_path / "drawn.mp4", "--json")
    status, out, _ = cli("detect", definition, *given, *PLAIN)
    with rewarm.load(definition, weights).on("cpu", "torch") as net:
        expected = [[[each.score, list(each.box)] for each in net.detect(pixels)] for pixels in frames]
    assert status == 0 and all(expected) and expected[0] != expected[1]
    assert [[[each["score"], each["box"]] for each in entry["detections"]] for entry in json.loads(out)] == expected
    with av.open(tmp_path / "drawn.mp4") as drawn:
        assert (len(list(drawn.decode(video=0))), drawn.streams.video[0].average_rate) == (8, 10)


def test_darknet_s_own_arguments_give_its_own_output(cli, folder):
    (folder / "net.data").write_text("classes = 2\nnames = net.names\nvalid = valid.txt\n")
    (folder / "valid.txt").write_text("in/cell_0042.png\n")
    files, plain = ("net.data", "net.cfg", "net.weights"), ("-nogpu", "-engine", "torch")
    flags = ("-ext_output", "-dont_show", "-thresh", ".5", "-out", "result.json")
    status, out, _ = cli("darknet", "detector", "test", *files, *flags, "in/cell_0042.png", *plain)
    assert status == 0 and "spot: 99%\t(left_x:   28   top_y:    3   width:   24   height:   18)" in out
    [entry] = json.loads((folder / "result.json").read_text())
    assert entry["objects"][0]["relative_coordinates"]["center_x"] == 0.625 and (folder / "predictions.jpg").exists()
    assert "spot: 99%\n" in cli("darknet", "detect", *files[1:], "in/cell_0042.png", *plain)[1]
    assert cli("darknet", "detector", "valid", *files, *plain)[0] == 0
    assert (folder / "results/comp4_det_test_spot.txt").read_text().split()[2:] == [
        f"{each:f}" for each in (29, 4, 53, 22)
    ]
    assert "Did you mean -thresh?" in cli("darknet", "detect", *files[1:], "-tresh", "1")[2]


def test_a_list_runs_as_one_batch_and_gives_each_image_s_own_result(net, monkeypatch):
    images = [spotted(48, 64, (40, 12)), spotted(16, 32), Image.fromarray(spotted(16, 32, (4, 4), (28, 12)))]
    alone, real, batches = [net.detect(each) for each in images], Predictor.predict, []
    monkeypatch.setattr(Predictor, "predict", lambda *given, **named: batches.append(None) or real(*given, **named))
    assert net.detect(images) == alone and list(map(len, alone)) == [1, 0, 2] and len(batches) == 1
    assert net.detect([]) == []


def test_classes_size_and_bgr(net):
    image = spotted(32, 64, (44, 12))
    assert [len(net.detect(image, classes=each)) for each in (["spot"], "other", [np.int64(1)], [])] == [1, 0, 1, 0]
    assert net.detect(image, size=(32, 64))[0].box == net.detect(image, size="64x32")[0].box == (38, 9, 50, 15)
    assert net.detect(image[..., ::-1], bgr=True) == net.detect(image) != net.detect(image[..., ::-1])
    with pytest.raises(rewarm.RewarmError, match="Did you mean 'spot'"):
        net.detect(image, classes=["spots"])


def test_tiles_find_what_shrinking_loses_and_find_it_once(net):
    image = np.zeros((32, 300, 3), np.uint8)
    image[7:10, 124:126, 0] = 255  # where two tiles overlap
    assert net.detect(image) == []
    [found] = net.detect(image, tile=32)
    assert found.box[0] < 125 < found.box[2] < found.box[0] + 13


def test_a_result_draws_and_exports_itself_without_keeping_its_image(net, tmp_path):
    image = spotted(48, 64, (40, 12))
    found = net.detect(image)
    assert (found.boxes.tolist(), found.classes.tolist()) == ([[28, 3, 52, 21]], [1])
    assert found.to_csv().splitlines()[1].endswith(",1,spot,0.99318,28.00,3.00,52.00,21.00")
    assert (
        json.loads(found.to_json())["detections"][0]["label"] == "spot" and pickle.loads(pickle.dumps(found)) == found
    )
    assert found.draw()[21, 40].any() and "<img" in found._repr_html_()
    del image
    with pytest.raises(rewarm.RewarmError, match=r"draw\(image\)"):
        found.draw()
    assert "<td>spot</td>" in found._repr_html_()


def test_a_stream_takes_a_generator_one_image_at_a_time(net, folder):
    taken = []
    stream = net.stream(taken.append(at) or spotted(16, 32, (4 + 8 * at, 4)) for at in range(3))
    assert next(stream).draw().shape == (16, 32, 3) and taken == [0]
    assert [each[0].box[0] for each in stream] == [6, 14]
    assert [(each.source, len(each)) for each in net.stream("in", out="drawn")] == [
        ("in/cell_0042.png", 1),
        ("in/empty.png", 0),
    ]
    assert (folder / "drawn/empty.png").exists()


def test_labels_of_other_scripts_are_drawn_or_warned_of():
    def drawn(label):
        return annotated(spotted(60, 120), [Mark((5, 30, 50, 50), 0, label)])

    assert not np.array_equal(drawn("кошка"), drawn("ведро"))
    with pytest.warns(rewarm.RewarmWarning, match="No font"):
        np.testing.assert_equal(drawn("\U0010fff0"), drawn("0"))


def test_darknet_s_map_recall_and_session(cli, folder, monkeypatch):
    (folder / "net.data").write_text("classes = 2\nnames = net.names\nvalid = in\n")
    (folder / "in/cell_0042.txt").write_text("1 0.625 0.25 0.375 0.375\n1 .2 .8 .1 .1\n0 .2 .8 .1 .1")
    (folder / "in/empty.txt").write_text("")

    def darknet(command, *flags):
        return cli("darknet", "detector", command, "net.data", "net.cfg", "net.weights", "-engine", "torch", *flags)

    _, out, err = darknet("map", "-show")
    assert "class_id = 1, name = spot, ap = 50.00%   \t (TP = 1, FP = 0)" in out and "-show has no effect" in err
    assert "conf_thresh = 0.25, TP = 1, FP = 0, FN = 2, average IoU = 100.00 %" in out and "= 0.250000" in out
    assert "ap = 54.55%   \t (TP = 0" in darknet("map", "-points", "11", "-thresh", "0.999")[1]
    assert "    1     1     3\tRPs/Img: 0.50\tIOU: 33.33%\tRecall:33.33%" in darknet("recall")[2]
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"gone.png\r\nin\\cell_0042.png\r\n")))
    status, out, err = darknet("test")
    assert (
        status == 1 and "gone.png" in err and re.search(r"Path: .*0042.png: Predicted in .* milli-seconds.\nspot", out)
    )
    assert darknet("demo", "in", "-prefix", "shots/a", "-json_file_output", "all.json")[0] == 0
    assert (folder / "shots/a_00000002.jpg").exists() and len(json.loads((folder / "all.json").read_text())) == 2
    assert darknet("demo", "in", "-benchmark")[1].count("AVG_FPS") == 100
    (folder / "net.names").write_text("other\ndont_show spot\n")
    assert "spot" not in darknet("test", "in/cell_0042.png")[1]
