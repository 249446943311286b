"""Native snapshots: one safetensors file, laid out as docs/formats.md describes."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rewarm import limits
from rewarm.errors import FormatError, ModelError
from rewarm.files.atomic import replacing
from rewarm.files.compression import is_compressed, read_bytes
from rewarm.formats.consistency import require_consistent
from rewarm.model import schema
from rewarm.model.model import ModelData

VERSION = 1
_TYPE_NAMES = {"float32": "F32", "int8": "I8", "uint8": "U8"}
_RECORDS = 4 * limits.ITEMS  # training, testing and prediction each have a graph


def _stored_type(array: np.ndarray) -> type:
    return np.int8 if array.dtype == np.int8 else np.float32


def _tensors(model: ModelData) -> Iterator[tuple[str, np.ndarray]]:
    """Yield them in order of name, looking at one at a time."""
    for name in sorted(model.origin.documents):
        yield f"origin/{name}", np.frombuffer(model.origin.documents[name], np.uint8)
    for group, arrays in (("slots", model.slots), ("weights", model.weights)):
        for name in sorted(arrays):
            array = arrays[name]
            yield f"{group}/{name}", np.require(array, _stored_type(array), "C")


def _pieces(model: ModelData) -> Iterator[bytes | memoryview]:
    """Yield the file piece by piece. The library would first build all of it in memory, twice."""
    bare = replace(model, origin=replace(model.origin, documents={}), weights={}, slots={}, unmatched=(), notes=())
    description = json.dumps(schema.encode(bare), separators=(",", ":"))
    digest, entries = hashlib.sha256(description.encode()), []
    for name, array in _tensors(model):
        _add_to_checksum(digest, name, array)
        entries.append((name, array.shape, array.dtype, array.nbytes))
    metadata = {"format": "rewarm", "version": str(VERSION), "model": description, "sha256": digest.hexdigest()}
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, shape, dtype, size in sorted(entries, key=lambda entry: -entry[2].itemsize):  # so that all are aligned
        header[name] = {"dtype": _TYPE_NAMES[dtype.name], "shape": shape, "data_offsets": (end, end := end + size)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for size in (4, 1):
        yield from (array.reshape(-1).data for _, array in _tensors(model) if array.itemsize == size)


def serialise(model: ModelData) -> bytes:
    return b"".join(_pieces(model))


def write(model: ModelData, path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.writelines(_pieces(model))


def read(path: Path) -> ModelData:
    if is_compressed(path):
        return parse(read_bytes(path, limit=2**40), str(path))
    with _faults_explained(str(path)), safetensors.safe_open(path, "np") as file:
        metadata, tensors = file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return _model(metadata or {}, tensors, str(path))


def read_description(path: Path) -> ModelData:
    """Return the model without its arrays, and so without a check that the file is whole."""
    with _faults_explained(str(path)), safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    return _described(metadata or {}, str(path))


def parse(content: bytes, place: str) -> ModelData:
    with _faults_explained(place):
        tensors = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__")
    return _model(metadata or {}, tensors, place)


@contextlib.contextmanager
def _faults_explained(place: str) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(place, str(error)) from error


def _described(metadata: Mapping[str, str], place: str) -> ModelData:
    limits.require_within(metadata.get("model", "").count("{"), _RECORDS, f"{place}: the number of records")
    try:
        document = json.loads(metadata["model"], object_hook=lambda record: _within_limits(record, place))
        model: ModelData = schema.decode(document, ModelData)
    except (KeyError, ValueError, RecursionError) as error:
        raise FormatError(f"{place} cannot be read: {error}. If a newer rewarm wrote it, upgrade.") from error
    return model


def _model(metadata: Mapping[str, str], tensors: Mapping[str, np.ndarray], place: str) -> ModelData:
    if metadata.get("format") != "rewarm":
        raise FormatError(f"{place} is a safetensors file, but not one that rewarm wrote: it holds no network.")
    if metadata.get("version") != str(VERSION):
        raise FormatError(f"{place} has format version {metadata.get('version')!r}, not {VERSION}. Upgrade rewarm.")
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), tensors):
        raise _damaged(place, "its checksum does not match")
    model = _described(metadata, place)
    weights, slots, documents = (
        {name.removeprefix(prefix): array for name, array in sorted(tensors.items()) if name.startswith(prefix)}
        for prefix in ("weights/", "slots/", "origin/")
    )
    origin = replace(model.origin, documents={name: array.tobytes() for name, array in documents.items()})
    model = replace(model, origin=origin, slots=slots)
    try:
        require_consistent(model, weights, place)
    except (ModelError, LookupError, ValueError, TypeError, ArithmeticError) as error:
        raise _damaged(place, f"its model does not hold together: {error}") from error
    return replace(model, weights={key: weights[key] for key in model.parameters() if key in weights} | weights)


def _within_limits(record: dict[str, Any], place: str) -> dict[str, Any]:
    if isinstance(record.get("nodes"), list):
        limits.require_within(len(record["nodes"]), limits.LAYERS, f"{place}: the number of layers")
    return record


def _damaged(place: str, cause: str) -> FormatError:
    return FormatError(f"{place} is damaged or cut short ({cause}). Copy it again, or use an earlier snapshot.")


def _checksum(description: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        _add_to_checksum(digest, name, tensors[name])
    return digest.hexdigest()


def _add_to_checksum(digest: Any, name: str, array: np.ndarray) -> None:
    digest.update(json.dumps([name, array.shape]).encode())
    digest.update(array.reshape(-1).data)
