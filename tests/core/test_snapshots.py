import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm.discovery import import_all
from rewarm.formats import native
from rewarm.model import schema
from rewarm.model.record import CLASS_OF_TAG

FIXTURES = Path(__file__).with_name("fixtures")
VERSION_1 = FIXTURES / "version-1.safetensors"


def test_a_version_1_snapshot_opens_and_resumes(solver, place):
    expected = json.loads((FIXTURES / "version-1.json").read_text())
    shutil.copy(VERSION_1, "old.safetensors")
    with rewarm.load("old.safetensors").on(**place) as net:
        score = net.predict({"data": np.linspace(0, 1, 64).reshape(1, 1, 8, 8)}, ["score"])["score"]
    np.testing.assert_allclose(score, expected["score"], rtol=1e-4)
    data = {"data": np.linspace(0, 1, 8 * 64).reshape(8, 1, 8, 8), "label": np.arange(8) % 3}
    run = rewarm.train(resume="old.safetensors", data=data, steps=3, out="run", quiet=True, **place)
    np.testing.assert_allclose(run.losses, expected["losses"], rtol=1e-4)
    run.model.save("back.caffemodel")
    assert (
        rewarm.load("net.prototxt", "back.caffemodel").weights["score/bias"].tolist()
        == run.model.weights["score/bias"].tolist()
    )


def test_every_stored_tag_and_field_keeps_its_name():
    """Snapshots hold these names. More may come, each with a default; none may go."""
    import_all("rewarm.model")
    for tag, fields in json.loads((FIXTURES / "version-1-records.json").read_text()).items():
        assert set(fields.split()) <= set(schema.field_names(CLASS_OF_TAG[tag])), tag


def test_a_snapshot_from_the_future_asks_for_an_upgrade(monkeypatch):
    model = native.read(VERSION_1)
    with monkeypatch.context() as patch:
        patch.setattr(native, "VERSION", 2)
        content = native.serialise(model)
    with pytest.raises(rewarm.RewarmError, match=r"version '2'.*Upgrade"):
        native.parse(content, "file")


@given(st.data())
def test_a_changed_byte_is_noticed(data):
    content = bytearray(VERSION_1.read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 0x40
    with pytest.raises(rewarm.RewarmError):
        native.parse(bytes(content), "file")


@pytest.mark.parametrize(
    "document",
    [{"$": "os.system"}, {"$": "fixed", "value": "1"}, {"$": "fixed", "value": 1, "more": 2}, {"$": "fixed"}, [[]]],
)
def test_decoding_builds_only_well_typed_records(document):
    with pytest.raises(schema.SchemaError):
        schema.decode(document, CLASS_OF_TAG["fixed"])
