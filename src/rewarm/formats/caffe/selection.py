"""Which of a net's layers take part: in a phase, and in plain prediction."""

from collections.abc import Sequence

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
    python = layer.python_param
    # Copies of a well-known Python layer lie in packages of many names.
    name = f"Python {python.module.rpartition('.')[2]}.{python.layer}" if layer.type == "Python" else layer.type
    return custom_translator(layer) or TRANSLATORS.get(name)


def kind_of(layer: Message) -> str:
    return str(layer.python_param.layer if layer.type == "Python" else layer.type)


def is_known(layer: Message) -> bool:
    return layer.type in ("Input", "DummyData", *DATA_SETTINGS) or translator_of(layer) is not None


def is_fork_source(layer: Message) -> bool:
    """A layer without bottoms that Caffe itself lacks can only be a source of data."""
    return bool(layer.top) and not layer.bottom and not is_known(layer)


def is_edge_net(layers: Sequence[Message]) -> bool:
    """This data layer marks the forks of HED and RCF, which changed a loss of Caffe's without renaming it."""
    return any(layer.type == "ImageLabelmapData" for layer in layers)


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


def missing_blobs(layers: list[Message]) -> set[str]:
    """Return the blobs that are read before any layer makes them."""
    made: set[str] = set()
    missing: set[str] = set()
    for layer in layers:
        missing.update(set(layer.bottom) - made)
        made.update(layer.top)
    return missing


def with_borrowed_inputs(net: Message, layers: list[Message]) -> list[Message]:
    """Add the data layers of other phases, where nothing else gives a blob, as in a net made only to train."""
    missing = missing_blobs(layers)
    borrowed = []
    for layer in net.layer:
        if not layer.bottom and missing.intersection(layer.top):
            borrowed.append(layer)
            missing.difference_update(layer.top)
    return borrowed + layers


def feeding_layers(layers: list[Message]) -> list[Message]:
    """Return the layers whose tops come from outside. DummyData is one, unless it only adds constants."""
    certain = {layer for layer in layers if layer.type in ("Input", *DATA_SETTINGS) or is_fork_source(layer)}
    feeding: list[Message] = []
    for layer in layers:
        random = any(filler.type != "constant" for filler in layer.dummy_data_param.data_filler)
        if layer in certain or (layer.type == "DummyData" and (random or not (certain or feeding))):
            feeding.append(layer)
    return feeding
