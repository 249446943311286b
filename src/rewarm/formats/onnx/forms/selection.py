"""Picking, repeating and ranking."""

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import END, Tensor
from rewarm.model.ops.selection import Chunk, CropLike, CropTo, FilterRows, OneHot, Repeat, TakeRows, Threshold, TopK


@exports(Chunk)
def chunk(op: Chunk, call: ExportCall) -> list[Tensor]:
    return call.net.node("Split", [call.x], ["float32"] * op.parts, axis=op.axis % call.rank)


@exports(Repeat)
def repeat(op: Repeat, call: ExportCall) -> Tensor:
    return call.x.then(
        "Tile", call.net.vector([op.count if at == op.axis % call.rank else 1 for at in range(call.rank)])
    )


@exports(CropLike)
def crop_like(op: CropLike, call: ExportCall) -> Tensor:
    axis, sizes, kept = op.axis % call.rank, call.sizes(), call.sizes(1)
    axes = range(axis, call.rank)
    starts = [(sizes[at] - kept[at]) // 2 for at in axes] if op.offsets is None else op.offsets
    stops = [start + size for start, size in zip(starts, kept[axis:], strict=True)]
    return call.x.then("Slice", *map(call.net.vector, (starts, stops, axes)))


@exports(CropTo, unless=lambda op: op.random or op.mirror)
def crop_to(op: CropTo, call: ExportCall) -> Tensor:
    starts = [(size - kept) // 2 for size, kept in zip(call.sizes()[2:], op.size, strict=True)]
    stops = [start + kept for start, kept in zip(starts, op.size, strict=True)]
    return call.x.then("Slice", *map(call.net.vector, (starts, stops, (2, 3))))


@exports(TakeRows)
def take_rows(op: TakeRows, call: ExportCall) -> Tensor:
    last = call.net.number(call.sizes()[0] - 1)
    return call.x.then("Gather", call.inputs[1].at_least(0).at_most(last).cast("int64"))


@exports(TopK)
def top_k(op: TopK, call: ExportCall) -> list[Tensor]:
    axis = op.axis % call.rank
    if op.ties == "first":
        values, indices = call.x.top(op.count, axis)
        return [indices.cast(), values]
    values, indices = call.x.slice(axis, -1, -END, -1).top(op.count, axis)
    return [(call.sizes()[axis] - 1 - indices).cast(), values]


@exports(Threshold)
def threshold(op: Threshold, call: ExportCall) -> Tensor:
    return (call.x > op.threshold).cast()


@exports(OneHot)
def one_hot(op: OneHot, call: ExportCall) -> Tensor:
    classes = call.net.range(op.classes, "int64").reshape(-1, *[1] * (call.rank - 1 - op.axis % call.rank))
    return call.x.cast("int64").equals(classes).cast()


@exports(FilterRows)
def filter_rows(op: FilterRows, call: ExportCall) -> list[Tensor]:
    rows = call.inputs[-1].reshape(-1).then("NonZero").squeeze(0)
    return [table.then("Gather", rows) for table in call.inputs[:-1]]
