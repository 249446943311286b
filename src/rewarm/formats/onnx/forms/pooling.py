"""Pooling and reductions."""

from dataclasses import replace

from rewarm.formats.onnx.forms.convolution import crops, pads
from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import LOWEST, Tensor
from rewarm.model.op import Padding
from rewarm.model.ops.pooling import AdaptivePool, Pool, Reduce


def rounded_down(op: Pool) -> Padding:
    """Return the padding under which rounding down makes the same windows, at any size.

    Runtimes disagree on what `ceil_mode` does with the last window, so it is never used.
    """
    if op.rounding == "down":
        return op.padding
    padded = any(map(any, op.padding))
    return tuple(
        (before, max(min(after + stride - 1, window - 1), after - 1) if padded else stride - 1)
        for (before, after), window, stride in zip(op.padding, op.window, op.stride, strict=True)
    )


def is_native(op: Pool, padding: Padding) -> bool:
    """ONNX pools only where every window meets the input."""
    return all(0 <= amount < window for pair, window in zip(padding, op.window, strict=True) for amount in pair)


@exports(Pool)
def pool(op: Pool, call: ExportCall) -> Tensor:
    x, padding = call.x, rounded_down(op)
    if call.fixed and op.extent(call.shapes[0][2:]) == replace(op, rounding="down").extent(call.shapes[0][2:]):
        padding = op.padding
    if op.kind == "max":
        if is_native(op, padding):
            return x.then("MaxPool", kernel_shape=op.window, strides=op.stride, pads=pads(padding))
        return x.pad(4, padding, LOWEST).then("MaxPool", kernel_shape=op.window, strides=op.stride)
    if op.divisor == "window" or (op.divisor == "padded" and padding == op.padding):
        return _average(op, x, padding, True) if is_native(op, padding) else _average(op, x.pad(4, padding))
    # Padding that counts towards the divisor becomes part of the input.
    counted = op.padding if op.divisor == "padded" else crops(op.padding)
    x = x.pad(4, counted)
    rest = tuple((whole[0] - part[0], whole[1] - part[1]) for whole, part in zip(padding, counted, strict=True))
    if is_native(op, rest):
        return _average(op, x, rest, False)
    share = _average(op, x.filled(1).pad(4, rest)).at_least(1 / (op.window[0] * op.window[1]))
    return _average(op, x.pad(4, rest)) / share


def _average(op: Pool, x: Tensor, padding: Padding = ((0, 0), (0, 0)), counts: bool = False) -> Tensor:
    return x.then(
        "AveragePool", kernel_shape=op.window, strides=op.stride, pads=pads(padding), count_include_pad=counts
    )


@exports(Reduce)
def reduce(op: Reduce, call: ExportCall) -> Tensor:
    axes = op.resolved(call.shapes[0])
    if call.rank == 4 and axes == (2, 3) and op.kind in ("mean", "max"):
        pooled = call.x.then("GlobalAveragePool" if op.kind == "mean" else "GlobalMaxPool")
        return pooled if op.keep else pooled.then("Flatten")
    return call.x.reduce(op.kind, axes, op.keep) if axes else call.x


@exports(AdaptivePool)
def adaptive_pool(op: AdaptivePool, call: ExportCall) -> Tensor:
    x, sizes, kind = call.x, call.sizes(), "max" if op.kind == "max" else "mean"
    for axis, cells in enumerate(op.size, 2):
        length = sizes[axis]
        spans = (
            x.slice(axis, length * cell // cells, (length * (cell + 1) + cells - 1) // cells) for cell in range(cells)
        )
        x = call.net.concat([span.reduce(kind, [axis], True) for span in spans], axis)
    return x
