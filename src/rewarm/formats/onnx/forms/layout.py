"""Rearrangement and resampling."""

from rewarm.formats.onnx.forms.convolution import crops
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import END, Size, Tensor
from rewarm.model.ops.layout import CentredConcat, Concat, DepthToSpace, Flip, Pad, Permute, Reshape, Resize, Slice


@exports(Reshape)
def reshape(op: Reshape, call: ExportCall) -> Tensor:
    if call.fixed:
        return call.x.reshape(*op.infer(call.shapes)[0])
    first, last = op.replaced(call.shapes[0])
    following = [0] * (call.rank - last) if last - first == len(op.sizes) else call.sizes()[last:]
    return call.x.reshape(*[0] * first, *op.sizes, *following)


@exports(Flip)
def flip(op: Flip, call: ExportCall) -> Tensor:
    return call.x.slice(op.axis, -1, -END, -1)


@exports(Permute)
def permute(op: Permute, call: ExportCall) -> Tensor:
    return call.x.permute(*op.order) if op.order else call.x


@exports(Concat)
def concat(op: Concat, call: ExportCall) -> Tensor:
    return call.net.concat(call.inputs, op.axis % call.rank)


@exports(Slice)
def slice_(op: Slice, call: ExportCall) -> Tensor:
    return call.x.slice(op.axis % call.rank, op.start, END if op.stop is None else op.stop, op.step)


@exports(Pad)
def pad(op: Pad, call: ExportCall) -> Tensor:
    if op.mode == "constant":
        return call.x.pad(call.rank, op.amounts, op.value)
    growth = [(max(before, 0), max(after, 0)) for before, after in op.amounts]
    grown = call.x.pad(call.rank, growth, mode="edge" if op.mode == "replicate" else "reflect")
    return grown.pad(call.rank, crops(op.amounts))


@exports(DepthToSpace)
def depth_to_space(op: DepthToSpace, call: ExportCall) -> Tensor:
    return call.x.then("DepthToSpace", blocksize=op.factor, mode="CRD")


@exports(Resize)
def resize(op: Resize, call: ExportCall) -> Tensor:
    if op.mode == "nearest":
        settings = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        settings = {
            "mode": "linear",
            "coordinate_transformation_mode": "align_corners" if op.align_corners else "half_pixel",
        }
    if len(call.inputs) == 1 and not op.size and not op.inset and all(each == int(each) for each in op.factor):
        return call.x.then("Resize", None, call.net.tensor([1, 1, *op.factor]), **settings)
    x, old, new = call.x, call.sizes(), _new_size(op, call)
    if op.mode == "bilinear":
        return x.then("Resize", None, None, call.net.vector([*old[:2], *new]), **settings)
    # Resize divides in floating point, and would now and then read the pixel before the right one.
    for axis, count in enumerate(new, 2):
        x = x.then("Gather", call.net.range(count, "int64") * old[axis] // count, axis=axis)
    return x


def _new_size(op: Resize, call: ExportCall) -> list[Size]:
    if len(call.inputs) > 1:
        return call.sizes(1)[-2:]
    if op.size or call.fixed:
        return list(op.infer(call.shapes)[0][2:])
    spans = (call.net.vector([old - op.inset]).cast("float64") for old in call.sizes()[2:])
    return [(span * factor + 1e-6).cast("int64") + op.inset for span, factor in zip(spans, op.factor, strict=True)]


@exports(CentredConcat)
def centred_concat(op: CentredConcat, call: ExportCall) -> Tensor:
    axis, net = op.axis % call.rank, call.net
    if call.fixed:
        paddings = op.paddings(call.shapes)
        return net.concat([x.pad(call.rank, each) for x, each in zip(call.inputs, paddings, strict=True)], axis)
    shapes = [x.then("Shape") for x in call.inputs]
    largest, others = net.op("Max", *shapes), net.vector([int(at != axis) for at in range(call.rank)])
    gaps = [(largest - shape) * others for shape in shapes]
    amounts = [net.vector([gap // 2, gap - gap // 2]) for gap in gaps]
    return net.concat([x.then("Pad", each) for x, each in zip(call.inputs, amounts, strict=True)], axis)
