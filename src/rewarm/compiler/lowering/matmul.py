"""Matrix products and convolutions. Other ranks of convolution become two-dimensional ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rewarm.compiler.dtypes import is_float
from rewarm.compiler.ir.arithmetic import add, cast, multiply
from rewarm.compiler.ir.movement import along, full, permute, reshape, swap
from rewarm.compiler.ir.nodes import Convolution, Geometry, MatMul, Node, Reindex, UnsupportedError, coordinates
from rewarm.compiler.ir.reductions import total
from rewarm.compiler.lowering.shapes import constant_pad
from rewarm.compiler.lowering.table import lowers
from rewarm.compiler.lowering.windows import Sizes, Slide, fold, unfold
from rewarm.model.record import Shape


@lowers("mm", "bmm")
def product(a: Node, b: Node) -> Node:
    shape = (*a.shape[:-1], b.shape[-1])
    if not is_float(a.dtype):
        raise UnsupportedError("a matrix product of integers")
    if a.dtype != "float32":
        return cast(product(cast(a, "float32"), cast(b, "float32")), a.dtype)
    if not a.size or not b.size:
        return full(shape, 0)
    return multiply(a, b) if a.shape[-1] == 1 else MatMul(shape, "float32", (a, b), a.shape[-1])


@lowers("addmm", "baddbmm")
def added_product(x: Node, a: Node, b: Node, beta: float = 1, alpha: float = 1) -> Node:
    return add(multiply(product(a, b), alpha), multiply(x, beta) if beta else 0)


lowers("dot")(lambda a, b: reshape(total(multiply(a, b), [0]), ()))
lowers("mv")(lambda a, b: reshape(total(multiply(a, b), [1]), (-1,)))


@dataclass(frozen=True)
class _Problem:
    """y = convolution(x, w) in one, two or three dimensions, and its two gradients."""

    x: Shape
    w: Shape
    y: Shape
    stride: Shape
    padding: Shape
    dilation: Shape
    groups: int

    def forward(self, x: Node, w: Node) -> Node:
        x, geometry = _unpadded(self._planar_input(x), self._geometry())
        return self._own_output(Convolution(geometry.y, "float32", (x, reshape(w, geometry.w)), "y", geometry))

    def input_gradient(self, dy: Node, w: Node) -> Node:
        geometry = self._geometry()
        dx = Convolution(geometry.x, "float32", (self._planar_output(dy), reshape(w, geometry.w)), "dx", geometry)
        if len(self.x) < 5:
            return reshape(dx, self.x)
        stacked = reshape(dx, (self.x[0], self.y[2], self.x[1], self.w[2], *self.x[3:]))
        return fold(permute(stacked, (0, 2, 1, 4, 5, 3)), self._depth())

    def weight_gradient(self, x: Node, dy: Node) -> Node:
        x, geometry = _unpadded(self._planar_input(x), self._geometry())
        return reshape(Convolution(geometry.w, "float32", (x, self._planar_output(dy)), "dw", geometry), self.w)

    def _geometry(self) -> Geometry:
        """In three dimensions, the result's depth joins the batch and the window's depth joins the channels."""
        x, w, y = ((*shape[:2], *(1, *shape[2:])[-2:]) for shape in (self.x, self.w, self.y))
        if len(self.x) == 5:
            batch, taps = y[0] * self.y[2], self.w[2]
            x, w, y = (batch, x[1] * taps, *x[2:]), (w[0], w[1] * taps, *w[2:]), (batch, *y[1:])
        stride, padding, dilation = (1, *self.stride), (0, *self.padding), (1, *self.dilation)
        pairs = [(each[-2], each[-1]) for each in (stride, padding, dilation)]
        return Geometry(x, w, y, pairs[0], pairs[1], pairs[2], self.groups)

    def _depth(self) -> list[Slide]:
        return [Slide(2, self.x[2], self.w[2], self.stride[0], self.padding[0], self.dilation[0], self.y[2])]

    def _planar_input(self, x: Node) -> Node:
        if len(self.x) == 5:
            x = permute(unfold(x, self._depth()), (0, 2, 1, 5, 3, 4))
        return reshape(x, self._geometry().x)

    def _planar_output(self, y: Node) -> Node:
        return reshape(swap(y, 1, 2) if len(self.x) == 5 else y, self._geometry().y)

    def _own_output(self, y: Node) -> Node:
        if len(self.x) < 5:
            return reshape(y, self.y)
        return swap(reshape(y, (self.y[0], self.y[2], self.y[1], *self.y[3:])), 1, 2)


def _unpadded(x: Node, geometry: Geometry) -> tuple[Node, Geometry]:
    """Leave zero padding to the convolution itself, which needs no copy for it."""
    if not isinstance(x, Reindex) or x.fill or len(x.operands) > 1 or x.operands[0].shape[:2] != x.shape[:2]:
        return x, geometry
    [inner], shifts = x.operands, [own - at for own, at in zip(coordinates(x.shape), x.index, strict=False)]
    if len(inner.shape) != 4 or any(shift.terms or shift.constant < 0 for shift in shifts):
        return x, geometry
    down, across = (shift.constant for shift in shifts[2:])
    below, beyond = x.shape[2] - inner.shape[2] - down, x.shape[3] - inner.shape[3] - across
    plain = constant_pad(inner, (across, beyond, down, below))
    if min(below, beyond) < 0 or not isinstance(plain, Reindex) or (plain.index, plain.guards) != (x.index, x.guards):
        return x, geometry
    return inner, replace(geometry, x=inner.shape, padding=(geometry.padding[0] + down, geometry.padding[1] + across))


def _per_axis(values: Sizes, x: Node) -> Shape:
    return tuple(values[axis % len(values)] for axis in range(len(x.shape) - 2))


def _in_float32(*operands: Node) -> list[Node]:
    if not all(is_float(operand.dtype) for operand in operands):
        raise UnsupportedError("a convolution of integers")
    return [cast(operand, "float32") for operand in operands]


@lowers("convolution")
def convolution(
    x: Node,
    w: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
) -> Node:
    dtype, x, w = x.dtype, *_in_float32(x, w)
    stride, padding, dilation, extra = (_per_axis(each, x) for each in (stride, padding, dilation, extra))
    reaches = [gap * (taps - 1) + 1 for gap, taps in zip(dilation, w.shape[2:], strict=True)]
    axes = list(zip(x.shape[2:], reaches, stride, padding, extra, strict=True))
    if transposed:
        sizes = [(size - 1) * step + reach - 2 * cut + more for size, reach, step, cut, more in axes]
        shape = (x.shape[0], w.shape[1] * groups, *sizes)
        y = _Problem(shape, w.shape, x.shape, stride, padding, dilation, groups).input_gradient(x, w)
    else:
        shape = (x.shape[0], w.shape[0], *((size + 2 * pad - reach) // step + 1 for size, reach, step, pad, _ in axes))
        y = _Problem(x.shape, w.shape, shape, stride, padding, dilation, groups).forward(x, w)
    return cast(add(y, along(bias, 1, shape)) if bias else y, dtype)


@lowers("convolution_backward")
def convolution_backward(
    dy: Node,
    x: Node,
    w: Node,
    bias_shape: Sizes | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    extra: Sizes,
    groups: int,
    wanted: Sequence[bool],
) -> tuple[Node | None, ...]:
    dtype, dy, x, w = x.dtype, *_in_float32(dy, x, w)
    large, small = (dy, x) if transposed else (x, dy)
    stride, padding, dilation = (_per_axis(each, x) for each in (stride, padding, dilation))
    problem = _Problem(large.shape, w.shape, small.shape, stride, padding, dilation, groups)
    dx = problem.forward(dy, w) if transposed else problem.input_gradient(dy, w)
    by_bias = reshape(total(dy, [0, *range(2, len(dy.shape))]), (-1,))
    found = (dx, problem.weight_gradient(large, small), by_bias)
    return tuple(cast(each, dtype) if needed else None for each, needed in zip(found, wanted, strict=True))
