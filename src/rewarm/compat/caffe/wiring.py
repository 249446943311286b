"""A net's layers as Caffe wires them: the Split layers that it inserts, and which layers run backward."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewarm.compat.caffe.blob import Blob
from rewarm.compat.caffe.layer import Layer
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import is_loss


@dataclass(eq=False)
class Wired:
    """A layer in its place. `label` is its name, made unique among those with weights.

    One that is `on_host` runs by its own methods. The others are translated, and run in segments, of which one
    with `host_ops` is always alone. `keys` are the parameters that its backward pass gives gradients for.
    """

    index: int
    spec: Message
    label: str
    layer: Layer
    bottoms: list[Blob]
    tops: list[Blob]
    on_host: bool
    host_ops: bool = False
    keys: tuple[str, ...] = ()
    runs_backward: bool = False
    propagate_down: list[bool] = field(default_factory=list)
    latest: Any = None  # the segment's pass that last ran it


def with_splits(layers: Sequence[Message]) -> Iterator[Message]:
    """Give each reader of a blob a copy of its own, so that each has its own diff. A loss weight counts as a reader."""
    makers: dict[str, tuple[int, int]] = {}
    sources: list[list[tuple[int, int] | None]] = []
    readers: collections.Counter[Any] = collections.Counter()
    for at, layer in enumerate(layers):
        sources.append([makers.get(name) for name in layer.bottom])
        readers.update(filter(None, sources[-1]))
        makers.update({name: (at, index) for index, name in enumerate(layer.top)})
        readers.update((at, index) for index, weight in enumerate(layer.loss_weight[: len(layer.top)]) if weight)
    unread: dict[Any, list[str]] = {}
    for at, layer in enumerate(layers):
        bottoms = [
            unread[source].pop(0) if source in unread else name
            for name, source in zip(layer.bottom, sources[at], strict=True)
        ]
        weights, splits = list(layer.loss_weight), []
        for index, top in enumerate(layer.top):
            if (count := readers[at, index]) > 1:
                name = f"{top}_{layer.name}_{index}_split"
                tops = [f"{name}_{number}" for number in range(count)]
                splits.append(Message("Layer", layer.place, name=name, type="Split", bottom=[top], top=tops))
                weighted = any(weights[index : index + 1])
                if weighted:
                    splits[-1].values["loss_weight"], weights[index] = [weights[index]] + [0.0] * (count - 1), 0.0
                unread[at, index] = tops[weighted:]
        yield layer.changed(bottom=bottoms or None, loss_weight=weights or None)
        yield from splits


def mark_backward(layers: Sequence[Wired], forced: bool) -> None:
    """A layer runs backward if something before it learns and something after it is a loss, or if that is `forced`."""
    learning: set[Blob] = set()
    for each in layers:
        each.propagate_down = list(each.spec.propagate_down) or [blob in learning for blob in each.bottoms]
        each.runs_backward = bool(each.keys) or not learning.isdisjoint(each.bottoms)
        if each.runs_backward:
            learning.update(each.tops)
    scored: set[Blob] = set()
    cut_off: set[Blob] = set()
    for each in reversed(layers):
        counts = any(top._loss_weight or top in scored for top in each.tops)
        if not counts or (each.runs_backward and cut_off.issuperset(each.tops)):
            each.runs_backward, each.propagate_down = False, [False] * len(each.bottoms)
        if counts:
            scored.update(each.bottoms)
        cut_off.update(blob for blob, down in zip(each.bottoms, each.propagate_down, strict=True) if not down)
    for each in layers if forced else ():
        labels = {"EuclideanLoss": None, "ContrastiveLoss": 2}.get(each.spec.type, 1 if is_loss(each.spec) else None)
        each.runs_backward = True
        each.propagate_down = [down or at != labels for at, down in enumerate(each.propagate_down)]
