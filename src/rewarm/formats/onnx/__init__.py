"""Write ONNX, in standard ops only. Nothing here imports torch or `onnx`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.atomic import write_bytes
from rewarm.formats.onnx.encoding import content, encode
from rewarm.formats.onnx.half import to_float16
from rewarm.formats.onnx.tensors import Body, OnnxGraph, Tensor
from rewarm.formats.onnx.translation import GraphTranslation
from rewarm.model.graph import Graph
from rewarm.model.model import ModelData
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.record import Shape
from rewarm.model.tasks.yolo import YoloDetections
from rewarm.model.weights import for_prediction, layers_of, listed

LARGEST_FILE = 2**31 - 2**24  # what Protocol Buffers can parse, less room for the nodes
_SMALL_BYTES = 1024


@dataclass(frozen=True)
class Options:
    """`shapes` fixes the inputs' sizes. `decode` replaces a grid detector's outputs by "boxes" and "scores";
    `nms` by "detections" that score above `threshold`. `any_size` makes an upscaler pad and crop by itself.
    With `half`, weights and most arithmetic are float16.
    """

    shapes: Mapping[str, Shape] | None = None
    decode: bool = False
    nms: float | None = None
    threshold: float = 0.25
    any_size: bool = False
    half: bool = False

    @property
    def decodes(self) -> bool:
        return self.decode or self.nms is not None


AS_IT_IS = Options()


def write(model: ModelData, path: Path, options: Options = AS_IT_IS) -> None:
    """Weights too large for one file go beside it, into `path` + ".data"."""
    if not path.name.lower().endswith(".onnx"):
        raise FormatError(
            f"{path}: shapes, sizes, decoding, NMS and float16 are for ONNX. Leave them out, or write a .onnx file."
        )
    body = translate(model, options)
    arrays = {each: content(each.array) for each in body.constants() if each.array is not None}
    elsewhere, offset = {}, 0
    if sum(map(len, arrays.values())) > LARGEST_FILE:
        beside = path.with_name(f"{path.name}.data")
        for each, array in arrays.items():
            if len(array) > _SMALL_BYTES:
                elsewhere[each] = {"location": beside.name, "offset": str(offset), "length": str(len(array))}
                offset += len(array)
        write_bytes(beside, *(arrays[each] for each in elsewhere))
    write_bytes(path, *encode(body, model.origin.name or "model", _metadata(model), elsewhere))


def exported_graph(model: ModelData, options: Options = AS_IT_IS) -> Graph:
    """Return the part of the model that its outputs need, at the sizes asked for."""
    # YOLOv1's boxes are decoded from a value that is no output.
    heads = [head.output for head in model.task.heads] if isinstance(model.task, YoloDetections) else []
    graph = model.graph.needed_for(map(model.graph.value, (*model.graph.outputs, *heads)))
    if not graph.outputs:
        raise ModelError(f"{model.origin.name} has no outputs to export. Use a definition for prediction.")
    if unknown := [name for name in options.shapes or () if name not in model.graph.inputs]:
        raise ModelError(f"{model.origin.name} has no input {listed(unknown)}. It takes {listed(model.graph.inputs)}.")
    return replace(graph, inputs={**model.graph.inputs, **(options.shapes or {})})


def translate(model: ModelData, options: Options) -> Body:
    from rewarm.formats.onnx.interface import Interface

    graph, net = exported_graph(model, options), OnnxGraph()
    if options.any_size:
        from rewarm.formats.onnx import upscaling

        if options.shapes or options.decodes or options.half:
            raise ModelError("any_size does not go with fixed shapes, decoding or half. Leave one out.")
        return upscaling.translate(model, graph)
    # A .t7 file states no input size, and several may fit its dense layers.
    interface = Interface(graph, fixed=options.shapes is not None, guessed=model.origin.family == "torch7")
    inputs = {name: Tensor(net, name=name, dimensions=interface.dimensions(name, name)) for name in graph.inputs}
    translation = GraphTranslation(graph, for_prediction(model, graph), inputs, graph.inputs, net)
    if carried := layers_of(graph, (key for key, each in graph.parameters.items() if each.role == "carried")):
        warn(f"ONNX keeps no state between runs, so {listed(carried)} will start afresh in each. Feed whole sequences.")
    outputs = {name: translation.values[graph.value(name)] for name in graph.outputs}
    for name, tensor in outputs.items():
        if tensor.dimensions is None:
            tensor.dimensions = interface.dimensions(graph.value(name), name, graph.value(name) in translation.counted)
    if options.decodes:
        outputs = _decoded(model, translation, options)
    if options.half:
        if is_quantized(graph):
            raise ModelError(f"{model.origin.name} is in int8, which is smaller than float16. Export it as it is.")
        to_float16(net)
    return translation.finish(outputs, graph.names)


def _decoded(model: ModelData, translation: GraphTranslation, options: Options) -> dict[str, Tensor]:
    from rewarm.formats.onnx.decoding import decode
    from rewarm.formats.onnx.nms import NMS, detections
    from rewarm.model.tasks.yolo import YoloDetections

    task, image = model.task, next(iter(translation.inputs.values()))
    if not isinstance(task, YoloDetections):
        raise ModelError(f"{model.origin.name} has no YOLO heads to decode. Export it without decoding and NMS.")
    if not (0 <= options.threshold <= 1 and 0 <= (options.nms or 0) <= 1):
        raise ModelError(f"The threshold {options.threshold} and the overlap {options.nms} must lie in 0..1.")
    translation.net.layer = "decoding"
    heads = {head.output: translation.values[model.graph.value(head.output)] for head in task.heads}
    boxes, scores = decode(task, heads, image)
    if options.nms is None:
        assert image.dimensions
        boxes.dimensions, scores.dimensions = ((image.dimensions[0], "candidates", size) for size in (4, task.classes))
        return {"boxes": boxes, "scores": scores}
    translation.net.layer = "suppression"
    rule = NMS(options.threshold, options.nms, distance_power=task.distance_power)
    rows = detections(boxes.unsqueeze(1), scores.permute(0, 2, 1), rule)
    rows.dimensions = ("detections", 7)
    return {"detections": rows}


def _metadata(model: ModelData) -> dict[str, str]:
    image, mean = model.picture, model.picture.mean
    metadata = {
        "source": model.origin.name,
        "family": model.origin.family,
        "declared_inputs": json.dumps(dict(model.graph.inputs)),
    }
    if model.labels:
        metadata["labels"] = json.dumps(model.labels, ensure_ascii=False)
    if model.task:
        means = None if mean is None else mean.array.reshape(len(mean.array) if mean.shape else 1, -1).mean(1).tolist()
        preparation = {"order": image.order, "mean": means, "scale": image.scale, "fit": image.fit}
        preparation |= {"std": list(image.deviation)} if image.deviation else {}
        metadata["picture"] = json.dumps(preparation)
    return metadata
