"""Protocol Buffers' wire format, for readers that want fields without copying large ones."""

from collections.abc import Iterator

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


class WireError(ValueError):
    """The bytes are not a whole message. The caller knows which file they came from."""


def read_varint(data: bytes | memoryview, at: int) -> tuple[int, int]:
    """Return the unsigned value and the position after it."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        byte = data[at]
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
    raise WireError(f"a number is cut off at byte {at}")


def fields(data: bytes | memoryview) -> Iterator[tuple[int, int, int | memoryview]]:
    """Yield (field number, wire type, value). Values other than varints are views of `data`."""
    view, at = memoryview(data), 0
    while at < len(view):
        tag, at = read_varint(view, at)
        number, kind = tag >> 3, tag & 7
        if number == 0 or kind not in (VARINT, FIXED64, BYTES, FIXED32):
            raise WireError(f"byte {at - 1} does not start a field")
        if kind == VARINT:
            value, at = read_varint(view, at)
            yield number, kind, value
            continue
        size, at = read_varint(view, at) if kind == BYTES else (8 if kind == FIXED64 else 4, at)
        if at + size > len(view):
            raise WireError(f"field {number} needs {size:,} bytes at byte {at:,}, and {len(view) - at:,} are left")
        yield number, kind, view[at : at + size]
        at += size


def signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def varint(value: int) -> bytes:
    value %= 2**64
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


def encode_field(number: int, value: int | bytes | memoryview) -> bytes:
    if isinstance(value, int):
        return varint(number << 3 | VARINT) + varint(value)
    return b"".join((varint(number << 3 | BYTES), varint(len(value)), value))
