"""Nests as kernels for CPU devices: explicit vectors, and work-items that each loop over a chunk."""

import math
from collections.abc import Iterator, Mapping, Sequence

from rewarm.compiler.codegen.expressions import LANE, Term, Unit, Writer, indented
from rewarm.compiler.codegen.generated import kernel_head, launch_of, opened, pointers_of
from rewarm.compiler.codegen.loops import Fold, LoopAxis, Loops, bindings_of, decode, merge
from rewarm.compiler.dtypes import size_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import ZERO, variable
from rewarm.compiler.ir.steps import LoopNest
from rewarm.compiler.kernels.contract import Launch

_WIDTH = 8
_CHUNK_WORK = 10_000  # instructions for one work-item
_SERIAL_WORK = 30_000  # less than this is not worth sharing between cores
_SCALAR_WORK = 400  # less than this is not worth compiling vectors and their remainder for
_CACHED = 1 << 18  # elements
_ROLLED = '_Pragma("clang loop unroll(disable) vectorize(disable)")'
_UNROLLED = '_Pragma("unroll")'


class CpuNest:
    def __init__(self, nest: LoopNest) -> None:
        self.nest, self.loops = nest, Loops(nest)
        loops, innermost = self.loops, self.loops.axes[-1].size if self.loops.axes else 1
        tiny = loops.size * loops.work < _SCALAR_WORK or nest.ordered
        self.along_folds = not tiny and loops.runs_along_folds(_WIDTH)
        self.width = 1 if tiny or self.along_folds else _width_for(innermost, bool(loops.folds))
        self.work = loops.size * loops.work // (_WIDTH if self.along_folds else min(self.width, _WIDTH))
        if self.width > 1:
            slopes = [load.index.slope(loops.axes[-1].name) for load in nest.loads if load.index]
            self.work += 2 * loops.size * sum(slope not in (0, 1) for slope in slopes)  # gathered lane by lane

    @property
    def is_small(self) -> bool:
        return self.work < _SERIAL_WORK or not self.loops.axes

    def write(self, unit: Unit, pointers: Mapping[Array, str], lines: list[str]) -> int:
        """Append the work of one work-item, and return how many there are."""
        axes, width = self.loops.axes, self.width
        writer = Writer(unit, pointers, bindings_of(axes), 1, lines)
        if not axes:
            self._write_element(writer)
            return 1
        *outer, last = axes
        counts = [*outer, last._replace(size=last.size // width)]
        cut, block = self._cut(counts)
        blocks = -(-counts[cut].size // block)
        items = math.prod(axis.size for axis in counts[:cut]) * blocks
        bounds = [("0", str(axis.size)) for axis in counts]
        if items > 1:
            lines.append("const int item = get_global_id(0);")
            decode(lines, "item", [*counts[:cut], LoopAxis("block", blocks)])
            end, size = f"block * {block} + {block}", counts[cut].size
            lines.append(f"const int end = {end} < {size} ? {end} : {size};")
            bounds[cut] = (f"block * {block}", "end")
        first = cut if items > 1 else 0
        for axis, (low, high) in zip(counts[first:], bounds[first:], strict=True):
            lines += self._pragmas(axis, is_last=axis is counts[-1])
            lines.append(f"for (int {axis.name} = {low}; {axis.name} < {high}; {axis.name}++) {{")
        whole = variable(last.name, counts[-1].size) * width + variable(LANE, width)
        self._write_element(writer.inner(last.bound_to(whole), width))
        lines.append("}")
        if last.size % width:
            lines.append(f"if ({bounds[-1][1]} == {counts[-1].size}) {{")
            self._write_remainder(writer, last)
            lines.append("}")
        lines += ["}"] * (len(outer) - first)
        return items

    def _pragmas(self, axis: LoopAxis, is_last: bool) -> list[str]:
        divided = any(load.index and load.index.slope(axis.name) is None for load in self.nest.loads)
        if is_last and divided and axis.size <= _WIDTH and not self.is_small and len(self.nest.loads) == 1:
            return [_UNROLLED]  # each lane's divisions then fold into constants
        return [_ROLLED] * (axis.size > 4 and (self.width > 1 or self.is_small or bool(self.loops.folds)))

    def _cut(self, counts: Sequence[LoopAxis]) -> tuple[int, int]:
        """Return the axis along which work-items divide the work, and how much of it each takes."""
        if self.is_small:
            return 0, counts[0].size
        room = max(_CHUNK_WORK * math.prod(axis.size for axis in counts) // self.work, 1)
        cut = len(counts) - 1
        while cut and counts[cut].size <= room:
            room //= counts[cut].size
            cut -= 1
        return cut, min(room, counts[cut].size)

    def _write_remainder(self, writer: Writer, axis: LoopAxis) -> None:
        rest = axis.size % self.width
        width = math.gcd(rest, self.width)
        turns = axis._replace(size=rest // width)
        writer.lines += [_ROLLED, turns.header()]
        index = variable(axis.name, turns.size) * width + variable(LANE, width) + (axis.size - rest)
        self._write_element(writer.inner(axis.bound_to(index), width))
        writer.lines.append("}")

    def _write_element(self, writer: Writer) -> None:
        self.loops.write_element(writer, _write_fold_in_vectors if self.along_folds else self._write_fold)

    def _write_fold(self, fold: Fold, writer: Writer) -> None:
        fetches = writer.width > 1 and fold is self.loops.folds[0] and self.loops.size * fold.turns > _CACHED
        fold.write_plainly(writer, list(_fetches(fold, self.loops.axes[-1], writer)) if fetches else ())


def _fetches(fold: Fold, across: LoopAxis, writer: Writer) -> Iterator[str]:
    """A fold runs down a column of a block of rows, which no hardware foresees. So it fetches the next block."""
    if len(fold.axes) > 1:
        return
    [down] = fold.axes
    column = writer.bindings[across.name].substitute({LANE: ZERO})
    ahead = column * down.size + variable(down.name, down.size) * writer.width + down.size * across.size
    for load in fold.body:
        index = load.index if load.operation == "load" else None
        if index and (index.slope(across.name), index.slope(down.name)) == (1, across.size):
            corner = index.substitute({**writer.bindings, **down.bound_to(ZERO), across.name: ZERO})
            array, size = writer.pointers[load.detail.home], size_of(load.detail.dtype)
            yield f"{writer.unit.prefetch()}((size_t){array} + {size}L * ({corner + ahead}));"


def _width_for(size: int, folds: bool) -> int:
    if folds and size % (2 * _WIDTH) == 0:
        return 2 * _WIDTH  # a whole cache line, and two chains of additions
    return _WIDTH if size >= _WIDTH else 4 if size >= 4 else 1


def _write_fold_in_vectors(fold: Fold, writer: Writer) -> None:
    *outer, last = fold.axes
    width = _width_for(last.size, True)
    if width == 1:
        fold.write_plainly(writer)
        return
    vectors, rest = last._replace(size=last.size // width), last._replace(size=last.size % width)
    whole = variable(last.name, vectors.size) * width + variable(LANE, width)
    wide = writer.inner(bindings_of(outer) | last.bound_to(whole), width)
    fold.start(writer, False)
    fold.start(wide, True, "_lanes")
    writer.lines += [*(axis.header() for axis in outer), _ROLLED, vectors.header()]
    fold.turn(wide, True, "_lanes")
    writer.lines.append("}")
    if rest.size:
        writer.lines += [_ROLLED, rest.header()]
        remainder = variable(last.name, rest.size) + vectors.size * width
        fold.turn(writer.inner(bindings_of(outer) | last.bound_to(remainder), 1), False)
        writer.lines.append("}")
    writer.lines += ["}"] * len(outer)
    for result in fold.results:
        for lane in range(width):
            merge(writer, result, Term(result.name, result.kind), Term(f"{result.name}_lanes.s{lane:x}", result.kind))
    fold.finish(writer, False)


def launch_alone(nest: CpuNest) -> Launch[View]:
    unit, pointers = Unit(on_cpu=True), pointers_of([nest.nest])
    lines = kernel_head(pointers)
    items = nest.write(unit, pointers, lines)
    return launch_of([nest.nest], unit.preamble() + indented([*lines, "}"]), items, 1, nest.work)


def launch_together(nests: Sequence[CpuNest]) -> Launch[View]:
    """Run small nests one after another in one work-item: a launch would cost more than they do."""
    unit, plain = Unit(on_cpu=True), [nest.nest for nest in nests]
    shared = pointers_of(plain)
    functions: dict[str, str] = {}
    calls = []
    for nest in nests:
        pointers = pointers_of([nest.nest])
        lines = [f"({', '.join(f'global float *restrict {name}' for name in pointers.values())}) {{"]
        nest.write(unit, pointers, lines)
        name = functions.setdefault(indented([*lines, "}"]), f"LOCAL(part{len(functions)})")
        arguments = ", ".join(opened(shared[array]) for array in pointers)
        calls.append(f"{name}({arguments});")
    parts = "".join(f"static __attribute__((noinline)) void {name}{text}" for text, name in functions.items())
    source = unit.preamble() + parts + indented([kernel_head(shared)[0], *calls, "}"])
    return launch_of(plain, source, 1, 1, sum(nest.work for nest in nests))
