"""What a library gives: the kernels' own outputs, or boxes that detections.c makes of them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from rewarm.engines.native.standalone.literals import braced, number
from rewarm.errors import ModelError
from rewarm.model.graph import Graph, Node
from rewarm.model.model import ModelData
from rewarm.model.op import HostOp
from rewarm.model.ops.ssd import SSDDetectionOutput
from rewarm.model.record import Shape
from rewarm.model.tasks.yolo import YoloDetections

_NO_LIMIT = 2**31 - 1
_ROW = 7


class Decoding(NamedTuple):
    """As for ONNX: a YOLO ends in boxes and scores, or with `nms` in detections. An SSD's own settings give way."""

    decode: bool = False
    nms: float | None = None
    threshold: float | None = None


class Tensor(NamedTuple):
    name: str
    shape: Shape
    open_axis: int = -1


@dataclass
class Results:
    """`statements` give the C that fills the outputs, once they can be told the address of each of `values`."""

    shapes: Mapping[str, Shape]
    tensors: list[Tensor] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    statements: list[Callable[[Callable[[str], str]], str]] = field(default_factory=list)
    candidates: int = 0

    def add(self, tensors: Sequence[Tensor], values: Sequence[str], statement: Callable[..., str]) -> None:
        """`statement` takes the number of its first output, then the address of each of `values`."""
        first = len(self.tensors)
        self.tensors += tensors
        self.values += (value for value in values if value not in self.values)
        self.statements.append(lambda address: statement(first, *map(address, values)))


def results_of(model: ModelData, graph: Graph, decoding: Decoding) -> Results:
    results, task = Results(graph.shapes()), model.task
    makers = {value: node for node in graph.nodes for value in node.outputs}
    hosted = [node for node in graph.nodes if isinstance(node.op, HostOp)]
    for node in hosted:
        if not isinstance(node.op, SSDDetectionOutput) or any(node.outputs[0] in each.inputs for each in graph.nodes):
            raise ModelError(
                f"Layer {node.layer!r} runs on the host, and a library can do that only for a last DetectionOutput. "
                "Cut the definition before that layer, or export to ONNX."
            )
    decodes = decoding.decode or decoding.nms is not None
    if decodes and isinstance(task, YoloDetections):
        _add_yolo(results, task, graph, decoding)
        return results
    if decodes and not hosted:
        raise ModelError(f"{model.origin.name} is no YOLO or SSD, so there is nothing to decode. Leave that out.")
    for name in graph.outputs:
        value = graph.value(name)
        if makers.get(value) in hosted:
            _add_ssd(results, name, makers[value], decoding)
        else:
            _add_copy(results, name, value)
    return results


def _add_copy(results: Results, name: str, value: str) -> None:
    results.add(
        [Tensor(name, results.shapes[value])],
        [value],
        lambda at, found: f"memcpy(outputs[{at}], {found}, 4 * sizes[{at}]);",
    )


def _add_yolo(results: Results, task: YoloDetections, graph: Graph, decoding: Decoding) -> None:
    values, image = [graph.value(head.output) for head in task.heads], next(iter(graph.inputs.values()))
    grids = [results.shapes[value] for value in values]
    images, entries = grids[0][0], sum(math.prod(grid[1:]) // (5 + task.classes) for grid in grids)

    def yolo(addresses: Sequence[str]) -> str:
        heads = []
        for head, grid, address in zip(task.heads, grids, addresses, strict=True):
            width, height = head.anchor_basis(grid, image)
            anchors = braced(number(size) for w, h in head.anchors for size in (w / width, h / height))
            heads.append(
                braced([address, f"(float[]){anchors}", len(head.anchors), *grid[2:], int(head.sizes == "squared")])
            )
        return f"(Yolo){braced([f'(YoloHead[]){braced(heads)}', len(heads), images, task.classes])}"

    if decoding.nms is None:
        tensors = [Tensor("boxes", (images, entries, 4)), Tensor("scores", (images, entries, task.classes))]
        results.add(
            tensors, values, lambda at, *found: f"yolo_decode({yolo(found)}, outputs[{at}], outputs[{at + 1}]);"
        )
        return
    threshold = 0.25 if decoding.threshold is None else decoding.threshold
    rule = _rule(threshold, decoding.nms or 1.0, distance_power=task.distance_power or 0)
    results.candidates = entries * task.classes
    results.add(
        [Tensor("detections", (images * results.candidates, _ROW), 0)],
        values,
        lambda at, *found: f"sizes[{at}] = yolo_detect({yolo(found)}, {rule}, candidates, outputs[{at}]);",
    )


def _add_ssd(results: Results, name: str, node: Node, decoding: Decoding) -> None:
    assert isinstance(node.op, SSDDetectionOutput)
    op = node.op if decoding.nms is None else replace(node.op, overlap=decoding.nms or 1.0)
    threshold = op.threshold if decoding.threshold is None else decoding.threshold
    images, priors = results.shapes[node.inputs[0]][0], math.prod(results.shapes[node.inputs[2]][2:]) // 4
    switches = map(int, (op.shared_boxes, op.scaled_offsets, op.clip, op.across_classes))
    settings = [images, priors, op.classes, op.coding.upper(), op.background, *switches]
    rule = _rule(threshold, op.overlap, op.tightening, candidates=op.candidates, kept=op.kept)
    results.candidates = max(results.candidates, priors * op.classes)
    results.add(
        [Tensor(name, results.shapes[node.outputs[0]], 2)],
        node.inputs[:3],
        lambda at, *found: (
            f"sizes[{at}] = ssd_detect((Ssd){braced([*found, *settings])}, {rule}, candidates, outputs[{at}]);"
        ),
    )


def _rule(
    threshold: float,
    overlap: float,
    tightening: float = 1.0,
    distance_power: float = 0.0,
    candidates: int | None = None,
    kept: int | None = None,
) -> str:
    limits = (_NO_LIMIT if each is None else each for each in (candidates, kept))
    return f"(Rule){braced([*map(number, (threshold, overlap, tightening, distance_power)), *limits])}"
