"""Open what was given as the definition: a net, a solver, or a caffemodel that describes itself."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rewarm.errors import FormatError, ModelError, warn
from rewarm.files.content import Kind, recognise, require_kind
from rewarm.files.paths import find
from rewarm.files.text import read_text
from rewarm.formats.caffe.message import FieldValue, Message
from rewarm.formats.caffe.schema import FORK_SETTINGS, fields_of
from rewarm.formats.caffe.selection import active_layers, merged_state
from rewarm.formats.caffe.stored import is_solver_state, read_binary, read_solver_state
from rewarm.formats.caffe.text import interpret, scan
from rewarm.formats.caffe.upgrade import upgraded
from rewarm.formats.request import ReadFiles


@dataclass(frozen=True)
class Phase:
    """A net in one state. `batches` is how many a test runs; 0 is one pass over the data."""

    net: Message
    file: Path
    state: Message
    batches: int = 0

    @property
    def layers(self) -> list[Message]:
        return active_layers(self.net, self.state)


@dataclass(frozen=True)
class Definition:
    """`text` is that of a net which was given by itself, in a text file."""

    path: Path
    solver: Message | None
    training: Phase
    tests: tuple[Phase, ...]
    prediction: Phase
    text: str = ""


def open_definition(path: Path, chosen: Message, files: ReadFiles | None = None) -> Definition:
    """`chosen` holds the stages and the level that the user asked for."""
    files = files or ReadFiles()
    message, text = files.once("net or solver", lambda: _net_or_solver(path))
    return (
        _of_solver(message, path, chosen, files) if message.kind == "Solver" else _of_net(message, path, chosen, text)
    )


def _net_or_solver(path: Path) -> tuple[Message, str]:
    if recognise(path) not in (Kind.PROTOTXT, Kind.TEXT):
        return _binary_net(path), ""
    text = read_text(path)
    entries = scan(text, str(path))
    return interpret(entries, "Solver", str(path)) if _is_solver(entries) else _text_net(entries, path), text


def _is_solver(entries: list[FieldValue]) -> bool:
    return any(
        entry.name in fields_of("Solver") and entry.name not in fields_of("Net") for entry in entries
    ) and not any(entry.name in ("layer", "layers") for entry in entries)


def _text_net(entries: list[FieldValue], path: Path) -> Message:
    if _is_solver(entries):
        raise FormatError(f"{path} is a solver, where a net is needed. Correct the solver's `net` field.")
    return _with_layers(upgraded(interpret(entries, "Net", str(path))))


def _with_layers(net: Message) -> Message:
    if not net.layer:
        raise FormatError(f"{net.place} has no layers and names no net. Pass a Caffe net, solver or caffemodel.")
    return net


def _binary_net(path: Path) -> Message:
    path = read_solver_state(path).weights if is_solver_state(path) else path
    if require_kind(path, "a Caffe model", Kind.PROTOBUF, Kind.HDF5) is Kind.HDF5:
        raise FormatError(f"{path} holds weights but no net. Pass the prototxt, and this file with --weights.")
    net = _with_layers(upgraded(read_binary(path, "Net", "a caffemodel")))
    for layer in net.layer:
        lost = layer.type == "BN" or (layer.type in FORK_SETTINGS and FORK_SETTINGS[layer.type] not in layer)
        if lost and layer.type not in ("Swish", "SmoothL1Loss"):
            raise ModelError(
                f"{path} lacks the settings of layer {layer.name!r} ({layer.type}). "
                "Pass the prototxt, and this file with --weights."
            )
    return net.changed(state=None, layer=list(map(_freed_of_phase, _without_own_splits(net.layer))))


def _without_own_splits(layers: list[Message]) -> Iterator[Message]:
    """Undo the Split layers that Caffe inserts, so that blobs have the names that the definition gave them."""
    originals: dict[str, str] = {}
    for layer in layers:
        inserted = all(top == f"{layer.name}_{index}" for index, top in enumerate(layer.top))
        if layer.type == "Split" and layer.name.endswith("_split") and len(layer.bottom) == 1 and inserted:
            originals.update(dict.fromkeys(layer.top, layer.bottom[0]))
        else:
            yield layer.changed(bottom=[originals.get(bottom, bottom) for bottom in layer.bottom])


def _freed_of_phase(layer: Message) -> Message:
    """A snapshot holds the layers that were chosen for training, each marked with that phase."""
    if layer.stated("phase") != "TRAIN":
        return layer
    norm = layer.stated("batch_norm_param")
    norm = norm.changed(use_global_stats=None) if norm and not norm.use_global_stats else norm
    return layer.changed(phase=None, include=None, exclude=None, batch_norm_param=norm)


def _of_net(net: Message, path: Path, chosen: Message, text: str = "") -> Definition:
    training, testing = (
        Phase(net, path, merged_state(phase, net.state.changed(phase=None), chosen)) for phase in ("TRAIN", "TEST")
    )
    return Definition(path, None, training, (testing,), testing, text)


def _of_solver(solver: Message, path: Path, chosen: Message, files: ReadFiles) -> Definition:
    def nets(*names: str) -> list[tuple[Message, Path]]:
        return [_named_net(value, path, files) for name in names for field, value in solver.items() if field == name]

    general, for_training, for_tests = (
        nets("net_param", "net"),
        nets("train_net_param", "train_net"),
        nets("test_net_param", "test_net"),
    )
    if len(general + for_training) != 1:
        raise ModelError(f"{path}: a solver needs exactly one of net, net_param, train_net and train_net_param.")
    [(net, file)] = general + for_training
    if solver.test_iter and not (for_tests or general):
        warn(f"{path} has a test_iter but no test net, so nothing is tested. Name one as test_net.")
        solver = solver.changed(test_iter=None)
    for_tests += general * (len(solver.test_iter) - len(for_tests))
    states = solver.test_state or [Message("State")] * len(for_tests)
    if not len(for_tests) == len(solver.test_iter) == len(states):
        raise ModelError(
            f"{path} has {len(for_tests)} test net(s), {len(solver.test_iter)} test_iter and "
            f"{len(solver.test_state)} test_state. Give one test_iter for each, and one test_state for each or none."
        )
    tests = tuple(
        Phase(each, source, merged_state("TEST", each.state, state), batches)
        for (each, source), state, batches in zip(for_tests, states, solver.test_iter, strict=True)
    )
    training = Phase(net, file, merged_state("TRAIN", net.state, solver.train_state, chosen))
    fallback = Phase(net, file, merged_state("TEST", training.state.changed(phase=None)))
    return Definition(path, solver, training, tests, tests[0] if tests else fallback)


def _named_net(value: Message | str, solver: Path, files: ReadFiles) -> tuple[Message, Path]:
    if isinstance(value, Message):
        return _with_layers(upgraded(value)), solver
    return files.once(f"net {value}", lambda: _net_in(find(value, solver)))


def _net_in(path: Path) -> tuple[Message, Path]:
    require_kind(path, "a Caffe net", Kind.PROTOTXT, Kind.TEXT)
    return _text_net(scan(read_text(path), str(path)), path), path
