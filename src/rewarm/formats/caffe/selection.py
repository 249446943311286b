"""Which of a net's layers take part: in a phase, and in plain prediction."""

from rewarm.discovery import import_all
from rewarm.formats.caffe.layer import TRANSLATORS, Translator
from rewarm.formats.caffe.layers.custom import custom_translator
from rewarm.formats.caffe.message import Message

DATA_SETTINGS = {
    "Data": "data_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "MemoryData": "memory_data_param",
    "WindowData": "window_data_param",
}


def translator_of(layer: Message) -> Translator | None:
    import_all("rewarm.formats.caffe.layers")
    return custom_translator(layer) or TRANSLATORS.get(layer.type)


def is_loss(layer: Message) -> bool:
    translator = translator_of(layer)
    return translator is not None and translator.loss


def merged_state(phase: str, *states: Message) -> Message:
    """Later states override the phase and the level, and add their stages."""
    merged = Message("State", phase=phase)
    for state in states:
        for name, value in state.items():
            merged.add(name, value)
    return merged


def _meets(state: Message, rule: Message) -> bool:
    return (
        rule.stated("phase") in (None, state.phase)
        and rule.values.get("min_level", state.level) <= state.level <= rule.values.get("max_level", state.level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def active_layers(net: Message, state: Message) -> list[Message]:
    return [
        layer
        for layer in net.layer
        if (not layer.include or any(_meets(state, rule) for rule in layer.include))
        and not any(_meets(state, rule) for rule in layer.exclude)
    ]


def deployed_layers(net: Message) -> list[Message]:
    """Return the layers that Caffe runs when it is given this net alone, to predict."""
    return active_layers(net, merged_state("TEST", net.state.changed(phase=None)))


def with_borrowed_inputs(net: Message, layers: list[Message]) -> list[Message]:
    """Add the data layers of other phases, where nothing else gives a blob, as in a net made only to train."""
    made: set[str] = set()
    missing: set[str] = set()
    for layer in layers:
        missing.update(set(layer.bottom) - made)
        made.update(layer.top)
    borrowed = []
    for layer in net.layer:
        if not layer.bottom and missing.intersection(layer.top):
            borrowed.append(layer)
            missing.difference_update(layer.top)
    return borrowed + layers


def feeding_layers(layers: list[Message]) -> list[Message]:
    """Return the layers whose tops come from outside. DummyData is one, unless it only adds constants."""
    certain = {"Input", *DATA_SETTINGS}
    has_input = any(layer.type in certain for layer in layers)
    feeding: list[Message] = []
    for layer in layers:
        random = any(filler.type != "constant" for filler in layer.dummy_data_param.data_filler)
        if layer.type in certain or (layer.type == "DummyData" and (random or not (has_input or feeding))):
            feeding.append(layer)
    return feeding


def without_scoring(layers: list[Message]) -> list[Message]:
    """Cut the losses and accuracies, and all that serves only them, so that the scores are the outputs."""
    fed = {top for layer in feeding_layers(layers) for top in layer.top}
    read = {bottom for layer in layers for bottom in layer.bottom if bottom not in layer.top}
    wanted: set[str] = set()
    kept: list[Message] = []
    for layer in reversed(layers):
        if is_loss(layer) or layer.type == "Accuracy":
            scored = [bottom for bottom in layer.bottom if bottom not in fed]
            wanted.update(scored[: 2 if layer.type == "ContrastiveLoss" else 1])
            continue
        ends = layer.bottom and not any(layer.loss_weight) and not read.issuperset(layer.top)
        if ends or wanted.intersection(layer.top) or layer.type == "HDF5Output":
            kept.append(layer)
            wanted.update(layer.bottom)
    return kept[::-1] or layers
