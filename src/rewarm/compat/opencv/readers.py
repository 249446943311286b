"""`readNet` and its kin. Each takes paths, or buffers with the files' contents."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.compat.opencv.custom import SCOPE
from rewarm.compat.opencv.errors import raises_cv2_errors
from rewarm.compat.opencv.listing import at_least_a_matrix
from rewarm.compat.opencv.net import Net
from rewarm.errors import FormatError, warn
from rewarm.files.compression import read_bytes
from rewarm.files.content import Kind, recognise
from rewarm.files.paths import existing
from rewarm.formats import dispatch
from rewarm.formats.request import Request
from rewarm.model import custom
from rewarm.model.model import ModelData
from rewarm.model.ops.normalisation import BatchNorm

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray

_FRAMEWORKS = {"caffe": "caffe", "darknet": "darknet", "torch": "torch7"}
_SUFFIXES = {"caffe": (".prototxt", ".caffemodel"), "darknet": (".cfg", ".weights"), "torch7": (".t7", ".net")}
_DARKNET_EPSILON = 1e-6  # what OpenCV adds to a variance; Darknet itself adds ten times as much


@raises_cv2_errors
def readNetFromCaffe(
    prototxt: Source = "", caffeModel: Source = "", *, bufferProto: Source = "", bufferModel: Source = ""
) -> Net:
    return _open("caffe", _held(prototxt) or _held(bufferProto), _held(caffeModel) or _held(bufferModel))


@raises_cv2_errors
def readNetFromDarknet(
    cfgFile: Source = "", darknetModel: Source = "", *, bufferCfg: Source = "", bufferModel: Source = ""
) -> Net:
    return _open("darknet", _held(cfgFile) or _held(bufferCfg), _held(darknetModel) or _held(bufferModel))


@raises_cv2_errors
def readNetFromTorch(model: Source, isBinary: bool = True, evaluate: bool = True) -> Net:
    """Binary and ascii files are told apart by their content."""
    if not evaluate:
        warn("evaluate=False has no effect: batch normalisation uses its stored statistics.")
    return _open("torch7", _held(model), None)


@raises_cv2_errors
def readTorchBlob(filename: str | os.PathLike[str], isBinary: bool = True) -> np.ndarray:
    """Return the tensor that a .t7 file holds, as float32."""
    from rewarm.formats.torch7.objects import Tensor
    from rewarm.formats.torch7.parser import parse

    tensor = parse(read_bytes(existing(filename)), os.fspath(filename))
    if not isinstance(tensor, Tensor):
        raise FormatError(f"{filename} holds no single tensor. If it is a net, read it with readNetFromTorch.")
    return at_least_a_matrix(np.array(tensor.array, np.float32))


@raises_cv2_errors
def readNet(
    model: Source = "",
    config: Source = "",
    framework: Source = "",
    *,
    bufferModel: Source = "",
    bufferConfig: Source = "",
) -> Net:
    """Take two paths in either order, or the name of a framework, then the weights and the definition as buffers."""
    family = family_of(model, config, framework)
    if _names_framework(model, config):
        model, config = config, framework
    weights, definition = _held(model) or _held(bufferModel), _held(config) or _held(bufferConfig)
    if not family:
        raise FormatError(
            f"Cannot tell the framework of {weights if isinstance(weights, Path) else 'a buffer'}. "
            "Pass framework='caffe', 'darknet' or 'torch'; other formats are read by OpenCV itself."
        )
    first, second = _SUFFIXES[family]
    if family == "torch7" or definition is None or _suffix(weights) == first or _suffix(definition) == second:
        weights, definition = definition, weights
    return _open(family, definition, weights)


def family_of(model: Any = "", config: Any = "", framework: Any = "", **_: Any) -> str:
    """Return the family that `readNet`'s arguments point to, or "" if it is none of those read here."""
    named = model if _names_framework(model, config) else framework
    if isinstance(named, str) and named:
        return _FRAMEWORKS.get(named.lower(), "")
    suffixes = {_suffix(model), _suffix(config)}
    return next((family for family, own in _SUFFIXES.items() if suffixes.intersection(own)), "")


def _names_framework(first: Any, second: Any) -> bool:
    is_buffer = isinstance(second, bytes | bytearray | memoryview | np.ndarray)
    return isinstance(first, str) and (is_buffer or (first.lower() in _FRAMEWORKS and not second))


def _suffix(source: object) -> str:
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def _held(source: Source | None) -> Path | bytes | None:
    """Return the source in a form that can be read again later, or None if it is empty."""
    if isinstance(source, str | os.PathLike):
        return existing(source).absolute() if os.fspath(source) else None
    if isinstance(source, bytes | bytearray | memoryview | np.ndarray):
        return bytes(source.tobytes() if isinstance(source, np.ndarray) else source) or None
    if source is not None:
        raise FormatError(f"Expected the path of a file or a buffer with its content, not {type(source).__name__}.")
    return None


def _open(family: str, definition: Path | bytes | None, weights: Path | bytes | None) -> Net:
    if definition is None:
        raise FormatError(f"No {_SUFFIXES[family][0]} was given. Pass its path or its content.")

    def read() -> ModelData:
        with tempfile.TemporaryDirectory() as folder:
            paths = [
                _as_file(each, Path(folder, f"buffer{suffix}"))
                for each, suffix in zip((definition, weights), _SUFFIXES[family], strict=True)
            ]
            assert paths[0]
            model = _read(family, paths[0], paths[1])
        if model.origin.family != family:
            raise FormatError(
                f"{paths[0].name} holds a {model.origin.family} model, not a {family} one. Use rewarm.load."
            )
        return model

    return Net(read)


def _as_file(source: Path | bytes | None, spare: Path) -> Path | None:
    if isinstance(source, bytes):
        spare.write_bytes(source)
        return spare
    return source


def _read(family: str, definition: Path, weights: Path | None) -> ModelData:
    if family != "caffe" or recognise(definition) not in (Kind.PROTOTXT, Kind.PROTOBUF):
        # A script prepares its own blobs, and OpenCV always evaluates.
        is_torch7 = family == "torch7" and recognise(definition) is Kind.TORCH7
        model = dispatch.read(Request(definition, weights, settings={"project": "none"} if is_torch7 else {}))
        return _with_epsilon(model, _DARKNET_EPSILON) if family == "darknet" else model
    with custom.within(SCOPE):
        return dispatch.read(Request(definition, weights, settings={"crop": "corner"}))


def _with_epsilon(model: ModelData, epsilon: float) -> ModelData:
    nodes = tuple(
        replace(node, op=replace(node.op, epsilon=epsilon)) if isinstance(node.op, BatchNorm) else node
        for node in model.graph.nodes
    )
    return replace(model, graph=replace(model.graph, nodes=nodes))
