"""A net as a graph for training, testing or prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from rewarm.formats.mocha.layers import add_layer
from rewarm.formats.mocha.network import MochaNetwork, Phase, SharedParameters, transformers_of
from rewarm.formats.mocha.scores import CLASS_SCORES, add_score
from rewarm.formats.mocha.topology import MochaLayer, needed_for
from rewarm.model.graph import Graph
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.tasks.base import Classification, ImageInput


def scoring_graph(shared: SharedParameters, layers: Sequence[MochaLayer], phase: Phase) -> Graph:
    """Return the graph of a net's losses and accuracies. Only training has dropout."""
    net = MochaNetwork(shared, phase, {})
    scores = [layer for layer in layers if layer.is_score]
    needed = set(needed_for(layers, (blob for layer in scores for blob in layer.bottoms)))
    made = {top for layer in needed for top in layer.tops}
    for layer in layers:
        if layer.is_score:
            add_score(net, layer)
        elif layer in needed or (layer.in_place and phase == "train" and made.issuperset(layer.bottoms)):
            add_layer(net, layer)
    return _finished(net)


def prediction_graph(shared: SharedParameters, layers: Sequence[MochaLayer]) -> Graph:
    outputs = _outputs(layers)
    needed = needed_for(layers, outputs.values())
    read = {*outputs.values(), *(blob for layer in needed for blob in layer.bottoms)}
    inputs = [top for layer in needed if layer.is_data for top in layer.tops if top in read]
    taken = {*outputs, *(top for layer in needed for top in layer.tops)}
    net = MochaNetwork(shared, "predict", {inputs[0]: "data"} if len(inputs) == 1 and "data" not in taken else {})
    for layer in needed:
        add_layer(net, layer)
    net.outputs = {name: net.read(blob) for name, blob in outputs.items()}
    return _finished(net)


def _outputs(layers: Sequence[MochaLayer]) -> dict[str, str]:
    """Name what output layers collect; failing those, what nothing reads; failing that, what is scored."""
    outputs: dict[str, str] = {}
    for layer in (each for each in layers if each.is_output):
        if layer.kind == "HDF5Output":
            names = layer.symbols("datasets") or layer.bottoms
        else:
            names = (
                (layer.name,) if len(layer.bottoms) == 1 else tuple(f"{layer.name}/{blob}" for blob in layer.bottoms)
            )
        if len(names) != len(layer.bottoms):
            raise layer.refusal("it needs one data set for each bottom")
        for name, blob in zip(names, layer.bottoms, strict=True):
            outputs[f"{name}/{blob}" if name in outputs else name] = blob
    read = {blob for layer in layers for blob in layer.bottoms}
    loose = [top for layer in layers if layer.bottoms for top in layer.tops if top not in read]
    scored = [layer.bottoms[0] for layer in layers if layer.is_score and layer.kind != "GaussianKLLoss"]
    last = [top for layer in layers for top in layer.tops][-1:]
    return outputs or {blob: blob for blob in loose or scored or last}


def _finished(net: MochaNetwork) -> Graph:
    graph = net.builder.finish(net.outputs)
    blobs = {blob: value for blob, value in net.blobs.items() if blob not in graph.inputs}
    renamed = {blob: name for blob, name in net.input_names.items() if name in graph.inputs}
    return replace(graph, names={**graph.names, **blobs, **renamed, **net.outputs})


def task_of(graph: Graph, layers: Iterable[MochaLayer]) -> Classification | None:
    """A net classifies if it ends in a softmax, or if some net scores its output against class numbers."""
    scored = {graph.value(layer.bottoms[0]) for layer in layers if layer.kind in CLASS_SCORES}
    normalised = {node.outputs[0] for node in graph.nodes if isinstance(node.op, Softmax)}
    shapes = graph.shapes()
    for name in graph.outputs:
        value = graph.value(name)
        if value in scored | normalised and all(size == 1 for size in shapes[value][2:]):
            return Classification(name, value in normalised)
    return None


def image_input(layers: Sequence[MochaLayer], data_scale: float) -> ImageInput:
    """Julia's images lie in 0..1, unless the net itself scales them down from 0..255."""
    scale = data_scale
    for layer in [each for each in layers if each.is_data][:1]:
        for transformer in transformers_of(layer, layer.tops[0]):
            scale *= transformer.number("scale") if "scale" in transformer.values else 1
    return ImageInput(scale=1.0 if scale < 0.1 else 1 / 255)
