"""Read Torch7's serialisation, ascii or binary, without executing anything."""

import struct
import warnings
from collections.abc import Generator
from typing import Any, NoReturn

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.formats.torch7.objects import (
    Function,
    Instance,
    LuaTable,
    Storage,
    Tag,
    Tensor,
    array_class,
    hollow_array,
)

# An nngraph is written as a chain from node to node, so it nests a few levels for every layer.
DEPTH = 5 * limits.LAYERS
ITEMS = 2 * limits.ITEMS  # a field is two items, its key and its value
LONGEST_NUMBER = 400

Reading = Generator[None, Any, Any]  # yields to ask for the next item of the file, and returns its own


def is_ascii(content: bytes) -> bool:
    return content[:1].isdigit()


def parse(content: bytes, place: str, *, hollow: int = 0) -> Any:
    """Return the object in a file. A negative length is a storage left out, for up to `hollow` numbers in all."""
    if is_ascii(content):
        # Git turns line ends into CRLF on Windows, taking an ascii model for text.
        content = content.replace(b"\r\n", b"\n") if content[1:3] == b"\r\n" else content
        return Parser(AsciiCursor(content, place), hollow).parse()
    failures = []
    for long in ("<i8", "<i4"):  # nothing in the file says that Windows wrote it with 4-byte longs
        parser = Parser(BinaryCursor(content, place, long), hollow)
        try:
            return parser.parse()
        except FormatError as error:
            if parser.items > ITEMS or len(parser.seen) > DEPTH:  # a second pass would only fail alike
                raise
            failures.append((len(parser.seen), error))
    raise max(failures, key=lambda failure: failure[0])[1]


class BinaryCursor:
    def __init__(self, content: bytes, place: str, long: str = "<i8") -> None:
        self.content, self.place, self.long, self.at = content, place, np.dtype(long), 0

    def where(self) -> str:
        return f"{self.place}, byte {self.at:,}"

    def fail(self, cause: str) -> NoReturn:
        raise FormatError(f"{self.where()}: {cause}. The file is damaged or is no Torch7 file: fetch or copy it again.")

    def require_room(self, size: int) -> None:
        left = len(self.content) - self.at
        if size < 0:
            self.fail(f"a length of {size:,} makes no sense")
        if size > left:
            self.fail(f"the file is cut short: {size:,} more bytes are needed and {left:,} are left")

    def skip(self, size: int) -> int:
        self.require_room(size)
        self.at += size
        return self.at - size

    def integer(self) -> int:
        return struct.unpack_from("<i", self.content, self.skip(4))[0]

    def number(self) -> float:
        return struct.unpack_from("<d", self.content, self.skip(8))[0]

    def text(self) -> bytes:
        start = self.skip(self.integer())
        return self.content[start : self.at]

    def longs(self, count: int) -> tuple[int, ...]:
        return tuple(self.array(count, np.dtype("<i8")).tolist())

    def array(self, count: int, dtype: np.dtype) -> np.ndarray:
        stored = self.long if dtype == "<i8" else dtype
        return np.frombuffer(self.content, stored, count, self.skip(count * stored.itemsize)).astype(dtype, copy=False)

    def expect_end(self) -> None:
        if self.at < len(self.content):
            self.fail(f"{len(self.content) - self.at:,} bytes follow the end of the object")


class AsciiCursor(BinaryCursor):
    """Each number, string or array is one line. Strings and byte arrays are raw, and counted."""

    def where(self) -> str:
        line = self.content.count(b"\n", 0, max(self.at - 1, 0)) + 1
        return f"{self.place}:{line}"

    def line(self) -> bytes:
        self.require_room(1)
        start, end = self.at, self.content.find(b"\n", self.at)
        self.at = len(self.content) if end < 0 else end + 1
        return self.content[start : self.at]

    def scalar(self, kind: type) -> Any:
        line = self.line()
        try:
            return kind(line if len(line) <= LONGEST_NUMBER else b"")
        except ValueError:
            self.fail(f"a number should stand here, not {line[:20]!r}")

    def integer(self) -> int:
        return self.scalar(int)

    def number(self) -> float:
        return self.scalar(float)

    def text(self) -> bytes:
        return self.array(self.integer(), np.dtype("u1")).tobytes()

    def array(self, count: int, dtype: np.dtype) -> np.ndarray:
        self.require_room(count)
        if not count:
            return np.zeros(0, dtype)
        if dtype.itemsize == 1:
            values = super().array(count, dtype)
            self.at += self.content.startswith(b"\n", self.at)
            return values
        line = self.line()
        try:
            with warnings.catch_warnings(action="error"):  # older NumPy only warns of a stray word
                values = np.fromstring(line, np.float64 if dtype.kind == "f" else np.int64, sep=" ")
        except (ValueError, DeprecationWarning):
            self.fail(f"this line should hold {count:,} numbers, but holds something else")
        if values.size != count:
            self.fail(f"this line should hold {count:,} numbers, but is cut short or padded to {values.size:,}")
        with np.errstate(over="ignore"):
            return values.astype(dtype)

    def expect_end(self) -> None:
        if self.content[self.at :].strip():
            super().expect_end()


class Parser:
    """Keeps its own stack of half-read items, as Python's is too shallow for a long nngraph."""

    def __init__(self, cursor: BinaryCursor, hollow: int) -> None:
        self.cursor, self.hollow = cursor, hollow
        self.seen: dict[int, Any] = {}
        self.items = 0

    def parse(self) -> Any:
        stack: list[Reading] = []
        while True:
            self.items += 1
            if self.items > ITEMS:
                limits.require_within(self.items, ITEMS, f"{self.cursor.place}: the number of items")
            item = self.begin()
            if isinstance(item, Generator):
                stack.append(item)
                limits.require_within(len(stack), DEPTH, f"{self.cursor.place}: the nesting of tables")
                item = None
            while stack:
                try:
                    stack[-1].send(item)
                    break
                except StopIteration as finished:
                    stack.pop()
                    item = finished.value
            else:
                self.cursor.expect_end()
                return item

    def begin(self) -> Any:
        """Return the next item, or the `Reading` that will."""
        cursor = self.cursor
        match tag := cursor.integer():
            case Tag.NIL:
                return None
            case Tag.NUMBER:
                return cursor.number()
            case Tag.STRING:
                return self.string()
            case Tag.BOOLEAN:
                return cursor.integer() == 1
            case Tag.UNSHARED_FUNCTION:
                return self.function(Tag(tag), None)
        if tag not in (Tag.TABLE, Tag.INSTANCE, Tag.EARLY_FUNCTION, Tag.FUNCTION):
            cursor.fail(f"no kind of item has the number {tag}")
        index = cursor.integer()
        if index in self.seen:
            return self.seen[index]
        if tag == Tag.TABLE:
            return self.table(index)
        return self.instance(index) if tag == Tag.INSTANCE else self.function(Tag(tag), index)

    def string(self) -> str:
        return self.cursor.text().decode("utf-8", "surrogateescape")

    def function(self, tag: Tag, index: int | None) -> Reading:
        function = Function(tag, self.cursor.text())
        if index is not None:
            self.seen[index] = function
        function.upvalues = yield
        return function

    def table(self, index: int) -> Reading:
        table = self.seen[index] = LuaTable()
        count = self.cursor.integer()
        self.cursor.require_room(count)
        for _ in range(count):
            key = yield
            value = yield
            if value is not None:
                table[key] = value
        return table

    def instance(self, index: int) -> Any:
        name, version = self.string(), 0
        if name.startswith("V ") and name[2:].isdecimal() and len(name) < 12:
            name, version = self.string(), int(name[2:])
        match array_class(name):
            case (dtype, "Storage"):
                return self.storage(index, name, dtype)
            case (_, "Tensor"):
                return self.tensor(index, name)
        return self.fields(index, Instance(name, LuaTable(), version))

    def fields(self, index: int, instance: Instance) -> Reading:
        self.seen[index] = instance
        start = self.cursor.at
        if self.cursor.integer() != Tag.TABLE:
            raise FormatError(
                f"{self.cursor.where()}: {instance!r} is saved in a layout that only its own Lua code can read. "
                "Use a file that holds the network alone."
            )
        self.cursor.at = start
        instance.fields = yield
        if not isinstance(instance.fields, LuaTable):
            self.cursor.fail(f"the fields of {instance!r} are no table")
        return instance

    def storage(self, index: int, name: str, dtype: np.dtype) -> Storage:
        [count] = self.cursor.longs(1)
        if 0 < -count <= self.hollow:
            self.hollow += count
            storage = Storage(name, hollow_array(-count, dtype), True)
        else:
            storage = Storage(name, self.cursor.array(count, dtype))
        self.seen[index] = storage
        return storage

    def tensor(self, index: int, name: str) -> Reading:
        cursor = self.cursor
        axes = cursor.integer()
        limits.require_within(axes, limits.AXES, f"{cursor.place}: a tensor's number of axes")
        shape, strides, [offset] = cursor.longs(axes), cursor.longs(axes), cursor.longs(1)
        limits.checked_size(shape, f"{cursor.place}: a tensor")
        tensor = self.seen[index] = Tensor(name, shape, strides, offset - 1)
        storage = yield
        if not isinstance(storage, Storage | None):
            cursor.fail(f"a tensor's storage is {storage!r:.60}")
        tensor.storage = storage
        if storage and tensor.size and (min(tensor.offset, *strides) < 0 or tensor.reach > storage.values.size):
            cursor.fail(f"{tensor!r} reaches outside {storage!r}")
        return tensor
