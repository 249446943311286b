"""What a module's translation can see and do. The translations themselves are in `layers`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.formats.torch7.tree import Module
from rewarm.formats.torch7.weights import Weights, custom_type
from rewarm.model import custom
from rewarm.model.builder import GraphBuilder
from rewarm.model.op import Op
from rewarm.model.record import Shape

Flow: TypeAlias = "str | list[Flow]"  # what passes between modules: a value of the graph, or a table of them
Translations: TypeAlias = "Mapping[str, Callable[[ModuleCall, Any], Flow]]"


class Misfit(ModelError):
    """A module needs another shape. The search for an input shape steers by it."""

    def __init__(self, place: str, source: str, found: Shape, wanted: Shape) -> None:
        need = f"{wanted[0]:,} numbers a sample, not {found[0]:,}" if len(wanted) == 1 else f"{wanted}, not {found}"
        super().__init__(f"{place} takes {need}. Give the input the shape that the model was made for.")
        self.source, self.found, self.wanted = source, found, wanted


@dataclass
class Translation:
    """One pass over a tree. With `keeps_batch`, a view that would regroup the samples is a `Misfit`."""

    weights: Weights
    for_tensors: Translations
    for_tables: Translations
    training: bool = False
    keeps_batch: bool = False
    builder: GraphBuilder = field(default_factory=GraphBuilder)
    sources: dict[str, str] = field(default_factory=dict)  # the input that each value descends from
    overwritten: dict[str, str] = field(default_factory=dict)
    pooled: dict[Any, str] = field(default_factory=dict)  # the input of each max pooling, by instance
    visits: int = 0

    def run(self, module: Module, flow: Flow) -> Flow:
        self.visits += 1
        limits.require_within(self.visits, 2 * limits.LAYERS, f"{module.file}: the number of modules that run")
        layer, flow = ModuleCall(module.instance, module.file, module.steps, translation=self), self.current(flow)
        if kind := custom_type(module):
            return layer.registered(kind, flow)
        if module.kind in self.for_tables:
            return self.for_tables[module.kind](layer, flow)
        value = layer.single(flow)
        result = self.for_tensors[module.kind](layer, value)
        if module.flag("inplace") or module.kind == "InplaceClip01":
            layer.overwrite(value, layer.single(result))
        return result

    def current(self, flow: Flow) -> Flow:
        """Follow in-place modules: whoever still holds their input sees their output, as in Torch."""
        budget = limits.LAYERS

        def resolved(each: Flow, depth: int) -> Flow:
            nonlocal budget
            budget -= 1
            if budget < 0 or depth > limits.NESTING:
                raise ModelError(f"{self.builder.place}: its tables grow past all limits. Check the file for damage.")
            if isinstance(each, list):
                return [resolved(item, depth + 1) for item in each]
            while each in self.overwritten:
                each = self.overwritten[each]
            return each

        return resolved(flow, 0)


@dataclass(frozen=True)
class ModuleCall(Module):
    """A module in the course of a translation."""

    translation: Translation = field(kw_only=True)

    @property
    def training(self) -> bool:
        return self.translation.training

    def fail(self, cause: str) -> ModelError:
        return ModelError(f"{self.place}: {cause}. Check the module's settings and the shape of the input.")

    def shape(self, value: str) -> Shape:
        return self.translation.builder.shapes[value]

    def single(self, flow: Flow) -> str:
        flow = self.translation.current(flow)
        if not isinstance(flow, str):
            raise self.fail(f"it takes a tensor, but gets a table of {len(flow)}")
        return flow

    def items(self, flow: Flow, count: int | None = None) -> list[Flow]:
        if isinstance(flow, str) or not flow or count not in (None, len(flow)):
            found = "a tensor" if isinstance(flow, str) else f"a table of {len(flow)}"
            raise self.fail(f"it takes a table{f' of {count}' if count else ''}, but gets {found}")
        return flow

    def tensors(self, flow: Flow, count: int | None = None) -> list[str]:
        return [self.single(item) for item in self.items(flow, count)]

    def axis(self, value: str, name: str, sample_rank: str = "") -> int:
        """Resolve a dimension counted from 1, or from the end. The field `sample_rank` leaves the batch out."""
        dimension, rank = self.integer(name), len(self.shape(value))
        self.expect_samples(value, sample_rank)
        batched = bool(sample_rank) and self.has(sample_rank) and rank == self.integer(sample_rank) + 1
        axis = rank + dimension if dimension < 0 else dimension - 1 + batched
        if not 0 <= axis < rank:
            raise self.fail(f"a tensor of shape {self.shape(value)} has no dimension {dimension}")
        return axis

    def expect_samples(self, value: str, name: str) -> None:
        """A field that gives a sample's number of axes tells the search for a shape how many a batch has."""
        axes = self.integer(name, 0) if name else 0
        if self.translation.keeps_batch and 0 < axes < limits.AXES and len(self.shape(value)) > axes + 1:
            self.demand(value, [None] * (axes + 1))

    def demand(self, value: str, wanted: Sequence[int | None]) -> None:
        """Require a shape, in which None is any size."""
        found = self.shape(value)
        known = found if len(found) == len(wanted) else (found[:1] or (1,)) + (32,) * limits.AXES
        shape = tuple(known[axis] if size is None else size for axis, size in enumerate(wanted))
        if shape != found:
            raise Misfit(self.place, self.translation.sources.get(value, value), found, shape)

    def demand_size(self, value: str, axis: int, size: int) -> None:
        self.demand(value, [size if at == axis else None for at in range(max(len(self.shape(value)), axis + 1))])

    def demand_count(self, value: str, count: int) -> None:
        """Require that each sample has this many elements."""
        found = math.prod(self.shape(value)[1:])
        if found != count:
            raise Misfit(self.place, self.translation.sources.get(value, value), (found,), (count,))

    def apply(self, op: Op, *inputs: str, fields: Sequence[str] = (), **settings: Any) -> str:
        """Add a node whose parameters are the tensors in `fields`, each with these `settings`."""
        builder, sources = self.translation.builder, self.translation.sources
        builder.place = self.file
        stored = [self.translation.weights.of(self, name) for name in fields]
        for name, each, shape in zip(fields, stored, builder.parameter_shapes(self.path, op, inputs), strict=True):
            if each.tensor.size != math.prod(shape):
                self.refuse(name, f"a tensor of shape {shape}")
        keys = [each.key for each in stored]
        value = builder.apply(self.path, op, *inputs, name=self.path, parameters=keys, kind=self.kind)
        for key in keys:
            builder.configure(key, **settings)
        if inputs:
            sources[value] = sources.get(inputs[0], inputs[0])
        return value

    def registered(self, kind: str, flow: Flow) -> Flow:
        """Add a custom layer. Its settings are the module's plain fields, and its parameters the tensors so named."""
        inputs = [flow] if isinstance(flow, str) else self.tensors(flow)
        plain = {str(name): each for name, each in self.instance.fields.items() if isinstance(each, str | int | float)}
        settings = {
            name: int(each) if isinstance(each, float) and each.is_integer() else each for name, each in plain.items()
        }
        declaration = custom.Declaration(kind, self.path, settings, list(map(self.shape, inputs)), self.training)
        built = custom.registered()[kind].build(declaration)
        first = self.apply(built.op, *inputs, fields=list(built.fillers))
        outputs = self.translation.builder.nodes[-1].outputs
        return list(outputs) if len(outputs) > 1 else first

    def configure(self, name: str, **settings: Any) -> None:
        self.translation.builder.configure(self.translation.weights.of(self, name).key, **settings)

    def present(self, *names: str) -> list[str]:
        return [name for name in names if self.has(name)]

    def overwrite(self, old: str, new: str) -> None:
        if old != new:
            self.translation.overwritten[old] = new
