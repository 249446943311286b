"""Ops in which each result is a fixed weighted sum of a few elements along each axis in turn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rewarm.compiler.ir.arithmetic import multiply
from rewarm.compiler.ir.movement import constant, pick, reindex, replaced
from rewarm.compiler.ir.nodes import Node, coordinates
from rewarm.compiler.ir.reductions import total, without_last_axis
from rewarm.compiler.lowering.table import lowers
from rewarm.compiler.lowering.windows import Sizes
from rewarm.model.record import Shape


class Taps(NamedTuple):
    """result[i] = the sum over k of weights[i, k] * x[positions[i, k]]."""

    positions: np.ndarray
    weights: np.ndarray

    @classmethod
    def picking(cls, positions: np.ndarray) -> "Taps":
        return cls(positions[:, None], np.ones((len(positions), 1), np.float32))

    def adjoint(self, size: int) -> "Taps":
        results, taps = np.nonzero(self.weights)
        order = np.argsort(self.positions[results, taps], kind="stable")
        results, taps = results[order], taps[order]
        sources = self.positions[results, taps]
        turns = np.arange(len(sources)) - np.searchsorted(sources, sources)
        shape = (size, turns.max() + 1)
        adjoint = Taps(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        adjoint.positions[sources, turns] = results
        adjoint.weights[sources, turns] = self.weights[results, taps]
        return adjoint

    def applied(self, x: Node, axis: int) -> Node:
        count, taps = self.positions.shape
        shape = (*replaced(x.shape, axis, count), taps)
        at = coordinates(shape)
        index = list(at[:-1])
        factor = count // x.shape[axis]
        if factor and taps == 1 and np.array_equal(self.positions[:, 0], np.arange(count) // factor):
            index[axis] = at[axis] // factor
            terms = reindex(x, shape, index)
        elif np.array_equal(self.positions.ravel(), np.arange(x.shape[axis])):
            index[axis] = at[axis] * taps + at[-1]
            terms = reindex(x, shape, index)
        else:
            positions = reindex(constant(self.positions), shape, (at[axis], at[-1]))
            terms = pick(reindex(x, (*x.shape, taps), coordinates(x.shape)), axis, positions)
        if (self.weights != 1).any():
            terms = multiply(terms, reindex(constant(self.weights), shape, (at[axis], at[-1])))
        return without_last_axis(total(terms, [len(x.shape)]))


def _forward(x: Node, taps: Sequence[Taps]) -> Node:
    for axis, each in enumerate(taps, len(x.shape) - len(taps)):
        x = each.applied(x, axis)
    return x


def _backward(gradient: Node, shape: Shape, taps: Sequence[Taps]) -> Node:
    return _forward(gradient, [each.adjoint(size) for each, size in zip(taps, shape[-len(taps) :], strict=True)])


def _ratio(old: int, new: int, factor: float | None) -> np.float32:
    return np.float32(1 / factor) if factor else np.float32(old) / np.float32(new)


def _nearest(shift: float, shape: Shape, size: Sizes, *factors: float | None) -> list[Taps]:
    found = []
    for old, new, factor in zip(shape[-len(size) :], size, (*factors, *[None] * len(size)), strict=False):
        places = (np.arange(new, dtype=np.float32) + np.float32(shift)) * _ratio(old, new, factor)
        found.append(Taps.picking(np.minimum(places.astype(np.int32), old - 1)))
    return found


def _linear(shape: Shape, size: Sizes, align_corners: bool, *factors: float | None) -> list[Taps]:
    found = []
    for old, new, factor in zip(shape[-len(size) :], size, (*factors, *[None] * len(size)), strict=False):
        steps = np.arange(new, dtype=np.float32)
        if align_corners:
            places = steps * _ratio(old - 1, max(new - 1, 1), None)
        else:
            places = np.maximum((steps + 0.5) * _ratio(old, new, factor) - 0.5, 0)
        first = np.minimum(places.astype(np.int32), old - 1)
        share = np.clip(places - first, 0, 1).astype(np.float32)
        found.append(Taps(np.stack([first, np.minimum(first + 1, old - 1)], 1), np.stack([1 - share, share], 1)))
    return found


def _register_resize(taps: Callable[..., list[Taps]], *names: str) -> None:
    lowers(*(f"{name}.default" for name in names))(lambda x, *rest: _forward(x, taps(x.shape, *rest)))
    lowers(*(f"{name}_backward" for name in names))(
        lambda gradient, size, shape, *rest: _backward(gradient, shape, taps(shape, size, *rest))
    )


_register_resize(partial(_nearest, 0.0), "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
_register_resize(partial(_nearest, 0.5), "_upsample_nearest_exact1d", "_upsample_nearest_exact2d")
_register_resize(_linear, "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")


def _register_padding(name: str, mode: str) -> None:
    def taps(shape: Shape, amounts: Sizes) -> list[Taps]:
        found = []
        for size, before, after in zip(reversed(shape), amounts[::2], amounts[1::2], strict=False):
            places = np.arange(-before, size + after)
            mirrored = size - 1 - abs(size - 1 - abs(places))
            found.append(Taps.picking(mirrored if mode == "reflect" else places.clip(0, size - 1)))
        return found[::-1]

    for rank in (1, 2, 3):
        lowers(f"{name}{rank}d")(lambda x, amounts: _forward(x, taps(x.shape, amounts)))
        lowers(f"{name}{rank}d_backward")(
            lambda gradient, x, amounts: _backward(gradient, x.shape, taps(x.shape, amounts))
        )


_register_padding("reflection_pad", "reflect")
_register_padding("replication_pad", "replicate")


def _shares(shape: Shape, size: Sizes) -> list[Taps]:
    found = []
    for old, new in zip(shape[-2:], size, strict=True):
        starts, ends = np.arange(new)[:, None] * old // new, -(-np.arange(1, new + 1)[:, None] * old // new)
        positions = starts + np.arange((ends - starts).max())
        found.append(Taps(np.minimum(positions, old - 1), ((positions < ends) / (ends - starts)).astype(np.float32)))
    return found


lowers("_adaptive_avg_pool2d")(lambda x, size: _forward(x, _shares(x.shape, size)))
lowers("_adaptive_avg_pool2d_backward")(
    lambda gradient, x: _backward(gradient, x.shape, _shares(x.shape, gradient.shape[-2:]))
)
