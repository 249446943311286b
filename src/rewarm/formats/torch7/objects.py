"""What a .t7 file holds, as inert Python objects.

Lua's nil, booleans, numbers and strings are None, bool, float and str. Everything else compares by
identity, as in Lua, since tables may be keys of tables and may contain themselves.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from rewarm.model.record import Shape

ELEMENT_TYPES = {
    "Byte": "u1",
    "Char": "i1",
    "Short": "<i2",
    "Int": "<i4",
    "Long": "<i8",
    "Half": "<f2",
    "Float": "<f4",
    "Double": "<f8",
    "": "<f4",  # torch.CudaTensor
}


class Tag(IntEnum):
    """The number that precedes each item."""

    NIL = 0
    NUMBER = 1
    STRING = 2
    TABLE = 3
    INSTANCE = 4
    BOOLEAN = 5
    UNSHARED_FUNCTION = 6
    EARLY_FUNCTION = 7
    FUNCTION = 8


def array_class(name: str) -> tuple[np.dtype, str] | None:
    """Return the element type and "Tensor" or "Storage", or None for any other class."""
    match = re.fullmatch(rf"torch\.(?:Cuda|Cl)?({'|'.join(ELEMENT_TYPES)})(Tensor|Storage)", name)
    return (np.dtype(ELEMENT_TYPES[match[1]]), match[2]) if match else None


class LuaTable(dict[Any, Any]):
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__
    __ne__ = object.__ne__

    @classmethod
    def of(cls, items: Iterable[Any]) -> "LuaTable":
        return cls(enumerate(items, 1))

    def sequence(self) -> list[Any]:
        """Return the items at 1, 2, 3 and so on, up to the first gap."""
        items: list[Any] = []
        while (item := self.get(len(items) + 1)) is not None:
            items.append(item)
        return items

    def __repr__(self) -> str:
        return f"a table of {len(self)} entries"


@dataclass(eq=False, repr=False)
class Instance:
    """An object of a Torch class. Version 0 is from before classes had versions."""

    name: str
    fields: LuaTable
    version: int = 1

    def __repr__(self) -> str:
        return f"an object of class {self.name[:80]!r}"


@dataclass(eq=False, repr=False)
class Function:
    """Lua bytecode. It is carried along so that a saved file keeps it, and is never looked into."""

    tag: Tag
    code: bytes
    upvalues: Any = None

    def __repr__(self) -> str:
        return "a Lua function"


@dataclass(eq=False, repr=False)
class Storage:
    """A flat array. A hollow one has a length but no content yet, and reads as zeros."""

    name: str
    values: np.ndarray
    hollow: bool = False

    def empty_out(self) -> None:
        self.values, self.hollow = hollow_array(self.values.size, self.values.dtype), True

    def __repr__(self) -> str:
        return f"a storage of {self.values.size} numbers"


def hollow_array(size: int, dtype: np.dtype | str) -> np.ndarray:
    return np.broadcast_to(np.zeros((), dtype), (size,))


@dataclass(eq=False, repr=False)
class Tensor:
    """A strided view of a storage, with `offset` counted from 0. An empty tensor has no axes."""

    name: str
    shape: Shape = ()
    strides: Shape = ()
    offset: int = 0
    storage: Storage | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> "Tensor":
        return cls.covering(Storage("torch.FloatStorage", np.array(array, "<f4").ravel()), array.shape)

    @classmethod
    def hollow(cls, *shape: int) -> "Tensor":
        return cls.covering(Storage("torch.FloatStorage", hollow_array(math.prod(shape), "<f4"), True), shape)

    @classmethod
    def covering(cls, storage: Storage, shape: Shape) -> "Tensor":
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(storage.name.replace("Storage", "Tensor"), tuple(shape), strides, 0, storage)

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.shape and self.storage else 0

    @property
    def reach(self) -> int:
        """How long the storage must be."""
        return self.offset + 1 + sum((size - 1) * step for size, step in zip(self.shape, self.strides, strict=True))

    @property
    def array(self) -> np.ndarray:
        """A view: writing to it changes the storage. The parser has checked that it stays inside."""
        if self.storage is None or not self.size:
            return np.zeros(0, np.float32)
        values = self.storage.values[self.offset :]
        steps = [step * values.strides[0] * (size > 1) for size, step in zip(self.shape, self.strides, strict=True)]
        return np.lib.stride_tricks.as_strided(values, self.shape, steps, writeable=values.flags.writeable)

    def clear(self) -> None:
        self.shape, self.strides, self.offset, self.storage = (), (), 0, None

    def __repr__(self) -> str:
        return f"a tensor of shape {self.shape}"


def long_storage(numbers: Sequence[int]) -> Storage:
    return Storage("torch.LongStorage", np.array(numbers, "<i8"))


def module(name: str, *children: Instance, **fields: Any) -> Instance:
    """Make a module with the fields that every nn.Module has. Fields that are None are left out."""
    buffers = {"output": Tensor("torch.FloatTensor"), "gradInput": Tensor("torch.FloatTensor")}
    table = LuaTable(_type="torch.FloatTensor", train=False, **buffers)
    if children:
        table["modules"] = LuaTable.of(children)
    table.update({key: value for key, value in fields.items() if value is not None})
    return Instance(name, table)
