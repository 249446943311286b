import numpy as np
import pytest

import rewarm
from rewarm.api.preparation import prepare_training
from rewarm.formats.request import Overrides
from tests.darknet.nets import cfg, two_heads, two_heads_arrays, write_net, write_squares

PLAIN = {"device": "cpu", "engine": "torch", "quiet": True, "seed": 1}
PUBLISHED = {"batch": 64, "subdivisions": 16, "burn_in": 1000, "max_batches": 500000, "policy": "steps"}


@pytest.fixture
def data(tmp_path):
    return write_squares(tmp_path / "set", train=8, valid=2)


@pytest.fixture
def published(tmp_path):
    text = two_heads(7, "random=1", steps="400000,450000", scales=".1,.1", **PUBLISHED)
    return write_net(tmp_path, f"# as published\n{text}", two_heads_arrays(7).values(), seen=10**7)


def test_an_unedited_cfg_leaves_files_that_load_by_themselves(published, data, tmp_path):
    out = tmp_path / "run"
    out.mkdir()
    (out / "net.cfg").write_text("the user's own")
    run = rewarm.train(published[0], weights=published[1], data=data, epochs=2, batch=4, size=64, out=out, **PLAIN)
    assert len(run.losses) == 4 and {"precision", "recall", "f1", "best_threshold"} < set(run.metrics)
    assert (out / "net.cfg").read_text() == "the user's own"
    saved = rewarm.load(out / "net-2.cfg", out / "net-2_last.weights")
    assert saved.labels == run.model.labels == ("red", "blue")
    assert saved.describe().inputs == {"data": (1, 3, 64, 64)}
    np.testing.assert_equal(dict(saved.weights), dict(run.model.weights))
    assert (out / "net-2.cfg").read_text().startswith("# as published\n")
    assert "heads are resized" in (out / "events.jsonl").read_text()
    rewarm.train(resume=out, steps=1, **PLAIN | {"seed": None})
    assert {each.name for each in out.glob("*.cfg")} == {"net.cfg", "net-2.cfg"}


def test_a_loaded_model_takes_the_classes_of_the_data(published, data):
    model, _ = prepare_training(rewarm.load(*published, labels=["blue", "red", *"cdefg"]), data=data)
    assert model.labels == ("red", "blue") and model.recipe.stages[0].steps == 600


def test_a_cfg_that_fits_is_left_alone_and_keeps_its_shape_when_overridden(tmp_path, data):
    text = two_heads(batch=4, learning_rate=0.01, max_batches=1000, policy="steps", steps="500,900", scales=".1,.1")
    definition, weights = write_net(tmp_path, text)
    model, _ = prepare_training(definition, weights=weights, data=data.parent / "obj")
    assert model.origin.documents["cfg"].decode() == text and not model.recipe.stages[0].tests
    model, _ = prepare_training(definition, data=data, overrides=Overrides(epochs=10, lr=0.5))
    [stage] = model.recipe.stages
    assert stage.steps == 20 and [stage.rate.at(each) for each in (8, 9, 17)] == pytest.approx([0.5, 0.05, 0.005])


def test_a_tenth_is_held_back_and_found_again(published, data, tmp_path):
    folder = data.parent / "obj"
    run = rewarm.train(published[0], data=folder, steps=1, out=tmp_path / "run", **PLAIN)
    assert "1 of 10 images" in (tmp_path / "run/events.jsonl").read_text()
    assert sum(value for name, value in run.metrics.items() if name[:3] in ("TP/", "FN/")) == 1
    assert rewarm.evaluate(run.snapshot, data=folder, engine="torch", quiet=True) == run.metrics
    files = tmp_path / "run/net.cfg", tmp_path / "run/net_last.weights"
    assert rewarm.evaluate(*files, data=folder, engine="torch", quiet=True, settings={"hold_back": 1}) == run.metrics


def test_scores_follow_the_names_and_not_their_order(tmp_path, data):
    definition, weights = write_net(tmp_path)
    (tmp_path / "net.names").write_text("red\nblue\n")
    expected = rewarm.evaluate(definition, weights, data=data, engine="torch", quiet=True)
    (data.parent / "squares.names").write_text("blue\nred\n")
    for each in data.parent.glob("obj/*.txt"):
        each.write_text(f"{1 - int(each.read_text()[0])}{each.read_text()[1:]}")
    assert rewarm.evaluate(definition, weights, data=data, engine="torch", quiet=True) == expected


def test_a_classifier_gets_as_many_outputs_as_the_data_have_classes(tmp_path, data):
    (tmp_path / "net.cfg").write_text(cfg("convolutional filters=1000 activation=linear", "avgpool", "softmax"))
    model, _ = prepare_training(tmp_path / "net.cfg", data=data)
    assert model.graph.parameters["layer0/biases"].shape == (2,) and model.labels == ("red", "blue")


def test_a_size_that_the_scales_cannot_take_names_the_multiple(tmp_path):
    layers = ("maxpool stride=8", "maxpool stride=4", "upsample stride=4", "route layers=0,-1")
    (tmp_path / "net.cfg").write_text(cfg(*layers, width=104))
    with pytest.raises(rewarm.RewarmError, match=r"cfg:2: width=104 .* multiples of 32, such as 96 or 128"):
        rewarm.load(tmp_path / "net.cfg")
