"""Native snapshots: one safetensors file, laid out as docs/formats.md describes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rewarm import limits
from rewarm.errors import FormatError, ModelError
from rewarm.files.atomic import write_bytes
from rewarm.files.compression import read_bytes
from rewarm.formats.consistency import require_consistent
from rewarm.model import schema
from rewarm.model.model import ModelData

VERSION = 1
_RECORDS = 4 * limits.ITEMS  # training, testing and prediction each have a graph


def _stored_type(array: np.ndarray) -> type:
    return np.int8 if array.dtype == np.int8 else np.float32


def serialise(model: ModelData) -> bytes:
    documents = {name: np.frombuffer(content, np.uint8) for name, content in model.origin.documents.items()}
    groups = {"weights": model.weights, "slots": model.slots, "origin": documents}
    tensors = {
        f"{group}/{name}": np.require(array, np.uint8 if group == "origin" else _stored_type(array), "C")
        for group, arrays in groups.items()
        for name, array in arrays.items()
    }
    bare = replace(model, origin=replace(model.origin, documents={}), weights={}, slots={}, unmatched=(), notes=())
    description = json.dumps(schema.encode(bare), separators=(",", ":"))
    metadata = {"format": "rewarm", "version": str(VERSION), "model": description}
    return safetensors.numpy.save(tensors, metadata | {"sha256": _checksum(description, tensors)})


def write(model: ModelData, path: Path) -> None:
    write_bytes(path, serialise(model))


def read(path: Path) -> ModelData:
    return parse(read_bytes(path, limit=2**40), str(path))


def parse(content: bytes, place: str) -> ModelData:
    try:
        tensors = safetensors.numpy.load(content)
        metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise _damaged(place, str(error)) from error
    if metadata.get("format") != "rewarm":
        raise FormatError(f"{place} is a safetensors file, but not one that rewarm wrote: it holds no network.")
    if metadata.get("version") != str(VERSION):
        raise FormatError(f"{place} has format version {metadata.get('version')!r}, not {VERSION}. Upgrade rewarm.")
    if metadata.get("sha256") != _checksum(metadata.get("model", ""), tensors):
        raise _damaged(place, "its checksum does not match")
    limits.require_within(metadata.get("model", "").count("{"), _RECORDS, f"{place}: the number of records")
    try:
        document = json.loads(metadata["model"], object_hook=lambda record: _within_limits(record, place))
        model: ModelData = schema.decode(document, ModelData)
    except (KeyError, ValueError, RecursionError) as error:
        raise FormatError(f"{place} cannot be read: {error}. If a newer rewarm wrote it, upgrade.") from error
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
        digest.update(json.dumps([name, tensors[name].shape]).encode())
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()
