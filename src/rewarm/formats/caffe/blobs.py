"""Blobs as float32 arrays, from every encoding that Caffe and its forks have used."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files import wire
from rewarm.formats.caffe.message import Message
from rewarm.model.record import Shape

Pieces = list[bytes | memoryview]

_OLD_AXES = ("num", "channels", "height", "width")
_DATA, _SHAPE, _DOUBLE_DATA, _RAW_TYPE, _RAW_DATA = 5, 7, 8, 10, 12
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2", 3: "<i4", 4: "<u4"}  # NVCaffe's, which OpenCV also writes


def array_of_wire(data: memoryview | bytes, place: str) -> np.ndarray:
    numbers: dict[int, int] = {}
    runs: dict[int, bytearray | memoryview] = {}
    dims: list[int] | None = None
    for number, _, value in wire.fields(data):
        if isinstance(value, int):
            numbers[number] = wire.signed(value)
        elif number == _SHAPE:
            dims = _dims(value, place)
        elif number in (_DATA, _DOUBLE_DATA, _RAW_DATA):
            runs[number] = _extended(runs[number], value) if number in runs else value
    types = {_DOUBLE_DATA: "<f8", _DATA: "<f4", _RAW_DATA: _RAW_TYPES.get(numbers.get(_RAW_TYPE, 0))}
    held = next((number for number in types if runs.get(number)), _DATA)
    content, dtype = runs.get(held, b""), types[held]
    if dtype is None or len(content) % np.dtype(dtype).itemsize:
        raise wire.WireError("a blob's values are of no known type")
    old = {name: numbers[number] for number, name in enumerate(_OLD_AXES, 1) if number in numbers}
    return _shaped(np.frombuffer(content, dtype), dims, old, place)


def _extended(run: bytearray | memoryview, more: memoryview) -> bytearray:
    run = run if isinstance(run, bytearray) else bytearray(run)
    run += more
    return run


def _dims(data: memoryview, place: str) -> list[int]:
    dims: list[int] = []
    for number, _, value in wire.fields(data):
        if number == 1:
            dims += map(wire.signed, [value] if isinstance(value, int) else packed_integers(value))
            limits.require_within(len(dims), limits.AXES, f"{place}: a blob's number of axes")
    return dims


def packed_integers(data: memoryview) -> list[int]:
    values, at = [], 0
    while at < len(data):
        value, at = wire.read_varint(data, at)
        values.append(value)
        if len(values) > limits.LAYERS:
            raise wire.WireError("a list of numbers is too long")
    return values


def array_of_message(blob: Message) -> np.ndarray:
    old = {name: blob.stated(name) for name in _OLD_AXES if name in blob}
    return _shaped(
        np.array(blob.double_data or blob.data), blob.shape.dim if "shape" in blob else None, old, blob.place
    )


def _shaped(values: np.ndarray, dims: Sequence[int] | None, old: Mapping[str, int], place: str) -> np.ndarray:
    shape = tuple(old.get(name, 0) for name in _OLD_AXES) if any(old.values()) else tuple(dims or ())
    if not shape and values.size != 1:
        shape = values.shape
    if limits.checked_size(shape, f"{place}: a blob") != values.size:
        raise FormatError(
            f"{place}: a blob of shape {shape} holds {values.size:,} values, not {math.prod(shape):,}. "
            "The file is damaged, or packed by a tool of its own: use a copy that holds plain floats."
        )
    with np.errstate(all="ignore"):
        return values.astype(np.float32).reshape(shape)


def squeezed(shape: Shape) -> Shape:
    """Old files and some forks pad every shape to four axes, so axes of size one do not tell blobs apart."""
    return tuple(size for size in shape if size != 1)


def message_of_array(array: np.ndarray) -> Message:
    return Message("Blob", shape=shape_message(array.shape), data=array.ravel().tolist())


def shape_message(shape: Shape) -> Message:
    return Message("Shape", dim=list(shape))


def wire_of_array(array: np.ndarray) -> Pieces:
    """Return the encoded blob in pieces, of which the large one is a view of `array`."""
    values = np.ascontiguousarray(array, "<f4").reshape(-1).view(np.uint8).data
    dims = wire.encode_field(1, b"".join(map(wire.varint, array.shape))) if array.shape else b""
    return [*delimited(_DATA, [values]), wire.encode_field(_SHAPE, dims)]


def delimited(number: int, pieces: Pieces) -> Pieces:
    return [wire.varint(number << 3 | wire.BYTES) + wire.varint(sum(map(len, pieces))), *pieces]
