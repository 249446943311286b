"""Write objects as Torch7 does, with 8-byte longs."""

import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rewarm.formats.torch7.objects import Function, Instance, LuaTable, Storage, Tag, Tensor

NUMBERS_AT_ONCE = 1 << 16


def serialise(root: Any, *, text: bool = False, hollow: bool = False) -> bytes:
    """`text` picks the ascii form. With `hollow`, hollow storages are left out, which only `parse` reads."""
    serialiser = AsciiSerialiser(hollow) if text else BinarySerialiser(hollow)
    stack: list[Iterator[Any]] = [iter([root])]
    while stack:
        for item in stack[-1]:
            stack.append(serialiser.item(item))
            break
        else:
            stack.pop()
    return b"".join(serialiser.parts)


class BinarySerialiser:
    def __init__(self, hollow: bool) -> None:
        self.hollow = hollow
        self.parts: list[bytes] = []
        self.indices: dict[Any, int] = {}

    def integer(self, value: int) -> None:
        self.parts.append(struct.pack("<i", value))

    def number(self, value: float) -> None:
        self.parts.append(struct.pack("<d", value))

    def array(self, values: np.ndarray) -> None:
        self.parts.append(values.tobytes())

    def longs(self, values: Sequence[int]) -> None:
        self.array(np.array(values, "<i8"))

    def text(self, value: str | bytes) -> None:
        content = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
        self.integer(len(content))
        self.array(np.frombuffer(content, "u1"))

    def item(self, item: Any) -> Iterator[Any]:
        """Write an item, yielding those inside it where they belong."""
        match item:
            case None:
                self.integer(Tag.NIL)
            case bool():
                self.integer(Tag.BOOLEAN)
                self.integer(item)
            case int() | float():
                self.integer(Tag.NUMBER)
                self.number(item)
            case str():
                self.integer(Tag.STRING)
                self.text(item)
            case LuaTable():
                if self.is_new(Tag.TABLE, item):
                    self.integer(len(item))
                    yield from (part for entry in item.items() for part in entry)
            case Function():
                if self.is_new(item.tag, item):
                    self.text(item.code)
                    yield item.upvalues
            case _:
                if self.is_new(Tag.INSTANCE, item):
                    yield from self.instance(item)

    def is_new(self, tag: Tag, item: Any) -> bool:
        """Write the item's tag and index. One that was written before needs no more."""
        self.integer(tag)
        if tag == Tag.UNSHARED_FUNCTION:
            return True
        new = item not in self.indices
        self.integer(self.indices.setdefault(item, len(self.indices) + 1))
        return new

    def instance(self, item: Instance | Tensor | Storage) -> Iterator[Any]:
        if version := item.version if isinstance(item, Instance) else 1:
            self.text(f"V {version}")
        self.text(item.name)
        if isinstance(item, Instance):
            yield item.fields
        elif isinstance(item, Tensor):
            self.integer(len(item.shape))
            for numbers in (item.shape, item.strides, [item.offset + 1]):
                self.longs(numbers)
            yield item.storage
        elif item.hollow and self.hollow:
            self.longs([-item.values.size])
        else:
            self.longs([item.values.size])
            self.array(item.values)


class AsciiSerialiser(BinarySerialiser):
    def integer(self, value: int) -> None:
        self.parts.append(b"%d\n" % value)

    def number(self, value: float) -> None:
        self.parts.append(b"%.17g\n" % value)

    def array(self, values: np.ndarray) -> None:
        if not values.size:
            return
        if values.itemsize == 1:
            self.parts.append(values.tobytes())
        else:
            form = b"%d" if values.dtype.kind != "f" else b"%.17g" if values.itemsize == 8 else b"%.9g"
            runs = (values[at : at + NUMBERS_AT_ONCE].tolist() for at in range(0, values.size, NUMBERS_AT_ONCE))
            self.parts.append(b" ".join(b" ".join([form] * len(run)) % tuple(run) for run in runs))
        self.parts.append(b"\n")
