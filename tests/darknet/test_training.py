import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from tests.darknet.nets import cfg, two_heads, two_heads_arrays, write_net, write_squares

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}
FLAGS = ("-nogpu", "-engine", "torch")


@pytest.fixture
def squares(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_squares(tmp_path / "squares")


def one_batch(count):
    truth = np.zeros((count, 2, 5), np.float32)
    truth[:, 0] = (0.4, 0.6, 0.5, 0.5, 1)
    return {"data": np.random.default_rng(0).random((count, 3, 32, 32), np.float32), "truth": truth}


def test_a_detector_learns_and_scores_through_darknet_s_commands(cli, squares, tmp_path):
    write_net(
        tmp_path, two_heads(batch=4, learning_rate=0.01, burn_in=10, max_batches=200), two_heads_arrays(80).values()
    )
    status, _, err = cli("darknet", "detector", "train", squares, "net.cfg", "net.weights", "-map", "-seed", 1, *FLAGS)
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")
    assert status == 0 and "Made anew: layer3, layer7" in " ".join(err.split())
    backup = squares.parent / "backup"
    assert {each.stem for each in backup.glob("*.weights")} == {"net_last", "net_best", "net_final"}
    scores = rewarm.evaluate("net.cfg", backup / "net_final.weights", data=squares, **TORCH)
    assert scores["mAP@0.5"] > 0.7 and scores["mAP@0.5"] == pytest.approx(
        (scores["AP@0.5/red"] + scores["AP@0.5/blue"]) / 2
    )
    _, out, _ = cli(
        "darknet", "detector", "map", squares, "net.cfg", backup / "net_final.weights", "-points", 101, *FLAGS
    )
    assert f"(mAP@0.50) = {scores['mAP@0.5']:f}" in out
    strict = rewarm.evaluate("net.cfg", backup / "net_final.weights", data=squares, settings={"map_iou": 0.9}, **TORCH)
    assert strict["mAP@0.9"] < strict["mAP@0.5:0.95"] == scores["mAP@0.5:0.95"]
    status, _, err = cli("darknet", "detector", "train", squares, "net.cfg", backup / "net_final.weights", *FLAGS)
    assert status == 1 and "nothing is left to do" in err and "-clear" in err


def test_a_classifier_learns_through_darknet_s_commands(cli, squares, tmp_path):
    layers = (
        "convolutional filters=6 activation=leaky",
        "maxpool stride=16",
        "connected output=2 activation=linear",
        "softmax",
    )
    (tmp_path / "net.cfg").write_text(
        cfg(*layers, width=16, height=16, max_crop=18, batch=4, learning_rate=0.1, max_batches=40)
    )
    assert cli("darknet", "classifier", "train", squares, "net.cfg", "-seed", 1, *FLAGS)[0] == 0
    files = (squares, "net.cfg", squares.parent / "backup/net_final.weights")
    assert "top 1: 1.000000" in cli("darknet", "classifier", "valid", *files, *FLAGS)[1]
    image = next(squares.parent.glob("obj/valid_blue*.png"))
    assert cli("darknet", "classifier", "predict", *files, image, *FLAGS)[1].split("\n")[1].startswith("blue: ")


def test_resuming_from_the_last_weights_is_exact_beside_their_snapshot(cli, squares, tmp_path):
    def train(steps, *weights):
        (tmp_path / "net.cfg").write_text(
            two_heads(head="random=1", batch=4, subdivisions=2, mosaic=1, hue=0.1, max_batches=steps)
        )
        assert cli("darknet", "detector", "train", squares, "net.cfg", *weights, "-seed", 5, *FLAGS)[0] == 0

    train(12)
    train(5)
    unbroken, broken = squares.parent / "backup", squares.parent / "backup-2"
    train(12, broken / "net_last.weights")
    assert (broken / "net_final.weights").read_bytes() == (unbroken / "net_final.weights").read_bytes()


@pytest.mark.parametrize("start", ["darknet's", "darknet's, by a link", "an earlier step"])
def test_the_resume_line_goes_on_in_its_own_backup_and_keeps_what_it_replaces(cli, squares, tmp_path, start):
    def train(steps, *weights):
        (tmp_path / "net.cfg").write_text(two_heads(batch=2, max_batches=steps))
        assert cli("darknet", "detector", "train", squares, "net.cfg", *weights, *FLAGS)[0] == 0

    backup = squares.parent / "backup"
    train(1)
    first = (backup / "net_last.weights").read_bytes()
    if start == "an earlier step":
        train(4, backup / "net_last.weights")
    else:
        shutil.rmtree(backup)
        (tmp_path / "drive").mkdir()
        backup.symlink_to(tmp_path / "drive") if "link" in start else backup.mkdir()
    (backup / "net_last.weights").write_bytes(first)
    before = {each.read_bytes() for each in backup.glob("*.[ws]*") if each.name != "last.safetensors"}
    train(3, backup / "net_last.weights")
    assert int.from_bytes((backup / "net_last.weights").read_bytes()[12:20], "little") == 6
    assert rewarm.load(backup).describe().step == 3
    assert before <= {each.read_bytes() for each in backup.iterdir()}
    assert not list(squares.parent.glob("backup?*"))


@pytest.mark.parametrize(
    "written", [r"drive/My\ Drive/b", '"drive/My Drive/b"', r"drive\My Drive\b", "~/drive/My Drive/b"]
)
def test_backup_is_found_as_people_write_it(squares, tmp_path, monkeypatch, written):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    squares.write_text(re.sub("backup = .*", lambda _: f"backup = {written}", squares.read_text()))
    (tmp_path / "net.cfg").write_text(two_heads(batch=2))
    assert prepare_training(tmp_path / "net.cfg", data=squares)[1].folder == Path("drive/My Drive/b").absolute()


def test_a_run_that_had_no_test_is_scored_on_other_data(squares, tmp_path):
    (tmp_path / "net.cfg").write_text(two_heads(batch=2))
    run = rewarm.train(tmp_path / "net.cfg", data=one_batch(2), steps=1, out=tmp_path / "run", **TORCH)
    expected = rewarm.evaluate(tmp_path / "net.cfg", run.snapshot, data=squares, **TORCH)
    assert not run.metrics and "mAP@0.5" in expected
    for source in (tmp_path / "run", run.model):
        assert rewarm.evaluate(source, data=squares, **TORCH) == expected


def test_a_step_is_the_same_in_one_pass_or_two(tmp_path):
    head = ("convolutional filters=7 stride=8 activation=linear", "yolo classes=2 anchors=16,16")
    runs = []
    for parts in (1, 2):
        (tmp_path / "net.cfg").write_text(cfg(*head, batch=4, subdivisions=parts, max_batches=3))
        runs.append(rewarm.train(tmp_path / "net.cfg", data=one_batch(4), seed=0, out=tmp_path / str(parts), **TORCH))
    np.testing.assert_allclose(runs[0].losses, runs[1].losses, rtol=1e-5)
    np.testing.assert_allclose(*(each.model.weights["layer0/weights"] for each in runs), atol=1e-6)


@pytest.mark.parametrize(("stop", "steps", "moves"), [(1, 3, False), (2, 2, False), (2, 3, True)])
def test_stopbackward_holds_the_layers_up_to_it(tmp_path, stop, steps, moves):
    text = two_heads(batch=2, decay=0).replace(
        "[convolutional]\nfilters=14", f"stopbackward={stop}\n[convolutional]\nfilters=14", 1
    )
    definition, weights = write_net(tmp_path, text)
    trained = rewarm.train(definition, weights=weights, data=one_batch(2), steps=steps, out=tmp_path / "run", **TORCH)
    before = two_heads_arrays()
    moved = [
        not np.array_equal(trained.model.weights[key], before[key]) for key in ("layer0/weights", "layer6/weights")
    ]
    assert moved == [moves, True]


def test_a_new_head_starts_by_seeing_next_to_nothing(tmp_path):
    definition, weights = write_net(tmp_path, arrays=two_heads_arrays(80).values())
    run = rewarm.train(definition, weights=weights, data=one_batch(1), steps=0, out=tmp_path / "run", **TORCH)
    with run.model.on("cpu", "torch") as net:
        assert all(each[:, 4::7].max() < 0.02 for each in net.predict(one_batch(1)["data"]).values())


def test_bad_labels_stop_a_run_before_its_first_step(squares, tmp_path):
    next(squares.parent.glob("obj/valid*.txt")).write_text("7 .5 .5 .1 .1\n")
    definition, _ = write_net(tmp_path, two_heads(max_batches=5))
    with pytest.raises(rewarm.RewarmError, match=r"valid.*txt:1: the class is 7"):
        rewarm.train(definition, data=squares, out="run", **TORCH)
    assert not list(tmp_path.glob("run/*.safetensors"))


def test_a_converted_model_scores_as_its_source_does(squares, tmp_path):
    definition, weights = write_net(tmp_path)
    rewarm.load(definition, weights, labels=["red", "blue"]).save("net.safetensors")
    expected = rewarm.evaluate(definition, weights, data=squares, **TORCH)
    assert expected["mAP@0.5"] > 0 and rewarm.evaluate("net.safetensors", data=squares, **TORCH) == expected


def test_partial_and_calc_anchors(cli, squares, tmp_path):
    _, weights = write_net(tmp_path, seen=999)
    assert cli("darknet", "partial", "net.cfg", "net.weights", "net.conv.3", 3)[0] == 0
    size = 4 * sum(each.size for key, each in two_heads_arrays().items() if key < "layer3")
    whole = weights.read_bytes()
    assert (tmp_path / "net.conv.3").read_bytes() == whole[:12] + bytes(8) + whole[20 : 20 + size]
    status, _, _ = cli(
        "darknet", "detector", "calc_anchors", squares, "-num_of_clusters", 2, "-width", 48, "-height", 40
    )
    small, _, large, _ = sides = [int(each) for each in (tmp_path / "anchors.txt").read_text().split(",")]
    assert status == 0 and 14 <= small < large <= 21 and sides[::2] == sides[1::2]
