"""Messages to and from the binary form of Protocol Buffers."""

import struct
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.files import wire
from rewarm.formats.caffe.blobs import Pieces, array_of_wire, delimited, packed_integers, wire_of_array
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.schema import ENUMS, FORK_SETTINGS, Field, fields_of, numbered_fields_of

_FIRST_CONTESTED_NUMBER = 130
_MAX_FIELDS = 8 * limits.LAYERS
_FIELDS_IN_A_BLOB = 4


class _Tally:
    """Counts a whole file's fields, since nested messages multiply any limit on one."""

    def __init__(self, place: str) -> None:
        self.place, self.count = place, 0

    def add(self, count: int) -> None:
        self.count += count
        if self.count > limits.ITEMS:
            limits.require_within(self.count, limits.ITEMS, f"{self.place}: the number of fields")


def decode(data: bytes | memoryview, kind: str, place: str, tally: _Tally | None = None) -> Message:
    """Raise `WireError` for damage. Fields that are unknown, or of another wire type, are passed over."""
    message, known = Message(kind, place), numbered_fields_of(kind)
    tally = tally or _Tally(place)
    for number, wire_type, value in wire.fields(data):
        field = known.get(number)
        tally.add(1 + _FIELDS_IN_A_BLOB if field and field.type == "Blob" else 1)
        if kind == "Layer" and number >= _FIRST_CONTESTED_NUMBER:
            field = _settings_field(message.type, field)
        if field is not None:
            for each in _decoded(value, wire_type, field, place, tally):
                message.add(field.name, each)
    return message


def _settings_field(layer_type: str, numbered: Field | None) -> Field | None:
    """A fork's layer has one message of settings, whichever number its fork gave to that."""
    if layer_type in FORK_SETTINGS:
        return fields_of("Layer")[FORK_SETTINGS[layer_type]]
    return None if numbered is None or numbered.name in FORK_SETTINGS.values() else numbered


def _decoded(value: int | memoryview, wire_type: int, field: Field, place: str, tally: _Tally) -> list[Any]:
    if field.type == "float":
        if isinstance(value, int) or len(value) % 4 or wire_type == wire.FIXED64:
            return []
        limits.require_within(len(value) // 4, _MAX_FIELDS, f"{place}: the length of {field.name}")
        # The shortest decimal is what the definition said: 0.1, not 0.10000000149.
        return [float(str(each)) for each in np.frombuffer(value, "<f4")]
    if field.is_message or field.type == "text":
        if isinstance(value, int) or wire_type != wire.BYTES:
            return []
        if field.type == "text":
            return [str(value, errors="replace")]
        return [array_of_wire(value, place) if field.type == "Blob" else decode(value, field.type, place, tally)]
    if isinstance(value, int):
        return [_whole(value, field)]
    if wire_type == wire.FIXED32 and field.name == "scale":  # some forks' Upsample has it as a float
        return [int(each) for each in struct.unpack("<f", value) if each.is_integer() and each > 0]
    return [_whole(each, field) for each in packed_integers(value)] if field.repeated else []


def _whole(value: int, field: Field) -> Any:
    if field.type in ENUMS:
        names = ENUMS[field.type]
        if value < len(names) and names[value]:
            return names[value]
        if field.type in ("v1_type", "engine"):
            return f"V1 type {value}" if field.type == "v1_type" else "DEFAULT"
        raise wire.WireError(f"{field.name} has the unknown value {value}")
    return bool(value) if field.type == "bool" else wire.signed(value) if field.type == "int" else value % 2**32


def encode(message: Message) -> Pieces:
    fields, pieces = fields_of(message.kind), []
    for name, value in sorted(message.items(), key=lambda item: fields[item[0]].number):
        if fields[name].number:
            pieces += _encoded(value, fields[name])
    return pieces


def _encoded(value: Any, field: Field) -> Pieces:
    if field.is_message:
        return delimited(field.number, wire_of_array(value) if field.type == "Blob" else encode(value))
    if field.type == "float":
        with np.errstate(over="ignore"):
            return [wire.varint(field.number << 3 | wire.FIXED32) + np.array(value, "<f4").tobytes()]
    if field.type == "text":
        return [wire.encode_field(field.number, value.encode())]
    return [wire.encode_field(field.number, ENUMS[field.type].index(value) if field.type in ENUMS else int(value))]
