"""A net's layers, checked and in the order that Mocha runs them."""

from collections.abc import Iterable, Sequence

from rewarm.errors import FormatError
from rewarm.formats.mocha.fields import Fields
from rewarm.formats.mocha.julia.values import Made
from rewarm.formats.mocha.script import Freezing, MochaNet
from rewarm.formats.mocha.vocabulary import LAYER_KINDS, ROLES, defaults_of
from rewarm.model import custom


class MochaLayer(Fields):
    """`kind` is the constructor's name without "Layer"."""

    def __init__(self, made: Made) -> None:
        super().__init__(made.fields, made.place, made.kind, made.kind.removesuffix("Layer"))
        if made.arguments:
            raise self.refusal("it takes its fields by name only")
        self.is_custom = made.kind in custom.registered()
        if self.is_custom:
            self.values = {"name": made.kind, "param_key": "", **self.values}
        else:
            self.require_known(defaults_of(made.kind))
        self.name = self.text("name")
        if not self.name:
            raise self.refusal("its name is empty")
        self.title = f"layer {self.name!r}"
        self.bottoms, self.tops = (self.symbols(end) if end in self.values else () for end in ("bottoms", "tops"))
        for end, blobs in (("bottoms", self.bottoms), ("tops", self.tops)):
            if end in self.values and not blobs:
                raise self.refusal(f"{end} is missing", f"Give it {end}=[:name].")
        self.roles = ROLES.get(self.kind, ())
        self.is_data = self.kind.endswith("Data")
        self.is_loss = self.kind.endswith("Loss")
        self.is_score = self.is_loss or self.kind.endswith("Accuracy")
        self.is_output = self.kind.endswith("Output")
        self.in_place = self.kind in ("Dropout", "RandomMask")

    @property
    def shared_as(self) -> str:
        return self.text("param_key") or self.name

    def require_ends(self, bottoms: int, tops: int) -> None:
        if (len(self.bottoms), len(self.tops)) != (bottoms, tops):
            found = f"{len(self.bottoms)} and {len(self.tops)}"
            raise self.refusal(f"it needs {bottoms} bottom(s) and {tops} top(s), not {found}")


def layers_of(net: MochaNet) -> list[MochaLayer]:
    context = Fields({}, net.place, f"net {net.name!r}")
    for item in net.items:
        if not isinstance(item, Made) or not item.kind.endswith("Layer"):
            raise context.wrong("its list of layers", item, "made of layers")
    known = (*LAYER_KINDS, *custom.registered())
    foreign = {item.kind: item.place for item in reversed(net.items) if item.kind not in known}
    if foreign:
        listed = "".join(f"\n  {place}: {kind}" for kind, place in reversed(foreign.items()))
        raise FormatError(f"{net.place}: Mocha has no such layers. {custom.HOW_TO_ADD}, or leave it out:{listed}")
    if not net.items:
        raise context.refusal("it has no layers")
    return _in_order([MochaLayer(item) for item in net.items])


def _in_order(layers: list[MochaLayer]) -> list[MochaLayer]:
    """Sort by depth, with layers that work in place ahead of the others that read the same blob."""
    makers: dict[str, MochaLayer] = {}
    for layer in layers:
        for top in layer.tops:
            if top in makers:
                remedy = "Rename one, or list the layers of each net in a call of Net."
                raise layer.refusal(f"the blob :{top} is already made at {makers[top].place}", remedy)
            makers[top] = layer
    readers: dict[str, list[MochaLayer]] = {top: [] for top in makers}
    for layer in layers:
        for bottom in dict.fromkeys(layer.bottoms):
            if bottom not in makers:
                raise layer.refusal(f"no layer of the net makes the blob :{bottom}")
            readers[bottom].append(layer)
    position = {layer: at for at, layer in enumerate(layers)}
    awaited = {layer: len(set(layer.bottoms)) for layer in layers}
    ordered: list[MochaLayer] = []
    ready = [layer for layer in layers if not awaited[layer]]
    while ready:
        ordered += sorted(ready, key=lambda layer: (not layer.in_place, position[layer]))
        fed = [reader for layer in ready for top in layer.tops for reader in readers[top]]
        for reader in fed:
            awaited[reader] -= 1
        ready = [reader for reader in dict.fromkeys(fed) if not awaited[reader]]
    if len(ordered) < len(layers):
        raise next(layer for layer in layers if awaited[layer]).refusal("it depends on a cycle of layers")
    return ordered


def needed_for(layers: Sequence[MochaLayer], blobs: Iterable[str]) -> list[MochaLayer]:
    wanted, kept = set(blobs), []
    for layer in reversed(layers):
        if wanted.intersection(layer.tops):
            kept.append(layer)
            wanted.update(layer.bottoms)
    return kept[::-1]


def frozen_among(layers: Sequence[MochaLayer], freezings: Sequence[Freezing]) -> set[MochaLayer]:
    frozen: set[MochaLayer] = set()
    for each in freezings:
        named = isinstance(each.layer, str | int)
        chosen = [
            layer
            for at, layer in enumerate(layers, 1)
            if each.layer is None or (named and each.layer in (at, layer.name))
        ]
        if not chosen:
            raise Fields({}, each.place, "freezing").wrong("the layer", each.layer, "one of the net's")
        frozen = frozen.union(chosen) if each.frozen else frozen.difference(chosen)
    return frozen
