"""Sliding windows as strided slices, and pooling over regions that are data."""

import functools
import itertools
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.ops.pooling import pool
from rewarm.compute.ops.selection import positions
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.windows import Im2Col, PoolIndices, ROIPool, SpatialPyramidPool, StochasticPool, Unpool
from rewarm.model.record import Shape


def _taps(x: Tensor, window: Shape, stride: Shape, extent: Shape, dilation: Shape = (1, 1)) -> Iterator[Tensor]:
    """Yield, for each place in the window, the element of padded `x` that every output sees there."""
    for place in itertools.product(*map(range, window)):
        axes = zip(place, dilation, stride, extent, strict=True)
        cuts = [slice(at * gap, at * gap + (count - 1) * step + 1, step) for at, gap, step, count in axes]
        yield x[(*[slice(None)] * (x.ndim - len(cuts)), *cuts)]


@computes(Im2Col)
def patches(op: Im2Col, call: Call) -> Tensor:
    [shape], sliding = op.infer(call.shapes), op.convolution
    rank = len(sliding.window)
    taps = _taps(padded(call.x, sliding.padding), sliding.window, sliding.stride, shape[-rank:], sliding.dilation)
    return torch.stack(list(taps), -rank - 1).reshape(shape)


@computes(PoolIndices)
def pool_indices(op: PoolIndices, call: Call) -> Tensor:
    x, sizes = call.x.detach(), call.shapes[0][2:]
    places = positions(x, 2) * sizes[1] + positions(x, 3)
    values, indices = (
        _taps(padded(each, op.pool.covered(sizes), outside), op.pool.window, op.pool.stride, op.pool.extent(sizes))
        for each, outside in ((x, -math.inf), (places, -1.0))
    )
    best = next(values)
    chosen = next(indices).expand(best.shape)
    for value, index in zip(values, indices, strict=True):
        best, chosen = torch.maximum(value, best), torch.where(value > best, index, chosen)
    return chosen


@computes(Unpool)
def unpool(op: Unpool, call: Call) -> Tensor:
    [shape], x = op.infer(call.shapes), call.x.flatten(2)
    area = shape[2] * shape[3]
    places = call.inputs[1].detach().flatten(2).long().clamp(0, area - 1)
    planes = x.new_zeros((*shape[:2], area))
    # Overlapping windows may name a place twice. Their mean is the same on every device; the last is not.
    counts = planes.scatter_add(2, places, torch.ones_like(x)).clamp(min=1)
    return (planes.scatter_add(2, places, x) / counts).reshape(shape)


@computes(StochasticPool)
def stochastic_pool(op: StochasticPool, call: Call) -> Tensor:
    sizes = call.shapes[0][2:]
    taps = list(_taps(padded(call.x, op.pool.covered(sizes)), op.pool.window, op.pool.stride, op.pool.extent(sizes)))
    sums = list(itertools.accumulate(tap.detach() for tap in taps))
    drawn = sums[-1] * call.uniform(taps[0].shape)
    chosen = taps[-1]
    for tap, reached in zip(taps[-2::-1], sums[-2::-1], strict=True):
        chosen = torch.where(reached >= drawn, tap, chosen)
    return chosen


@computes(SpatialPyramidPool)
def spatial_pyramid_pool(op: SpatialPyramidPool, call: Call) -> Tensor:
    return pool(op.pool(call.shapes[0]), call)


@computes(ROIPool)
def roi_pool(op: ROIPool, call: Call) -> Tensor:
    x, regions = call.x, call.inputs[1].detach().reshape(-1, 5)
    images = regions[:, 0].int().clamp(0, x.shape[0] - 1)
    rows = _bin_edges(op, regions[:, 2:3], regions[:, 4:5], op.bins[0], x.shape[2])
    columns = _bin_edges(op, regions[:, 1:2], regions[:, 3:4], op.bins[1], x.shape[3])
    return (_region_maxima if op.kind == "max" else _region_means)(x, images, rows, columns)


Edges = tuple[Tensor, Tensor]  # where each bin starts and stops, as (regions, bins)


def _bin_edges(op: ROIPool, first: Tensor, last: Tensor, bins: int, size: int) -> Edges:
    index = torch.arange(bins, device=first.device).float()
    if op.kind == "max":
        start = _rounded(first * op.scale)
        width = exact_quotient((_rounded(last * op.scale) - start + 1).clamp(min=1), bins)
        low, high = (index * width).floor() + start, ((index + 1) * width).ceil() + start
    else:
        start = _rounded(first) * op.scale
        width = exact_quotient(((_rounded(last) + 1) * op.scale - start).clamp(min=0.1), bins)
        low, high = (index * width + start).floor(), ((index + 1) * width + start).ceil()
    return low.int().clamp(0, size), high.int().clamp(0, size)


def exact_quotient(length: Tensor, bins: int) -> Tensor:
    """Round `length / bins` correctly without dividing, which GPUs do only nearly: an edge would then move by a cell.

    A first guess of few bits leaves an exact remainder, whose share is too small for its own error to matter.
    """
    guess = (length * (2**12 / bins)).floor() * 2**-12
    return guess + (length - guess * bins) * (1 / bins)


def _rounded(x: Tensor) -> Tensor:
    return torch.where(x < 0, x - 0.5, x + 0.5).trunc()


def _larger(first: Tensor, second: Tensor) -> Tensor:
    return torch.where(second > first, second, first)


def _region_maxima(x: Tensor, images: Tensor, rows: Edges, columns: Edges) -> Tensor:
    """Any box is the union of four with sides that are powers of two, whose maxima are tabled beforehand."""
    count, channels, height, width = x.shape
    table = _doubled_maxima(_doubled_maxima(x.permute(0, 2, 3, 1), -2), -3)
    row_level, *row_starts = (each[:, :, None] for each in _covering_pair(rows, height))
    column_level, *column_starts = (each[:, None, :] for each in _covering_pair(columns, width))
    plane = (row_level * table.shape[1] + column_level) * count + images[:, None, None]
    corners = (
        table.reshape(-1, channels).index_select(0, ((plane * height + row) * width + column).reshape(-1))
        for row in row_starts
        for column in column_starts
    )
    filled = (rows[1] > rows[0])[:, :, None] & (columns[1] > columns[0])[:, None, :]
    best = functools.reduce(_larger, corners).reshape(*plane.shape, channels)
    return torch.where(filled[..., None], best, 0.0).permute(0, 3, 1, 2)


def _doubled_maxima(x: Tensor, axis: int) -> Tensor:
    """Stack, on a new first axis, the maxima over runs of 1, 2, 4, ... elements from each place."""
    size, levels = x.shape[axis], [x]
    for level in range(size.bit_length() - 1):
        ahead = padded(levels[-1], ((-(2**level), 2**level), *[(0, 0)] * (-axis - 1)), -math.inf)
        levels.append(_larger(levels[-1], ahead))
    return torch.stack(levels)


def _covering_pair(edges: Edges, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the level of the longest run that fits each bin, and the starts of the two that cover it."""
    low, high = edges
    level, run = torch.zeros_like(low), torch.ones_like(low)
    for each in range(1, size.bit_length()):
        fits = high - low >= 2**each
        level, run = torch.where(fits, each, level), torch.where(fits, 2**each, run)
    return level, low.clamp(max=size - 1), (high - run).clamp(min=0)


def _region_means(x: Tensor, images: Tensor, rows: Edges, columns: Edges) -> Tensor:
    """The sum over a box is a product with its mask, taken one bin at a time to bound the memory."""
    count, _, height, width = x.shape
    down, across = _inside(rows, height), _inside(columns, width)
    own = (torch.arange(count, device=x.device) == images[:, None]).float()
    groups = x.reshape(count, -1, down.shape[1], across.shape[1], height * width)
    means = []
    for row, column in itertools.product(range(down.shape[1]), range(across.shape[1])):
        mask = (own[:, :, None, None] * down[:, None, row, :, None] * across[:, None, column, None, :]).flatten(1)
        maps = groups[:, :, row, column].permute(0, 2, 1).reshape(mask.shape[1], -1)
        means.append(mask @ maps / mask.sum(1, keepdim=True).clamp(min=1))
    return torch.stack(means, 2).reshape(len(images), -1, down.shape[1], across.shape[1])


def _inside(edges: Edges, size: int) -> Tensor:
    places = torch.arange(size, device=edges[0].device)
    return ((places >= edges[0][..., None]) & (places < edges[1][..., None])).float()
