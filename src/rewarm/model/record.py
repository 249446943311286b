"""Records: the frozen dataclasses that snapshots store and cache keys are made from."""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

Shape = tuple[int, ...]
T = TypeVar("T")

CLASS_OF_TAG: dict[str, type] = {}
TAG_OF_CLASS: dict[type, str] = {}


class _Methods:
    """Those of a frozen dataclass. Compiling them for each record, as `dataclass` does, is a quarter of a launch."""

    def __init__(self: Any, /, *values: Any, **named: Any) -> None:
        own, given = vars(self), dict(zip(self.__match_args__, values, strict=False), **named)
        own.update(self._defaults, **given)
        if len(given) != len(values) + len(named) or len(own) != len(self._defaults):
            raise TypeError(f"{type(self).__name__} takes {self.__match_args__}, not {values} and {named}")
        for name, factory in self._factories.items():
            if name not in given:
                if factory is MISSING:
                    raise TypeError(f"{type(self).__name__} needs {name!r}")
                own[name] = factory()

    def __eq__(self, other: object) -> bool:
        return _values(self) == _values(other) if type(self) is type(other) else NotImplemented

    def __hash__(self) -> int:
        return hash(_values(self))

    def __repr__(self: Any) -> str:
        listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in self.__match_args__)
        return f"{type(self).__qualname__}({listed})"

    def __setattr__(self, name: str, value: object = None) -> None:
        raise FrozenInstanceError(f"cannot change {name!r}")

    __delattr__ = __setattr__


def _values(each: Any) -> tuple[Any, ...]:
    return tuple(getattr(each, name) for name in each.__match_args__)


@dataclass_transform(frozen_default=True)
def frozen(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that is quick to define: a record, or a base of records."""
    made: Any = cls
    made.__doc__ = made.__doc__ or made.__name__  # else `dataclass` works one out, slowly
    dataclass(made, init=False, eq=False, repr=False)
    made._defaults = {each.name: each.default for each in fields(made)}
    made._factories = {each.name: each.default_factory for each in fields(made) if each.default is MISSING}
    for name, method in vars(_Methods).items():
        if callable(method) and name not in vars(made):
            setattr(made, name, method)
    return cls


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
        CLASS_OF_TAG[tag] = frozen(cls)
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
