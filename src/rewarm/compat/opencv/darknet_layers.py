"""OpenCV's view of a Darknet net. It splits each section into layers, and numbers them by a count of its own."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rewarm.compat.opencv.listing import ListedLayer, Pass, layers
from rewarm.formats.darknet.cfg import Section, parse
from rewarm.model.boxes import Detections, corners, nms
from rewarm.model.graph import Node
from rewarm.model.model import ModelData
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Elementwise
from rewarm.model.tasks.yolo import YoloDetections, YoloOutput
from rewarm.model.yolo_decoding import yolo_rows

_PREFIXES_AND_TYPES = {
    "convolutional": ("conv", "Convolution"),
    "connected": ("fullyConnected", "InnerProduct"),
    "batchnorm": ("bn", "BatchNorm"),
    "maxpool": ("pool", "Pooling"),
    "local_avgpool": ("pool", "Pooling"),
    "avgpool": ("avgpool", "Pooling"),
    "route": ("concat", "Concat"),
    "shortcut": ("shortcut", "Eltwise"),
    "sam": ("sam", "Eltwise"),
    "scale_channels": ("scale_channels", "Scale"),
    "upsample": ("upsample", "Resize"),
    "reorg": ("reorg", "Reorg"),
    "reorg3d": ("reorg", "Reorg"),
    "crop": ("crop", "Slice"),
    "softmax": ("softmax", "Softmax"),
}
_ACTIVATION_TYPES = {"leaky": "ReLU", "relu": "ReLU", "logistic": "Sigmoid", "tanh": "TanH"}
_ACTIVATED = ("convolutional", "connected", "shortcut", "sam", "scale_channels", "activation")
_KEEP_FLAT = ("dropout", "softmax", "cost")
_REGION_OVERLAP = 0.4


def entries(model: ModelData) -> list[ListedLayer]:
    graph, sections = model.graph, parse(model.origin.documents["cfg"].decode(), model.origin.name).layers
    heads = {head.output: head for head in model.task.heads} if isinstance(model.task, YoloDetections) else {}
    read = {value for node in graph.nodes for value in node.inputs}
    found, count, flat = [], 0, False
    for section, (name, nodes) in zip(sections, layers(graph), strict=True):
        own = list(_head(section, nodes[0], heads[name], count) if name in heads else _parts(section, nodes, count))
        count = int(own[-1].name.rpartition("_")[2]) + 1 if own[-1].type in ("Slice", "Concat") else count + 1
        if section.kind in _ACTIVATED and (activation := _activation(section, count)):
            own.append(replace(activation, values=nodes[-1].outputs))
        flat = section.kind == "connected" or (flat and section.kind in _KEEP_FLAT)
        own[-1] = replace(own[-1], unconnected=name in heads or graph.value(name) not in read)
        found += [replace(each, view=_flat) for each in own] if flat else own
    return found


def _parts(section: Section, nodes: list[Node], count: int) -> Iterator[ListedLayer]:
    """Yield a section's layers, up to its activation."""
    prefix, kind = _PREFIXES_AND_TYPES.get(section.kind, ("identity", "Identity"))
    if section.kind == "route":
        slices = len(section.wholes("layers")) if section.whole("groups", 1) > 1 else 0
        yield from (ListedLayer(f"slice_{count + at}", "Slice", nodes[at].outputs) for at in range(slices))
        if len(section.wholes("layers")) > 1:
            yield ListedLayer(f"concat_{count + slices + bool(slices)}", kind, nodes[-1].outputs)
        elif not slices:
            yield ListedLayer(f"identity_{count}", "Identity", nodes[-1].outputs)
        return
    main = nodes[-1]
    if section.kind in _ACTIVATED:
        main = next((node for node in nodes if node.parameters or isinstance(node.op, Elementwise)), main)
    yield ListedLayer(f"{prefix}_{count}", kind, main.outputs, main.parameters)
    if norm := next((node for node in nodes[1:] if isinstance(node.op, BatchNorm)), None):
        yield ListedLayer(f"bn_{count}", "BatchNorm", norm.outputs, norm.parameters)


def _activation(section: Section, count: int) -> ListedLayer | None:
    name = section.text("activation", "logistic" if section.kind in ("convolutional", "connected") else "linear")
    return None if name == "linear" else ListedLayer(f"{name}_{count}", _ACTIVATION_TYPES.get(name, name.title()), ())


def _head(section: Section, node: Node, head: YoloOutput, count: int) -> Iterator[ListedLayer]:
    yield ListedLayer(
        f"permute_{count}", "Permute", node.inputs, view=lambda array, _: array.transpose(0, 2, 3, 1).copy()
    )
    if section.kind == "yolo":
        name, threshold, overlap = f"yolo_{count}", section.number("thresh", 0.2), section.number("nms_threshold", 0)
    else:
        name, threshold, overlap = "detection_out", section.number("thresh", 0.001), _REGION_OVERLAP
    yield ListedLayer(name, "Region", node.outputs, view=functools.partial(_rows, head, threshold, overlap))


def _flat(array: np.ndarray, _: Pass) -> np.ndarray:
    return array.reshape(len(array), -1)


def _rows(head: YoloOutput, threshold: float, overlap: float, output: np.ndarray, this: Pass) -> np.ndarray:
    """Scores that are too low or suppressed become zero. A batch of one has no axis of its own."""
    rows = yolo_rows(head, output, this.size)
    scores = rows[..., 5:]
    scores *= scores > threshold
    for image in rows if overlap and this.suppresses else ():
        _suppress_in_place(image, overlap)
    return rows[0] if len(rows) == 1 else rows


def _suppress_in_place(rows: np.ndarray, overlap: float) -> None:
    entry, classes = rows[:, 5:].nonzero()
    scores = rows[entry, 5 + classes]
    kept = nms(Detections(corners(rows[entry, :4].astype(np.float64)), scores, classes), overlap)
    rows[:, 5:] = 0
    rows[entry[kept], 5 + classes[kept]] = scores[kept]
