"""The order in which each node's axes would lie in memory, and what is a mere view of what."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rewarm.compiler.ir.index import Index, combination, dense_strides
from rewarm.compiler.ir.nodes import (
    Concatenation,
    Convolution,
    Node,
    Pointwise,
    Reduction,
    Reindex,
    Scatter,
    Source,
    binding,
    coordinates,
)

Order = tuple[int, ...]  # axes, outermost first
CHANNELS_LAST: Order = (0, 2, 3, 1)


class _Preference(NamedTuple):
    """`weight` grows with the amount of data that lies in `order` already."""

    order: Order
    weight: int


def images_of(node: Convolution) -> tuple[Node, ...]:
    """Return the operands that a convolution wants with their channels last."""
    return node.operands if node.result == "dw" else node.operands[:1]


def choose_orders(nodes: Sequence[Node]) -> dict[Node, Order]:
    """Convolutions put channels last, and every other node follows the largest of its operands."""
    images = {each for node in nodes if isinstance(node, Convolution) for each in images_of(node) if each.operands}
    chosen: dict[Node, _Preference] = {}
    for node in nodes:
        if node.result != "dw" if isinstance(node, Convolution) else node in images and _is_free(node):
            chosen[node] = _Preference(CHANNELS_LAST, 2 * node.size)
        elif isinstance(node, Reindex):
            order, weight = chosen[node.operands[0]]
            chosen[node] = _Preference(_order_through(node, order), min(weight, 2 * node.size))
        elif _is_free(node):
            order, weight = max((chosen[operand] for operand in node.operands), key=lambda each: each.weight)
            if isinstance(node, Concatenation):
                weight = sum(chosen[operand].weight for operand in node.operands)
            chosen[node] = _Preference(order, min(weight, 2 * node.size))
        else:
            holds_data = node.operands or isinstance(node, Source)
            chosen[node] = _Preference(tuple(range(len(node.shape))), node.size if holds_data else 0)
    return {node: preference.order for node, preference in chosen.items()}


def _is_free(node: Node) -> bool:
    return isinstance(node, Pointwise | Reindex | Reduction | Concatenation | Scatter)


def _order_through(node: Reindex, order: Order) -> Order:
    """Sort a node's axes by how far, on average, a step along each moves in its operand."""
    source, rank = node.operands[0], len(node.shape)
    index = list(node.index)
    if len(node.operands) > 1:
        index[node.picked_axis] = coordinates(node.shape)[node.picked_axis]
    address = combination(index, dense_strides(source.shape, order))
    start = address.at({})

    def stride(axis: int) -> float:
        steps = node.shape[axis] - 1
        return abs(address.at({f"i{axis}": steps}) - start) / steps if steps else 0

    return tuple(sorted(range(rank), key=lambda axis: -(stride(axis) or float("inf"))))


def bases_of(node: Node) -> Iterator[tuple[Node, tuple[Index, ...]]]:
    """Yield the node and all that it is a view of, nearest first, with its elements' coordinates in each."""
    index = coordinates(node.shape)
    yield node, index
    while isinstance(node, Reindex) and node.is_view:
        values = binding(index)
        index = tuple(each.substitute(values) for each in node.index)
        node = node.operands[0]
        yield node, index


def strides_of(address: Index, rank: int) -> tuple[int, ...] | None:
    """Return the strides of an address in a node's coordinates, or None if it has none."""
    slopes = [address.slope(f"i{axis}") for axis in range(rank)]
    return None if None in slopes else tuple(slope or 0 for slope in slopes)
