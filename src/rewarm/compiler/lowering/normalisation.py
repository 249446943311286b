"""Batch norm, layer norm and group norm. They work in float32, whatever the type of their input."""

import math
from collections.abc import Sequence

from rewarm.compiler.ir.arithmetic import add, apply, cast, divide, multiply, subtract
from rewarm.compiler.ir.movement import along, full, reshape
from rewarm.compiler.ir.nodes import Node
from rewarm.compiler.ir.reductions import chunk_rows, chunked, mean, total, without_last_axis
from rewarm.compiler.lowering.table import Mutation, lowers

Results = tuple[Node, Node, Node]


def _moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """Return the mean and the variance. A large x is read once: each chunk is centred while in the cache."""
    rows = chunk_rows(x.shape[1])
    if x.size // x.shape[1] >= 4 * rows:
        chunks, within = chunked(x, axes, rows, None)
        if math.prod(chunks.shape[axis] for axis in within) >= 8:
            centres, spreads = map(without_last_axis, _plain_moments(chunks, within))
            centre, between = _plain_moments(centres, axes)
            return centre, add(between, mean(spreads, axes))
    return _plain_moments(x, axes)


def _plain_moments(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    centre = mean(x, axes)
    centred = subtract(x, centre)
    return centre, mean(multiply(centred, centred), axes)


def _by_channel(x: Node, *vectors: Node) -> list[Node]:
    return [along(vector, 1, (1, x.shape[1], *[1] * (len(x.shape) - 2))) for vector in vectors]


def _inverse_root(variance: Node, epsilon: float) -> Node:
    return divide(1.0, apply("sqrt", add(variance, epsilon)))


def _moved(stored: Node, new: Node, momentum: float) -> Node:
    return add(multiply(stored, 1 - momentum), multiply(reshape(new, (-1,)), momentum))


@lowers("native_batch_norm")
def batch_norm(
    x: Node,
    scale: Node | None,
    shift: Node | None,
    stored_mean: Node | None,
    stored_variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> Results | Mutation:
    wide, count = cast(x, "float32"), x.size // x.shape[1]
    scale, shift = _by_channel(x, scale or full(x.shape[1:2], 1), shift or full(x.shape[1:2], 0))
    if training:
        centre, spread = _moments(wide, [0, *range(2, len(x.shape))])
    else:
        assert stored_mean and stored_variance
        centre, spread = _by_channel(x, stored_mean, stored_variance)
    inverse = _inverse_root(spread, epsilon)
    y = add(multiply(subtract(wide, centre), multiply(inverse, scale)), shift)
    results = cast(y, x.dtype), reshape(centre, (-1,)), reshape(inverse, (-1,))
    if not (training and stored_mean and stored_variance):
        return results
    unbiased = multiply(spread, count / max(count - 1, 1))
    return Mutation(results, {3: _moved(stored_mean, centre, momentum), 4: _moved(stored_variance, unbiased, momentum)})


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    gradient: Node,
    x: Node,
    scale: Node | None,
    stored_mean: Node | None,
    stored_variance: Node | None,
    centre: Node,
    inverse: Node,
    training: bool,
    epsilon: float,
    wanted: Sequence[bool],
) -> Results:
    axes, share = [0, *range(2, len(x.shape))], x.shape[1] / x.size
    scale, centre, inverse = _by_channel(x, scale or full(x.shape[1:2], 1), centre, inverse)
    residue = gradient = cast(gradient, "float32")
    centred = subtract(x, centre)
    by_shift = total(gradient, axes)
    by_scale = multiply(total(multiply(gradient, centred), axes), inverse)
    if training:
        slope = multiply(multiply(by_scale, inverse), share)
        residue = subtract(subtract(gradient, multiply(by_shift, share)), multiply(centred, slope))
    dx = multiply(residue, multiply(inverse, scale))
    return cast(dx, x.dtype), reshape(by_scale, (-1,)), reshape(by_shift, (-1,))


def _standardised(x: Node, axes: Sequence[int], epsilon: float) -> Results:
    x = cast(x, "float32")
    centre, spread = _plain_moments(x, axes)
    inverse = _inverse_root(spread, epsilon)
    return multiply(subtract(x, centre), inverse), centre, inverse


@lowers("native_layer_norm")
def layer_norm(x: Node, shape: Sequence[int], scale: Node | None, shift: Node | None, epsilon: float) -> Results:
    y, centre, inverse = _standardised(x, range(len(x.shape) - len(shape), len(x.shape)), epsilon)
    return cast(add(multiply(y, scale or 1), shift or 0), x.dtype), centre, inverse


@lowers("native_group_norm")
def group_norm(
    x: Node, scale: Node | None, shift: Node | None, batch: int, channels: int, area: int, groups: int, epsilon: float
) -> Results:
    y, centre, inverse = _standardised(reshape(x, (batch, groups, -1)), [2], epsilon)
    scale, shift = _by_channel(x, scale or full((channels,), 1), shift or full((channels,), 0))
    y = add(multiply(reshape(y, x.shape), scale), shift)
    return cast(y, x.dtype), reshape(centre, (batch, groups)), reshape(inverse, (batch, groups))
