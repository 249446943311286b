"""A cfg's network while it is being built."""

import math
from dataclasses import dataclass, field

from rewarm.formats.darknet.cfg import Cfg, Section
from rewarm.model.builder import GraphBuilder
from rewarm.model.op import Op
from rewarm.model.record import Shape

DATA, TRUTH = "data", "truth"


@dataclass(frozen=True)
class StoredArray:
    """A layer's place in a weights file: the shapes of its arrays by key, in the file's order.

    Every array has the layer's outputs along axis 0. Those in `flipped` are stored the other way round.
    """

    index: int
    section: Section
    shapes: dict[str, Shape]
    flipped: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def outputs(self) -> int:
        return next(iter(self.shapes.values()))[0]


@dataclass
class DarknetNetwork:
    """`values` has the output of each layer so far, and `section` is the one being added."""

    cfg: Cfg
    training: bool
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    values: list[str] = field(default_factory=list)
    stored: list[StoredArray] = field(default_factory=list)
    frozen_through: int = -1
    delays: list[tuple[int, int]] = field(default_factory=list)  # (last layer, samples without a gradient)

    @property
    def index(self) -> int:
        return len(self.values)

    @property
    def section(self) -> Section:
        return self.cfg.layers[self.index]

    @property
    def name(self) -> str:
        return f"layer{self.index}"

    @property
    def previous(self) -> str:
        return self.input_of(self.index)

    def input_of(self, index: int) -> str:
        return self.values[index - 1] if index else DATA

    def shape(self, value: str) -> Shape:
        return self.builder.shapes[value]

    def apply(self, op: Op, *inputs: str, parameters: tuple[str, ...] = ()) -> str:
        return self.builder.apply(self.name, op, *inputs, parameters=parameters, kind=self.section.kind)

    def chain(self, value: str, *ops: Op) -> str:
        for op in ops:
            value = self.apply(op, value)
        return value

    def references(self, key: str) -> list[int]:
        """Return the earlier layers that an option names. Negative numbers count back from this one."""
        indices = [each + self.index if each < 0 else each for each in self.section.wholes(key)]
        if not indices or not all(0 <= each < self.index for each in indices):
            raise self.section.refusal(key, f"This is layer {self.index}: name layers before it, counting from 0.")
        return indices

    def referenced(self, key: str) -> list[str]:
        return [self.values[index] for index in self.references(key)]


def batch_and_parts(cfg: Cfg) -> tuple[int, int]:
    """Return the samples of one forward pass, and the passes of a step. A remainder is dropped."""
    parts = cfg.net.whole("subdivisions", 1, least=1)
    batch = cfg.net.whole("batch", 1, least=1)
    if batch < parts:
        raise cfg.net.refusal("subdivisions", f"It cannot exceed batch={batch}.")
    return batch // parts, parts


def input_size(cfg: Cfg) -> Shape:
    net = cfg.net
    if "inputs" in net and not any(net.whole(key, 0) for key in ("width", "height")):
        return net.whole("inputs", 0, least=1), 1, 1
    return tuple(net.whole(key, 0, least=1) for key in ("channels", "height", "width"))
