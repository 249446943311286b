"""The larger corpus of recorded answers, where it is at hand. Caffe's and Torch7's cases have tests of their own."""

import json

import numpy as np
import pytest

import rewarm
from tests.compiler.rig import assert_agree
from tests.conftest import RECORDED
from tests.recorded.test_answers import darknet_floats

TOLERANCE = 2e-4
ON_CPU = {"device": "cpu", "engine": "torch"}

pytestmark = pytest.mark.filterwarnings("ignore::rewarm.RewarmWarning")


def cases(kind, *families):
    paths = sorted(path for family in families for path in (RECORDED / family).glob("*/case.json"))
    found = [path.parent for path in paths if json.loads(path.read_text())["kind"] == kind]
    return pytest.mark.parametrize("case", found, ids=lambda folder: folder.name, indirect=True)


@pytest.fixture
def case(request, monkeypatch):
    monkeypatch.chdir(request.param)
    return json.loads((request.param / "case.json").read_text())


@cases("forward", "darknet", "mocha")
def test_outputs(case):
    expected = np.load(case["expected"])
    with rewarm.load(case["model"], case["weights"]).on(**ON_CPU) as net:
        found = net.predict(dict(np.load(case["inputs"])))
    assert_agree(*({name: np.squeeze(each[name]) for name in expected} for each in (found, expected)), TOLERANCE)


@cases("forward", "dbn")
def test_estimators(case):
    estimator = rewarm.dbn.load(case["model"])
    found = getattr(estimator, case["method"])(np.load(case["inputs"])["data"])
    if labels := case.get("column_labels"):
        found = found[:, np.searchsorted(estimator.classes_, labels)]
    assert_agree({"y": np.squeeze(found)}, {"y": np.squeeze(np.load(case["expected"])["output"])}, TOLERANCE)


@cases("detect", "darknet")
def test_detections(case):
    with rewarm.load(case["model"], case["weights"], labels=case["names"]).on(**ON_CPU) as net:
        found = net.detect(case["image"], case["threshold"], case["nms"], case["resize"], clip=False)
    assert len(found) == len(case["detections"])
    for wanted in case["detections"]:
        same = (each for each in found if each.label == wanted["label"])
        nearest = min(same, key=lambda each: np.abs(np.subtract(each.box, wanted["box"])).max())
        np.testing.assert_allclose(nearest.box, wanted["box"], rtol=1e-3, atol=0.5)
        assert nearest.score == pytest.approx(wanted["score"], abs=2e-3)


@cases("train-step", "darknet")
def test_training(case, tmp_path):
    start = {"resume": case["weights"], "data": dict(np.load(case["inputs"])), "steps": case["iterations"]}
    run = rewarm.train(case["model"], **start, out=tmp_path / "run", quiet=True, **ON_CPU)
    run.model.save(tmp_path / "trained.weights")
    assert_agree(
        {"losses": np.asarray(run.losses), "weights": darknet_floats(tmp_path / "trained.weights")},
        {"losses": np.asarray(case["losses"]), "weights": darknet_floats(case["final_weights"])},
        TOLERANCE,
    )
