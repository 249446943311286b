"""What a net is for and how it takes images, as far as its definition tells."""

from pathlib import Path

from rewarm.files.paths import locate
from rewarm.files.text import read_text
from rewarm.formats.caffe.blobs import squeezed
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.text import parse
from rewarm.model.graph import Graph
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation
from rewarm.model.ops.ssd import SSDDetectionOutput
from rewarm.model.tasks.base import Classification, ListedDetections, Task

_MAX_LABELS = 100_000


def task_of(graph: Graph) -> Task | None:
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


def labels_of(layers: list[Message], file: Path) -> tuple[str, ...]:
    """Return the names in the label map that a DetectionOutput layer points to, if it is there."""
    for layer in layers:
        path = locate(layer.detection_output_param.save_output_param.label_map_file, file)
        if path and path.is_file():
            return read_label_map(path)
    return ()


def read_label_map(path: Path) -> tuple[str, ...]:
    items = parse(read_text(path), "LabelMap", str(path)).item
    names = {item.label: item.display_name or item.name for item in items if item.label < _MAX_LABELS}
    return tuple(names.get(label, str(label)) for label in range(max(names, default=-1) + 1))
