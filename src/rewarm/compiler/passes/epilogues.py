"""Find the element-wise work that a convolution or a product can do on its results before storing them."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rewarm.compiler.ir.index import ZERO, Index, unflatten, variable
from rewarm.compiler.ir.nodes import Convolution, MatMul, Node, Pointwise, Reduction, Reindex, coordinates

_LONGEST = 40

Users = Mapping[Node, Sequence[Node]]


@dataclass(frozen=True)
class Fused:
    """`routine`, then the nodes in `chain` up to `end`. With `pooled`, that 2 x 2 maximum is what is stored."""

    routine: Convolution | MatMul
    chain: tuple[Node, ...] = ()
    pooled: Node | None = None

    @property
    def end(self) -> Node:
        return self.chain[-1] if self.chain else self.routine

    @property
    def result(self) -> Node:
        return self.pooled or self.end


def chain_after(
    routine: Node,
    users: Users,
    places: Mapping[Node, int],
    may_join: Callable[[Node], bool],
    may_end: Callable[[Node], bool],
    is_stored: Callable[[Node], bool],
) -> tuple[Node, ...]:
    """Return the longest run of element-wise nodes through whose last alone the result is used."""
    chain: list[Node] = []
    waiting: list[tuple[int, Node]] = []
    length, node = 0, routine
    while not is_stored(node) and len(chain) < _LONGEST:
        for user in users[node]:
            if (places[user], user) not in waiting:
                heapq.heappush(waiting, (places[user], user))
        if not waiting:
            break
        _, node = heapq.heappop(waiting)
        if not isinstance(node, Pointwise) or not may_join(node):
            break
        chain.append(node)
        if not waiting and may_end(node):
            length = len(chain)
    return tuple(chain[:length])


def pool_after(node: Node, users: Users, is_stored: Callable[[Node], bool]) -> Node | None:
    """Return the 2 x 2 maximum of stride 2 that is the only use of `node`, if there is one."""
    batch, channels, height, width = node.shape
    shape = (batch, channels, height // 2, width // 2, 2, 2)
    n, c, y, x, down, across = coordinates(shape)
    match users[node]:
        case [Reindex(guards=()) as windows] if windows.shape == shape and not is_stored(windows):
            if windows.index != (n, c, y * 2 + down, x * 2 + across):
                return None
            match users[windows]:
                case [Reduction(function="maximum", axes=(4, 5)) as pooled]:
                    return pooled
    return None


def rows_and_columns(routine: Node, result: Node) -> tuple[Index, ...]:
    """Return the coordinates in `result` of the element that a routine calls (row, column)."""
    shape = result.shape
    if isinstance(routine, MatMul):
        return (*unflatten(variable("row", result.size // shape[-1]), shape[:-1]), variable("column", shape[-1]))
    n, y, x = unflatten(variable("row", result.size // shape[1]), (shape[0], *shape[2:4]))
    return (n, variable("column", shape[1]), y, x, *[ZERO] * (len(shape) - 4))
