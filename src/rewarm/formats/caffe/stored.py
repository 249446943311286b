"""Weights and solver states, in binary and in HDF5 files."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files import wire
from rewarm.files.compression import read_bytes, read_head
from rewarm.files.content import Kind, recognise, require_kind
from rewarm.files.paths import find
from rewarm.formats.caffe.binary import decode
from rewarm.formats.caffe.blobs import array_of_wire
from rewarm.formats.caffe.message import Message

StoredBlobs = Mapping[str, Sequence[np.ndarray | None]]  # by layer; HDF5 files leave gaps for shared blobs


@dataclass(frozen=True)
class SolverState:
    iteration: int
    weights: Path
    history: Sequence[np.ndarray]


def distinct(name: str, taken: Mapping[str, object]) -> str:
    """Caffe lets layers share a name. Of those that hold blobs, the second is known as "name#2"."""
    label, count = name, 1
    while label in taken:
        count += 1
        label = f"{name}#{count}"
        limits.require_within(count, 1000, f"The number of layers with weights that are called {name!r}")
    return label


@contextlib.contextmanager
def _damage_reported(path: Path, wanted: str) -> Iterator[None]:
    try:
        yield
    except wire.WireError as error:
        raise FormatError(
            f"{path} is cut short, damaged, or not {wanted}: {error}. Download or copy it again."
        ) from error


def read_binary(path: Path, kind: str, wanted: str) -> Message:
    with _damage_reported(path, wanted):
        return decode(read_bytes(path), kind, str(path))


def read_blob(path: Path) -> np.ndarray:
    """Read a .binaryproto file, such as a mean image."""
    wanted = "a binaryproto blob"
    require_kind(path, wanted, Kind.PROTOBUF, Kind.BINARY, Kind.ONNX)
    with _damage_reported(path, wanted):
        return array_of_wire(read_bytes(path), str(path))


def is_solver_state(path: Path) -> bool:
    kind = recognise(path)
    if kind is Kind.HDF5:
        from rewarm.files.hdf5 import open_hdf5

        with open_hdf5(path) as file:
            return "iter" in file and "history" in file
    head = read_head(path, 16)
    if kind not in (Kind.PROTOBUF, Kind.ONNX) or head[0] != 1 << 3 | wire.VARINT:
        return False
    with _damage_reported(path, "a solver state"):
        following = head[wire.read_varint(head, 1)[1] :][:1]
    return following in (b"\x12", b"\x1a")


def read_weights(path: Path) -> StoredBlobs:
    """Read a caffemodel, or the one that belongs to a solver state."""
    if is_solver_state(path):
        path = read_solver_state(path).weights
    if require_kind(path, "Caffe weights", Kind.PROTOBUF, Kind.HDF5) is Kind.HDF5:
        return _hdf5_weights(path)
    net = read_binary(path, "Weights", "a caffemodel")
    if not net.layer and not net.layers:
        raise FormatError(f"{path} holds no layers, so it is no caffemodel; perhaps it is a mean file. Check the path.")
    limits.require_within(len(net.layer) + len(net.layers), limits.LAYERS, f"{path}: the number of layers")
    return blobs_by_layer([*net.layer, *(each.stated("layer") or each for each in net.layers)])


def blobs_by_layer(layers: Iterable[Message]) -> dict[str, list[np.ndarray]]:
    found: dict[str, list[np.ndarray]] = {}
    for layer in layers:
        if layer.blobs:
            found[distinct(layer.name, found)] = layer.blobs
    return found


def _hdf5_weights(path: Path) -> StoredBlobs:
    import h5py

    from rewarm.files.hdf5 import open_weights

    found: dict[str, dict[int, np.ndarray]] = {}
    with open_weights(path) as file:
        if not isinstance(file.get("data"), h5py.Group):
            raise FormatError(f"{path} has no /data group, so it holds no Caffe weights. Check the path.")
        names: list[str] = []
        file["data"].visit(names.append)
        for name in names:
            layer, _, index = str(name).rpartition("/")
            if layer and index.isdecimal() and len(index) < 3 and isinstance(file["data"][name], h5py.Dataset):
                found.setdefault(layer, {})[int(index)] = _floats(file["data"][name], path)
    return {layer: [blobs.get(index) for index in range(max(blobs) + 1)] for layer, blobs in found.items()}


def _floats(dataset: Any, path: Path) -> np.ndarray:
    import h5py

    from rewarm.files.hdf5 import read_array

    if not isinstance(dataset, h5py.Dataset):
        raise TypeError(f"{dataset.name} is no array")
    return read_array(dataset, f"{path}: {dataset.name}").astype(np.float32, copy=False)


def read_solver_state(path: Path) -> SolverState:
    if recognise(path) is Kind.HDF5:
        from rewarm.files.hdf5 import open_weights, read_array

        with open_weights(path) as file:
            iteration = int(read_array(file["iter"], str(path)).item())
            name = read_array(file["learned_net"], str(path)).item() if "learned_net" in file else b""
            weights = bytes(name).decode(errors="replace") if isinstance(name, bytes) else ""
            history = [_floats(file["history"][str(index)], path) for index in range(len(file["history"]))]
    else:
        state = read_binary(path, "SolverState", "a solver state")
        iteration, weights, history = state.iter, state.learned_net, state.history
    if iteration < 0:
        raise FormatError(f"{path} is damaged: its iteration is {iteration}. Resume from another snapshot.")
    return SolverState(iteration, _companion(path, weights), history)


def _companion(state: Path, recorded: str) -> Path:
    """The weights beside the state win over the recorded path, which may by now lead to another run's."""
    twin = state.name.replace(".solverstate", ".caffemodel")
    for name in (twin, PureWindowsPath(recorded).name):
        with contextlib.suppress(OSError, ValueError):
            if name != state.name and (state.parent / name).is_file():
                return state.parent / name
    return find(recorded or twin, state, f"{state} (a solver state holds no weights, only their file's name)")
