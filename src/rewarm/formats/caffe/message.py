"""A Protocol Buffers message that knows where it was written."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rewarm.formats.caffe.schema import BY_AXIS, fields_of


class FieldValue(NamedTuple):
    """A field as a text file spells it, before any schema gives it a meaning."""

    name: str
    line: int
    value: "str | bytes | list[FieldValue]"  # a bare word, a quoted string, or a message


class Message:
    """Fields read as attributes: the default where one is unset, and a list where it is repeated.

    Blobs are NumPy arrays. `unknown` keeps the fields of a text file that the schema lacks.
    """

    __slots__ = ("kind", "place", "unknown", "values")

    def __init__(self, kind: str, place: str = "", /, **values: Any) -> None:
        self.kind = kind
        self.place = place
        self.values = values
        self.unknown: list[FieldValue] = []

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or name not in fields_of(self.kind):
            raise AttributeError(name)
        if name in self.values:
            return self.values[name]
        field = fields_of(self.kind)[name]
        if field.repeated:
            return []
        return Message(field.type, self.place) if field.is_message else field.default

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def __repr__(self) -> str:
        return f"Message({self.kind!r}, {self.values})"

    def stated(self, name: str) -> Any:
        """Return a field's value, or None if it is unset."""
        return self.values.get(name)

    def add(self, name: str, value: Any) -> None:
        if fields_of(self.kind)[name].repeated:
            self.values.setdefault(name, []).append(value)
        elif name in self.values and (self.kind, name) in BY_AXIS:
            self.values[name] = [*(each for own, each in self.items() if own == name), value]
        else:
            self.values[name] = value

    def changed(self, **values: Any) -> "Message":
        """Return a copy with these fields replaced, or unset where the value is None."""
        merged = {name: value for name, value in (self.values | values).items() if value is not None}
        copy = Message(self.kind, self.place, **merged)
        copy.unknown = self.unknown
        return copy

    def items(self) -> Iterator[tuple[str, Any]]:
        """Yield every value that is set with its field's name, a repeated field's one by one."""
        for name, value in self.values.items():
            yield from ((name, each) for each in (value if isinstance(value, list) else [value]))

    def unknown_fields(self) -> Iterator[tuple[str, int, str]]:
        """Yield the dotted name, the line and the message's kind of each unknown field, here and in nested messages."""
        yield from ((entry.name, entry.line, self.kind) for entry in self.unknown)
        for name, value in self.items():
            if isinstance(value, Message) and value.kind not in ("Net", "Layer"):
                yield from ((f"{name}.{inner}", line, kind) for inner, line, kind in value.unknown_fields())
