"""Region proposals, and bilinear sampling of regions."""

import numpy as np

from rewarm.formats.onnx.nms import NMS, detections
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import LOWEST, Size, Tensor
from rewarm.model.ops.regions import RegionProposals, ROIAlignCorners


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


@exports(ROIAlignCorners)
def roi_align_corners(op: ROIAlignCorners, call: ExportCall) -> Tensor:
    regions, (count, channels, height, width) = call.inputs[1].reshape(-1, 5), call.sizes()
    image, left, top, right, bottom = (regions.slice(1, at, at + 1) for at in range(5))
    table = call.x.permute(0, 2, 3, 1).reshape(-1, channels)
    first_row = image.cast("int64").at_least(0).at_most(count - 1) * height
    terms = []
    for row, down in _neighbours(op, top, bottom, op.bins[0], height):
        for column, across in _neighbours(op, left, right, op.bins[1], width):
            places = (first_row + row).unsqueeze(2) * width + column.unsqueeze(1)
            terms.append(table.then("Gather", places) * down.unsqueeze(2, 3) * across.unsqueeze(1, 3))
    return sum(terms[1:], terms[0]).permute(0, 3, 1, 2)


def _neighbours(op: ROIAlignCorners, first: Tensor, last: Tensor, bins: int, size: Size) -> list[tuple[Tensor, Tensor]]:
    margin, end = (last - first + 1) * op.margin, first.net.number(size) - 1
    start, length = (first - margin) * op.scale - 0.5, (last - first + margin * 2) * op.scale
    points = start + first.net.range(bins + 1) * (length / bins)
    counts = ((length > 0) & ~(points < -0.5) & (points <= end + 0.5)).cast()
    points = points.at_least(0).at_most(end)
    before = points.then("Floor")
    share = points - before
    return [(before.cast("int64"), (1 - share) * counts), ((before + 1).at_most(end).cast("int64"), share * counts)]
