"""Turn a list of layers into a graph."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewarm.errors import ModelError
from rewarm.formats.caffe.feeds import dummy_tops
from rewarm.formats.caffe.layer import MANY, TRANSLATORS, Holder, Layer, NetContext, refusal
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.pruning import computable_ends
from rewarm.formats.caffe.selection import (
    DATA_SETTINGS,
    feeding_layers,
    is_fork_source,
    is_known,
    is_loss,
    translator_of,
)
from rewarm.model.custom import HOW_TO_ADD
from rewarm.model.graph import Graph, Loss
from rewarm.model.ops.pointwise import Constant, Identity, StopGradient
from rewarm.model.ops.python_layer import HOW_TO_ALLOW
from rewarm.model.ops.selection import Repeat
from rewarm.model.record import Shape, Table

InputShapes = Callable[[Message], Mapping[str, Shape]]

_SOURCES = ("Input", "DummyData", *DATA_SETTINGS)
_MAX_LISTED = 30


@dataclass(frozen=True)
class CaffeNet:
    """`holders` are the layers with blobs, in Caffe's order."""

    graph: Graph
    holders: Mapping[str, Holder]


def require_known(layers: Sequence[Message], file: Path, predicting: bool = False) -> None:
    """Whether a fork's data layer can give data is left to the `Feeder`."""
    unknown: dict[str, dict[Message, None]] = {}
    for layer in layers:
        if not is_known(layer) and not is_fork_source(layer):
            python = layer.python_param
            title = f"Python ({python.module}.{python.layer})" if layer.type == "Python" else layer.type or "no type"
            unknown.setdefault(title, {})[layer] = None
    if not unknown:
        return
    lines = []
    for title, found in list(unknown.items())[:_MAX_LISTED]:
        first, *others = found
        near = next((each for each in (*TRANSLATORS, *_SOURCES) if _alike(each, title)), "")
        lines.append(
            f"\n  {title}: {first.name!r} at {first.place}"
            + f", and {len(others)} more" * bool(others)
            + f" (did you mean {near}?)" * bool(near)
        )
    python = f"{HOW_TO_ALLOW} " * any(title.startswith("Python (") for title in unknown)
    ends = ",".join(computable_ends(list(layers))) if predicting else ""
    cut = f" To stop before them, give the setting outputs={ends}." * bool(ends)
    raise ModelError(
        f"{file} has {len(unknown)} type(s) of layer that rewarm does not know, probably from a fork:{''.join(lines)}\n"
        f"{python}{HOW_TO_ADD}, replace it by known ones, or remove it and feed its tops as inputs.{cut}"
    )


def _alike(known: str, found: str) -> bool:
    return difflib.SequenceMatcher(None, known.lower(), found[:40].lower().replace("_", "")).ratio() > 0.9


def build_net(layers: list[Message], net: NetContext, input_shapes: InputShapes, scored: bool) -> CaffeNet:
    """A `scored` net is one to train or test. Its outputs are in Caffe's order, and no input is among them."""
    require_known(layers, net.file)
    feeding, net.layers = set(feeding_layers(layers)), [*net.layers, *layers]
    ends: dict[str, None] = {}
    for spec in layers:
        net.builder.place = spec.place
        spec = _with_loss_top(spec, net) if is_loss(spec) and not spec.top else spec
        if spec in feeding:
            for top, shape in input_shapes(spec).items():
                net.builder.input(top, shape)
        else:
            _translate(Layer(spec, [], net))
        _add_losses(spec, net)
        for bottom in spec.bottom:
            ends.pop(bottom, None)
        ends.update(dict.fromkeys(spec.top))
    stored = [bottom for spec in layers if spec.type == "HDF5Output" for bottom in spec.bottom]
    ends.update(dict.fromkeys(stored))
    fed = {name for name in ends if scored and net.builder.names[name] in net.builder.inputs}
    outputs = [name for name in ends if name in stored or name not in fed]
    if not outputs and not scored:
        outputs = list(dict.fromkeys(bottom for spec in layers if spec.type == "Silence" for bottom in spec.bottom))
    if not outputs and not net.builder.losses:
        raise ModelError(f"{net.file}: the net has no output in the {net.phase} phase. Check its include rules.")
    for label, holder in net.holders.items():
        net.shared.holders.setdefault(label, holder)
    return CaffeNet(net.builder.finish(sorted(outputs) if scored else outputs), net.holders)


def _with_loss_top(spec: Message, net: NetContext) -> Message:
    name = spec.name or "loss"
    while name in net.builder.names:
        name += "_loss"
    return spec.changed(top=[name])


def _translate(layer: Layer) -> None:
    spec = layer.spec
    if spec.type == "DummyData":
        _constants(layer)
        return
    translator = translator_of(spec)
    assert translator
    for what, names, (least, most) in (("bottom", spec.bottom, translator.bottoms), ("top", spec.top, translator.tops)):
        wanted = least if least == most else f"at least {least}" if most == MANY else f"{least} to {most}"
        layer.require(least <= len(names) <= most, f"has {len(names)} {what}(s). Give it {wanted}.")
    flags = spec.propagate_down or [True] * len(spec.bottom)
    layer.require(len(flags) == len(spec.bottom), "needs one propagate_down for each bottom, or none.")
    for bottom, propagates in zip(spec.bottom, flags, strict=True):
        value = _value(layer, bottom)
        layer.inputs.append(value if propagates else layer.step(StopGradient(), value))
    translator.translate(layer)


def _value(layer: Layer, bottom: str) -> str:
    names = layer.builder.names
    if bottom not in names:
        near = difflib.get_close_matches(bottom, list(names)[-500:], n=1)
        remedy = f"Did you mean {near[0]!r}?" if near else "Check the name and the include rules."
        raise layer.error(f"reads {bottom!r}, which no layer before it makes in the {layer.net.phase} phase. {remedy}")
    return names[bottom]


def _constants(layer: Layer) -> None:
    for top, (shape, filler) in dummy_tops(layer.spec).items():
        value = layer.step(Constant(Table.of(np.full((1,) * len(shape), filler.value))))
        for axis, size in enumerate(shape):
            value = layer.step(Repeat(axis, size), value) if size != 1 else value
        layer.add(Identity(), value, tops=[top])


def _add_losses(spec: Message, net: NetContext) -> None:
    if spec.loss_weight and len(spec.loss_weight) not in (len(spec.top), is_loss(spec)):
        raise refusal(spec, "needs one loss_weight for each top, or none.")
    for top, weight in zip(spec.top, spec.loss_weight or [1.0] * is_loss(spec), strict=False):
        if weight:
            net.builder.losses.append(Loss.plain(net.builder.names[top], weight))
