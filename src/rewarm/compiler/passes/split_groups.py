"""Turn a convolution in a few large groups into one convolution for each, so that Winograd can serve them."""

from collections.abc import Callable
from dataclasses import replace

from rewarm.compiler.ir.movement import concatenate, replaced, take
from rewarm.compiler.ir.nodes import Convolution, Node, Trace
from rewarm.compiler.kernels.cpu.winograd import MAX_GROUPS

# For each result: the axes along which its operands, and it, are divided into groups.
_AXES = {"y": (1, 0, 1), "dx": (1, 0, 1), "dw": (1, 1, 0)}


def split_groups(trace: Trace, pays: Callable[[Convolution], bool]) -> Trace:
    """`pays` is asked about the convolution of one group."""

    def rewrite(node: Node, _: tuple[Node, ...]) -> Node:
        if not isinstance(node, Convolution) or not 1 < node.geometry.groups <= MAX_GROUPS:
            return node
        parts = [_group(node, number) for number in range(node.geometry.groups)]
        return concatenate(parts, _AXES[node.result][-1]) if pays(parts[0]) else node

    return trace.rewritten(rewrite)


def _group(node: Convolution, number: int) -> Convolution:
    whole, count = node.geometry, node.geometry.groups
    x, w, y = (
        replaced(shape, axis, shape[axis] // count) for shape, axis in ((whole.x, 1), (whole.w, 0), (whole.y, 1))
    )
    operands = []
    for operand, axis in zip(node.operands, _AXES[node.result], strict=False):
        size = operand.shape[axis] // count
        operands.append(take(operand, axis, range(number * size, (number + 1) * size)))
    shape = {"y": y, "dx": x, "dw": w}[node.result]
    return replace(node, shape=shape, operands=tuple(operands), geometry=replace(whole, x=x, w=w, y=y, groups=1))
