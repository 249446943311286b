"""Restate convolutions in forms that the CPU's routines run faster."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from rewarm.compiler.dtypes import FLOAT32
from rewarm.compiler.ir.arithmetic import add
from rewarm.compiler.ir.index import Index
from rewarm.compiler.ir.movement import concatenate, inside, permute, reindex, replaced, reshape, spread, take
from rewarm.compiler.ir.nodes import Convolution, Geometry, Node, Pair, Trace, coordinates
from rewarm.compiler.kernels.cpu.winograd import MAX_GROUPS
from rewarm.compiler.kernels.geometry import blocks
from rewarm.model.record import Shape

# Whether Winograd would run a convolution at least so many times as fast as the direct routine.
GainsWinograd = Callable[[Convolution, float], bool]

# For each result: the axes along which its operands, and it, are divided into groups.
_AXES = {"y": (1, 0, 1), "dx": (1, 0, 1), "dw": (1, 1, 0)}
_VECTOR = 8
_GATHERING = 16  # multiply-adds in the time that it takes to pick up one product


def restated(trace: Trace, gains: GainsWinograd) -> Trace:
    folded = functools.cache(_space_to_depth)  # the forward pass and the weight gradient share the copy

    def rewrite(node: Node, _: tuple[Node, ...]) -> Node:
        if not isinstance(node, Convolution):
            return node
        if node.geometry.groups > 1:
            return _by_groups(node, gains)
        if node.geometry.stride == (1, 1) or node.geometry.dilation != (1, 1):
            return node
        if node.result != "dx":
            return _without_stride(node, gains, folded)
        is_pointwise = node.geometry.w[2:] == (1, 1) and node.geometry.padding == (0, 0)
        return _on_sampled_pixels(node) if is_pointwise else _by_overlap_add(node)

    return trace.rewritten(rewrite)


def _by_groups(node: Convolution, gains: GainsWinograd) -> Node:
    """A few large groups become a convolution each, which Winograd can serve."""
    if node.geometry.groups > MAX_GROUPS:
        return node
    parts = [_group(node, number) for number in range(node.geometry.groups)]
    return concatenate(parts, _AXES[node.result][-1]) if gains(parts[0], 1.0) else node


def _group(node: Convolution, number: int) -> Convolution:
    whole, count = node.geometry, node.geometry.groups
    x, w, y = (
        replaced(shape, axis, shape[axis] // count) for shape, axis in ((whole.x, 1), (whole.w, 0), (whole.y, 1))
    )
    operands = []
    for operand, axis in zip(node.operands, _AXES[node.result], strict=False):
        size = operand.shape[axis] // count
        operands.append(take(operand, axis, range(number * size, (number + 1) * size)))
    shape = {"y": y, "dx": x, "dw": w}[node.result]
    return replace(node, shape=shape, operands=tuple(operands), geometry=replace(whole, x=x, w=w, y=y, groups=1))


def _without_stride(node: Convolution, gains: GainsWinograd, folded: Callable[..., Node]) -> Node:
    """Each block of the stride's size becomes one pixel, so 7x7 of stride 2 is 4x4 and Winograd can serve it."""
    whole = node.geometry
    window = [blocks(size, step) for size, step in zip(whole.w[2:], whole.stride, strict=True)]
    channels = whole.x[1] * math.prod(whole.stride)
    x = (whole.x[0], channels, *(size + taps - 1 for size, taps in zip(whole.y[2:], window, strict=True)))
    w = (whole.w[0], channels, *window)
    plain = replace(node, geometry=Geometry(x, w, whole.y, (1, 1), (0, 0), (1, 1), 1))
    if node.dot != FLOAT32 or not gains(plain, math.prod(w) / math.prod(whole.w)):
        return node
    image, other = folded(node.operands[0], x, whole.stride, whole.padding), node.operands[1]
    if node.result == "y":
        return replace(plain, operands=(image, _space_to_depth(other, w, whole.stride, (0, 0))))
    return _depth_to_space(replace(plain, shape=w, operands=(image, other)), whole.w, whole.stride)


def _space_to_depth(x: Node, shape: Shape, block: Pair, padding: Pair) -> Node:
    sample, channel, row, column = coordinates(shape)
    phase = channel // x.shape[1]
    row = row * block[0] + phase // block[1] - padding[0]
    column = column * block[1] + phase % block[1] - padding[1]
    guards = (*inside(row, x.shape[2]), *inside(column, x.shape[3]))
    return reindex(x, shape, (sample, channel % x.shape[1], row, column), guards)


def _depth_to_space(x: Node, shape: Shape, block: Pair) -> Node:
    sample, channel, row, column = coordinates(shape)
    phase = row % block[0] * block[1] + column % block[1]
    return reindex(x, shape, (sample, phase * shape[1] + channel, row // block[0], column // block[1]))


def _on_sampled_pixels(node: Convolution) -> Node:
    """With a window of one pixel, a stride leaves most of the input's gradient zero, and the rest is a matmul."""
    whole = node.geometry
    sampled = (*whole.x[:2], *whole.y[2:])
    result: Node = replace(node, shape=sampled, geometry=replace(whole, x=sampled, stride=(1, 1)))
    for axis, step in enumerate(whole.stride, 2):
        result = spread(result, axis, range(0, sampled[axis] * step, step), whole.x[axis])
    return result


def _by_overlap_add(node: Convolution) -> Node:
    """A transposed convolution to a few channels leaves vectors part empty. One matmul for all taps fills them."""
    whole, (dy, w) = node.geometry, node.operands
    depth, channels, height, width = whole.w
    taps = [blocks(size, step) for size, step in zip((height, width), whole.stride, strict=True)]
    direct = math.prod(taps) * blocks(channels * math.prod(whole.stride), _VECTOR) * _VECTOR * depth
    columns = height * width * channels
    if channels >= _VECTOR or columns * (depth + _GATHERING) >= direct:
        return node
    matrix = reshape(permute(w, (1, 2, 3, 0)), (columns, depth, 1, 1))
    pointwise = Geometry(dy.shape, matrix.shape, replaced(dy.shape, 1, columns), (1, 1), (0, 0), (1, 1), 1)
    products = replace(node, shape=pointwise.y, operands=(dy, matrix), result="y", geometry=pointwise)
    return functools.reduce(add, (_tap(products, whole, (r, s)) for r in range(taps[0]) for s in range(taps[1])))


def _tap(products: Node, whole: Geometry, back: Pair) -> Node:
    """What each result gets from the input pixel that lies `back` before its nearest one."""
    sample, channel, *place = coordinates(whole.x)
    pixel, tap, guards = list[Index](), list[Index](), list[Index]()
    for axis, at in enumerate(place):
        padded, step = at + whole.padding[axis], whole.stride[axis]
        pixel.append(padded // step - back[axis])
        tap.append(padded % step + step * back[axis])
        guards += inside(pixel[-1], whole.y[2 + axis])
        if step * (back[axis] + 1) > whole.w[2 + axis]:
            guards += inside(tap[-1], whole.w[2 + axis])
    column = (channel * whole.w[2] + tap[0]) * whole.w[3] + tap[1]
    return reindex(products, whole.x, (sample, column, *pixel), guards)
