"""Nests as kernels for GPUs: neighbouring work-items touch neighbouring elements."""

from rewarm.compiler.codegen.expressions import Term, Unit, Writer, indented
from rewarm.compiler.codegen.generated import kernel_head, launch_of, pointers_of
from rewarm.compiler.codegen.loops import Fold, Loops, bindings_of, decode, merge
from rewarm.compiler.ir.arrays import View
from rewarm.compiler.ir.steps import LoopNest
from rewarm.compiler.kernels.contract import Launch
from rewarm.compiler.target import Target

_GROUP = 128
_SHARING_GROUP = 64
_SHORTEST_SHARED_FOLD = 32


def launch_on_gpu(nest: LoopNest, target: Target) -> Launch[View]:
    """Give each element a work-item, or a whole work-group if it folds a contiguous run."""
    loops, unit, pointers = Loops(nest), Unit(on_cpu=False), pointers_of([nest])
    group = 1 << min(_GROUP, target.group_limit, target.group_sizes[0]).bit_length() - 1
    lines = kernel_head(pointers)
    writer = Writer(unit, pointers, bindings_of(loops.axes), 1, lines)
    if loops.runs_along_folds(_SHORTEST_SHARED_FOLD):
        group = min(group, _SHARING_GROUP, 1 << max(fold.turns for fold in loops.folds).bit_length() - 1)
        results = [result for fold in loops.folds for result in fold.results]
        lines += [f"local {writer.type_of(result.kind, False)} {result.name}_all[{group}];" for result in results]
        lines.append("const int item = get_group_id(0), member = get_local_id(0);")
        decode(lines, "item", loops.axes)
        loops.write_element(writer, lambda fold, own: _write_shared_fold(fold, own, group), only_if="member == 0")
        items = loops.size * group
    else:
        lines += ["const int item = get_global_id(0);", f"if (item >= {loops.size}) return;"]
        decode(lines, "item", loops.axes)
        loops.write_element(writer, Fold.write_plainly)
        items = -(-loops.size // group) * group
    return launch_of([nest], unit.preamble() + indented([*lines, "}"]), items, group, loops.size * loops.work)


def _write_shared_fold(fold: Fold, writer: Writer, group: int) -> None:
    """Members take turns in a stride. After one barrier each folds all members' results, in the same order."""
    lines = writer.lines
    fold.start(writer, False, "_own")
    lines.append(f"for (int turn = member; turn < {fold.turns}; turn += {group}) {{")
    decode(lines, "turn", fold.axes)
    fold.turn(writer.inner(bindings_of(fold.axes), 1), False, "_own")
    lines += ["}", *(f"{result.name}_all[member] = {result.name}_own;" for result in fold.results)]
    lines.append("barrier(CLK_LOCAL_MEM_FENCE);")
    fold.start(writer, False)
    lines += ['_Pragma("unroll 1")', f"for (int other = 0; other < {group}; other++) {{"]
    for result in fold.results:
        merge(writer, result, Term(result.name, result.kind), Term(f"{result.name}_all[other]", result.kind))
    lines.append("}")
    fold.finish(writer, False)
