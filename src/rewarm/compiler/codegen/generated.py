"""What the generators of both kernel families produce, and the parts that they share."""

from collections.abc import Iterable, Mapping, Sequence

from rewarm.compiler.codegen.expressions import LANE, Unit, Writer, indented
from rewarm.compiler.dtypes import size_of
from rewarm.compiler.ir.arrays import Array, View
from rewarm.compiler.ir.index import variable
from rewarm.compiler.ir.steps import LoopNest, RoutineCall
from rewarm.compiler.ir.values import Value, needed_by
from rewarm.compiler.kernels.contract import Epilogue, Launch
from rewarm.compiler.target import Target

_INSTRUCTIONS_PER_MICROSECOND = 3000
_WIDEST_ROW = 2**31 - 16


def pointers_of(nests: Iterable[LoopNest]) -> dict[Array, str]:
    """Name arrays by their first use, so that equal work on other arrays gives the same source."""
    arrays = [
        array.home
        for nest in nests
        for array in (*(load.detail for load in nest.loads), *(store.array for store in nest.stores))
    ]
    return {array: f"a{at}" for at, array in enumerate(dict.fromkeys(arrays))}


def kernel_head(pointers: Mapping[Array, str]) -> list[str]:
    parameters = ", ".join(f"global float *restrict {name}_buffer, long {name}_offset" for name in pointers.values())
    lines = [f"kernel void KERNEL_NAME({parameters}) {{"]
    return lines + [f"global float *{name} = {opened(name)};" for name in pointers.values()]


def opened(name: str) -> str:
    return f"(global float *)((global char *){name}_buffer + {name}_offset)"


def launch_of(nests: Sequence[LoopNest], source: str, items: int, group: int, instructions: int) -> Launch[View]:
    kinds = {"scatter" if nest.ordered else "reduce" if _folds(nest) else "element-wise" for nest in nests}
    return Launch(
        source,
        tuple(map(View, pointers_of(nests))),
        tuple(View(array.home) for nest in nests for array in nest.writes),
        (items,),
        (group,),
        (),
        " + ".join(sorted(kinds)),
        tuple(dict.fromkeys(layer for nest in nests for layer in nest.layers)),
        nests[0].phase,
        instructions / _INSTRUCTIONS_PER_MICROSECOND,
    )


def _folds(nest: LoopNest) -> bool:
    return any(value.operation == "loop" for value in nest.values)


def epilogue_of(call: RoutineCall, target: Target) -> tuple[Epilogue, dict[str, Array]]:
    """Return a call's epilogue in the form that routines take, and the arrays behind its operands' names."""
    end, dtype = call.epilogue, call.result.array.dtype
    if end is None:
        return Epilogue(row_stride=call.row_stride, pool=call.pool), {}
    if end.operation == "convert" and end.kind == "int":
        end = end.operands[0]  # storing converts it
    unit, values, lines = Unit(target.family == "cpu"), needed_by([end]), list[str]()
    arrays = dict.fromkeys(value.detail.home for value in values if value.operation == "load")
    pointers = {array: f"operand{at}" for at, array in enumerate(arrays)}
    for width in sorted({1, 8, target.lanes}):
        own_type = f"float{width}" if width > 1 else "float"
        lines.append(
            f"static inline __attribute__((always_inline)) {own_type} "
            f"epilogue{width}({own_type} value, long row, int column EPILOGUE_PARAMETERS) {{"
        )
        bindings = {"column": variable("column", _WIDEST_ROW) + variable(LANE, width)}
        writer = Writer(unit, pointers, bindings, width, lines)
        writer.write(values)
        result = writer.terms[end] if end.kind == "float" else writer.applied("convert", "float", [writer.terms[end]])
        lines += [f"return {writer.widened(result) if width > 1 else result.text};", "}"]
    source, streams = unit.preamble() + indented(lines), _streams(values, pointers)
    epilogue = Epilogue(source, tuple(pointers.values()), call.row_stride, call.pool, dtype, streams)
    return epilogue, {name: array for array, name in pointers.items()}


def _streams(values: Iterable[Value], pointers: Mapping[Array, str]) -> tuple[str, ...]:
    addresses = (
        f"(size_t){pointers[load.detail.home]} + {size_of(load.detail.dtype)} * ({load.index})"
        for load in values
        if load.operation == "load" and load.index and load.index.variables == {"row", "column"}
    )
    return tuple(dict.fromkeys(addresses))
