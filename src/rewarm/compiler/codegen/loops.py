"""The loops of a nest, as both kernel families see them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rewarm.compiler.codegen.expressions import Term, Writer, number_text
from rewarm.compiler.ir.arithmetic import COSTLY
from rewarm.compiler.ir.index import ZERO, Index, variable
from rewarm.compiler.ir.reductions import neutral
from rewarm.compiler.ir.steps import LoopNest
from rewarm.compiler.ir.values import Loop, Value, needed_by


class LoopAxis(NamedTuple):
    """One C loop. It stands for the variable `name` and for `swallowed`, which lay around it in memory too."""

    name: str
    size: int
    swallowed: tuple[str, ...] = ()

    def bound_to(self, index: Index) -> dict[str, Index]:
        return dict.fromkeys(self.swallowed, ZERO) | {self.name: index}

    def plain(self) -> dict[str, Index]:
        return self.bound_to(variable(self.name, self.size))

    def header(self) -> str:
        return f"for (int {self.name} = 0; {self.name} < {self.size}; {self.name}++) {{"


class Fold(NamedTuple):
    """Reductions that run side by side in the same loops. `body` is what changes from turn to turn."""

    axes: list[LoopAxis]
    results: list[Value]
    body: list[Value]

    @property
    def turns(self) -> int:
        return math.prod(axis.size for axis in self.axes)

    def start(self, writer: Writer, wide: bool, suffix: str = "") -> None:
        for result in self.results:
            first = number_text(
                neutral(result.detail[0], "float32" if result.kind == "float" else "int32"), result.kind
            )
            own_type = writer.type_of(result.kind, wide)
            writer.lines.append(f"{own_type} {result.name}{suffix} = ({own_type})({first});")

    def turn(self, writer: Writer, wide: bool, suffix: str = "") -> None:
        writer.write(self.body)
        for result in self.results:
            merge(writer, result, Term(result.name + suffix, result.kind, wide), writer.terms[result.operands[0]])

    def finish(self, writer: Writer, wide: bool) -> None:
        writer.terms.update({result: Term(result.name, result.kind, wide) for result in self.results})

    def write_plainly(self, writer: Writer, each_turn: Sequence[str] = ()) -> None:
        """Run through all turns in order, for one element or for a vector of them."""
        wide = writer.width > 1
        self.start(writer, wide)
        writer.lines += [*(axis.header() for axis in self.axes), *each_turn]
        self.turn(writer.inner(bindings_of(self.axes), writer.width), wide)
        writer.lines += ["}"] * len(self.axes)
        self.finish(writer, wide)


def merge(writer: Writer, result: Value, held: Term, term: Term) -> None:
    writer.lines.append(f"{held.text} = {writer.applied(result.detail[0], result.kind, [held, term]).text};")


def bindings_of(axes: Sequence[LoopAxis]) -> dict[str, Index]:
    return {name: index for axis in axes for name, index in axis.plain().items()}


def _merged(loop: Loop, indices: Sequence[Index]) -> list[LoopAxis]:
    """Join neighbouring variables that every index treats as one."""
    axes: list[LoopAxis] = []
    for name, size in loop:
        slopes = [(index.slope(axes[-1].name), index.slope(name)) for index in indices] if axes else [(None, None)]
        if all(inner is not None and outer == inner * size for outer, inner in slopes):
            last = axes.pop()
            axes.append(LoopAxis(name, last.size * size, (*last.swallowed, last.name)))
        else:
            axes.append(LoopAxis(name, size))
    return axes


def _work(values: Sequence[Value]) -> int:
    return sum(8 if value.operation in COSTLY else value.operation != "literal" for value in values)


class Loops:
    """`axes` run through a nest's domain. For each element, `stages` are plain values and folds in turn."""

    def __init__(self, nest: LoopNest) -> None:
        self.nest = nest
        indices = [value.index for value in nest.values if value.index] + [store.address for store in nest.stores]
        domain = tuple((f"d{at}", size) for at, size in enumerate(nest.domain))
        # The last variable of an ordered nest is no axis: one work-item runs through all of it.
        self.in_order = [LoopAxis(*domain[-1])] if nest.ordered else []
        self.axes = _merged(domain[:-1] if nest.ordered else domain, indices)
        self.size = math.prod(axis.size for axis in self.axes)
        self.stages = self._stages()
        self.folds = [stage for stage in self.stages if isinstance(stage, Fold)]
        plain = sum(_work(stage) for stage in self.stages if not isinstance(stage, Fold)) + len(nest.stores)
        self.work = plain * math.prod(axis.size for axis in self.in_order)
        self.work += sum(fold.turns * (_work(fold.body) + len(fold.results)) for fold in self.folds)

    def _stages(self) -> list[Fold | list[Value]]:
        depths: dict[Value, int] = {}
        for value in self.nest.values:
            depths[value] = max((depths[each] for each in value.needs), default=0) + (value.operation == "loop")

        def place(value: Value) -> tuple[int, bool, Loop]:
            is_loop = value.operation == "loop"
            return depths[value], not is_loop, value.detail[1] if is_loop else ()

        stages: list[Fold | list[Value]] = []
        outermost = [value for value in self.nest.values if not _in_a_fold(value)]
        for (_, is_plain, loop), found in itertools.groupby(sorted(outermost, key=place), place):
            values = list(found)
            if is_plain:
                stages.append(values)
                continue
            body = _turning(values)
            stages.append(Fold(_merged(loop, [each.index for each in body if each.index]), values, body))
        return stages

    def runs_along_folds(self, shortest: int) -> bool:
        """Say whether memory is contiguous along the folds' own loops rather than along the domain."""
        along = across = 0
        for fold in self.folds:
            for index in (value.index for value in fold.body if value.operation == "load" and value.index):
                along += fold.turns * (fold.axes[-1].size >= shortest and index.slope(fold.axes[-1].name) == 1)
                across += fold.turns * (bool(self.axes) and index.slope(self.axes[-1].name) == 1)
        return along > across

    def write_element(self, writer: Writer, write_fold: Callable[[Fold, Writer], None], only_if: str = "") -> None:
        writer.lines += [axis.header() for axis in self.in_order]
        for stage in self.stages:
            if isinstance(stage, Fold):
                write_fold(stage, writer)
            else:
                writer.write(stage)
        writer.lines += [f"if ({only_if}) {{"] * bool(only_if)
        for store in self.nest.stores:
            writer.store(store.array, store.address, store.value)
        writer.lines += ["}"] * (bool(only_if) + len(self.in_order))


def _in_a_fold(value: Value) -> bool:
    return any(name.startswith("r") for name in value.variables)


def _turning(results: Sequence[Value]) -> list[Value]:
    """Return the values that these reductions need anew on each turn."""
    found = {result.operands[0] for result in results if _in_a_fold(result.operands[0])}
    for value in reversed(needed_by(found)):
        if value in found:
            found.update(filter(_in_a_fold, value.needs))
    return sorted(found, key=lambda value: value.number)


def decode(lines: list[str], flat: str, axes: Sequence[LoopAxis]) -> None:
    """Declare the variables of `axes` from the row-major position `flat`."""
    stride = math.prod(axis.size for axis in axes)
    for at, axis in enumerate(axes):
        stride //= axis.size
        text = flat if stride == 1 else f"{flat} / {stride}"
        lines.append(f"const int {axis.name} = {text}{f' % {axis.size}' if at else ''};")
