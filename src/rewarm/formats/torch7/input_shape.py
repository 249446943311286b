"""Find an input shape that a network takes, since a .t7 declares none.

The shape found is only what `describe` shows and images are resized to. The graph takes any other
size that its layers allow.
"""

import bisect
import math
from collections.abc import Iterator

from rewarm.errors import ModelError
from rewarm.formats.torch7.layers.containers import WRAPPERS
from rewarm.formats.torch7.network import INPUT, numbered, translate
from rewarm.formats.torch7.objects import Tensor
from rewarm.formats.torch7.translation import Misfit
from rewarm.formats.torch7.tree import Module
from rewarm.formats.torch7.weights import Weights
from rewarm.model.builder import GraphBuilder
from rewarm.model.graph import Graph
from rewarm.model.record import Shape

USUAL_SIDES = (224, 256, 227, 299, 231, 96, 128, 112, 64, 32, 28)
LARGEST_SIDE = 2048
CORRECTIONS = 12
EFFORT = 40_000  # nodes built in failed tries, after which the search gives up


class Exhausted(Exception):
    pass


def declared_graph(weights: Weights, preferred_side: int | None) -> Graph:
    search = Search(weights)
    try:
        # A view that regroups the batch fits many wrong sizes too, so that reading comes last.
        for keeps_batch in (True, False):
            search.keeps_batch = keeps_batch
            for shape in recorded_shapes(weights.network):
                if isinstance(found := search.attempt(shape), Graph):
                    return found
            for channels in (3, 1):
                if graph := search.sides(channels, (preferred_side, *USUAL_SIDES) if preferred_side else USUAL_SIDES):
                    return graph
    except Exhausted:
        pass
    raise ModelError(f"Found no input shape that the network takes. With {search.failure[0]}: {search.failure[1]}")


def front(module: Module) -> Iterator[Module]:
    """Yield the modules that the network's input goes into unchanged."""
    yield module
    while module.kind in ("Sequential", *WRAPPERS) and (children := module.children()):
        yield (module := children[0])


def input_names(network: Module) -> list[str]:
    *_, first = front(network)
    counts = {"ParallelTable": len(first.children()), "gModule": first.integer("nInputs", 1, least=1)}
    return numbered(INPUT, min(max(counts.get(first.kind, 1), 1), 64))


def recorded_shapes(network: Module) -> list[Shape]:
    """A model saved in the middle of training still holds a gradient of its input's shape."""
    buffers = (module.get("gradInput") for module in front(network))
    shapes = [each.shape for each in buffers if isinstance(each, Tensor) and each.size and len(each.shape) in (2, 4)]
    return [(1, *shape[1:]) for shape in shapes[:1]]


class Search:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.names = input_names(weights.network)
        self.keeps_batch = True
        self.effort = 0
        self.failure: tuple[object, ModelError | None] = ((), None)
        self.progress = -1

    def sides(self, channels: int, usual: tuple[int, ...]) -> Graph | None:
        counted = False
        for side in usual:
            found = self.attempt((1, channels, side, side))
            if isinstance(found, Graph):
                return found
            counted |= isinstance(found, Misfit)
        return self.by_count(channels) if counted else None

    def by_count(self, channels: int) -> Graph | None:
        """Meet a layer that needs a fixed number of elements: bisect on squares, then walk to oblongs."""

        def is_enough(side: int) -> bool:
            found = self.attempt((1, channels, side, side))
            return isinstance(found, Graph) or (isinstance(found, Misfit) and is_too_large(found))

        height = width = bisect.bisect_left(range(LARGEST_SIDE), True, lo=1, key=is_enough)
        while height > 0 and width <= LARGEST_SIDE:
            found = self.attempt((1, channels, height, width))
            if not isinstance(found, Misfit):
                return found if isinstance(found, Graph) else None
            height, width = (height - 1, width) if is_too_large(found) else (height, width + 1)
        return None

    def attempt(self, shape: Shape) -> Graph | ModelError:
        """Translate, correcting the shapes wherever a layer says plainly what it needs."""
        inputs = dict.fromkeys(self.names, shape)
        for _ in range(CORRECTIONS):
            builder = GraphBuilder()
            try:
                _, outputs = translate(self.weights, inputs, keeps_batch=self.keeps_batch, builder=builder)
                return builder.finish(outputs)
            except ModelError as error:
                failure = error
            if len(builder.nodes) > self.progress:
                self.progress, self.failure = len(builder.nodes), (", ".join(map(str, inputs.values())), failure)
            self.effort += len(builder.nodes) + 4
            if self.effort > EFFORT:
                raise Exhausted
            if not isinstance(failure, Misfit) or failure.source not in inputs:
                break
            before = inputs[failure.source]
            inputs[failure.source] = corrected(before, failure.found, failure.wanted)
            if inputs[failure.source] == before:
                break
        return failure


def is_too_large(misfit: Misfit) -> bool:
    return math.prod(misfit.found) > math.prod(misfit.wanted)


def corrected(shape: Shape, found: Shape, wanted: Shape) -> Shape:
    """Change the input as the layer's own input would have to change. After a flattening, that says nothing."""
    if len(found) != len(shape):
        return shape
    if len(wanted) != len(shape):
        return (1, *wanted[1:])
    sizes = zip(shape, found, wanted, strict=True)
    new = tuple(size * need // has if size * need % has == 0 else size + need - has for size, has, need in sizes)
    return new if min(new) > 0 and math.prod(new) < 2**26 else shape
