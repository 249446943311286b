"""What a net is for and how it takes images, as far as its definition tells."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from rewarm.files.paths import locate
from rewarm.files.text import read_text
from rewarm.formats.caffe.blobs import squeezed
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.text import parse
from rewarm.model.graph import Graph
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation
from rewarm.model.ops.regions import RegionProposals
from rewarm.model.ops.ssd import SSDDetectionOutput
from rewarm.model.record import Table
from rewarm.model.tasks.base import Classification, ImageInput, ListedDetections, Task
from rewarm.model.tasks.regions import RegionDetections

_RCNN_MEAN = (102.9801, 115.9465, 122.7717)
_MAX_LABELS = 100_000


def task_of(graph: Graph) -> Task | None:
    if task := _region_task(graph):
        return task
    ops = {value: node.op for node in graph.nodes for value in node.outputs}
    shapes, tasks = graph.shapes(), []
    for name in graph.outputs:
        op, shape = ops.get(graph.value(name)), shapes[graph.value(name)]
        if isinstance(op, SSDDetectionOutput):
            return ListedDetections(name)
        if op is not None and len(shape) > 1 and squeezed(shape[1:]) == shape[1:2]:
            tasks.append(Classification(name, isinstance(op, Softmax) or op == Activation("sigmoid")))
    # Auxiliary classifiers come before the main one.
    return max(reversed(tasks), key=lambda task: task.normalised, default=None)


def _region_task(graph: Graph) -> RegionDetections | None:
    """Faster R-CNN and R-FCN end in probabilities and box offsets for each proposal."""
    proposals = [node for node in graph.nodes if isinstance(node.op, RegionProposals)]
    if len(proposals) != 1 or proposals[0].inputs[2] not in graph.inputs:
        return None
    [node], shapes = proposals, graph.shapes()
    regions = next((name for name, value in graph.names.items() if value == node.outputs[0]), "")
    ends = {name: shapes[graph.value(name)] for name in graph.outputs}
    widths = {name: math.prod(shape[1:]) for name, shape in ends.items() if shape[:1] == shapes[node.outputs[0]][:1]}
    for scores in (name for name in widths if regions and _is_softmax(graph, graph.value(name))):
        for offsets in widths:
            if offsets != scores and widths[offsets] in (4 * widths[scores], 8):
                return RegionDetections(regions, scores, offsets, node.inputs[2], widths[scores])
    return None


def _is_softmax(graph: Graph, value: str) -> bool:
    node = next((node for node in graph.nodes if value in node.outputs), None)
    if node and isinstance(node.op, Reshape):
        return _is_softmax(graph, node.inputs[0])
    return node is not None and isinstance(node.op, Softmax)


def with_usual_mean(image: ImageInput, task: Task | None) -> ImageInput:
    """The R-CNN family keeps its mean in its scripts, and all use the same."""
    if isinstance(task, RegionDetections) and image.mean is None:
        return replace(image, mean=Table.of(np.reshape(_RCNN_MEAN, (3, 1, 1))))
    return image


def labels_of(layers: list[Message], file: Path) -> tuple[str, ...]:
    """Return the names in the label map that a layer points to, if it is there."""
    for layer in layers:
        named = (
            layer.detection_output_param.save_output_param,
            layer.annotated_data_param,
            layer.yolo_detection_output_param,
        )
        path = locate(max(each.label_map_file for each in named), file)
        if path and path.is_file():
            return read_label_map(path)
    return ()


def read_label_map(path: Path) -> tuple[str, ...]:
    items = parse(read_text(path), "LabelMap", str(path)).item
    names = {item.label: item.display_name or item.name for item in items if item.label < _MAX_LABELS}
    return tuple(names.get(label, str(label)) for label in range(max(names, default=-1) + 1))
