"""What a layer's translator works with, and the table of translators."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.caffe.blobs import squeezed
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.stored import StoredBlobs, distinct
from rewarm.model.builder import GraphBuilder
from rewarm.model.fillers import (
    BilinearFiller,
    ConstantFiller,
    Filler,
    GaussianFiller,
    SimplexFiller,
    UniformFiller,
    UnknownFiller,
)
from rewarm.model.graph import Parameter
from rewarm.model.op import Op
from rewarm.model.ops.pointwise import Constant, Elementwise
from rewarm.model.record import Shape, Table

MANY = 10_000
PriorsOf = Literal["SSD", "TextBoxes", "FaceBoxes"]


class Blob(NamedTuple):
    """One of a layer's blobs: its role, the filler that the definition states, and else its starting value.

    An "unused" one only keeps a place in the file.
    """

    role: str
    filler: Message | None = None
    default: float = 0.0
    use: Literal["learned", "statistic", "unused"] = "learned"


class Slot(NamedTuple):
    """The parameter that a blob is stored in (none, if `key` is empty), and the shape that Caffe gives it."""

    key: str
    shape: Shape


@dataclass
class Holder:
    name: str
    type: str
    slots: list[Slot] = field(default_factory=list)


@dataclass
class Shared:
    """What all nets of one model have in common. Their layers share blobs by name, as Caffe's do."""

    stored: StoredBlobs
    crop: str = ""
    priors: PriorsOf = "SSD"
    holders: dict[str, Holder] = field(default_factory=dict)
    named: dict[str, Slot] = field(default_factory=dict)
    crop_offsets: dict[Message, Shape] = field(default_factory=dict)  # those that `crop` chose, by layer
    warnings: list[str] = field(default_factory=list)


@dataclass
class NetContext:
    """One net under construction. `title` keeps its recurrent state apart from that of the others."""

    title: str
    file: Path
    phase: str
    shared: Shared
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    holders: dict[str, Holder] = field(default_factory=dict)
    multipliers: dict[tuple[str, str], float] = field(default_factory=dict)
    layers: Sequence[Message] = ()


class Layer:
    """One layer as it is turned into nodes. `inputs` are the values of its bottoms."""

    def __init__(self, spec: Message, inputs: list[str], net: NetContext) -> None:
        self.spec = spec
        self.inputs = inputs
        self.net = net
        self.builder = net.builder
        self.training = (spec.stated("phase") or net.phase) == "TRAIN"
        self.label = ""

    @property
    def x(self) -> str:
        return self.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.builder.shapes[self.x]

    @property
    def stored(self) -> Sequence[np.ndarray | None]:
        """This layer's blobs in the weights file."""
        return self.net.shared.stored.get(self.label or distinct(self.spec.name, self.net.holders), ())

    @property
    def stored_shapes(self) -> list[Shape]:
        """The shapes of this layer's blobs in the weights file, where forks differ in nothing else."""
        return [() if blob is None else blob.shape for blob in self.stored]

    def error(self, cause: str) -> ModelError:
        return refusal(self.spec, cause)

    def require(self, holds: object, cause: str) -> None:
        if not holds:
            raise self.error(cause)

    def warn(self, text: str) -> None:
        self.net.shared.warnings.append(f"{self.spec.place}: layer {self.spec.name!r} {text}")

    def axis(self, axis: int) -> int:
        rank = len(self.shape)
        self.require(-rank <= axis < rank, f"names axis {axis}, which its input {self.shape} lacks. Correct the axis.")
        return axis % rank

    def add(self, op: Op, *inputs: str, tops: Sequence[str] = (), keys: Sequence[str] = ()) -> tuple[str, ...]:
        return self.builder.add(self.spec.name, op, inputs, tops, keys, self.spec.type)

    def step(self, op: Op, *inputs: str, blobs: Sequence[Blob] = ()) -> str:
        """Add a node whose output has no name."""
        return self.add(op, *inputs, keys=self.keys(op, inputs, blobs))[0]

    def top(self, op: Op, *inputs: str, blobs: Sequence[Blob] = (), index: int = 0) -> str:
        """Add a node whose outputs are the layer's tops from `index` on."""
        return self.add(op, *inputs, tops=self.spec.top[index:], keys=self.keys(op, inputs, blobs))[0]

    def chain(self, value: str, *ops: Op) -> str:
        for op in ops:
            value = self.step(op, value)
        return value

    def times(self, *factors: str | np.ndarray) -> str:
        return self.step(Elementwise("product"), *map(self._operand, factors))

    def plus(self, *terms: str | np.ndarray) -> str:
        return self.step(Elementwise("sum"), *map(self._operand, terms))

    def _operand(self, operand: str | np.ndarray) -> str:
        return operand if isinstance(operand, str) else self.step(Constant(Table.of(operand)))

    def keys(self, op: Op, inputs: Sequence[str], blobs: Sequence[Blob]) -> list[str]:
        """Declare the first of `blobs`, as many as `op` takes."""
        shapes = self.builder.parameter_shapes(self.spec.name, op, inputs) if blobs else ()
        return [self.declare(blob, shape) for blob, shape in zip(blobs, shapes, strict=False)]

    def declare(self, blob: Blob, shape: Shape) -> str:
        """Return the key of the layer's next blob, which may be that of a blob declared before."""
        self.label = self.label or distinct(self.spec.name, self.net.holders)
        slots = self.net.holders.setdefault(self.label, Holder(self.spec.name, self.spec.type)).slots
        index = len(slots)
        spec = self.spec.param[index] if index < len(self.spec.param) else Message("Multipliers")
        key = "" if blob.use == "unused" else self._key(blob, shape, spec, index)
        slots.append(Slot(key, shape))
        if key and key not in self.builder.parameters:
            filler = filler_of(blob.filler, shape) if blob.filler else ConstantFiller(blob.default)
            # A bias needs no filler of its own to be preset, if the weights before it are.
            first = self.builder.parameters.get(slots[0].key)
            stated = blob.filler is not None or (first is not None and first.preset)
            preset = stated and isinstance(filler, ConstantFiller | BilinearFiller)
            role: Literal["learned", "statistic"] = "learned" if blob.use == "learned" else "statistic"
            self.builder.parameters[key] = Parameter(shape, filler, role, preset)
        if blob.use == "learned":
            self._apply_multipliers(key, spec)
        return key

    def _key(self, blob: Blob, shape: Shape, spec: Message, index: int) -> str:
        shared = self.net.shared
        twin = shared.holders.get(self.label)
        earlier = twin.slots[index] if twin and index < len(twin.slots) else shared.named.get(spec.name)
        slot = earlier if earlier and earlier.key else Slot(f"{self.label}/{blob.role}", shape)
        measure = math.prod if spec.share_mode == "PERMISSIVE" else squeezed
        fits = measure(slot.shape) == measure(shape)
        self.require(
            fits,
            f"needs {blob.role} of shape {shape}, but shares {slot.key!r} of shape {slot.shape}. "
            "Give both uses inputs of one size, or rename one.",
        )
        if spec.name:
            shared.named.setdefault(spec.name, slot)
        return slot.key

    def _apply_multipliers(self, key: str, spec: Message) -> None:
        for name, setting in (("lr_mult", "rate"), ("decay_mult", "decay")):
            if name in spec:
                value = self.net.multipliers.setdefault((key, name), spec.stated(name))
                self.require(value == spec.stated(name), f"shares {key!r} with another {name}. Make the two equal.")
                self.builder.configure(key, **{setting: value})


def refusal(spec: Message, cause: str) -> ModelError:
    return ModelError(f"{spec.place}: layer {spec.name!r} ({spec.type}) {cause}")


def filler_of(spec: Message, shape: Shape) -> Filler:
    rows, columns = (max(size, 1) for size in (*shape, 1, 1)[:2])
    fan_in, fan_out = math.prod(shape) / rows, math.prod(shape) / columns
    fan = max({"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[spec.variance_norm], 1)
    fillers = {
        "bilinear": BilinearFiller(),
        "constant": ConstantFiller(spec.value),
        "gaussian": GaussianFiller(spec.std, spec.mean, spec.sparse / rows if spec.sparse >= 0 else 1.0),
        "msra": GaussianFiller(math.sqrt(2 / fan)),
        "positive_unitball": SimplexFiller(),
        "uniform": UniformFiller(spec.min, spec.max),
        "xavier": UniformFiller(-math.sqrt(3 / fan), math.sqrt(3 / fan)),
    }
    if spec.type not in fillers:
        return UnknownFiller(f"{spec.place}: there is no filler {spec.type!r}. Use one of {', '.join(fillers)}.")
    return fillers[spec.type]


@dataclass(frozen=True)
class Translator:
    """`bottoms` and `tops` are the least and the most that the layer may have."""

    translate: Callable[[Layer], object]
    bottoms: tuple[int, int]
    tops: tuple[int, int]
    loss: bool


TRANSLATORS: dict[str, Translator] = {}
Translate = Callable[[Layer], None]


def translates(
    *types: str, bottoms: tuple[int, int] = (1, 1), tops: tuple[int, int] = (1, 1), loss: bool = False
) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        TRANSLATORS.update(dict.fromkeys(types, Translator(translate, bottoms, tops, loss)))
        return translate

    return register
