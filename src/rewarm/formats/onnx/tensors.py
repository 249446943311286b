"""An ONNX graph under construction. Arithmetic on its tensors appends nodes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7, "bool": 9, "float16": 10, "float64": 11}
LOWEST = float(np.finfo(np.float32).min)
END = 2**63 - 1

Size: TypeAlias = "int | Tensor"  # a size that is known only when running is an int64 tensor of shape (1,)
Operand: TypeAlias = "Tensor | np.ndarray | float"
Dimensions = tuple[int | str, ...]

_PREDICATES = frozenset({"Equal", "Greater", "Less", "LessOrEqual"})
_INDEXERS = frozenset({"Shape", "NonZero", "NonMaxSuppression"})


def _binary(kind: str, swapped: bool = False) -> Callable[["Tensor", Operand], "Tensor"]:
    def apply(self: "Tensor", other: Operand) -> "Tensor":
        operands = (self, self.net.tensor(other, self.dtype))
        return self.net.op(kind, *(operands[::-1] if swapped else operands))

    return apply


@dataclass(eq=False, repr=False)
class Tensor:
    """`array` is set for constants, and `dimensions` for what is declared. A missing name is made up later."""

    net: "OnnxGraph"
    dtype: str = "float32"
    name: str = ""
    array: np.ndarray | None = None
    dimensions: Dimensions | None = None

    __add__, __radd__ = _binary("Add"), _binary("Add", True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", True)
    __floordiv__ = _binary("Div")  # ONNX truncates, so this is for integers that are not negative
    __gt__, __lt__, __le__ = _binary("Greater"), _binary("Less"), _binary("LessOrEqual")
    __and__, __or__, __pow__, __matmul__ = _binary("And"), _binary("Or"), _binary("Pow"), _binary("MatMul")
    equals, at_least, at_most = _binary("Equal"), _binary("Max"), _binary("Min")

    def __neg__(self) -> "Tensor":
        return self.then("Neg")

    def __invert__(self) -> "Tensor":
        return self.then("Not")

    def then(self, kind: str, *others: "Operand | None", **attributes: Any) -> "Tensor":
        return self.net.op(kind, self, *others, **attributes)

    def cast(self, dtype: str = "float32") -> "Tensor":
        return self if dtype == self.dtype else self.then("Cast", dtype=dtype, to=ELEMENT_TYPES[dtype])

    def size(self, axis: int) -> "Tensor":
        return self.then("Shape").then("Gather", self.net.vector([axis]))

    def reshape(self, *sizes: Size) -> "Tensor":
        """A size of 0 copies the axis in that place."""
        return self.then("Reshape", self.net.vector(sizes))

    def reshape_like(self, other: "Tensor") -> "Tensor":
        return self.then("Reshape", other.then("Shape"))

    def filled(self, value: float) -> "Tensor":
        """Return a float32 tensor of this one's shape."""
        return self.net.full([self.then("Shape")], value)

    def permute(self, *order: int) -> "Tensor":
        return self.then("Transpose", perm=order)

    def unsqueeze(self, *axes: int) -> "Tensor":
        return self.then("Unsqueeze", self.net.vector(axes))

    def squeeze(self, *axes: int) -> "Tensor":
        return self.then("Squeeze", self.net.vector(axes))

    def slice(self, axis: int, start: Size, stop: Size = END, step: int = 1) -> "Tensor":
        return self.then("Slice", *(self.net.vector([each]) for each in (start, stop, axis, step)))

    def pad(
        self, rank: int, amounts: Sequence[tuple[Size, Size]], value: float = 0, mode: str = "constant"
    ) -> "Tensor":
        """Pad the last of `rank` axes; negative amounts crop."""
        if all(amount == 0 for pair in amounts for amount in pair):
            return self
        pairs = [*[(0, 0)] * (rank - len(amounts)), *amounts]
        for axis, (before, after) in enumerate(pairs):
            # OpenCV takes no negative padding, so crops that are known now become slices.
            if isinstance(before, int) and isinstance(after, int) and min(before, after) < 0:
                pairs[axis] = (max(before, 0), max(after, 0))
                cropped = self.slice(axis, max(-before, 0), after if after < 0 else END)
                return cropped.pad(rank, pairs, value, mode)
        pads = self.net.vector([pair[end] for end in (0, 1) for pair in pairs])
        return self.then("Pad", pads, value or None, mode=mode)

    def reduce(self, kind: str, axes: Iterable[int] | None = None, keep: bool = False) -> "Tensor":
        """Take the "sum", "mean", "max" or "min" over `axes`, or over all."""
        name = f"Reduce{kind.title()}"
        if axes is None:
            return self.then(name, keepdims=keep)
        if kind == "sum":
            return self.then(name, self.net.vector(list(axes)), keepdims=keep)
        return self.then(name, axes=tuple(axes), keepdims=keep)

    def where(self, chosen: Operand, otherwise: Operand) -> "Tensor":
        options = [self.net.tensor(each) for each in (chosen, otherwise)]
        return self.then("Where", *options, dtype=options[0].dtype)

    def top(self, count: Size, axis: int) -> tuple["Tensor", "Tensor"]:
        """Return the largest values in falling order, and their indices. The first of equal ones leads."""
        values, indices = self.net.node("TopK", [self, self.net.vector([count])], [self.dtype, "int64"], axis=axis)
        return values, indices


@dataclass(eq=False)
class OnnxNode:
    """An ONNX node, with the source's `layer` that it belongs to."""

    kind: str
    inputs: Sequence[Tensor | None]
    outputs: Sequence[Tensor]
    attributes: dict[str, Any]
    layer: str
    name: str = ""

    def reads(self) -> list[Tensor]:
        inner = [each for body in self.bodies() for step in body.steps for each in step.reads()]
        return [each for each in self.inputs if each is not None] + inner

    def bodies(self) -> list["Body"]:
        return [each for each in self.attributes.values() if isinstance(each, Body)]


@dataclass
class Body:
    """A whole graph, or the inside of a loop."""

    inputs: Sequence[Tensor]
    steps: Sequence[OnnxNode]
    outputs: Sequence[Tensor]

    @classmethod
    def needed(cls, inputs: Sequence[Tensor], steps: Sequence[OnnxNode], outputs: Sequence[Tensor]) -> "Body":
        wanted, kept = set(outputs), []
        for step in reversed(steps):
            if not wanted.isdisjoint(step.outputs):
                kept.append(step)
                wanted.update(step.reads())
        return cls(inputs, kept[::-1], outputs)

    def all_steps(self) -> list[OnnxNode]:
        return [*self.steps, *(inner for step in self.steps for body in step.bodies() for inner in body.all_steps())]

    def constants(self) -> list[Tensor]:
        return list(dict.fromkeys(each for step in self.steps for each in step.reads() if each.array is not None))


@dataclass
class OnnxGraph:
    """New nodes belong to `layer`."""

    steps: list[OnnxNode] = field(default_factory=list)
    layer: str = ""
    _small_constants: dict[tuple[Any, ...], Tensor] = field(default_factory=dict)

    def tensor(self, value: "Operand | Sequence[Any]", dtype: str = "float32") -> Tensor:
        """Return a tensor as it is, and anything else as a constant of `dtype`."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype, order="C")
        if array.size > 16:
            return Tensor(self, dtype, array=array)
        return self._small_constants.setdefault((dtype, array.shape, array.tobytes()), Tensor(self, dtype, array=array))

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.tensor(sizes, "int64")
        return self.concat([size if isinstance(size, Tensor) else self.vector([size]) for size in sizes], 0)

    def number(self, size: Size) -> Tensor:
        """Return a size as a float32 scalar."""
        return size.squeeze(0).cast() if isinstance(size, Tensor) else self.tensor(size)

    def range(self, count: Size, dtype: str = "float32") -> Tensor:
        if isinstance(count, Tensor):
            return self.tensor(0, "int64").then("Range", count.squeeze(0), 1).cast(dtype)
        return self.tensor(np.arange(count), dtype)

    def full(self, sizes: Sequence[Size], value: float) -> Tensor:
        return self.vector(sizes).then("ConstantOfShape", dtype="float32", value=np.full(1, value, np.float32))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def op(self, kind: str, *inputs: "Operand | None", dtype: str = "", **attributes: Any) -> Tensor:
        """Append a node with one output. Plain operands take the type of the first, which is a tensor."""
        first = inputs[0]
        assert isinstance(first, Tensor)
        operands = [None if each is None else self.tensor(each, first.dtype) for each in inputs]
        dtype = dtype or ("bool" if kind in _PREDICATES else "int64" if kind in _INDEXERS else first.dtype)
        return self.node(kind, operands, [dtype], **attributes)[0]

    def node(
        self, kind: str, inputs: Sequence[Tensor | None], dtypes: Sequence[str], **attributes: Any
    ) -> list[Tensor]:
        outputs = [Tensor(self, dtype) for dtype in dtypes]
        self.steps.append(OnnxNode(kind, inputs, outputs, attributes, self.layer))
        return outputs

    def scan(
        self, step: Callable[..., Sequence[Tensor]], state: Sequence[Tensor], rows: Sequence[Tensor]
    ) -> list[Tensor]:
        """Call `step(*state, *row)` along axis 0 of `rows`. It returns the new state, then what to stack.

        It is a Loop, because not every runtime lets the body of a Scan read the graph around it.
        """
        count = rows[0].size(0).squeeze(0)
        outer, self.steps = self.steps, []
        index, going = Tensor(self, "int64", dimensions=()), Tensor(self, "bool", dimensions=())
        carried = [Tensor(self, each.dtype) for each in state]
        made = step(*carried, *(each.then("Gather", index) for each in rows))
        results = [each.then("Identity") for each in (going, *made)]
        body, self.steps = Body.needed([index, going, *carried], self.steps, results), outer
        return self.node("Loop", [count, self.tensor(True, "bool"), *state], [each.dtype for each in made], body=body)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = size if total == 1 else total * size
    return total
