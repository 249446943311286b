"""A snapshot that was edited and given a fitting checksum."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rewarm
from rewarm import limits
from rewarm.formats import native
from rewarm.model import schema
from rewarm.model.graph import Loss, Parameter
from rewarm.model.op import Op
from rewarm.model.record import Table
from rewarm.model.sources.labelled import LabelledSamples

SNAPSHOT = Path(__file__).parent.parent / "core" / "fixtures" / "version-1.safetensors"


def with_stage(model, **fields):
    return replace(model, recipe=replace(model.recipe, stages=(replace(model.recipe.stages[0], **fields),)))


def with_source(model, **fields):
    return with_stage(model, sources=(replace(LabelledSamples("db", ("data", "label"), 8), **fields),))


def with_graph(model, **fields):
    return replace(model, graph=replace(model.graph, **fields))


EDITS = {
    "has no batch": lambda model: with_stage(model, parts=0),
    "impossible count": lambda model: with_stage(model, steps=10**400),
    "trains 'ghost'": lambda model: with_stage(model, trained=("ghost",)),
    "batch is 0": lambda model: with_source(model, batch=0),
    "batch is True": lambda model: with_source(model, batch=True),
    "have no size": lambda model: with_source(model, size=(8,)),
    "a batch: the element count": lambda model: with_source(model, batch=2**30),
    "nothing computes 'ghost'": lambda model: with_graph(model, losses=(Loss.plain("ghost"),)),
    "'vast': the element count": lambda model: with_graph(
        model, parameters={**model.graph.parameters, "vast": Parameter((2**20, 2**20))}
    ),
    "progress is impossible": lambda model: replace(model, progress=replace(model.progress, step=-1)),
    "no float32 array": lambda model: replace(model, slots={"$velocity/score/bias": np.zeros(99)}),
    "does not fill": lambda model: replace(model, picture=replace(model.picture, mean=Table((3, 1, 1), b""))),
}


@pytest.mark.parametrize("words", EDITS)
def test_parts_that_do_not_fit_are_refused(words):
    content = native.serialise(EDITS[words](native.read(SNAPSHOT)))
    with pytest.raises(rewarm.RewarmError, match=words):
        native.parse(content, "file")


def test_a_flag_is_never_a_large_number():
    norm = schema.decode({"$": "batch_norm", "affine": 2**31}, Op)
    assert norm.affine is True


def test_too_many_layers_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "LAYERS", 2)
    with pytest.raises(rewarm.RewarmError, match="number of layers"):
        native.read(SNAPSHOT)
