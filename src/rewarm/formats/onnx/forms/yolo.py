"""YOLO's heads."""

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops.yolo import YoloHead


@exports(YoloHead)
def yolo_head(op: YoloHead, call: ExportCall) -> Tensor:
    if op.squash == "none" and op.stretch == 1:
        return call.x
    rows = call.x.reshape(0, op.anchors, 5 + op.classes, -1)
    centres, sizes, objectness, classes = call.net.node(
        "Split", [rows, call.net.vector([2, 2, 1, op.classes])], ["float32"] * 4, axis=2
    )
    if op.squash != "none":
        centres, objectness = centres.then("Sigmoid"), objectness.then("Sigmoid")
        classes = classes.then("Softmax", axis=2) if op.squash == "softmax" else classes.then("Sigmoid")
    if op.stretch != 1:
        centres = centres * op.stretch - (op.stretch - 1) / 2
    return call.net.concat([centres, sizes, objectness, classes], 2).reshape(0, op.channels, *call.sizes()[2:])
