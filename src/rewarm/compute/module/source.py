"""A model as a Python file that needs only PyTorch, with its weights beside it."""

import collections
import keyword
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from rewarm.compute.module import detectors, layers
from rewarm.compute.module.constructors import New
from rewarm.compute.module.forms import Site
from rewarm.compute.module.layout import Step, arrange, averaged
from rewarm.compute.module.printing import Brackets, Code, after, definitions_for, lines, literal, names_in, packed
from rewarm.errors import FormatError, ModelError
from rewarm.files.atomic import write_bytes
from rewarm.model.description import shape_text
from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.weights import for_prediction, listed

_METADATA = {"format": "pt", "made_for": "PyTorch source"}
_LOAD = '''\
def load(weights: str | Path | None = None) -> Net:
    """Return the net in eval mode. By default its weights lie beside this file."""
    net = Net()
    beside = Path(__file__).with_suffix(".safetensors")
    net.load_state_dict(load_file(weights or beside))
    return net.eval()'''


def write(model: ModelData, path: Path) -> None:
    graph = exported_graph(model)
    weights = averaged(graph, for_prediction(model, graph))
    steps, refused = layout(model)
    if refused:
        raise ModelError(
            f"{path.name} was not written: there is no PyTorch source for the layer(s) {listed(refused)}. "
            "Use a definition without them, or model.to_torch(), which runs every layer."
        )
    require_no_other_weights(path)
    arrays = {name: table for step in steps for name, table in step.tables.items()}
    for home in (home for step in steps for home in step.homes if graph.parameters[home.key].role != "carried"):
        arrays[home.path] = weights[home.key].reshape(home.shape)
    arrays = {name: np.require(array, np.float32, "C") for name, array in arrays.items()}
    text = _file(model, graph, steps)
    write_bytes(path.with_suffix(".safetensors"), safetensors.numpy.save(arrays, _METADATA))
    write_bytes(path, text.encode())


def require_no_other_weights(path: Path) -> None:
    """The user names only the source, and may not think of a snapshot with the same stem."""
    beside = path.with_suffix(".safetensors")
    try:
        with safetensors.safe_open(beside, "numpy") as file:
            if file.metadata() == _METADATA:
                return
    except FileNotFoundError:
        return
    except (safetensors.SafetensorError, OSError):
        pass
    raise FormatError(f"The weights of {path.name} would replace {beside}, which is not theirs. Choose another name.")


def exported_graph(model: ModelData) -> Graph:
    if not model.graph.outputs:
        raise ModelError(f"{model.origin.name} has no outputs to export. Use a definition for prediction.")
    return model.graph.needed_for(map(model.graph.value, model.graph.outputs))


def layout(model: ModelData) -> tuple[list[Step], list[str]]:
    """Return the steps, and the layers that have no form."""
    refused = {}

    def otherwise(node: Node, site: Site, modules: list[New]) -> list[New]:
        if not modules:
            refused[node.layer] = f"{node.layer!r} ({node.kind or type(node.op).__name__})"
        return modules or [New(layers.Apply, (), {}, ())]

    steps = arrange(model, exported_graph(model), _namer(dir(layers.Tapped({}, {}))), otherwise)
    return steps, list(refused.values())


def _namer(reserved: list[str]) -> Callable[[str], str]:
    """Return a function that makes a new ASCII identifier of any text."""
    taken = {*reserved, *keyword.kwlist, "self", "l", "I", "O"}

    def claim(wish: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", wish)[:48].strip("_")
        name = name if name[:1].isalpha() else f"layer{name}"
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    return claim


def _file(model: ModelData, graph: Graph, steps: list[Step]) -> str:
    claim = _namer(["x", "outputs"])
    arguments = {name: claim(name) for name in model.graph.inputs}
    values = dict(_inner_values(graph, steps))
    renamed = {name: argument for name, argument in arguments.items() if name != argument}
    net = [
        "class Net(Tapped):",
        "    def __init__(self) -> None:",
        *lines(Brackets("super().__init__(", ["VALUES" if values else "{}", literal(renamed)]), 2),
        *_construction(graph, steps),
        "",
        *_forward(graph, steps, arguments, claim),
    ]
    blocks = ["\n".join(net), _LOAD]
    blocks = [*definitions_for(blocks[0], [layers, detectors]), *blocks]
    constants = "\n\n".join("\n".join(each) for each in _constants(model, values))
    head = [_docstring(model), *_imports(names_in("\n".join([constants, *blocks]))), *[constants] * bool(constants)]
    return "\n\n\n".join(["\n\n".join(head), *blocks]) + "\n"


def _docstring(model: ModelData) -> str:
    def plain(text: str) -> str:
        return re.sub(r"[^\w./-]", "_", text, flags=re.ASCII)[:48]

    image, shapes = model.picture, model.graph.shapes()
    rows = [f"{plain(model.origin.name) or 'A model'} in PyTorch. `load()` returns it with its weights.", ""]
    for title, names in (("Input", model.graph.inputs), ("Output", model.graph.outputs)):
        values = [name if title == "Input" else model.graph.value(name) for name in names]
        rows += [f"{title} {plain(name)}: {shape_text(shapes[at])}" for name, at in zip(names, values, strict=True)]
    if model.task:
        mean = "" if image.mean is None else " - MEAN"
        rows += ["", f"Images go in as {image.order.upper()}: (pixels in 0..255{mean}) / {1 / (image.scale or 1):g}."]
    return '"""' + "\n".join(rows) + '\n"""'


def _imports(used: set[str]) -> list[str]:
    def some(module: str, *names: str) -> list[str]:
        return [f"from {module} import {', '.join(found)}" for found in [[n for n in names if n in used]] if found]

    standard = [*some("collections.abc", "Callable", "Mapping", "Sequence"), *some("pathlib", "Path")]
    libraries = [*["import torch"] * ("torch" in used), *["import torch.nn.functional as F"] * ("F" in used)]
    libraries += ["from safetensors.torch import load_file", *some("torch", "Tensor", "nn")]
    return ["\n".join([*standard, *some("typing", "Any")]), "\n".join(libraries)]


def _constants(model: ModelData, values: Mapping[str, object]) -> Iterator[list[str]]:
    if model.task and (mean := model.picture.mean):
        means = mean.array.reshape(len(mean.array) if mean.shape else 1, -1).mean(1)
        note = ["# The original subtracts an image, of which these are the averages."] * (len(means) < mean.array.size)
        yield [*note, *lines(after("MEAN = ", literal(tuple(round(each, 4) for each in means.tolist()))))]
    if model.labels:
        yield list(packed("LABELS", model.labels))
    if isinstance(model.task, YoloDetections):
        head = model.task.heads[0]
        growth = "exp(output)" if head.sizes == "exponential" else "(2 * output) ** 2"
        anchors = {each.output: tuple((_whole(w), _whole(h)) for w, h in each.anchors) for each in model.task.heads}
        yield [
            f"# In {head.unit}. A box's centre is its cell + output, and its size {growth} * anchor.",
            *lines(after("ANCHORS = ", literal(anchors))),
        ]
    if values:
        yield ["# The layer that makes each named value, for `outputs=`.", *lines(after("VALUES = ", literal(values)))]


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number


def _inner_values(graph: Graph, steps: list[Step]) -> Iterator[tuple[str, object]]:
    makers = {
        value: (step.name, at) if len(step.outputs) > 1 else step.name
        for step in steps
        for at, value in enumerate(step.outputs)
    }
    yield from ((name, makers[value]) for name, value in graph.names.items() if makers.get(value, name) != name)


def _construction(graph: Graph, steps: list[Step]) -> Iterator[str]:
    def attribute(path: str) -> str:
        return "self." + re.sub(r"\.(\d+)", r"[\1]", path)

    first: dict[str, str] = {}
    for step in steps:
        yield from lines(after(f"self.{step.name} = ", literal(step.module)), 2)
        for home in step.homes:
            parameter = graph.parameters[home.key]
            if first.setdefault(home.key, home.path) != home.path:
                yield from lines(f"{attribute(home.path)} = {attribute(first[home.key])}", 2)
            elif parameter.role == "learned" and not parameter.rate:
                yield from lines(f"{attribute(home.path)}.requires_grad_(False)", 2)


def _forward(
    graph: Graph, steps: list[Step], arguments: Mapping[str, str], claim: Callable[[str], str]
) -> Iterator[str]:
    needed = max((at for at, name in enumerate(arguments) if name in graph.inputs), default=-1)
    hints = [f"{each}: Tensor" + " | None = None" * (at > needed) for at, each in enumerate(arguments.values())]
    result = "Tensor" if len(graph.outputs) == 1 else "dict[str, Tensor]"
    yield from lines(Brackets("def forward(", ["self", *hints], f") -> {result}:"), 1)
    readers = collections.defaultdict(set)
    for at, read in enumerate([*(step.inputs for step in steps), map(graph.value, graph.outputs)]):
        for value in read:
            readers[value].add(at)
    variables, returned = dict(arguments), [graph.value(name) for name in graph.outputs]
    for at, step in enumerate(steps):
        call = _call(step, variables)
        if at + 1 == len(steps) and list(step.outputs) == returned[:1] == returned:
            yield from lines(after("return ", call), 2)
            return
        for value in step.outputs:
            passing = readers[value] == {at + 1} and len(step.outputs) == 1 and value not in returned
            variables[value] = "x" if passing else claim(step.name) if readers[value] else "_"
        yield from lines(after(", ".join(variables[value] for value in step.outputs) + " = ", call), 2)
    named = [f"{literal(name)}: {variables[value]}" for name, value in zip(graph.outputs, returned, strict=True)]
    yield from lines(after("return ", Brackets("{", named, "}") if len(named) > 1 else variables[returned[0]]), 2)


def _call(step: Step, variables: Mapping[str, str]) -> Code:
    flatten = "" if step.module.flatten is None else f".flatten({step.module.flatten})"
    return Brackets(f"self.{step.name}(", [variables[value] + flatten for value in step.inputs])
