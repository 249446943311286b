"""ncnn's .param and .bin files, as far as the ports of waifu2x and other upscalers use them."""

from pathlib import Path

from rewarm.errors import FormatError, ModelError, TrainingError
from rewarm.files.compression import read_bytes
from rewarm.formats.ncnn.layers import LAYERS, LayerCall
from rewarm.formats.ncnn.param import Layer, Weights, read_layers
from rewarm.formats.request import Request
from rewarm.model.builder import GraphBuilder
from rewarm.model.model import ModelData, Origin
from rewarm.model.tasks.base import ImageInput
from rewarm.model.tasks.upscaling import Upscaling, geometry_of

FAMILY = "ncnn"
TILE = 400  # waifu2x-ncnn-vulkan's, on a CPU or a GPU with memory to spare


def read(request: Request) -> ModelData:
    request.require_known_settings()
    path = request.definition
    if request.purpose != "predict":
        raise TrainingError(f"{path} is an ncnn model, which says nothing of training. Use its .t7 or its prototxt.")
    layers = read_layers(path)
    _require_known(layers, path)
    builder, weights = GraphBuilder(), _weights(path, request.weights)
    for layer in layers:
        builder.place = layer.place
        call = LayerCall(layer, builder, weights)
        builder.names.update(dict.fromkeys(layer.outputs, LAYERS[layer.kind](call)))
        call.require_all_read()
    weights.expect_end()
    used = {name for layer in layers for name in layer.inputs}
    outputs = [name for layer in layers if layer.kind != "Input" for name in layer.outputs if name not in used]
    if not outputs:
        raise ModelError(f"{path} has no output. Check that the file is whole.")
    graph = builder.finish(outputs)
    task = Upscaling(fitted_tile=TILE) if geometry_of(graph) else None
    return ModelData(graph, Origin(FAMILY, path.name), weights.arrays, task, ImageInput(scale=1 / 255))


def _weights(definition: Path, given: Path | None) -> Weights:
    path = given or definition.with_suffix(".bin")
    if not path.is_file():
        raise FormatError(f"{definition} has no {path.name} beside it. Put it there, or pass it as the weights.")
    return Weights(read_bytes(path), f"{path} does not fit {definition.name}")


def _require_known(layers: list[Layer], path: Path) -> None:
    if unknown := sorted({layer.kind[:60] for layer in layers} - set(LAYERS)):
        raise ModelError(
            f"{path} uses layers that rewarm does not read: {', '.join(unknown[:50])}. "
            "It reads the ncnn models of upscalers; run others with ncnn itself."
        )
