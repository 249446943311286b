"""Assemble a model from a definition, its weights and perhaps a solver state."""

import dataclasses
import difflib
import itertools
from pathlib import Path

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.paths import existing, find
from rewarm.formats.caffe import python_layers, ssd
from rewarm.formats.caffe.assembly import Assembly
from rewarm.formats.caffe.definition import Definition, open_definition
from rewarm.formats.caffe.deploy import prediction_layers
from rewarm.formats.caffe.layers.custom import custom_translator
from rewarm.formats.caffe.matching import history_order, matched_history
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.net import require_known
from rewarm.formats.caffe.schema import fields_of
from rewarm.formats.caffe.segmentation import reads_masks
from rewarm.formats.caffe.selection import is_known, kind_of
from rewarm.formats.caffe.settings import Settings
from rewarm.formats.caffe.stored import StoredBlobs, blobs_by_layer, is_solver_state, read_solver_state, read_weights
from rewarm.formats.request import Request
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import ALLOWED
from rewarm.model.recipe import Progress
from rewarm.model.weights import listed

_MAX_LISTED = 30


def read(request: Request) -> ModelData:
    settings = Settings.of(request)
    if request.trains and not request.loaded and is_solver_state(request.definition):
        raise ModelError(f"{request.definition} is a solver state. Pass the solver first, and this file as --resume.")
    definition = open_definition(request.definition, settings.state, request.files)
    if not ALLOWED.get():
        return _read(request, settings, definition)
    with python_layers.imported(definition, only_predicts=request.purpose == "predict") as definition:
        return _read(request, settings, definition)


def _read(request: Request, settings: Settings, definition: Definition) -> ModelData:
    predicting = prediction_layers(definition, settings.outputs)
    if request.trains and definition.solver is None:
        raise ModelError(f"{definition.path} is a net, which does not say how to train. Pass the solver that names it.")
    phases = [definition.training] * request.trains + [*definition.tests] * (request.purpose != "predict")
    used = [*predicting, *(layer for phase in phases for layer in phase.layers)]
    require_known(used, definition.training.file, predicting=not phases)
    left_out = [] if phases else _left_out(definition, predicting)
    if left_out:
        titles = dict.fromkeys(f"{layer.name} ({kind_of(layer)})" for layer in left_out)
        warn(
            f"{definition.prediction.file}: prediction does without {listed(titles)}, "
            "which rewarm does not know. The blobs that the net reads from them are inputs."
        )

    # Before anything is built: a misspelt field is often the cause of the error that follows.
    _warn_of_unknown_fields(definition)
    solver = definition.solver
    if request.trains and solver and solver.max_iter and "base_lr" not in solver:
        raise ModelError(f"{definition.path} sets no base_lr, so nothing would be learned. Add one, such as 0.01.")

    state = None
    if request.purpose == "resume":
        state_file = _solver_state(request.weights)
        request, state = dataclasses.replace(request, weights=state_file), read_solver_state(state_file)
    stored = _stored_blobs(request, definition, settings, state.weights if state else request.weights)
    classes = ssd.classes_in(request.data) if request.data and ssd.is_ssd(predicting) else ssd.Classes()
    if classes.count:
        definition = ssd.for_classes(definition, classes.count, stored, request.purpose == "fine-tune")
        predicting = prediction_layers(definition, settings.outputs)
    assembly = Assembly(request, settings, definition, predicting, stored, classes)
    model = assembly.model()
    for text in dict.fromkeys(assembly.shared.warnings):
        warn(text)
    if state is None or request.weights is None or model.recipe is None:
        return model
    stage = model.recipe.stages[0]
    samples = next((shape[0] for shape in stage.graph.inputs.values() if shape), 0) * stage.parts * state.iteration
    note = (
        f"{request.weights.name} holds no data position or random state. The data goes on from where an unbroken "
        "run would be (Caffe starts it again), but shuffling, crops and dropout are drawn anew."
    )
    return dataclasses.replace(
        model,
        progress=Progress(step=state.iteration, samples=samples),
        slots=matched_history(state, history_order(assembly.shared.holders, assembly.trained), stage, request.weights),
        notes=(*model.notes, note),
    )


def _left_out(definition: Definition, predicting: list[Message]) -> list[Message]:
    kept = {layer.name for layer in predicting if is_known(layer)}
    unknown = (layer for layer in (*definition.prediction.layers, *predicting) if not is_known(layer))
    return [
        each for each in unknown if each.name not in kept and not reads_masks(each) and each.type != "AnnotatedData"
    ]


def _warn_of_unknown_fields(definition: Definition) -> None:
    def is_understood(layer: Message) -> bool:
        return not custom_translator(layer) and is_known(layer)

    phases = (definition.prediction, definition.training, *definition.tests)
    messages = [(phase.net, phase.file) for phase in phases]
    messages += [(each, phase.file) for phase in phases for each in phase.net.layer if is_understood(each)]
    messages += [(definition.solver, definition.path)] if definition.solver else []
    found: dict[str, tuple[str, str]] = {}
    for message, file in messages:
        for name, line, kind in message.unknown_fields():
            found.setdefault(name, (f"{file}:{line}", kind))
    lines = []
    for name, (place, kind) in itertools.islice(found.items(), _MAX_LISTED):
        near = difflib.get_close_matches(name.rpartition(".")[2][:100], fields_of(kind), 1, 0.8)
        lines.append(f"\n  {place}: {name}" + "".join(f" (did you mean {each}?)" for each in near))
    if lines:
        warn(f"Fields that rewarm does not know, misspelt or a fork's, are ignored:{''.join(lines)}")


def _solver_state(path: Path | None) -> Path:
    if path is not None and is_solver_state(path):
        return path
    if path is not None:
        read_weights(path)
        twin = path.with_name(path.name.replace(".caffemodel", ".solverstate"))
        if twin != path and twin.is_file() and is_solver_state(twin):
            return twin
    raise FormatError(
        f"{path} holds weights, not a solver state, so there is no run to resume. "
        "Pass the .solverstate file, or start a new run from these weights with --weights."
    )


def _stored_blobs(request: Request, definition: Definition, settings: Settings, weights: Path | None) -> StoredBlobs:
    """Later files override earlier ones, and all override the blobs within the definition."""
    files = [weights, *map(existing, settings.more_weights)] if weights else []
    has_weights = files or (request.loaded and request.loaded.weights)
    if not has_weights and definition.solver and request.purpose == "fine-tune":
        names = [name.strip() for each in definition.solver.weights for name in each.split(",")]
        files = [find(name, definition.path) for name in names]
    stored: dict = blobs_by_layer(definition.training.net.layer)
    for file in files:
        stored |= read_weights(file)
    return stored
