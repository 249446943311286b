"""A prototxt's Python layers, for a user who allows them."""

import contextlib
import importlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewarm.formats.caffe.blobs import shape_message
from rewarm.formats.caffe.definition import Definition
from rewarm.formats.caffe.layers.custom import custom_translator
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import translator_of
from rewarm.model import custom
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import PythonLayer

_SCOPE = "python layers"


def _host() -> Any:
    # Their modules import caffe, so they can only live in its stand-in, which is a plug-in to the readers.
    return importlib.import_module("rewarm.compat.caffe.hosted")


@dataclass
class _Imported(custom.CustomLayer):
    specs: list[Message]
    folder: Path

    def build(self, declaration: custom.Declaration) -> custom.Built:
        def is_it(spec: Message) -> bool:
            stated = (spec.name, tuple(spec.top), spec.python_param.param_str)
            return stated == (declaration.name, declaration.tops, declaration.settings.get("param_str", ""))

        return self.built(next(filter(is_it, self.specs)), tuple(declaration.inputs), declaration.training)

    def built(self, spec: Message, inputs: Any, training: bool) -> custom.Built:
        python = spec.python_param
        wiring = (tuple(spec.bottom), tuple(spec.top), tuple(spec.loss_weight))
        op = PythonLayer(spec.name, python.module, python.layer, python.param_str, training, *wiring, inputs)
        built: custom.Built = _host().set_up(op, spec.place, self.folder)
        return built


@contextlib.contextmanager
def imported(definition: Definition, only_predicts: bool) -> Iterator[Definition]:
    """While this lasts, the reader hands Python layers to their classes. Yield the definition to read.

    Prediction alone does without data layers, and keeps to the well-known layers that are built in.
    """
    phases = (definition.prediction, definition.training, *definition.tests)
    specs = [
        each for phase in phases for each in phase.net.layer if each.type == "Python" and not custom_translator(each)
    ]
    specs = [each for each in specs if not only_predicts or (each.bottom and not translator_of(each))]
    importer = _Imported(specs, definition.training.file.parent)
    names = {f"{each.python_param.module}.{each.python_param.layer}" for each in specs}
    for name in names:
        custom.register(name, importer, _SCOPE)
    try:
        with custom.within(_SCOPE):
            yield _fed_from_outside(definition, importer)
    finally:
        for name in names:
            custom.unregister(name, _SCOPE)


def _fed_from_outside(definition: Definition, importer: _Imported) -> Definition:
    """In the net that predicts, a data layer leaves only the shapes of its tops."""

    def plain(spec: Message) -> Message:
        if spec.bottom or spec not in importer.specs:
            return spec
        shapes = list(map(shape_message, importer.built(spec, (), False).op.infer(())))
        settings = Message("dummy_data_param", shape=shapes, data_filler=[Message("Filler", type="uniform")])
        return spec.changed(type="DummyData", python_param=None, dummy_data_param=settings)

    phase = definition.prediction
    active = set(phase.layers)
    layers = [plain(each) if each in active else each for each in phase.net.layer]
    return replace(definition, prediction=replace(phase, net=phase.net.changed(layer=layers)))


def revive(model: ModelData) -> None:
    """Set up the Python layers of a model that comes from a snapshot."""
    for op in (node.op for graph in model.graphs() for node in graph.nodes):
        if isinstance(op, PythonLayer) and not op.is_attached:
            _host().revive(op, model.origin.name)
