"""ONNX's messages as bytes. Writing them directly saves importing `onnx` and copying every weight twice."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rewarm.files.wire import BYTES, FIXED32, encode_field, varint
from rewarm.formats.onnx.tensors import ELEMENT_TYPES, Body, OnnxNode, Tensor
from rewarm.version import __version__

OPSET = 17
_IR_VERSION = 8
_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _INTS = 1, 2, 3, 4, 5, 7  # the types of attributes
_EXTERNAL = 1

Pieces = list[bytes | memoryview]


def encode(
    body: Body, title: str, metadata: Mapping[str, str], elsewhere: Mapping[Tensor, Mapping[str, str]]
) -> Pieces:
    """Return a ModelProto. `elsewhere` has the location of each constant whose content is to stay outside."""
    graph: Pieces = [_graph(body, title)]
    for each in body.constants():
        assert each.array is not None
        if each in elsewhere:
            outside = _entries(13, elsewhere[each]) + encode_field(14, _EXTERNAL)
            graph.append(encode_field(5, _tensor_head(each.array, each.name) + outside))
        else:
            graph += _nested(5, [_tensor_head(each.array, each.name), *_nested(9, [content(each.array)])])
    head = encode_field(1, _IR_VERSION) + _text(2, "rewarm") + _text(3, __version__)
    return [head, *_nested(7, graph), encode_field(8, _text(1, "") + encode_field(2, OPSET)), _entries(14, metadata)]


def content(array: np.ndarray) -> memoryview:
    return array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8).data


def _nested(number: int, pieces: Pieces) -> Pieces:
    return [varint(number << 3 | BYTES) + varint(sum(map(len, pieces))), *pieces]


def _text(number: int, text: str) -> bytes:
    return encode_field(number, text.encode(errors="replace"))


def _integers(number: int, values: Iterable[int]) -> bytes:
    return b"".join(encode_field(number, int(each)) for each in values)


def _entries(number: int, entries: Mapping[str, str]) -> bytes:
    return b"".join(encode_field(number, _text(1, key) + _text(2, value)) for key, value in entries.items())


def _tensor_head(array: np.ndarray, name: str) -> bytes:
    return _integers(1, array.shape) + encode_field(2, ELEMENT_TYPES[array.dtype.name]) + _text(8, name)


def _graph(body: Body, title: str) -> bytes:
    fields = [encode_field(1, _node(step)) for step in body.steps]
    fields.append(_text(2, title))
    fields += [encode_field(11, _declaration(each)) for each in body.inputs]
    fields += [encode_field(12, _declaration(each)) for each in body.outputs]
    return b"".join(fields)


def _declaration(tensor: Tensor) -> bytes:
    described = encode_field(1, ELEMENT_TYPES[tensor.dtype])
    if tensor.dimensions is not None:
        sizes = (_text(2, size) if isinstance(size, str) else encode_field(1, int(size)) for size in tensor.dimensions)
        described += encode_field(2, b"".join(encode_field(1, size) for size in sizes))
    return _text(1, tensor.name) + encode_field(2, encode_field(1, described))


def _node(step: OnnxNode) -> bytes:
    fields = [_text(1, each.name if each else "") for each in step.inputs]
    fields += [_text(2, each.name) for each in step.outputs]
    fields += [_text(3, step.name), _text(4, step.kind)]
    for name, value in step.attributes.items():
        kind, encoded = _attribute(value, step)
        fields.append(encode_field(5, _text(1, name) + encoded + encode_field(20, kind)))
    return b"".join(fields)


def _attribute(value: Any, step: OnnxNode) -> tuple[int, bytes]:
    if isinstance(value, float):
        return _FLOAT, varint(2 << 3 | FIXED32) + struct.pack("<f", np.float32(value))
    if isinstance(value, str):
        return _STRING, _text(4, value)
    if isinstance(value, np.ndarray):
        return _TENSOR, encode_field(5, _tensor_head(value, "") + encode_field(9, content(value)))
    if isinstance(value, Body):
        return _GRAPH, encode_field(6, _graph(value, step.name))
    if isinstance(value, tuple | list):
        return _INTS, _integers(8, value)
    return _INT, _integers(3, [value])
