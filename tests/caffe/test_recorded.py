"""Answers recorded from Caffe itself, where they are at hand."""

import importlib.util
import json
import warnings
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import rewarm
from rewarm.formats.caffe.stored import read_weights
from tests.caffe.nets import ON_CPU, predict


def cases(corpus, monkeypatch, *folders):
    for path in sorted(path for folder in folders for path in (corpus / "caffe" / folder).glob("*/case.json")):
        monkeypatch.chdir(path.parent)
        yield path.parent.name, json.loads(path.read_text())


def close(found, expected, what):
    allowed = 2e-4 * np.abs(expected[np.isfinite(expected)]).max(initial=0.1)
    assert_allclose(np.squeeze(found), np.squeeze(expected), rtol=0, atol=allowed, err_msg=what)


def test_forward_passes(corpus, monkeypatch):
    for name, case in cases(corpus, monkeypatch, "forward", "fork"):
        model = rewarm.load(case["model"], case["weights"], allow_missing=case.get("allow_missing", False))
        found = predict(model, **np.load(case["inputs"]))
        for blob, expected in np.load(case["expected"]).items():
            assert found[blob].shape == expected.shape, f"{name}: {blob}"
            close(found[blob], expected, f"{name}: {blob}")


def test_resumed_runs(corpus, monkeypatch, tmp_path):
    for name, case in cases(corpus, monkeypatch, "train"):
        if "leveldb" in name and not importlib.util.find_spec("plyvel"):
            continue
        run = rewarm.train(case["solver"], resume=case["resume_from"], out=tmp_path / name, quiet=True, **ON_CPU)
        close(run.losses, np.array(case["losses"][case["resume_iteration"] :]), name)
        run.model.save(tmp_path / "copy.caffemodel")
        found = read_weights(tmp_path / "copy.caffemodel")
        for layer, blobs in read_weights(Path(case["final_weights"])).items():
            for own, expected in zip(found[layer], blobs, strict=True):
                assert own.shape == expected.shape
                close(own, expected, f"{name}: {layer}")


def test_every_well_known_definition_loads(corpus):
    for path in sorted((corpus / "caffe/zoo").rglob("*.prototxt")):
        with warnings.catch_warnings(action="ignore", category=rewarm.RewarmWarning):
            model = rewarm.load(path)._data
        assert model.task, path
        assert model.recipe or "solver" not in path.name, path
