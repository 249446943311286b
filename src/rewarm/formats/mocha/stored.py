"""Parameter files: .jld snapshots, read by their structure, and plain HDF5."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rewarm import limits
from rewarm.errors import FormatError, ModelError
from rewarm.files.content import Kind, require_kind
from rewarm.files.hdf5 import open_weights, read_array, writing_hdf5
from rewarm.model.model import ModelData

LAYERS_DOCUMENT = "layers"  # JSON: for each layer's name, its kind and the key of each role
SEPARATOR = "___"

_DEPTH = 8
_OBJECTS = 4 * limits.LAYERS


@dataclass(frozen=True)
class ParameterFile:
    """`layers` has each layer's arrays by role; a snapshot knows no roles, and calls all weights "weight".

    `solver` has the fields of a snapshot's solver state.
    """

    path: Path
    layers: Mapping[str, Mapping[str, np.ndarray]]
    solver: Mapping[str, Any] = field(default_factory=dict)

    def array(self, layer: str, role: str) -> np.ndarray | None:
        arrays = self.layers.get(layer, {})
        return arrays.get(role, arrays.get("weight") if role == "filter" else None)

    def number(self, *names: str) -> float | None:
        for value in (self.solver.get(name) for name in names):
            if isinstance(value, int | float) and abs(value) < 2**53:
                return value
        return None


def read_stored(path: Path) -> ParameterFile:
    require_kind(path, "a Mocha snapshot or parameter file", Kind.JLD, Kind.HDF5)
    with open_weights(path) as file:
        return _snapshot(file, path) if "params_all" in file else _plain(file, path)


def _plain(file: h5py.File, path: Path) -> ParameterFile:
    names: list[str] = []
    file.visit(names.append)
    layers: dict[str, dict[str, np.ndarray]] = {}
    for name in names:
        layer, separator, role = str(name).rpartition(SEPARATOR)
        if separator and isinstance(file[name], h5py.Dataset):
            layers.setdefault(layer, {})[role] = read_array(file[name], f"{path}: {name}").astype(np.float32)
    if not layers:
        held = "training statistics" if "statistics" in file else ", ".join(map(repr, list(file)[:5])) or "nothing"
        raise FormatError(
            f"{path} holds {held}, and no Mocha parameters. "
            f"Pass a snapshot-NNNNNN.jld, or an HDF5 file with data sets named like conv1{SEPARATOR}filter."
        )
    return ParameterFile(path, layers)


def _snapshot(file: h5py.File, path: Path) -> ParameterFile:
    objects = _Objects(file, path)
    table = objects.read(file["params_all"])
    columns = list(table.values()) if isinstance(table, dict) else table
    layers = {}
    if _is_list(columns, list) and len(columns) == 2:
        names, groups = columns if _is_list(columns[0], str) else columns[::-1]
        if _is_list(names, str) and len(names) == len(groups) and all(map(_is_parameter_list, groups)):
            for name, arrays in zip(names, groups, strict=True):
                layers[name] = dict(zip(("weight", "bias")[-len(arrays) :], arrays, strict=True))
    if not layers:
        raise FormatError(f"{path}: params_all is no table of layers and their arrays. Check that Mocha wrote it.")
    solver = objects.read(file["solver_state"]) if "solver_state" in file else {}
    return ParameterFile(path, layers, solver if isinstance(solver, dict) else {})


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(each, kind) for each in value)


def _is_parameter_list(value: Any) -> bool:
    return _is_list(value, np.ndarray) and len(value) in (1, 2)


class _Objects:
    """Turns JLD's references and compounds into lists and dicts, whatever Julia called their types."""

    def __init__(self, file: h5py.File, path: Path) -> None:
        self.file = file
        self.path = path
        self.count = 0
        self.arrays: dict[Any, np.ndarray] = {}

    def read(self, item: Any, depth: int = 0) -> Any:
        self.count += 1
        limits.require_within(self.count, _OBJECTS, f"{self.path}: the number of objects")
        limits.require_within(depth, _DEPTH, f"{self.path}: the nesting of objects")
        if isinstance(item, h5py.Reference):
            return self.read(self.file[item], depth + 1) if item else None
        if isinstance(item, h5py.Group):
            return {name.rstrip("_"): self.read(member, depth + 1) for name, member in item.items()}
        if isinstance(item, h5py.Dataset):
            return self.dataset(item, depth)
        if isinstance(item, np.void) and item.dtype.names:
            return {name.rstrip("_"): self.read(item[name], depth) for name in item.dtype.names}
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return item.item() if isinstance(item, np.generic) else item

    def dataset(self, dataset: h5py.Dataset, depth: int) -> Any:
        if dataset.shape is None:  # how JLD stores an empty array
            return []
        if dataset.id not in self.arrays:
            array = read_array(dataset, str(self.path))
            self.arrays[dataset.id] = array.astype(np.float32) if array.ndim and array.dtype.kind in "fiu" else array
        array = self.arrays[dataset.id]
        if not array.ndim:
            return self.read(array[()], depth)
        return array if array.dtype == np.float32 else [self.read(each, depth) for each in array.flat]


def write_parameters(model: ModelData, path: Path) -> None:
    arrays = {}
    for name, layer in json.loads(model.origin.documents[LAYERS_DOCUMENT]).items():
        for role, key in layer["keys"].items():
            if key in model.weights:
                array = model.weights[key]
                bias_shape = (-1,) if layer["kind"] == "Convolution" else (1, -1)
                arrays[f"{name}{SEPARATOR}{role}"] = array.reshape(bias_shape) if role == "bias" else array
    if not arrays:
        raise ModelError(f"{path}: the model has no weights to write. Load or train some first.")
    with writing_hdf5(path) as file:
        for name, array in arrays.items():
            file[name] = array
