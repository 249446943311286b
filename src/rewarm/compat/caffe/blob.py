"""Blobs whose arrays are live views, though their values are computed only when someone looks."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.model.record import Shape

_PASSES_REMEMBERED = 3
_FIRST_COMPARED = 64


class Buffer:
    """The data or the diff of a blob.

    The values are in `frozen`, a flat array that never changes, or None for zeros. If the buffer is `compared`,
    it is replaced only when the values differ. A script is lent views of a copy, `memory`, which is kept up to date
    as long as one of them lives. `pending` is what must be called to `assign` the values.
    """

    __slots__ = ("compared", "computed", "frozen", "interest", "lent", "memory", "pending")

    def __init__(self) -> None:
        self.frozen: np.ndarray | None = None
        self.memory: np.ndarray | None = None
        self.lent: Callable[[], np.ndarray | None] | None = None
        self.pending: Callable[[Buffer], None] | None = None
        self.computed = self.compared = False
        self.interest = 0

    @property
    def held(self) -> bool:
        return self.lent is not None and self.lent() is not None

    def is_watched(self) -> bool:
        """Say, once for each pass, whether the script is likely to look."""
        if self.interest:
            self.interest -= 1
            return True
        return self.held

    def lend(self, shape: Shape) -> np.ndarray:
        if self.pending:
            self.pending(self)
        count = math.prod(shape)
        if self.memory is None or self.memory.size < count:
            kept = self.frozen if self.memory is None else None
            self.memory = kept.copy() if kept is not None and kept.size >= count else np.zeros(count, np.float32)
            self.lent = None
        owner = self.lent() if self.lent else None
        if owner is None:
            # Views of views all lead to this array, which therefore dies with the last of them.
            owner = np.frombuffer(self.memory.data, np.float32)
            self.lent = weakref.ref(owner)
        self.interest = _PASSES_REMEMBERED * self.computed
        return owner[:count].reshape(shape)

    def value(self) -> np.ndarray | None:
        if self.pending:
            self.pending(self)
        if self.memory is not None:
            held = self.held
            if (self.frozen is not None and not self.compared) or _differs(self.memory, self.frozen):
                self.frozen = self.memory.copy() if held else self.memory
            if not held:
                self.memory = self.lent = None
        return self.frozen

    def array(self, shape: Shape) -> np.ndarray:
        """Return the values, which the caller must not change."""
        flat, count = self.value(), math.prod(shape)
        return np.zeros(shape, np.float32) if flat is None or flat.size < count else flat[:count].reshape(shape)

    def assign(self, array: np.ndarray | None) -> None:
        """Take over `array`, which no one may change from now on."""
        self.frozen = flat = None if array is None else np.asarray(array, np.float32).reshape(-1)
        self.pending, self.computed = None, True
        if self.memory is None:
            return
        if not self.held or (flat is not None and flat.size > self.memory.size):
            self.memory = self.lent = None
        elif flat is None:
            self.memory.fill(0)
        else:
            self.memory[: flat.size] = flat

    def defer(self, compute: "Callable[[Buffer], None]") -> None:
        if self.lent and self.held:
            compute(self)
        else:
            self.frozen = self.memory = self.lent = None
            self.pending = compute


def _differs(memory: np.ndarray, frozen: np.ndarray | None) -> bool:
    if frozen is None:
        return bool(memory[:_FIRST_COMPARED].any() or memory.any())
    new, old = memory.view(np.int32), frozen.view(np.int32)  # NaN is unequal to itself, but its bits are not
    return not (np.array_equal(new[:_FIRST_COMPARED], old[:_FIRST_COMPARED]) and np.array_equal(new, old))


class Blob:
    """`data` and `diff` are writable float32 arrays. One that is kept shows what later passes compute."""

    def __init__(self, shape: Shape = (), name: str = "") -> None:
        self.shape = tuple(shape)
        self._name = name
        self._data, self._diff = Buffer(), Buffer()
        self._loss_weight = 0.0

    def __repr__(self) -> str:
        return f"<caffe.Blob {self._name!r} {self.shape}>"

    @property
    def data(self) -> np.ndarray:
        return self._data.lend(self.shape)

    @data.setter
    def data(self, values: Any) -> None:
        self.data[...] = values

    @property
    def diff(self) -> np.ndarray:
        return self._diff.lend(self.shape)

    @diff.setter
    def diff(self, values: Any) -> None:
        self.diff[...] = values

    def reshape(self, *sizes: int) -> None:
        try:
            shape = tuple(map(int, sizes))
        except (TypeError, ValueError):
            shape = None
        if shape != sizes or min(shape, default=0) < 0:
            raise ModelError(f"Blob {self._name!r} cannot take the shape {sizes}. Give whole numbers: reshape(*shape).")
        limits.checked_size(shape, f"Blob {self._name!r}")
        self.shape = shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ModelError(f"Blob {self._name!r} of shape {self.shape} has more than four axes. Use its `shape`.")
        return (*self.shape, 1, 1, 1, 1)[axis]

    num = property(lambda self: self._size(0))
    channels = property(lambda self: self._size(1))
    height = property(lambda self: self._size(2))
    width = property(lambda self: self._size(3))

    def _values(self) -> np.ndarray:
        return self._data.array(self.shape)

    def _fill(self, array: np.ndarray) -> None:
        self.shape = array.shape
        self._data.assign(array)


class BlobVec(list[Blob]):
    def __setitem__(self, index: Any, blob: Any) -> None:
        """From now on the layer uses the values of `blob`."""
        if self[index].count != blob.count:
            raise ModelError(f"{blob} cannot take the place of {self[index]}. Their sizes must be equal.")
        self[index]._data = blob._data

    def add_blob(self, *sizes: int) -> None:
        self.append(Blob())
        self[-1].reshape(*sizes)
