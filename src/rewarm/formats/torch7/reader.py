"""Read a .t7, a waifu2x JSON model or a built-in architecture."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.errors import FormatError, ModelError, TrainingError, warn
from rewarm.files.compression import read_bytes
from rewarm.files.content import Kind, require_kind
from rewarm.files.text import decode_text
from rewarm.formats.request import BUILT_IN, Request
from rewarm.formats.torch7.architectures import ARCHITECTURES, built_in
from rewarm.formats.torch7.input_shape import declared_graph, input_names
from rewarm.formats.torch7.json_model import tree_from_json
from rewarm.formats.torch7.layers.pointwise import PLAIN_IN_TRAINING
from rewarm.formats.torch7.network import INPUT, require_known_modules, translate
from rewarm.formats.torch7.parser import is_ascii, parse
from rewarm.formats.torch7.projects import PLAIN, PROJECTS, Project, likely_project, stated_project
from rewarm.formats.torch7.serialiser import serialise
from rewarm.formats.torch7.settings import Settings, settings_of
from rewarm.formats.torch7.training import Trainer
from rewarm.formats.torch7.tree import Module, network_in, networks_in
from rewarm.formats.torch7.weights import Weights
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData, Origin
from rewarm.model.ops.convolution import Linear
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.recipe import Progress
from rewarm.model.sources.pairs import Pairs
from rewarm.model.tasks.base import Classification, Task
from rewarm.model.tasks.upscaling import ImageTranslation, Upscaling, geometry_of

FAMILY = "torch7"
SKELETON, ENCODING, CHOSEN = "skeleton", "encoding", "net"
RESUME_NOTE = (
    "A .t7 holds weights alone, so Adam's moments and the data order start afresh, as they did in waifu2x. "
    "The setting resume_epoch continues the decay of the rate."
)


def read(request: Request) -> ModelData:
    settings, file = settings_of(request), str(request.definition)
    root, encoding = hollow_tree(request.loaded) if request.loaded else load_tree(request.definition, settings)
    chosen = chosen_network(request.loaded) if request.loaded else settings.net
    if settings.net not in ("", chosen):
        raise ModelError(f"{file} was not loaded with net={settings.net}. Load it again with that setting.")
    network = network_in(root, file, chosen)
    require_known_modules(network)
    project = project_of(root, network, request, settings)
    weights = Weights(network, project.batch_statistics)
    graph = prediction_graph(weights, request, settings)
    weights.keep_only(graph.parameters)
    unmatched: tuple[str, ...] = ()
    values = values_of(weights, graph)
    if request.weights and request.weights != request.definition:
        values, unmatched = matched_values(request, weights, graph, settings)
    task = task_of(network, graph, project)
    weights.hollow_out()
    documents = {SKELETON: serialise(root, hollow=True), ENCODING: encoding}
    origin = Origin(FAMILY, request.definition.name, documents | ({CHOSEN: chosen.encode()} if chosen else {}))
    model = ModelData(graph, origin, values, task, project.image, unmatched=unmatched)
    if request.purpose == "predict":
        return model
    return with_recipe(model, request, Trainer(weights, graph, task if isinstance(task, Upscaling) else None, settings))


def load_tree(path: Path, settings: Settings) -> tuple[Any, bytes]:
    """Return what the file holds, and the encoding to save it in. waifu2x itself reads ascii."""
    if str(path).startswith(BUILT_IN):
        name = str(path).removeprefix(BUILT_IN)
        if name not in ARCHITECTURES:
            known = ", ".join(BUILT_IN + each for each in ARCHITECTURES)
            raise FormatError(f"There is no architecture {str(path)!r}. Choose among {known}.")
        return built_in(name, 3 if settings.color == "rgb" else 1), b"ascii"
    kind = require_kind(path, "a Torch7 model", Kind.TORCH7, Kind.JSON)
    content = read_bytes(path)
    if kind == Kind.JSON:
        return tree_from_json(decode_text(content), str(path)), b"ascii"
    return parse(content, str(path)), b"ascii" if is_ascii(content) else b"binary"


def hollow_tree(model: ModelData) -> tuple[Any, bytes]:
    """Return the tree that a model keeps, which lacks the weights, and the encoding to save it in."""
    documents = model.origin.documents
    # The tree may come from a damaged snapshot. A sound one leaves out the weights and their gradients.
    room = 4 * (sum(math.prod(each.shape) for each in model.graph.parameters.values()) + len(documents[SKELETON]))
    return parse(documents[SKELETON], f"The tree of {model.origin.name}", hollow=room), documents.get(ENCODING, b"")


def chosen_network(model: ModelData) -> str:
    return model.origin.documents.get(CHOSEN, b"").decode(errors="replace")


def prediction_graph(weights: Weights, request: Request, settings: Settings) -> Graph:
    network, names, arrays = weights.network, input_names(weights.network), request.arrays or {}
    if settings.input_shape:
        shapes = dict.fromkeys(names, settings.sizes("input_shape"))
    elif all(arrays.get(name) for name in names) and not is_marked(network):
        shapes = {name: (1, *arrays[name][1:]) for name in names}
    else:
        side = network.integer("w2nn_input_size", 256, least=1)
        return declared_graph(weights, side if is_marked(network) else None)
    builder, outputs = translate(weights, shapes)
    return builder.finish(outputs)


def values_of(weights: Weights, graph: Graph) -> dict[str, np.ndarray]:
    stored = [each for each in weights.all() if each.tensor.storage and not each.tensor.storage.hollow]
    return {each.key: each.read().reshape(graph.parameters[each.key].shape) for each in stored}


def matched_values(
    request: Request, weights: Weights, graph: Graph, settings: Settings
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """Take the weights of another tree: in order if all fit that way, and otherwise by path."""
    assert request.weights is not None
    root = load_tree(request.weights, settings)[0]
    others = Weights(network_in(root, str(request.weights), settings.net if len(networks_in(root)) > 1 else "")).all()
    own = weights.all()
    if [each.tensor.size for each in own] == [each.tensor.size for each in others]:
        given = {mine.key: theirs for mine, theirs in zip(own, others, strict=True)}
    else:
        given = {each.key: each for each in others}
    values = {}
    for each in own:
        other = given.get(each.key)
        if other and (other.tensor.size, other.tensor.shape[0]) == (each.tensor.size, each.tensor.shape[0]):
            values[each.key] = other.read().reshape(graph.parameters[each.key].shape)
    unmatched = tuple(key for key in given if key not in values)
    missing = [each.key for each in own if each.key not in values]
    if request.purpose != "fine-tune" and (unmatched or missing):
        raise ModelError(
            f"{request.weights} does not fit {request.definition}: they differ at "
            f"{', '.join(list(dict.fromkeys([*missing, *unmatched]))[:10])}. A .t7 holds its own network, "
            "so pass it alone; or fine-tune, which takes the layers that fit."
        )
    return values, unmatched


def is_marked(network: Module) -> bool:
    """Whether anything in the tree comes from waifu2x."""
    described = any(isinstance(key, str) and key.startswith("w2nn_") for key in network.instance.fields)
    return described or any(module.instance.name.startswith("w2nn.") for module in network.walk())


def project_of(root: Any, network: Module, request: Request, settings: Settings) -> Project:
    if known := PROJECTS.get(settings.project) or stated_project(root):
        return known
    guess = None if is_marked(network) else likely_project(network)
    if guess and request.purpose == "predict" and not request.loaded:
        warn(
            f"{network.file} is built like a model of {guess.name}, so it takes images as {guess.description}. "
            f"Say so with --set project={guess.name}, or use project=none for {PLAIN.description}."
        )
    return guess or PLAIN


def task_of(network: Module, graph: Graph, project: Project) -> Task | None:
    last, shape = graph.nodes[-1].op, graph.shapes()[graph.value(graph.outputs[0])]
    if project.gives_images:
        if not all(len(each) == 4 and each[1] == 3 for each in (graph.inputs.get(INPUT, ()), shape)):
            raise ModelError(f"{network.file} does not turn RGB into RGB, as {project.name} does. Use project=none.")
        return ImageTranslation()
    if (is_marked(network) or isinstance(last, Reshape)) and geometry_of(graph):
        tiles = network.integers("w2nn_valid_input_size", 4096) if network.has("w2nn_valid_input_size") else ()
        tiles = (network.integer("w2nn_input_size"),) if network.has("w2nn_input_size") else tiles
        return Upscaling(tiles, network.flag("w2nn_gcn"))
    takes_image = len(graph.inputs.get(INPUT, ())) == 4
    if takes_image and len(graph.outputs) == 1 and len(shape) == 2 and isinstance(last, Softmax | Linear):
        return Classification(graph.outputs[0], normalised=isinstance(last, Softmax) and not last.log)
    return None


def with_recipe(model: ModelData, request: Request, trainer: Trainer) -> ModelData:
    notes: list[str] = []
    task = model.task
    if request.arrays:
        recipe = trainer.on_arrays(request.arrays)
    elif request.data:
        trainer = replace(trainer, task=(task := trainer.task or Upscaling()))
        recipe, notes = trainer.on_images(request.data, is_trained=bool(model.weights))
        [source] = recipe.stages[0].sources
        if isinstance(source, Pairs):
            task = replace(task, enlarge=1 if source.small_input else source.degradation.scale)
    else:
        raise TrainingError(
            f"{request.definition} names no data of its own. Pass data= (--data): a folder of images, "
            "a list of them, or arrays under the keys 'data' and 'target'."
        )
    if plain := sorted({module.kind for module in trainer.weights.network.walk()}.intersection(PLAIN_IN_TRAINING)):
        notes.append(f"{', '.join(plain)} will act as when evaluating, adding no noise or penalty.")
    resumes = request.purpose == "resume"
    notes += [RESUME_NOTE] * resumes
    return replace(model, task=task, recipe=recipe, progress=Progress() if resumes else None, notes=tuple(notes))
