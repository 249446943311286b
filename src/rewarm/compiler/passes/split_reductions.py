"""Cut long reductions in two stages: the first runs in parallel, and rounding errors stay small."""

import math
from collections.abc import Mapping, Sequence

from rewarm.compiler.ir.nodes import Node, Reduction
from rewarm.compiler.ir.reductions import chunk_rows, chunked, neutral, reduce, without_last_axis
from rewarm.compiler.passes.layout import Order

_GPU_ROWS = 64  # a GPU needs thousands of partial results to be busy


def split_reductions(nodes: Sequence[Node], orders: Mapping[Node, Order], many_threads: bool) -> bool:
    """Change the reductions among `nodes` in place. Return whether any was changed."""
    changed = False
    for node in nodes:
        if not isinstance(node, Reduction):
            continue
        [x] = node.operands
        order = [axis for axis in orders[x] if x.shape[axis] > 1]
        axes = [axis for axis in order if axis in node.axes]
        row = math.prod(x.shape[axis] for axis in order[order.index(axes[-1]) + 1 :]) if axes else 1
        rows = _GPU_ROWS if many_threads and row > 1 else chunk_rows(row)
        if node.count < 4 * rows:
            continue
        chunks, within = chunked(x, axes, rows, neutral(node.function, x.dtype))
        partial = without_last_axis(reduce(node.function, chunks, within))
        partial.credit(node)
        node.operands = (partial,)
        changed = True
    return changed
