"""Nests as kernels for GPUs: neighbouring work-items touch neighbouring elements."""

from rewarm.engines.opencl.expressions import Term, Unit, Writer, indented
from rewarm.engines.opencl.generated import Dispatch, dispatch_of, kernel_head, pointers_of
from rewarm.engines.opencl.kernels.contract import Target
from rewarm.engines.opencl.loops import Fold, Loops, bindings_of, decode, merge
from rewarm.plan.steps import Nest

_GROUP = 128
_SHORTEST_SHARED_FOLD = 32


def dispatch_on_gpu(nest: Nest, target: Target) -> Dispatch:
    """Give each element a work-item, or a whole work-group if it folds a contiguous run."""
    loops, unit, pointers = Loops(nest), Unit(on_cpu=False), pointers_of([nest])
    group = 1 << min(_GROUP, target.group_limit, target.group_sizes[0]).bit_length() - 1
    lines = kernel_head(pointers)
    writer = Writer(unit, pointers, bindings_of(loops.axes), 1, lines)
    if loops.runs_along_folds(_SHORTEST_SHARED_FOLD):
        group = min(group, 1 << max(fold.count for fold in loops.folds).bit_length() - 1)
        lines += [f"local float partial[{group}];", "const int item = get_group_id(0), member = get_local_id(0);"]
        decode(lines, "item", loops.axes)
        loops.write_element(writer, lambda fold, own: _write_shared_fold(fold, own, group), only_if="member == 0")
        items = loops.size * group
    else:
        lines += ["const int item = get_global_id(0);", f"if (item >= {loops.size}) return;"]
        decode(lines, "item", loops.axes)
        loops.write_element(writer, Fold.write_plainly)
        items = -(-loops.size // group) * group
    return dispatch_of([nest], unit.preamble() + indented([*lines, "}"]), items, group)


def _write_shared_fold(fold: Fold, writer: Writer, group: int) -> None:
    lines, barrier = writer.lines, "barrier(CLK_LOCAL_MEM_FENCE);"
    fold.start(writer, False)
    lines.append(f"for (int turn = member; turn < {fold.count}; turn += {group}) {{")
    decode(lines, "turn", fold.axes)
    fold.turn(writer.inner(bindings_of(fold.axes), 1), False)
    lines.append("}")
    for result in fold.results:
        own_type = writer.type_of(result.kind, False)
        publish = f"partial[member] = as_float({result.name});"
        lines += [
            publish,
            barrier,
            f"for (int reach = {group // 2}; reach > 0; reach /= 2) {{",
            "if (member < reach) {",
        ]
        lines.append(f"const {own_type} other = as_{own_type}(partial[member + reach]);")
        merge(writer, result, Term(result.name, result.kind), Term("other", result.kind))
        lines += [publish, "}", barrier, "}", f"{result.name} = as_{own_type}(partial[0]);", barrier]
    fold.finish(writer, False)
