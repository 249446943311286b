"""Hand a file to its family's reader or writer."""

import importlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.content import Kind, mistaken, recognise
from rewarm.files.paths import existing
from rewarm.formats import folders, native, preprocessing
from rewarm.formats.request import BUILT_IN, ReadFiles, Request
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import ALLOWED, SETTING, allowing
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.weights import adopt, for_prediction, layers_of, listed

_FAMILY_OF_KIND = {
    Kind.PROTOTXT: "caffe",
    Kind.PROTOBUF: "caffe",
    Kind.DARKNET_CFG: "darknet",
    Kind.TORCH7: "torch7",
    Kind.JSON: "torch7",
    Kind.NCNN: "ncnn",
    Kind.JULIA: "mocha",
    Kind.PICKLE: "dbn",
}
_SUFFIXES_OF_FAMILY = {
    "caffe": (".caffemodel", ".caffemodel.h5", ".solverstate", ".solverstate.h5", ".prototxt"),
    "darknet": (".weights", ".cfg"),
    "torch7": (".t7", ".json"),
    "mocha": (".hdf5",),
    "dbn": (".pkl",),
}
_DEFINITION = "the definition"
_DEFINITIONS = (Kind.PROTOTXT, Kind.DARKNET_CFG, Kind.NCNN, Kind.JULIA)
_DEFINITION_OF_WEIGHTS = {Kind.DARKNET_WEIGHTS: ".cfg", Kind.JLD: "Julia script", Kind.HDF5: "prototxt or Julia script"}


def read(request: Request) -> ModelData:
    """Read a definition and its weights. Either may be a native snapshot or a run folder."""
    if not isinstance(request.settings, Mapping):
        raise ModelError(f"settings is {request.settings!r:.60}. Give a dict, as in settings={{'mean': 127.5}}.")
    own = {key: value for key, value in request.settings.items() if key not in preprocessing.SETTINGS}
    with allowing(own.pop(SETTING, False)):
        model = _with_python_layers(_read_pair(_in_order(replace(request, settings=own))))
    return preprocessing.adjusted(model, request)


def _with_python_layers(model: ModelData) -> ModelData:
    if ALLOWED.get():
        from rewarm.formats.caffe.python_layers import revive

        revive(model)
    return model


def has_definition(request: Request | None) -> bool:
    """Whether reading went through a family's reader, and not to a native snapshot."""
    return request is not None and _DEFINITION in request.files


def read_again(loaded: ModelData, request: Request | None, settings: Mapping[str, Any], **asked: Any) -> ModelData:
    """Give a loaded model the recipe for another purpose or other data. `asked` are fields of a request."""
    if not isinstance(settings, Mapping):
        raise ModelError(f"settings is {settings!r:.60}. Give a dict, as in settings={{'mean': 127.5}}.")
    if request and has_definition(request):
        asked = {"weights": None, **asked, "settings": {**request.settings, **settings}}
        model = read(replace(request, loaded=loaded, **asked))
        if loaded.weights and not asked["weights"]:
            model = adopt(model, loaded, strict=False)
        return replace(model, labels=loaded.labels or model.labels)
    if asked.get("weights"):
        raise ModelError("This Model has its weights already. Pass its definition's path to use other ones.")
    request = Request(Path(loaded.origin.name), settings=settings, **asked)
    if ignored := [str(key) for key in settings if key not in (*preprocessing.SETTINGS, SETTING)]:
        warn(f"This Model has its recipe already, so these settings have no effect: {listed(ignored)}.")
    with allowing(settings.get(SETTING, False)):
        return preprocessing.adjusted(_with_test(_with_python_layers(loaded), request), request)


def _with_test(snapshot: ModelData, request: Request) -> ModelData:
    """A run on data without a test split has no test in its recipe. Its family can make one for other data."""
    has_test = snapshot.recipe and snapshot.recipe.stages and snapshot.recipe.stages[-1].tests
    family = snapshot.origin.family
    if request.purpose != "test" or not request.data or has_test or family not in ("darknet", "torch7"):
        return snapshot
    files = ReadFiles()
    files.once("cfg", snapshot.origin.documents.get("cfg", b"").decode)
    again = replace(request, definition=Path(snapshot.origin.name), loaded=snapshot, settings={}, files=files)
    return replace(snapshot, recipe=_family(family).read(again).recipe)


def _read_pair(request: Request) -> ModelData:
    donor = None
    if request.weights:
        donor, weights = _native_or_path(request.weights, request)
        request = replace(request, weights=weights, donor=donor)
    if donor is None:
        return _read_definition(request)
    model = _read_definition(replace(request, purpose="fine-tune") if request.purpose == "resume" else request)
    model = adopt(model, donor, strict=request.purpose != "fine-tune")
    # The names that the weights were learned under bind, unless the head is made anew.
    same_head = not model.unmatched or request.purpose != "fine-tune"
    model = replace(model, labels=donor.labels if donor.labels and same_head else model.labels)
    return resumed(model, donor) if request.purpose == "resume" else model


def resumed(model: ModelData, snapshot: ModelData) -> ModelData:
    """Continue `snapshot`'s run under `model`'s recipe, which may have been edited since."""
    graph = model.recipe.stages[0].graph if model.recipe else model.graph
    if missing := [
        key for key, each in graph.parameters.items() if key not in model.weights and each.role != "carried"
    ]:
        raise ModelError(
            f"The snapshot has nothing for {listed(layers_of(graph, missing))} of {model.origin.name}. "
            "Resume with the definition that it was trained with, or fine-tune with --weights."
        )
    return replace(model, progress=snapshot.progress, slots=snapshot.slots)


def is_native(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("*.safetensors"))
    return path.is_file() and recognise(path) is Kind.SNAPSHOT


def _native_or_path(path: Path, request: Request) -> tuple[ModelData | None, Path | None]:
    if not path.is_dir():
        return (native.read(path), None) if recognise(path) is Kind.SNAPSHOT else (None, path)
    if newest := folders.newest_native(path):
        return newest[1], None
    resuming = request.purpose == "resume" and path == request.weights
    if found := folders.foreign_snapshots(path, folders.STATE_SUFFIXES if resuming else folders.WEIGHT_SUFFIXES):
        return None, folders.newest_foreign(found, request.definition.stem if path == request.weights else "")
    raise FormatError(f"{path} holds no snapshot. Pass a model file, or the folder that a run announced at its start.")


def _in_order(request: Request) -> Request:
    weights = existing(request.weights) if request.weights else None
    if request.loaded or str(request.definition).startswith(BUILT_IN):
        return replace(request, weights=weights)
    definition = existing(request.definition)
    both_files = weights is not None and weights.is_file() and definition.is_file()
    if weights and both_files and recognise(weights) in _DEFINITIONS and recognise(definition) not in _DEFINITIONS:
        warn(f"{weights} is the definition and {definition} the weights; reading them in that order.")
        definition, weights = weights, definition
    return replace(request, definition=definition, weights=weights)


def _read_definition(request: Request) -> ModelData:
    if request.loaded or str(request.definition).startswith(BUILT_IN):
        family = request.loaded.origin.family if request.loaded else "torch7"
        definition = request.files.once(_DEFINITION, lambda: request.definition)
        return _family(family).read(replace(request, definition=definition))
    snapshot, path = _native_or_path(request.definition, request)
    if snapshot:
        if request.weights:
            raise FormatError(f"{request.weights} cannot go into a native snapshot. Pass its own definition instead.")
        request.require_known_settings()
        return _with_test(snapshot, request)
    assert path
    kind = recognise(path)
    if kind in _DEFINITION_OF_WEIGHTS:
        raise FormatError(
            f"{path} is {kind.value} and holds no network. Pass the {_DEFINITION_OF_WEIGHTS[kind]} first, "
            "and this file as its weights (--weights)."
        )
    if kind not in _FAMILY_OF_KIND:
        raise mistaken(path, kind, "a model that rewarm opens")
    request.files.once(_DEFINITION, path.absolute)
    return _family(_FAMILY_OF_KIND[kind]).read(replace(request, definition=path))


def write(model: ModelData, path: Path) -> None:
    """Write by suffix: a native snapshot, ONNX, or a format of the model's own family."""
    name, own = path.name.lower(), _SUFFIXES_OF_FAMILY.get(model.origin.family, ())
    if name.endswith(".safetensors"):
        return native.write(model, path)
    if is_quantized(model.graph) and not name.endswith(".onnx"):
        raise FormatError(f"{path}: a quantized model can be saved as .safetensors or .onnx. Use one of those.")
    if not name.endswith((".onnx", *own)):
        known = ", ".join((".safetensors", ".onnx", ".py", *own))
        raise FormatError(f"{path}: a {model.origin.family} model can be saved as {known}. Use one of these suffixes.")
    if not name.endswith((".prototxt", ".cfg")):
        model = replace(model, weights={**for_prediction(model), **model.weights})
    return _family("onnx" if name.endswith(".onnx") else model.origin.family).write(model, path)


def _family(name: str) -> ModuleType:
    return importlib.import_module(f"rewarm.formats.{name}")
