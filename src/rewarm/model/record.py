"""Records: the frozen dataclasses that snapshots store and cache keys are made from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

import numpy as np

Shape = tuple[int, ...]
T = TypeVar("T")

CLASS_OF_TAG: dict[str, type] = {}
TAG_OF_CLASS: dict[type, str] = {}


@dataclass_transform(frozen_default=True)
def record(tag: str) -> Callable[[type[T]], type[T]]:
    """Make a frozen dataclass that snapshots store under `tag`.

    The tag and the field names are part of the snapshot format; the class name is not. A field added
    after a release needs a default that keeps the old behaviour. Fields hold numbers, strings, bytes,
    None, tuples, string-keyed mappings and other records.
    """

    def register(cls: type[T]) -> type[T]:
        if tag in CLASS_OF_TAG:
            raise TypeError(f"the record tag {tag!r} is taken by {CLASS_OF_TAG[tag]}")
        CLASS_OF_TAG[tag] = dataclass(frozen=True)(cls)
        TAG_OF_CLASS[cls] = tag
        return cls

    return register


@record("table")
class Table:
    """A constant float32 array inside a record, such as a mean image."""

    shape: Shape
    content: bytes

    @classmethod
    def of(cls, array: np.ndarray) -> "Table":
        return cls(tuple(array.shape), np.asarray(array, "<f4").tobytes())

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.content, "<f4").reshape(self.shape)

    def __repr__(self) -> str:
        return f"Table{self.shape}"
