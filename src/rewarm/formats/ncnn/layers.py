"""ncnn's layers as ops. A layer's fields have numbers for names; each is named where it is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.ncnn.param import Layer, Weights
from rewarm.model.builder import GraphBuilder
from rewarm.model.op import Op, Padding
from rewarm.model.ops.convolution import Convolution, Linear, TransposedConvolution
from rewarm.model.ops.layout import Concat, DepthToSpace, Pad, Reshape, Resize
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Elementwise, PReLU, Scale
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import CropLike

_USUAL_SIDE = 128  # where the Input layer states none
_FROM_INPUT = -233
_PLANES = Reshape((0, -1, 1, 1))


@dataclass
class LayerCall:
    """A field that no translation has asked for is refused, unless it is 0: it would change the result unseen."""

    layer: Layer
    builder: GraphBuilder
    weights: Weights
    asked: set[int] = field(default_factory=set)

    def __post_init__(self) -> None:
        if missing := [name for name in self.layer.inputs if name not in self.builder.names]:
            raise self.refusal(f"reads {missing[0]!r}, which no earlier layer gives")
        self.inputs = [self.builder.names[name] for name in self.layer.inputs]

    def refusal(self, cause: str) -> ModelError:
        return ModelError(
            f"{self.layer.place}: {self.layer.kind} {self.layer.name!r} {cause}. Run it with ncnn itself."
        )

    def numbers(self, key: int) -> tuple[float, ...]:
        self.asked.add(key)
        return self.layer.fields.get(key, ())

    def number(self, key: int, default: float = 0) -> float:
        return (*self.numbers(key), default)[0]

    def whole(self, key: int, default: int = 0) -> int:
        return int(self.number(key, default))

    def pair(self, across: int, default: int) -> tuple[int, int]:
        """Return (down, across). The field for rows is ten further on, and defaults to that for columns."""
        return self.whole(across + 10, self.whole(across, default)), self.whole(across, default)

    def choice(self, key: int, choices: dict[int, Any]) -> Any:
        if self.whole(key) not in choices:
            raise self.refusal(f"has {key}={self.whole(key)}, which rewarm does not support")
        return choices[self.whole(key)]

    def operands(self, count: int) -> list[str]:
        if len(self.inputs) != count:
            raise self.refusal(f"has {len(self.inputs)} inputs, where rewarm reads it with {count}")
        return self.inputs

    def apply(self, op: Op, *inputs: str, arrays: dict[str, np.ndarray] | None = None) -> str:
        keyed = {f"{self.layer.name}/{name}": array for name, array in (arrays or {}).items()}
        if not self.weights.arrays.keys().isdisjoint(keyed):
            raise self.refusal("has the name of an earlier layer")
        self.weights.arrays |= {key: np.ascontiguousarray(array) for key, array in keyed.items()}
        return self.builder.apply(
            self.layer.name, op, *(inputs or self.operands(1)), parameters=list(keyed), kind=self.layer.kind
        )

    def require_all_read(self) -> None:
        # From 30 on they are hints of shapes and kernels.
        if unread := [
            key for key, each in self.layer.fields.items() if key not in self.asked and key < 30 and any(each)
        ]:
            raise self.refusal(f"sets the field {unread[0]}, which rewarm does not support")


def input_(call: LayerCall) -> str:
    shape = (1, call.whole(2) or 3, call.whole(1) or _USUAL_SIDE, call.whole(0) or _USUAL_SIDE)
    return call.builder.input(call.layer.outputs[0], shape)


def activated(call: LayerCall, value: str) -> str:
    first, second = (*call.numbers(10), 0.0, 0.0)[:2]
    ops = {1: Activation("relu"), 2: Activation("leaky", first), 3: Clip(first, second), 4: Activation("sigmoid")}
    op = call.choice(9, {0: None, 5: Activation("mish"), **ops})
    return call.apply(op, value) if op else value


def learned(call: LayerCall, op: Op, size_key: int, order: Callable[[np.ndarray], np.ndarray] = np.asarray) -> str:
    """Weights are stored with the outputs first. `order` turns them into the op's layout."""
    shape, *bias = call.builder.parameter_shapes(call.layer.name, op, call.operands(1))
    if np.prod(shape) != call.whole(size_key):
        raise call.refusal(f"states {call.whole(size_key):,} weights, where its input needs {np.prod(shape):,}")
    arrays = {"weights": order(call.weights.tagged(shape, call.layer.name)).reshape(shape)}
    if bias:
        arrays["bias"] = call.weights.raw(bias[0], call.layer.name)
    return activated(call, call.apply(op, arrays=arrays))


def filter_bank(call: LayerCall) -> tuple[Any, ...]:
    (top, left), groups = call.pair(4, 0), call.whole(7, 1) if "DepthWise" in call.layer.kind else 1
    padding: Padding = ((top, call.whole(16, top)), (left, call.whole(15, left)))
    if min(map(min, padding)) < 0:
        raise call.refusal("pads by the input's size, which rewarm does not support")
    return call.whole(0), call.pair(1, 0), call.pair(3, 1), padding, call.pair(2, 1), groups, bool(call.whole(5))


def convolution(call: LayerCall) -> str:
    return learned(call, Convolution(*filter_bank(call)), 6)


def deconvolution(call: LayerCall) -> str:
    op = TransposedConvolution(*filter_bank(call), extra=(call.whole(19, call.whole(18)), call.whole(18)))  # type: ignore[misc]
    grouped = (op.groups, op.filters // max(op.groups, 1), -1, *op.window)
    return learned(call, op, 6, lambda weights: weights.reshape(grouped).swapaxes(1, 2))


def inner_product(call: LayerCall) -> str:
    return learned(call, Linear(call.whole(0), bool(call.whole(1))), 2)


def pooling(call: LayerCall) -> str:
    call.choice(4, {1: "global"})
    call.asked.update((1, 2, 5, 11, 12))  # a window, which global pooling ignores
    return call.apply(Reduce(call.choice(0, {0: "max", 1: "mean"}), (2, 3), keep=False))


def broadcast(call: LayerCall) -> list[str]:
    """A vector goes along the channels."""
    shapes = call.builder.shapes
    rank = max((len(shapes[each]) for each in call.inputs), default=0)
    return [call.apply(_PLANES, each) if len(shapes[each]) < rank else each for each in call.inputs]


def scale(call: LayerCall) -> str:
    if call.whole(0) == _FROM_INPUT:
        call.operands(2)
        return call.apply(Elementwise("product"), *broadcast(call))
    names = ("scale", "bias")[: 1 + bool(call.whole(1))]
    arrays = {name: call.weights.raw((call.whole(0),), call.layer.name) for name in names}
    return call.apply(Scale(add=len(names) > 1), arrays=arrays)


def eltwise(call: LayerCall) -> str:
    kind = call.choice(0, {0: "product", 1: "sum", 2: "max"})
    return call.apply(Elementwise(kind, call.numbers(1) if kind == "sum" else ()), *call.inputs)


def binary(call: LayerCall) -> str:
    if call.whole(1):
        other = call.number(2)
        ops = {0: Affine(shift=other), 1: Affine(shift=-other), 2: Affine(other), 7: Affine(-1.0, other)}
        return call.apply(call.choice(0, ops | ({3: Affine(1 / other)} if other else {})))
    call.operands(2)
    kinds: Sequence[Any] = ("sum", "sum", "product", "quotient", "max", "min")
    folds = {key: Elementwise(kind, (1.0, -1.0) * (key == 1)) for key, kind in enumerate(kinds)}
    return call.apply(call.choice(0, folds), *broadcast(call))


def crop(call: LayerCall) -> str:
    if len(call.inputs) == 2:
        return call.apply(CropLike(2, (call.whole(1), call.whole(0))), *call.inputs)
    starts, ends, axes = (tuple(map(int, call.numbers(key))) for key in (9, 10, 11))
    amounts = {1: (-call.whole(1), -call.whole(7)), 2: (-call.whole(0), -call.whole(6))}
    if not len(starts) == len(ends) == len(axes) or any(start < 0 for start in starts):
        raise call.refusal("crops in a way that rewarm does not support")
    for start, end, axis in zip(starts, ends, axes, strict=True):
        if axis % 3 == 0 or 0 <= end < 2**30:
            raise call.refusal("crops to a fixed size or along the channels, which rewarm does not support")
        amounts[axis % 3] = (-start, 0 if end == _FROM_INPUT else min(end, 0))
    call.asked.update(key for key in (3, 4, 5) if call.layer.fields.get(key) == (_FROM_INPUT,))
    return call.apply(Pad((amounts[1], amounts[2])))


def padding(call: LayerCall) -> str:
    amounts = ((call.whole(0), call.whole(1)), (call.whole(2), call.whole(3)))
    return call.apply(Pad(amounts, call.choice(4, {0: "constant", 1: "replicate", 2: "reflect"}), call.number(5)))


def interp(call: LayerCall) -> str:
    mode, factor = call.choice(0, {1: "nearest", 2: "bilinear"}), (call.number(1, 1), call.number(2, 1))
    return call.apply(Resize(mode, factor, align_corners=bool(call.whole(6))))


def prelu(call: LayerCall) -> str:
    slopes = call.weights.raw((call.whole(0),), call.layer.name)
    return call.apply(PReLU(shared=len(slopes) == 1), arrays={"slopes": slopes})


LAYERS: dict[str, Callable[[LayerCall], str]] = {
    "Input": input_,
    **dict.fromkeys(("Convolution", "ConvolutionDepthWise"), convolution),
    **dict.fromkeys(("Deconvolution", "DeconvolutionDepthWise"), deconvolution),
    **dict.fromkeys(("Split", "Noop"), lambda call: call.operands(1)[0]),
    "InnerProduct": inner_product,
    "Pooling": pooling,
    "Scale": scale,
    "Eltwise": eltwise,
    "BinaryOp": binary,
    "Crop": crop,
    "Padding": padding,
    "Interp": interp,
    "PReLU": prelu,
    "Concat": lambda call: call.apply(Concat(call.whole(0) + (call.whole(0) >= 0)), *call.inputs),
    "PixelShuffle": lambda call: call.apply(DepthToSpace(call.whole(0, 1))),
    "Flatten": lambda call: call.apply(Reshape((-1,), axis=1)),
    "ReLU": lambda call: call.apply(Activation("leaky", call.number(0))),
    "Sigmoid": lambda call: call.apply(Activation("sigmoid")),
    "TanH": lambda call: call.apply(Activation("tanh")),
    "Clip": lambda call: call.apply(Clip(call.number(0, -np.inf), call.number(1, np.inf))),
    "Dropout": lambda call: call.apply(Affine(call.number(0, 1))),
}
