import base64
import io
import itertools
import shutil
import struct
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import rewarm
from rewarm.api.reports import reported
from rewarm.report.curves import Chart, Line, svg_of, write_scores
from rewarm.report.history import read_history
from tests.darknet.nets import cfg, write_net

VERSION_1 = Path(__file__).with_name("events-version-1.jsonl")
DETECTOR = """
[net]
batch=2
width=32
height=32
channels=3
max_batches=2
learning_rate=0.00001
[convolutional]
filters=6
size=8
stride=8
activation=linear
[yolo]
mask=0
anchors=12,12
classes=1
num=1
"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text("utf-8"))
        self.text = "\n".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def images(self):
        images = [each for tag, each in self.tags if tag == "img"]
        return [(each["alt"], Image.open(io.BytesIO(base64.b64decode(each["src"].split(",")[1])))) for each in images]


def logged_run(folder):
    folder.mkdir(parents=True)
    shutil.copyfile(VERSION_1, folder / "events.jsonl")
    return folder


def write_images(folder, side):
    folder.mkdir()
    for number in range(4):
        pixels = np.random.default_rng(number).integers(256, size=(side, side, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text("0 0.5 0.5 0.4 0.4")
    return folder


def test_a_report_has_every_part_needs_nothing_and_keeps_names_as_text(tmp_path, cli):
    status, out, _ = cli("report", logged_run(tmp_path / "&lt;run"))
    page = Page(Path(out.strip()))
    assert status == 0 and Path(out.strip()) == tmp_path / "&lt;run/report.html"
    charts = [each["aria-label"] for _, each in page.tags if "aria-label" in each]
    assert charts == ["Loss", "Test accuracy", "Test <script>", "Learning rate", "Time per step (ms)", "Memory (MiB)"]
    for words in ("&lt;run", "<script>alert(1)</script>", "$\\second$", "resumed", "(a GPU)", "ran out of memory"):
        assert words in page.text
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    links = [value for _, each in page.tags for name, value in each.items() if name.endswith(("href", "src"))]
    assert all(link.startswith(("#", "data:")) for link in links)


def test_runs_of_one_name_are_overlaid_and_told_apart(tmp_path, cli):
    runs = [logged_run(tmp_path / name / "run") for name in ("_fast", "slow")]
    assert cli("report", *runs, "--out", tmp_path / "both.html")[0] == 0
    texts = Page(tmp_path / "both.html").texts
    assert texts.count(str(Path("_fast/run"))) == texts.count(str(Path("slow/run"))) >= 6


def test_refusals(tmp_path, cli):
    assert "holds no events.jsonl" in cli("report", tmp_path)[2]
    run = logged_run(tmp_path / "run")
    assert "ends in .html" in cli("report", run, "--out", run / "events.jsonl")[2]
    (run / "events.jsonl").write_text("something else")
    assert "not the log of a run" in cli("report", run)[2]


def test_a_resumed_run_logs_each_loss_once(write_solver, arrays, tmp_path):
    first = rewarm.train(write_solver(), data=arrays, steps=5, engine="torch", out=tmp_path / "run", quiet=True)
    second = rewarm.train(resume=tmp_path / "run", data=arrays, engine="torch", quiet=True)
    history = read_history(tmp_path / "run")
    assert list(history.loss.values) == first.losses + second.losses
    assert [(each.first, each.last, each.resumed) for each in history.sessions] == [(0, 5, False), (5, 12, True)]


def test_a_detector_is_shown_at_work_while_its_data_lasts(tmp_path, cli):
    (tmp_path / "net.cfg").write_text(DETECTOR)
    data, run = write_images(tmp_path / "data", 40), tmp_path / "run"
    eager = rewarm.load(tmp_path / "net.cfg", allow_missing=True)
    eager.weights["layer0/biases"][4:] = 3  # a new head finds nothing, and two steps would not change that
    rewarm.train(eager, data=data, seed=1, engine="torch", out=run, quiet=True)
    assert cli("report", run)[0] == 0
    images = Page(run / "report.html").images()
    assert sum(int(caption.removesuffix(" found")) for caption, _ in images if caption.endswith("found")) > 0
    assert sum(caption == "An augmented image" for caption, _ in images) == 8
    assert cli("report", run, "--picture", data / "0.png", "--no-samples")[0] == 0
    assert [image.size for _, image in Page(run / "report.html").images()] == [(40, 40)]
    shutil.rmtree(data)
    status, _, error = cli("report", run)
    assert status == 0 and "no samples" in error and "None could be made" in Page(run / "report.html").text


def test_a_detector_s_mistakes_are_those_of_its_test(tmp_path, cli):
    (tmp_path / "net.cfg").write_text(DETECTOR)
    eager, data = rewarm.load(tmp_path / "net.cfg", allow_missing=True), write_images(tmp_path / "data", 40)
    eager.weights["layer0/biases"][4:] = 3
    run = rewarm.train(eager, data=data, epochs=1, seed=1, engine="torch", out=tmp_path / "run", quiet=True)
    found = reported(read_history(tmp_path / "run")).mistakes
    right, wrong, missed = (run.metrics[f"{kind}/0"] for kind in ("TP", "FP", "FN"))
    assert (
        found.confusion.counts == [[right, missed], [wrong, 0]]
        and wrong
        and found.table[1][-3:] == [right, wrong, missed]
    )
    assert cli("report", tmp_path / "run")[0] == 0
    assert f"prediction: {wrong} false, {missed} missed" in Page(tmp_path / "run/report.html").text
    assert "<svg" in run._repr_html_() and "<td>layer0</td>" in run.model._repr_html_()


def test_a_classifier_gets_its_matrix_and_its_worst_images(tmp_path):
    for name, colours in {"green": ["lime", "red"], "red": ["red", "red"]}.items():
        for split, (at, colour) in itertools.product(("train", "val"), enumerate(colours)):
            (tmp_path / split / name).mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (32, 32), colour).save(tmp_path / split / name / f"{at}.png")
    text = cfg("convolutional filters=2 activation=linear", "avgpool", "softmax", max_batches=1, batch=3)
    files = write_net(tmp_path, text, [[0, 0], [[0, 9, 0], [9, 0, 0]]])
    rewarm.train(files[0], weights=files[1], data=tmp_path, engine="torch", out=tmp_path / "run", quiet=True)
    found = reported(read_history(tmp_path / "run")).mistakes
    assert (found.confusion.names, found.confusion.counts) == (["green", "red"], [[1, 1], [0, 2]])
    assert found.worst[0].images["green, taken for red"][0, 0].tolist() == [255, 0, 0] and len(found.worst) == 1


def test_an_upscaler_is_shown_before_and_after(tmp_path, cli):
    data, run = write_images(tmp_path / "data", 96), tmp_path / "run"
    settings = {"method": "scale", "crop_size": 40, "batch_size": 2, "patches": 2, "validation_crops": 2}
    rewarm.train("waifu2x:upconv_7", data=data, steps=1, engine="torch", out=run, quiet=True, settings=settings)
    assert cli("report", run)[0] == 0
    images = Page(run / "report.html").images()[:3]
    assert [(caption, image.size) for caption, image in images] == [
        (caption, (12, 12)) for caption in ("before", "after", "original")
    ]


def scalars(folder):
    from tensorboardX.proto.event_pb2 import Event

    [path] = (folder / "tensorboard").iterdir()
    content, found = path.read_bytes(), []
    while content:
        [length] = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        found += [(each.tag, event.step, each.simple_value) for each in event.summary.value]
    return found


def test_tensorboard_gets_the_same_curves_live_and_afterwards(write_solver, arrays, tmp_path, cli):
    pytest.importorskip("tensorboardX")
    folder = tmp_path / "run"
    run = rewarm.train(write_solver(), data=arrays, steps=2, engine="torch", out=folder, tensorboard=True, quiet=True)
    live = scalars(folder)
    _, step, loss = [each for each in live if each[0] == "train/loss"][-1]
    assert step == 2 and min(run.losses) <= loss <= max(run.losses)
    assert cli("report", folder, "--tensorboard")[0] == 0
    assert scalars(folder) == live


def test_tensorboard_without_its_library_is_refused_before_step_1(write_solver, arrays, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(rewarm.RewarmError, match=r"rewarm\[tensorboard\]"):
        rewarm.train(write_solver(), data=arrays, engine="torch", out=tmp_path / "run", tensorboard=True)
    assert not list((tmp_path / "run").glob("*.safetensors"))


def test_scores_are_drawn_as_valid_svg_whatever_their_names_and_values(tmp_path):
    rows = [(step, {"a <b> $x^$ \x00 猫": 1 / step, "loss": [np.nan, 1e308, 1.0][step % 3]}) for step in range(1, 900)]
    write_scores(tmp_path / "scores.svg", rows)
    assert {"a <b> $x^$ \\x00 猫", "loss"} <= set(ElementTree.parse(tmp_path / "scores.svg").getroot().itertext())


def test_a_logarithmic_axis_has_plain_numbers():
    drawing = svg_of([Chart("Loss", [Line("run", [1, 2], [11, 1200])], wide_ranges=True)])
    assert {"100", "1000"} <= set(ElementTree.fromstring(drawing).itertext()) and "mathdefault" not in drawing
