"""Write definitions, weights and solver states that Caffe and OpenCV 4 read."""

import bisect
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rewarm.errors import FormatError, warn
from rewarm.files.atomic import write_bytes
from rewarm.formats.caffe.binary import encode
from rewarm.formats.caffe.documents import Documents, solver_of
from rewarm.formats.caffe.layer import Holder, Slot
from rewarm.formats.caffe.matching import history_order
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.selection import deployed_layers
from rewarm.formats.caffe.solver import milestones
from rewarm.formats.caffe.text import parse
from rewarm.formats.caffe.upgrade import upgraded
from rewarm.model.model import ModelData, slot_name
from rewarm.model.weights import listed

_LARGEST_MESSAGE = 2**31 - 1

Blobs = Mapping[str, list[np.ndarray]]


def write(model: ModelData, path: Path) -> None:
    """A solver state is written together with the caffemodel that it names."""
    documents = Documents.of(model.origin)
    name = path.name.lower()
    if name.endswith(".prototxt"):
        write_bytes(path, documents.net.encode())
    elif name.endswith((".solverstate", ".solverstate.h5")):
        _write_solver_state(model, documents, path)
    elif name.endswith(".h5"):
        write_hdf5_weights(_blobs(model, documents), documents.holders, path)
    else:
        write_message(_net_with_blobs(_blobs(model, documents), documents), path)


def _blobs(model: ModelData, documents: Documents) -> Blobs:
    """Return the blobs of every layer that has them all. The others stay out, rather than pass for trained."""
    parameters, random = model.parameters(), np.random.default_rng(0)

    def blob(slot: Slot) -> np.ndarray | None:
        if not slot.key:
            return np.ones(slot.shape, np.float32)
        if slot.key in model.weights:
            return model.weights[slot.key].reshape(slot.shape)
        parameter = parameters.get(slot.key)
        return parameter.filler.fill(slot.shape, random) if parameter and parameter.preset else None

    found = {
        label: [each for each in map(blob, holder.slots) if each is not None]
        for label, holder in documents.holders.items()
    }
    return {label: blobs for label, blobs in found.items() if len(blobs) == len(documents.holders[label].slots)}


def _net_with_blobs(blobs: Blobs, documents: Documents) -> Message:
    """Return the net that predicts, so that the file describes itself, and after it the other layers with blobs."""
    net = upgraded(parse(documents.net, "Net", "the model's definition"))
    waiting: dict[tuple[str, str], list[list[np.ndarray]]] = {}
    for label, arrays in blobs.items():
        waiting.setdefault((documents.holders[label].name, documents.holders[label].type), []).append(arrays)
    layers = []
    for layer in deployed_layers(net):
        own = waiting.get((layer.name, layer.type))
        layers.append(layer.changed(include=None, exclude=None, blobs=own.pop(0) if own else None))
    only_to_train = [Message("Rule", phase="TRAIN")]
    for (name, kind), left in waiting.items():
        layers += [Message("Layer", name=name, type=kind, include=only_to_train, blobs=arrays) for arrays in left]
    return Message("Net", name=net.name, layer=layers)


def write_message(message: Message, path: Path) -> None:
    pieces = encode(message)
    if sum(map(len, pieces)) > _LARGEST_MESSAGE:
        raise FormatError(f"{path} would pass 2 GiB, which Caffe cannot read. Save it as {path.name}.h5.")
    write_bytes(path, *pieces)


def write_hdf5_weights(blobs: Blobs, holders: Mapping[str, Holder], path: Path) -> None:
    from rewarm.files.hdf5 import writing_hdf5

    written: set[str] = set()
    with writing_hdf5(path) as file:
        data = file.create_group("data")
        for label, arrays in blobs.items():
            if not all(part.strip(".") for part in label.split("/")) or "\0" in label:
                raise FormatError(f"HDF5 cannot hold the layer name {label!r}. Save it as a plain .caffemodel.")
            group = data.require_group(label)
            for index, (slot, array) in enumerate(zip(holders[label].slots, arrays, strict=True)):
                if not slot.key or slot.key not in written:
                    group[str(index)] = array
                    written.add(slot.key)
    if nested := [label for label in blobs if "/" in label]:
        warn(
            f"{path.name}: HDF5 makes groups of names with a slash, and Caffe then skips those layers in silence: "
            f"{listed(nested)}. rewarm reads them; for Caffe, save a plain .caffemodel."
        )


def _write_solver_state(model: ModelData, documents: Documents, path: Path) -> None:
    if model.progress is None or model.recipe is None:
        raise FormatError(f"{path}: this model is no snapshot of a run, so it has no solver state. Save a .caffemodel.")
    order = history_order(documents.holders, documents.trained)
    history = [
        model.slots.get(slot_name(name, slot.key), np.zeros(slot.shape, np.float32)).reshape(slot.shape)
        for name in model.recipe.stages[0].update.rule.slots
        for slot in order
    ]
    at = path.name.lower().rindex(".solverstate")
    weights = path.with_name(path.name[:at] + ".caffemodel" + path.name[at + len(".solverstate") :])
    write(model, weights)
    write_history(solver_of(model), model.progress.step, history, weights, path)


def write_history(solver: Message, iteration: int, history: list[np.ndarray], weights: Path, path: Path) -> None:
    """Write a solver state that names the file `weights`."""
    drops = _rate_drops(solver, iteration)
    if path.suffix.lower() != ".h5":
        write_message(
            Message("SolverState", iter=iteration, learned_net=str(weights), history=history, current_step=drops), path
        )
        return
    from rewarm.files.hdf5 import writing_hdf5

    with writing_hdf5(path) as file:
        file["iter"], file["current_step"] = np.array([iteration], np.int32), np.array([drops], np.int32)
        # Caffe reads it as a C string, so it needs room for the terminator.
        name = str(weights).encode()
        file["learned_net"] = np.array(name, f"S{len(name) + 1}")
        group = file.create_group("history")
        for index, array in enumerate(history):
            group[str(index)] = array


def _rate_drops(solver: Message, iteration: int) -> int:
    if solver.lr_policy == "step":
        return int(max(iteration - 1, 0) // max(solver.stepsize, 1))
    return bisect.bisect_left(milestones(solver), iteration) if solver.lr_policy == "multistep" else 0
