"""Prior boxes, and the detections that are offsets from them."""

import numpy as np

from rewarm.formats.onnx.nms import NMS, detections
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import LOWEST, Tensor
from rewarm.model.ops.ssd import PriorBoxes, RegionProposals, SSDDetectionOutput


@exports(PriorBoxes)
def prior_boxes(op: PriorBoxes, call: ExportCall) -> Tensor:
    net = call.net
    if call.fixed:
        return net.tensor(op.table(call.shapes))
    rows, columns = call.sizes()[2:]
    height, width = map(net.number, op.picture or call.sizes(1)[2:])
    down, across = op.step or (height / net.number(rows), width / net.number(columns))
    x = ((net.range(columns) + op.offset) * across).reshape(1, -1, 1, 1)
    y = ((net.range(rows) + op.offset) * down).reshape(-1, 1, 1, 1)
    is_x, halves = np.array([1, 0, 1, 0]), np.tile(op.sizes, 2) * (-0.5, -0.5, 0.5, 0.5)
    boxes = (x * is_x + y * (1 - is_x) + halves) / (width * is_x + height * (1 - is_x))
    planes = [boxes.then("Clip", 0, 1) if op.clip else boxes, boxes.filled(1) * np.array(op.variances)]
    return net.concat(planes, 0).reshape(1, 2, -1)


@exports(SSDDetectionOutput)
def ssd_detection_output(op: SSDDetectionOutput, call: ExportCall) -> Tensor:
    batch = call.sizes()[0]
    priors, variances = (call.inputs[2].slice(0, 0, 1).slice(1, at, at + 1).reshape(-1, 4) for at in (0, 1))
    offsets = call.x.reshape(batch, -1, 1 if op.shared_boxes else op.classes, 4).permute(0, 2, 1, 3)
    scores = call.inputs[1].reshape(batch, -1, op.classes).permute(0, 2, 1)
    scores = call.net.range(op.classes, "int64").reshape(-1, 1).equals(op.background).where(LOWEST, scores)
    boxes = _decoded(op, offsets if op.scaled_offsets else offsets * variances, priors)
    rule = NMS(op.threshold, op.overlap, op.candidates, op.kept, op.tightening)
    rows = detections(boxes, scores, rule, op.shared_boxes).unsqueeze(0, 1)
    rows.dimensions = (1, 1, "detections", 7)
    return rows


def _decoded(op: SSDDetectionOutput, offsets: Tensor, priors: Tensor) -> Tensor:
    net, low = priors.net, priors.slice(1, 0, 2)
    size = priors.slice(1, 2) - low
    if op.coding == "centre_size":
        centre = low + size * (offsets.slice(3, 0, 2) + 0.5)
        half = size * offsets.slice(3, 2).at_most(40).then("Exp") / 2
        boxes = net.concat([centre - half, centre + half], 3)
    else:
        boxes = priors + (offsets if op.coding == "corner" else offsets * net.concat([size, size], 1))
    return boxes.then("Clip", 0, 1) if op.clip else boxes


@exports(RegionProposals)
def region_proposals(op: RegionProposals, call: ExportCall) -> list[Tensor]:
    net, anchors, (rows, columns) = call.net, np.array(op.anchors), call.sizes()[2:]
    height, width, zoom = (call.inputs[2].reshape(-1).slice(0, at, at + 1) for at in range(3))
    scores = call.x.slice(1, len(anchors)).permute(0, 2, 3, 1).reshape(1, 1, -1)
    offsets = call.inputs[1].permute(0, 2, 3, 1).reshape(rows, columns, -1, 4)
    cells = net.range(columns).reshape(-1, 1, 1) * np.array([1, 0]) + net.range(rows).reshape(-1, 1, 1, 1) * np.array(
        [0, 1]
    )
    centres = cells * op.step + op.centre + offsets.slice(3, 0, 2) * anchors
    halves = offsets.slice(3, 2).at_most(40).then("Exp") * (anchors / 2)
    last = net.concat([width, height], 0) - 1
    low, high = (each.reshape(1, 1, -1, 2).at_least(0).at_most(last) for each in (centres - halves, centres + halves))
    too_small = (high - low + 1).reduce("min", [3]) < zoom * op.least_side
    rule = NMS(LOWEST, op.overlap, op.candidates, op.kept)
    found = detections(net.concat([low, high + 1], 3), too_small.where(LOWEST, scores), rule)
    return [(found.slice(1, 3) - np.array([0, 0, 1, 1])).pad(2, [(1, 0)]), found.slice(1, 2, 3)]
