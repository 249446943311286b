"""Prior boxes, and the detections that are offsets from them."""

import numpy as np

from rewarm.formats.onnx.nms import NMS, detections
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import LOWEST, Tensor
from rewarm.model.ops.ssd import PriorBoxes, SSDDetectionOutput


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
    if op.shifts:
        halves = halves + np.tile(op.shifts, 2)
    if op.doubled:
        halves, y = halves.repeat(2, 0), y + net.tensor(np.tile([0, 0.5], len(op.sizes))[:, None]) * down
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
    labels = None
    if op.across_classes:
        scores, labels = scores.top(1, 1)
    rows = detections(boxes, scores, rule, op.shared_boxes, labels).unsqueeze(0, 1)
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
