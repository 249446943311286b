"""The text of a .param, and the arrays of a .bin."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files.text import read_lines
from rewarm.model.record import Shape

_FIRST_ARRAY_KEY = -23300  # an array's key is this less its number, and its first value is its length
_HALF, _RAW, _INT8 = 0x01306B47, (0, 0x0002C056), 0x000D4B38
_TABLE_SIZE = 256


@dataclass(frozen=True)
class Layer:
    place: str
    kind: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fields: Mapping[int, tuple[float, ...]]


def read_layers(path: Path) -> list[Layer]:
    """The first line is the magic number, and the second counts the layers and the blobs."""
    _, *lines = read_lines(path)
    stated = lines[0][1].split()[0] if lines else "no"
    if stated != str(len(lines) - 1):
        raise FormatError(f"{path} states {stated:.20} layers, and lists {max(len(lines) - 1, 0)}. Copy it again.")
    return [_layer(line, f"{path}:{number}") for number, line in lines[1:]]


def _layer(line: str, place: str) -> Layer:
    try:
        kind, name, inputs, outputs, *rest = line.split()
        first, last = int(inputs), int(inputs) + int(outputs)
        fields = {}
        for word in rest[last:]:
            key, text = word.split("=")
            values = tuple(map(float, text.split(",")))
            is_array = int(key) <= _FIRST_ARRAY_KEY
            fields[_FIRST_ARRAY_KEY - int(key) if is_array else int(key)] = values[is_array:]
        if 0 <= first < last <= len(rest) and all(math.isfinite(value) for each in fields.values() for value in each):
            return Layer(place, kind, name, tuple(rest[:first]), tuple(rest[first:last]), fields)
    except ValueError:
        pass
    raise FormatError(f"{place}: a layer is a type, a name, two counts, its blobs and NUMBER=VALUE pairs. Correct it.")


class Weights:
    """Arrays lie one after another, in the order of the layers. `arrays` has those read so far, by key."""

    def __init__(self, content: bytes, misfit: str) -> None:
        self.content, self.misfit, self.offset = content, misfit, 0
        self.arrays: dict[str, np.ndarray] = {}

    def raw(self, shape: Shape, key: str) -> np.ndarray:
        return self._take("<f4", limits.checked_size(shape, key), key).reshape(shape)

    def tagged(self, shape: Shape, key: str) -> np.ndarray:
        """A tag says how the numbers are stored. Any unknown one stands for bytes that index a table."""
        count, [tag] = limits.checked_size(shape, key), self._take("<u4", 1, key)
        if tag == _INT8:
            raise FormatError(f"{self.misfit}: {key} is quantised to int8. Use the model that it was made from.")
        if tag in _RAW:
            return self.raw(shape, key)
        if tag == _HALF:
            return self._take("<f2", count, key).astype(np.float32).reshape(shape)
        return self._take("<f4", _TABLE_SIZE, key)[self._take("u1", count, key)].reshape(shape)

    def expect_end(self) -> None:
        if (left := len(self.content) - self.offset) > 0:
            raise FormatError(f"{self.misfit}: {left:,} bytes are left over. Use the .bin that belongs to it.")

    def _take(self, dtype: str, count: int, key: str) -> np.ndarray:
        start, size = self.offset, count * np.dtype(dtype).itemsize
        if start + size > len(self.content):
            raise FormatError(f"{self.misfit}: it ends within {key}. Download it again, or use the right .bin.")
        self.offset += size + -size % 4
        return np.frombuffer(self.content, dtype, count, start)
