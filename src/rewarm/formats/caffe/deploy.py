"""The net that predicts: data layers become inputs, and the scores become outputs."""

import math
from collections.abc import Mapping, Sequence

from rewarm.errors import ModelError
from rewarm.formats.caffe.blobs import shape_message
from rewarm.formats.caffe.definition import Definition
from rewarm.formats.caffe.feeds import Feeder, declared_shapes, sample_top
from rewarm.formats.caffe.fork_feeds import with_stated_mean
from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.pruning import needed_for, without_scoring
from rewarm.formats.caffe.selection import (
    deployed_layers,
    feeding_layers,
    is_fork_source,
    is_known,
    missing_blobs,
    with_borrowed_inputs,
)
from rewarm.formats.caffe.text import render
from rewarm.model.record import Shape


def prediction_layers(definition: Definition, outputs: Sequence[str] = ()) -> list[Message]:
    """A net that is made to be fed by hand keeps the losses that rewarm knows, as it does in Caffe."""
    phase = definition.prediction
    layers = with_borrowed_inputs(phase.net, phase.layers)
    if missing_blobs(layers) and not missing_blobs(definition.training.layers):
        layers = definition.training.layers  # it is made only to train
    layers = [with_stated_mean(layer) if is_fork_source(layer) else layer for layer in layers]
    by_hand = definition.solver is None and all(layer.type == "Input" for layer in feeding_layers(layers))
    if not by_hand or not all(map(is_known, layers)):
        layers = without_scoring(layers, keeps_known=by_hand)
    return needed_for(layers, outputs) if outputs else layers


def with_plain_inputs(
    layers: list[Message], feeder: Feeder, known: Mapping[str, Shape], first_shape: Shape
) -> list[Message]:
    """Replace each data layer by an Input layer with the tops that are read.

    `known` has the shapes that the nets to train and test were given. `first_shape` overrides the first input's.
    """
    read = {bottom for layer in layers for bottom in layer.bottom}
    replacements = {}
    for index, layer in enumerate(feeding_layers(layers)):
        override = first_shape if index == 0 else ()
        declared = declared_shapes(layer)
        if layer.type == "Input" and declared and not (override or known):
            continue
        shapes = {top: known[top] for top in layer.top} if known.keys() >= set(layer.top) else declared or feeder(layer)
        if not shapes:
            raise ModelError(f"{layer.place}: layer {layer.name!r} has no top. Give it one.")
        if override:
            first = shapes[sample_top(layer)]
            shapes[sample_top(layer)] = override if len(override) >= len(first) else (first[0], *override)
        tops = [top for top in shapes if top in read or layer.type == "Input"] or list(shapes)
        settings = Message("input_param", shape=[shape_message(shapes[top]) for top in tops])
        plain = Message("Layer", layer.place, name=layer.name, type="Input", top=tops, input_param=settings)
        # Caffe ignores it on an Input layer, and it keeps the scale and the mean with the model.
        replacements[layer] = plain.changed(transform_param=layer.stated("transform_param"))
    return [replacements.get(layer, layer) for layer in layers]


def with_joined_inputs(layers: list[Message]) -> list[Message]:
    """A data set gives samples and labels together, so it needs one layer that has both as its tops."""
    feeding = feeding_layers(layers)
    if len(feeding) < 2:
        return layers
    first, second, *others = feeding
    shapes = declared_shapes(first) | declared_shapes(second)
    if others or {first.type, second.type} != {"Input"} or len(shapes) != 2:
        raise refusal(second, "is a second source of data, and --data can replace only one. Edit the net's sources.")
    tops = sorted(shapes, key=lambda top: -math.prod(shapes[top]))
    joined = first.changed(
        top=tops, input_param=Message("input_param", shape=[shape_message(shapes[top]) for top in tops])
    )
    return [joined, *(layer for layer in layers if layer is not first and layer is not second)]


def as_document(definition: Definition, layers: list[Message], crop_offsets: Mapping[Message, Shape]) -> str:
    """Return the source text if Caffe would make the same net of it, and otherwise spell `layers` out."""
    net = definition.prediction.net
    as_written = deployed_layers(net)
    if definition.text and layers == as_written and not any(layer.blobs or layer in crop_offsets for layer in layers):
        return definition.text
    spelled = []
    for layer in layers:
        if layer in crop_offsets:
            layer = layer.changed(crop_param=layer.crop_param.changed(offset=list(crop_offsets[layer])))
        spelled.append(layer.changed(include=None, exclude=None, blobs=None))
    return render(Message("Net", name=net.name, layer=spelled))
