"""A net's ways forward and back: stretches of layers on the device, and between them those that run on the host."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence

from rewarm.compat.caffe.blob import Buffer
from rewarm.compat.caffe.building import NetBuilder
from rewarm.compat.caffe.runtime import Runtime
from rewarm.compat.caffe.segment import Pass
from rewarm.compat.caffe.wiring import Wired
from rewarm.engines.workspace import CACHED_PROGRAMS


class Passes:
    """`first` and `last` are layers' indices. With `callbacks`, the layers run one at a time."""

    def __init__(self, builder: NetBuilder, runtime: Runtime) -> None:
        self.builder, self.runtime, self.wired = builder, runtime, builder.layers
        self.callbacks: dict[str, list[Callable[[int], object]]] = {}
        self.stretches = functools.lru_cache(CACHED_PROGRAMS)(functools.partial(_stretches, self.wired))

    def forward(self, first: int, last: int, wanted: Collection[Buffer] = ()) -> None:
        if "before_forward" in self.callbacks or "after_forward" in self.callbacks:
            for at in range(first, last + 1):
                self.call("before_forward", at)
                self.advance(*self.stretches(at, at)[0], wanted)
                self.call("after_forward", at)
            return
        for layers, needed in self.stretches(first, last):
            self.advance(layers, needed, wanted)

    def advance(self, layers: Sequence[Wired], needed: frozenset[Buffer], wanted: Collection[Buffer] = ()) -> None:
        if (each := layers[0]).on_host:
            each.layer.reshape(each.bottoms, each.tops)
            each.layer.forward(each.bottoms, each.tops)
        else:
            self.new_pass(layers).forward(needed.union(wanted))

    def new_pass(self, layers: Sequence[Wired]) -> Pass:
        segment = self.builder.segment(layers)
        return Pass(segment, self.runtime, self.builder.noise() if segment.trains else 0)

    def backward(self, last: int, first: int, wanted: Collection[Buffer] = ()) -> None:
        singly = "before_backward" in self.callbacks or "after_backward" in self.callbacks
        spans = [(at, at) for at in range(last, first - 1, -1)] if singly else [(first, last)]
        for span in spans:
            self.call("before_backward", span[0])
            for layers, _ in reversed(self.stretches(*span)):
                self.retreat(layers, wanted)
            self.call("after_backward", span[0])

    def retreat(self, layers: Sequence[Wired], wanted: Collection[Buffer] = ()) -> None:
        if (each := layers[0]).on_host:
            if each.runs_backward:
                each.layer.backward(each.tops, each.propagate_down, each.bottoms)
            return
        groups = [list(group) for _, group in itertools.groupby(layers, lambda layer: layer.latest)]
        for group in reversed(groups):
            if not each.host_ops and any(layer.runs_backward for layer in group):
                (group[0].latest or self.new_pass(group)).backward(group[0].index, group[-1].index, wanted)

    def forward_backward(self, observed: bool) -> None:
        """The solver's pass. The last segment takes both ways in one job, and hands back nothing unless `observed`."""
        stretches = self.stretches(0, len(self.wired) - 1)
        turn = max(
            (at for at, (layers, _) in enumerate(stretches) if any(each.runs_backward for each in layers)), default=0
        )
        layers, needed = stretches[turn]
        if self.callbacks or layers[0].on_host or layers[0].host_ops:
            self.forward(0, len(self.wired) - 1)
            self.backward(len(self.wired) - 1, 0)
            return
        for each in stretches[:turn]:
            self.advance(*each)
        self.new_pass(layers).forward(needed, backward=True, fetch=observed or turn < len(stretches) - 1)
        for each in stretches[turn + 1 :]:
            self.advance(*each)
        for layers, _ in reversed(stretches[:turn]):
            self.retreat(layers)

    def forget(self) -> None:
        """Let go of the last passes, which the next is about to replace, so that no weights are kept for them."""
        for layer in self.wired:
            layer.latest = None
        for blob in self.builder.blobs.values():
            blob._data.pending = blob._diff.pending = None

    def call(self, event: str, layer: int) -> None:
        for callback in self.callbacks.get(event, ()):
            callback(layer)

    def reshape(self) -> None:
        for layers, _ in self.stretches(0, len(self.wired) - 1):
            if (each := layers[0]).on_host:
                each.layer.reshape(each.bottoms, each.tops)
            else:
                self.builder.segment(layers).reshape()


def _stretches(wired: Sequence[Wired], first: int, last: int) -> list[tuple[list[Wired], frozenset[Buffer]]]:
    """Cut layers into what runs in one go. Each stretch comes with the buffers that must be filled when it ends."""
    found = []
    for _, group in itertools.groupby(wired[first : last + 1], lambda each: (each.on_host or each.host_ops) and each):
        layers = list(group)
        later = [blob for each in wired[layers[-1].index + 1 :] for blob in each.bottoms]
        read_here = {blob for each in layers for blob in each.bottoms if blob not in each.tops}
        ends = [blob for each in layers for blob in each.tops if blob._loss_weight or blob not in read_here]
        found.append((layers, frozenset(blob._data for blob in (*later, *ends))))
    return found
