"""Ops whose geometry follows the size of their inputs."""

from rewarm.formats.onnx.table import Call, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops.fitting import AdaptivePool, CentredConcat


@exports(CentredConcat)
def centred_concat(op: CentredConcat, call: Call) -> Tensor:
    axis, net = op.axis % call.rank, call.net
    if call.fixed:
        paddings = op.paddings(call.shapes)
        return net.concat([x.pad(call.rank, each) for x, each in zip(call.inputs, paddings, strict=True)], axis)
    shapes = [x.then("Shape") for x in call.inputs]
    largest, others = net.op("Max", *shapes), net.vector([int(at != axis) for at in range(call.rank)])
    gaps = [(largest - shape) * others for shape in shapes]
    amounts = [net.vector([gap // 2, gap - gap // 2]) for gap in gaps]
    return net.concat([x.then("Pad", each) for x, each in zip(call.inputs, amounts, strict=True)], axis)


@exports(AdaptivePool)
def adaptive_pool(op: AdaptivePool, call: Call) -> Tensor:
    x, sizes, kind = call.x, call.sizes(), "max" if op.kind == "max" else "mean"
    for axis, cells in enumerate(op.size, 2):
        length = sizes[axis]
        spans = (
            x.slice(axis, length * cell // cells, (length * (cell + 1) + cells - 1) // cells) for cell in range(cells)
        )
        x = call.net.concat([span.reduce(kind, [axis], True) for span in spans], axis)
    return x
