"""Which sizes of the inputs and outputs a file leaves open.

The nodes hold for every size that the network accepts. This decides only what is declared, by asking the
shape rules whether they accept larger inputs.
"""

import contextlib
from collections.abc import Callable, Iterator

from rewarm.errors import RewarmError
from rewarm.formats.onnx.tensors import Dimensions
from rewarm.model.graph import Graph
from rewarm.model.record import Shape

Axis = tuple[str, int]

_IMAGE_AXES = ("batch", "channels", "height", "width")
# 320 is a multiple of every usual total stride, and large enough to show in the coarsest map.
_GROWTHS: tuple[Callable[[int], int], ...] = (lambda size: 2 * size, lambda size: size + 320)


class Interface:
    """`variants` has the shapes of all values, first as declared and then for each other size that was accepted."""

    def __init__(self, graph: Graph, fixed: bool = False, guessed: bool = False) -> None:
        """If the declared sizes are `guessed`, an image's height and width stay open whatever the rules say."""
        self.graph = graph
        self.guessed = guessed and not fixed
        self.variants = [graph.shapes()]
        self.symbols: dict[tuple[int, ...], str] = {}
        axes = [(name, axis) for name, shape in graph.inputs.items() for axis in range(len(shape))]
        for axis in [] if fixed else axes:
            if len(set(self._sizes(*axis))) == 1:
                self._open(axis, axes)

    def _open(self, axis: Axis, axes: list[Axis]) -> None:
        for group in self._groups(axis, axes):
            if accepted := [shapes for grow in _GROWTHS if (shapes := self._try(group, grow))]:
                self.variants += accepted
                return

    def _groups(self, axis: Axis, axes: list[Axis]) -> Iterator[frozenset[Axis]]:
        """Yield ever larger sets of axes that may have to grow together with this one."""
        declared = self.variants[0]
        equal = frozenset(each for each in axes if declared[each[0]][each[1]] == declared[axis[0]][axis[1]])
        aligned = frozenset(each for each in axes if each[1] == axis[1])
        yield from dict.fromkeys([frozenset([axis]), equal & aligned, aligned, equal])

    def _try(self, group: frozenset[Axis], grow: Callable[[int], int]) -> dict[str, Shape] | None:
        inputs = {
            name: tuple(grow(size) if (name, axis) in group else size for axis, size in enumerate(shape))
            for name, shape in self.graph.inputs.items()
        }
        with contextlib.suppress(RewarmError):
            return self.graph.shapes(inputs)
        return None

    def _sizes(self, value: str, axis: int) -> tuple[int, ...]:
        return tuple(shapes[value][axis] for shapes in self.variants)

    def dimensions(self, value: str, name: str, counted: bool = False) -> Dimensions:
        """Return the sizes of a value, with a symbol for each that is open. Ask for the inputs first.

        Runtimes take equal symbols for equal sizes, so only the batch is shared.
        """
        rank, found = len(self.variants[0][value]), list[int | str]()
        for axis in range(rank):
            sizes = self._sizes(value, axis)
            word = _IMAGE_AXES[axis] if rank == 4 or axis == 0 else str(axis)
            if counted:
                found.append(f"{name}_{word}")
            elif len(set(sizes)) == 1 and not (self.guessed and value in self.graph.inputs and axis >= 2):
                found.append(sizes[0])
            else:
                symbol = word if value == next(iter(self.graph.inputs)) and not word.isdigit() else f"{name}_{word}"
                found.append(self.symbols.setdefault(sizes, symbol) if axis == 0 else symbol)
        return tuple(found)
