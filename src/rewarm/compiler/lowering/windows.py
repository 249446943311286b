"""Sliding windows: pooling and unfolding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewarm.compiler.ir.arithmetic import divide, equal, multiply, where
from rewarm.compiler.ir.index import ZERO, Index, combination, dense_strides
from rewarm.compiler.ir.movement import constant, full, inside, permute, reindex, replaced, reshape
from rewarm.compiler.ir.nodes import Node, Position, coordinates
from rewarm.compiler.ir.reductions import Fold, first_position, reduce
from rewarm.compiler.lowering.indexing import scatter
from rewarm.compiler.lowering.table import lowers
from rewarm.model.record import Shape

Sizes = Sequence[int]


@dataclass(frozen=True)
class Slide:
    """`count` windows of `window` taps along one `axis` of length `size`."""

    axis: int
    size: int
    window: int
    stride: int
    padding: int
    dilation: int
    count: int

    def position(self, place: Index, tap: Index) -> Index:
        return place * self.stride + tap * self.dilation - self.padding


def slides(shape: Shape, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool) -> list[Slide]:
    """Return the slides over the last two axes, from PyTorch's arguments."""
    found = []
    for at, axis in enumerate((len(shape) - 2, len(shape) - 1)):
        taps, step, before, gap = (each[at % len(each)] for each in (window, stride or window, padding, dilation))
        room = shape[axis] + 2 * before - gap * (taps - 1) - 1
        count = (room + (step - 1) * ceil) // step + 1
        count -= ceil and (count - 1) * step >= shape[axis] + before
        found.append(Slide(axis, shape[axis], taps, step, before, gap, count))
    return found


def unfold(x: Node, moves: Sequence[Slide], fill: float = 0.0) -> Node:
    """Return the windows: each slid axis counts them, and new last axes run through their taps."""
    shape = x.shape
    for move in moves:
        shape = (*replaced(shape, move.axis, move.count), move.window)
    at, guards = list(coordinates(shape)), list[Index]()
    for move, tap in zip(moves, at[len(x.shape) :], strict=True):
        at[move.axis] = move.position(at[move.axis], tap)
        guards += inside(at[move.axis], move.size)
    windows = reindex(x, shape, at[: len(x.shape)], guards, fill)
    windows.transient = windows is not x
    return windows


def fold(windows: Node, moves: Sequence[Slide]) -> Node:
    """The adjoint of `unfold`: each element gathers and adds up the taps that fell on it."""
    rank = len(windows.shape) - len(moves)
    shape = windows.shape[:rank]
    for move in moves:
        overlap = -(-move.window // move.stride) if move.dilation == 1 else move.window
        shape = (*replaced(shape, move.axis, move.size), overlap)
    at, guards = list(coordinates(shape)), list[Index]()
    for last, move in enumerate(moves, rank):
        position, turn = at[move.axis] + move.padding, at[last]
        if move.dilation == 1:
            at[move.axis], at[last] = position // move.stride - turn, position % move.stride + turn * move.stride
            guards += [at[last] * -1 + (move.window - 1)] if move.window % move.stride else []
        else:
            start = position - turn * move.dilation
            at[move.axis] = start // move.stride
            guards.append(start % move.stride * -1)
        guards += inside(at[move.axis], move.count)
    return _fold_taps("add", reindex(windows, shape, at, guards), rank)


def _fold_taps(function: Fold, windows: Node, rank: int) -> Node:
    return _without_taps(reduce(function, windows, range(rank, len(windows.shape))), rank)


def _without_taps(x: Node, rank: int) -> Node:
    return reindex(x, x.shape[:rank], coordinates(x.shape[:rank]) + (ZERO,) * (len(x.shape) - rank))


def _with_taps(x: Node, moves: Sequence[Slide]) -> Node:
    shape = (*x.shape, *(move.window for move in moves))
    return reindex(x, shape, coordinates(shape)[: len(x.shape)])


def _flat_positions(shape: Shape, moves: Sequence[Slide]) -> Node:
    """Return where in its plane each tap of each window lies."""
    at = coordinates(shape)
    places = [move.position(at[move.axis], tap) for move, tap in zip(moves, at[-len(moves) :], strict=True)]
    return Position(shape, "int64", (), combination(places, dense_strides([move.size for move in moves])))


@lowers("max_pool2d_with_indices")
def max_pool(
    x: Node, window: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil_mode: bool = False
) -> tuple[Node, Node]:
    moves, rank = slides(x.shape, window, stride, padding, dilation, ceil_mode), len(x.shape)
    windows = unfold(x, moves, -math.inf)
    highest = reduce("maximum", windows, (rank, rank + 1))
    positions = first_position(windows, highest, _flat_positions(windows.shape, moves), (rank, rank + 1))
    return _without_taps(highest, rank), _without_taps(positions, rank)


@lowers("max_pool2d_with_indices_backward")
def max_pool_backward(
    gradient: Node, x: Node, window: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil: bool, positions: Node
) -> Node:
    moves = slides(x.shape, window, stride, padding, dilation, ceil)
    offered = _with_taps(gradient, moves)
    won = equal(_with_taps(positions, moves), _flat_positions(offered.shape, moves))
    taken = where(won, offered, 0.0)
    won.transient = taken.transient = True
    return fold(taken, moves)


def _averaged(sums: Node, moves: Sequence[Slide], counts_padding: bool, divisor: int | None) -> Node:
    counts = []
    for move in moves:
        starts, slack = np.arange(move.count) * move.stride - move.padding, move.padding * counts_padding
        counts.append(np.minimum(starts + move.window, move.size + slack) - np.maximum(starts, -slack))
    areas = np.outer(*counts).astype(np.float32)
    if divisor or (areas == areas[0, 0]).all():
        return multiply(sums, 1 / (divisor or float(areas[0, 0])))
    return divide(sums, constant(areas))


@lowers("avg_pool2d")
def average_pool(
    x: Node,
    window: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Node:
    moves = slides(x.shape, window, stride, padding, (1,), ceil_mode)
    return _averaged(_fold_taps("add", unfold(x, moves), len(x.shape)), moves, count_include_pad, divisor_override)


@lowers("avg_pool2d_backward")
def average_pool_backward(
    gradient: Node, x: Node, window: Sizes, stride: Sizes, padding: Sizes, ceil: bool, padded: bool, divisor: int | None
) -> Node:
    moves = slides(x.shape, window, stride, padding, (1,), ceil)
    return fold(_with_taps(_averaged(gradient, moves, padded, divisor), moves), moves)


@lowers("max_unpool2d")
def max_unpool(x: Node, positions: Node, size: Sizes) -> Node:
    planes = x.shape[:-2]
    flat = scatter(
        False, full((*planes, math.prod(size)), 0), -1, *(reshape(each, (*planes, -1)) for each in (positions, x))
    )
    return reshape(flat, (*planes, *size))


def _one_slide(shape: Shape, dim: int, window: int, stride: int) -> list[Slide]:
    return [Slide(dim % len(shape), shape[dim], window, stride, 0, 1, (shape[dim] - window) // stride + 1)]


lowers("unfold")(lambda x, dim, window, stride: unfold(x, _one_slide(x.shape, dim, window, stride)))
lowers("unfold_backward")(lambda gradient, shape, *slide: fold(gradient, _one_slide(shape, *slide)))


@lowers("im2col")
def image_to_columns(x: Node, window: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Node:
    windows = unfold(x, slides(x.shape, window, stride, padding, dilation, False))
    return reshape(permute(windows, (0, 1, 4, 5, 2, 3)), (x.shape[0], x.shape[1] * math.prod(window), -1))


@lowers("col2im")
def columns_to_image(x: Node, size: Sizes, window: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Node:
    moves = slides((0, 0, *size), window, stride, padding, dilation, False)
    columns = reshape(x, (x.shape[0], -1, *window, *(move.count for move in moves)))
    return fold(permute(columns, (0, 1, 4, 5, 2, 3)), moves)
