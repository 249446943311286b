"""The net that predicts: data layers become inputs, and the scores become outputs."""

from collections.abc import Mapping

from rewarm.errors import ModelError
from rewarm.formats.caffe.blobs import shape_message
from rewarm.formats.caffe.definition import Definition
from rewarm.formats.caffe.feeds import Feeder, declared_shapes
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import feeding_layers, with_borrowed_inputs, without_scoring
from rewarm.model.record import Shape


def prediction_layers(definition: Definition) -> list[Message]:
    """A net that is made to be fed by hand keeps its losses, as it does in Caffe."""
    phase = definition.prediction
    layers = with_borrowed_inputs(phase.net, phase.layers)
    by_hand = definition.solver is None and all(layer.type == "Input" for layer in feeding_layers(layers))
    return layers if by_hand else without_scoring(layers)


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
            first = shapes[layer.top[0]]
            shapes[layer.top[0]] = override if len(override) >= len(first) else (first[0], *override)
        tops = [top for top in shapes if top in read or layer.type == "Input"] or list(shapes)
        settings = Message("input_param", shape=[shape_message(shapes[top]) for top in tops])
        plain = Message("Layer", layer.place, name=layer.name, type="Input", top=tops, input_param=settings)
        # Caffe ignores it on an Input layer, and it keeps the scale and the mean with the model.
        replacements[id(layer)] = plain.changed(transform_param=layer.stated("transform_param"))
    return [replacements.get(id(layer), layer) for layer in layers]
