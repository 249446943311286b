"""The compiler's stages as text, for people who look for a fault or a missed fusion."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rewarm.compiler.executable import BufferRef, Executable, entry_name
from rewarm.compiler.ir.arrays import Array
from rewarm.compiler.ir.nodes import Trace, in_order
from rewarm.compiler.kernels.sources import assemble
from rewarm.compiler.passes.schedule import StepOrder
from rewarm.files.atomic import write_bytes


def write_stages(folder: Path, trace: Trace, work: StepOrder, executable: Executable) -> None:
    stages = {
        "1-nodes.txt": _nodes(trace),
        "2-steps.txt": _steps(work),
        "3-launches.txt": _launches(executable),
        "4-kernels.cl": [assemble({entry_name(digest): each.source for digest, each in executable.kernels.items()})],
    }
    for name, lines in stages.items():
        write_bytes(folder / name, "".join(f"{line}\n" for line in lines).encode())


def _nodes(trace: Trace) -> Iterator[str]:
    results = {**trace.outputs, **trace.changes}
    numbers = {node: f"%{at}" for at, node in enumerate(in_order(results.values()))}
    for node, number in numbers.items():
        detail = next((getattr(node, name) for name in ("function", "result", "name") if hasattr(node, name)), "")
        operands = ", ".join(numbers[each] for each in node.operands)
        call = f"{type(node).__name__} {detail}({operands})"
        yield f"{number}: {node.dtype}{list(node.shape)} = {call}  # {node.layer} {node.phase}"
    yield from (f"{name} <- {numbers[node]}" for name, node in results.items())


def _steps(work: StepOrder) -> Iterator[str]:
    numbers: dict[Array, str] = {}

    def named(arrays: Iterable[Array]) -> str:
        homes = {each.home for each in arrays}
        return ", ".join(sorted(each.name or numbers.setdefault(each, f"t{len(numbers)}") for each in homes))

    for step in work.steps:
        flow = f"{named(step.reads)} -> {named(step.writes)}"
        yield f"{type(step).__name__}: {flow}  # {', '.join(step.layers)} {step.phase}"


def _launches(executable: Executable) -> Iterator[str]:
    def named(ref: BufferRef) -> str:
        return f"{ref.space}[{ref.key}]+{ref.offset}"

    yield f"slabs: {list(executable.slabs)} bytes"
    for title, launches in (("once", executable.prologue), ("every run", executable.launches)):
        yield f"{title}:"
        for each in launches:
            call = f"{entry_name(each.kernel)}{list(each.grid)}({', '.join(map(named, each.arguments))})"
            yield f"  {each.label}: {call}  # {', '.join(each.layers)} {each.phase}"
