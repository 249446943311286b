"""Darknet, in pjreddie's and AlexeyAB's forks: .cfg, .weights, .data and .names."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rewarm.errors import DataError, FormatError, ModelError, RewarmError, warn
from rewarm.files.atomic import write_bytes
from rewarm.files.names import read_names
from rewarm.files.outputs import require_replaceable
from rewarm.files.paths import existing, find
from rewarm.files.text import decode_text, read_text
from rewarm.formats.darknet import class_tree, graphs, heads, options, weights
from rewarm.formats.darknet.cfg import SETTING, Cfg, Section, parse
from rewarm.formats.darknet.network import DarknetNetwork, batch_and_parts
from rewarm.formats.darknet.recipe import class_count, recipe_of
from rewarm.formats.request import Request
from rewarm.model.model import ModelData, Origin
from rewarm.model.recipe import Progress
from rewarm.model.tasks.base import Classification, ImageInput

if TYPE_CHECKING:
    from rewarm.formats.darknet.training_data import TrainingData

FAMILY = "darknet"
_MAX_WARNINGS = 20
_SETTINGS = (
    *("derive", "hier_thresh", "hold_back", "letter_box", "statistics_momentum", "test_epochs", "test_every"),
    *("map_iou", "map_points", "map_rule", "map_threshold"),
)


def read(request: Request) -> ModelData:
    request.require_known_settings(*_SETTINGS)
    text = request.files.once("cfg", lambda: read_text(request.definition))
    cfg = _cfg(text, str(request.definition))
    options.remark_on_unknown_keys(cfg)
    for key, value in request.settings.items():
        cfg.net.options[key] = (str(int(value) if isinstance(value, bool) else value), SETTING)
    data, text, notes = (None, text, ()) if request.purpose == "predict" else _for_data(cfg, text, request)
    cfg.trees.update({each.text("tree"): _tree(each, request) for each in cfg.layers if heads.has_tree(each)})
    net = graphs.build(cfg)
    model = _bare_model(net, Origin(FAMILY, request.definition.stem, {"cfg": text.encode()}))
    model = replace(model, labels=_labels(model, data, request), notes=notes)
    model = _with_recipe(model, cfg, data, request)
    if request.weights:
        model = _with_weights(model, net, request.weights, request.purpose)
    remarks = list(cfg.remarks)
    for remark in remarks[:_MAX_WARNINGS]:
        warn(remark)
    if remarks[_MAX_WARNINGS:]:
        warn(f"{request.definition} has more such faults, which are not shown.")
    return model


def _tree(section: Section, request: Request) -> tuple[int, ...]:
    def read_tree() -> tuple[int, ...]:
        path = find(section.text("tree"), request.definition, section.place("tree"))
        return class_tree.parse(read_text(path), str(path))

    return request.files.once(f"tree {section.text('tree')}", read_tree)


def _for_data(cfg: Cfg, text: str, request: Request) -> "tuple[TrainingData | None, str, tuple[str, ...]]":
    """Return the data, and the cfg's text as it is derived for them, with notes. Predicting imports none of this."""
    from rewarm.formats.darknet.derivation import derive
    from rewarm.formats.darknet.training_data import DetectorData, TrainingData

    options.require_trainable(cfg)
    data = (DetectorData if heads.grid_indices(cfg) else TrainingData)(request.data) if request.data else None
    if request.trains:
        derived = derive(cfg, data, request)
        return data, derived.patched(text), tuple(dict.fromkeys(derived.notes))
    if isinstance(data, DetectorData) and cfg.net.flag("hold_back"):
        data.hold_back()
    return data, text, ()


def _cfg(text: str, file: str) -> Cfg:
    cfg = parse(text, file)
    options.require_supported(cfg)
    return cfg


def _network(text: str, file: str) -> DarknetNetwork:
    """Build it for the layout of its weights, in which a tree of classes has no part."""
    cfg = _cfg(text, file)
    for section in filter(heads.has_tree, cfg.layers):
        del section.options["tree"]
    return graphs.build(cfg)


def _bare_model(net: DarknetNetwork, origin: Origin) -> ModelData:
    cfg, graph = net.cfg, graphs.prediction_graph(net)
    image = ImageInput(scale=1 / 255, sampling="corners")
    if task := heads.detection_task(cfg):
        fit = replace(image, fit="letterbox") if cfg.net.flag("letter_box") else image
        return ModelData(graph, origin, task=task, picture=fit)
    if (last := cfg.layers[graphs.output_index(cfg)]).kind == "softmax":
        scores = graph.outputs[0] + "/leaves" * heads.has_tree(last)
        return ModelData(graph, origin, task=Classification(scores), picture=replace(image, fit="crop"))
    return ModelData(graph, origin, picture=image)


def _own_labels(model: ModelData, request: Request) -> tuple[str, ...]:
    """Return the names that the weights are known by, if there is one for each class."""
    known, beside = request.donor or request.loaded, request.definition.with_suffix(".names")
    names = known.labels if known else read_names(beside) if beside.is_file() else ()
    return names if len(names) == class_count(model) else ()


def _labels(model: ModelData, data: "TrainingData | None", request: Request) -> tuple[str, ...]:
    if model.task is None:
        return ()
    if data is None:
        return _own_labels(model, request)
    from rewarm.data.classes import numbers_of

    classes, stated, names = class_count(model), data.stated_classes(), data.names
    own = _own_labels(model, request) if names and request.purpose != "fine-tune" else ()
    if own and None not in numbers_of(names, own):
        return own
    if stated not in (None, classes):
        raise DataError(
            f"{data.lists.place('classes') if data.lists else data.path}: the data have {stated} classes, but "
            f"{request.definition} has {classes}. Set `classes` in each head of the cfg, and `filters` in the layer "
            "before it; `rewarm train` does so, and saves that cfg in the run's folder."
        )
    if names and len(names) < classes:
        raise DataError(
            f"{data.path} names {len(names)} classes, but {request.definition} has {classes}. Make them agree, "
            "or use the cfg that `rewarm train` saved in the run's folder."
        )
    if len(names) > classes:
        warn(f"{data.path} names {len(names)} classes, but {request.definition} has {classes}; the first are used.")
    return names[:classes]


def _with_recipe(model: ModelData, cfg: Cfg, data: "TrainingData | None", request: Request) -> ModelData:
    if request.purpose == "predict":
        if not request.keeps_recipe:
            return model
        said = dict(cfg.remarks)
        try:
            options.require_trainable(cfg)
            return replace(model, recipe=recipe_of(cfg, model, None, None, testing=False))
        except RewarmError:
            return model  # whatever stands in the way of training is said when training is asked for
        finally:
            cfg.remarks.clear()
            cfg.remarks.update(said)
    if request.purpose == "test" and data is None:
        raise DataError(f"{request.definition} names no data. Pass a .data file, a list or a folder as --data.")
    recipe = recipe_of(cfg, model, data, request.arrays, testing=request.purpose == "test")
    if request.purpose != "test":
        cfg.remarks.update(dict.fromkeys(options.unimplemented_in_training(cfg)))
    return replace(model, recipe=recipe)


def _with_weights(model: ModelData, net: DarknetNetwork, path: Path, purpose: str) -> ModelData:
    loaded = weights.load(path, net, lenient=purpose == "fine-tune")
    documents = {**model.origin.documents, "header": loaded.header.pack()}
    if loaded.bare_norms:
        documents["bare norms"] = b""
    model = replace(
        model, weights=loaded.arrays, unmatched=loaded.unmatched, origin=replace(model.origin, documents=documents)
    )
    if purpose != "resume":
        return model
    batch, parts = batch_and_parts(net.cfg)
    seen = loaded.header.seen
    note = (
        f"{path.name} holds the weights and the count of samples ({seen:,}), but neither the momentum nor the "
        "order of the data, so both start afresh. Resume from a run's folder to continue exactly."
    )
    return replace(model, progress=Progress(step=seen // (batch * parts), samples=seen), notes=(*model.notes, note))


def write(model: ModelData, path: Path) -> None:
    """Write the .weights file, or the cfg if the path ends in .cfg. A backbone is written as far as it goes."""
    documents = model.origin.documents
    if model.origin.family != FAMILY or "cfg" not in documents:
        raise FormatError(f"{path}: only a model that came from Darknet can be saved so. Use .safetensors or .onnx.")
    if path.suffix.lower() == ".cfg":
        return write_bytes(path, documents["cfg"])
    header = weights.Header.parse(documents["header"], str(path)) if "header" in documents else weights.Header()
    if model.progress:
        header = header.having_seen(model.progress.samples)
    # Biases that training has moved must be kept, though pjreddie's fork has no place for them.
    net = _network(decode_text(documents["cfg"]), model.origin.name)
    norms = [f"layer{each.index}/biases" for each in net.stored if each.section.kind == "batchnorm"]
    bare = "bare norms" in documents and not any(model.weights[key].any() for key in norms if key in model.weights)
    layout = weights.layout_of(net, header, bare)
    held = [all(key in model.weights for key in layer.shapes) for layer in layout]
    count = held.index(False) if False in held else len(held)
    if layout and (count == 0 or any(held[count:])):
        raise ModelError(f"{path}: layer{layout[count].index} has no weights to save. Load or train them first.")
    return write_bytes(path, header.pack(), *weights.pieces(model.weights, layout[:count]))


def cut_backbone(definition: Path, source: Path, target: Path, layers: int) -> None:
    """Write the weights of the first `layers` layers, as a file that has seen nothing."""
    require_replaceable(target, definition, source, written_as=".weights")
    net = _network(read_text(existing(definition)), str(definition))
    loaded = weights.load(existing(source), net, lenient=True)
    layout = [each for each in weights.layout_of(net, loaded.header, loaded.bare_norms) if each.index < layers]
    if not layout or layers > len(net.values):
        raise ModelError(f"{definition} has {len(net.values)} layers. Give a count that includes one with weights.")
    lacking = next((each for each in layout if not each.shapes.keys() <= loaded.arrays.keys()), None)
    if lacking:
        raise ModelError(
            f"{source} has no fitting weights for layer {lacking.index}. Cut at {lacking.index} or before."
        )
    write_bytes(target, loaded.header.having_seen(0).pack(), *weights.pieces(loaded.arrays, layout))
