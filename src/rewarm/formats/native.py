"""Native snapshots: one safetensors file, laid out as docs/formats.md describes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from rewarm.errors import FormatError, ModelError
from rewarm.files.atomic import write_bytes
from rewarm.files.compression import read_bytes
from rewarm.model import schema
from rewarm.model.model import ModelData

VERSION = 1


def serialise(model: ModelData) -> bytes:
    documents = {name: np.frombuffer(content, np.uint8) for name, content in model.origin.documents.items()}
    groups = {"weights": model.weights, "slots": model.slots, "origin": documents}
    tensors = {
        f"{group}/{name}": np.require(array, np.uint8 if group == "origin" else np.float32, "C")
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
    try:
        model: ModelData = schema.decode(json.loads(metadata["model"]), ModelData)
    except (KeyError, ValueError, RecursionError) as error:
        raise FormatError(f"{place} cannot be read: {error}. If a newer rewarm wrote it, upgrade.") from error
    weights, slots, documents = (
        {name.removeprefix(prefix): array for name, array in sorted(tensors.items()) if name.startswith(prefix)}
        for prefix in ("weights/", "slots/", "origin/")
    )
    origin = replace(model.origin, documents={name: array.tobytes() for name, array in documents.items()})
    model = replace(model, origin=origin, slots=slots)
    _require_consistent(model, weights, place)
    return replace(model, weights={key: weights[key] for key in model.parameters() if key in weights} | weights)


def _require_consistent(model: ModelData, weights: Mapping[str, np.ndarray], place: str) -> None:
    try:
        for graph in model.graphs():
            shapes = graph.shapes()
            if unknown := [name for name in graph.outputs if graph.value(name) not in shapes]:
                raise ValueError(f"nothing computes {unknown[0]!r}")
    except (ModelError, KeyError, ValueError, TypeError, ArithmeticError) as error:
        raise _damaged(place, f"its network does not hold together: {error}") from error
    for key, parameter in model.parameters().items():
        if key in weights and (weights[key].shape != parameter.shape or weights[key].dtype != np.float32):
            raise _damaged(place, f"{key!r} is not a float32 array of shape {parameter.shape}")


def _damaged(place: str, cause: str) -> FormatError:
    return FormatError(f"{place} is damaged or cut short ({cause}). Copy it again, or use an earlier snapshot.")


def _checksum(description: str, tensors: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(json.dumps([name, tensors[name].shape]).encode())
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()
