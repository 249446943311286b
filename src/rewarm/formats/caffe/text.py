"""The text form of Protocol Buffers, with line numbers and with room for fields that forks added."""

import codecs
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.errors import FormatError, warn
from rewarm.formats.caffe.blobs import array_of_message, message_of_array
from rewarm.formats.caffe.message import FieldValue, Message
from rewarm.formats.caffe.schema import BY_AXIS, ENUMS, Field, fields_of

_TOKEN = re.compile(r"""[\w.+-]+|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|#.*|\n|\S""")
_WORD = re.compile(r"[\w.+-]")
_INTEGER = re.compile(r"([-+]?)(?:0[xX]([0-9a-fA-F]{1,16})|(0[0-7]{1,22})|([0-9]{1,19})(?:\.0*)?)")
_CLOSERS = {"{": "}", "<": ">"}
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_EXPECTED = {
    "int": "a whole number",
    "uint": "a whole number from 0 up",
    "float": "a number",
    "bool": "true or false",
    "text": "a quoted string",
}


class _Scanner:
    def __init__(self, text: str, source: str) -> None:
        self.source = source
        self.matches = _TOKEN.finditer(text)
        self.line = 1
        self.token = ""
        self.layers = self.values = 0
        self.advance()

    def advance(self) -> str:
        """Return the token at hand and move to the next, which is empty at the end."""
        taken, self.token = self.token, ""
        for match in self.matches:
            if match[0] == "\n":
                self.line += 1
            elif match[0][0] != "#":
                self.token = match[0]
                break
        return taken

    def skip(self, *tokens: str) -> bool:
        return self.token in tokens and bool(self.advance())

    def unexpected(self, wanted: str) -> FormatError:
        found = {"": "the end of the file", '"': "a string that is never closed"}.get(self.token.replace("'", '"'))
        return FormatError(
            f"{self.source}:{self.line}: expected {wanted}, found {found or repr(self.token[:40])}. "
            "Check the braces, colons and quotes here and just above."
        )

    def entries(self, closer: str = "", opened: int = 0, depth: int = 0) -> list[FieldValue]:
        limits.require_within(depth, limits.NESTING, f"{self.source}:{self.line}: the depth of nesting")
        entries = []
        while self.token != closer:
            if not self.token.isidentifier():
                raise self.unexpected("a field name" + (f" or the {closer} for line {opened}" if closer else ""))
            line, name = self.line, self.advance()
            if name in ("layer", "layers") and depth < 2:
                self.layers += 1
                limits.require_within(self.layers, limits.LAYERS, f"{self.source}:{line}: the number of layers")
            if not self.skip(":") and self.token not in ("{", "<", "["):
                raise self.unexpected(f"a colon or a brace after {name!r}")
            if self.skip("["):
                while not self.skip("]"):
                    entries.append(FieldValue(name, line, self.value(depth)))
                    if not self.skip(",") and self.token != "]":
                        raise self.unexpected("a comma or a ]")
            else:
                entries.append(FieldValue(name, line, self.value(depth)))
            self.skip(",", ";")
        self.advance()
        return entries

    def value(self, depth: int) -> str | bytes | list[FieldValue]:
        self.values += 1
        if self.values > limits.ITEMS:
            limits.require_within(self.values, limits.ITEMS, f"{self.source}:{self.line}: the number of fields")
        if self.token in _CLOSERS:
            line = self.line
            return self.entries(_CLOSERS[self.advance()], line, depth + 1)
        if _WORD.match(self.token):
            word = self.advance()
            return word + self.advance() if word == "-" else word
        pieces = []
        while len(self.token) > 1 and self.token[0] in "\"'":
            pieces.append(_unescaped(self.advance()[1:-1]))
        if not pieces:
            raise self.unexpected("a value")
        return b"".join(pieces)


def _unescaped(body: str) -> bytes:
    raw = body.encode(errors="replace")
    # A Windows path with single backslashes is a common slip, and has escapes that mean nothing.
    if "\\" not in body or re.search(r"""\\[^abfnrtvx0-7'"?]|\\x[^0-9a-fA-F]""", body.replace("\\\\", "")):
        return raw
    try:
        with warnings.catch_warnings(action="ignore"):
            return bytes(codecs.escape_decode(raw)[0])
    except ValueError:
        return raw


def scan(text: str, source: str) -> list[FieldValue]:
    return _Scanner(text, source).entries()


def parse(text: str, kind: str, source: str) -> Message:
    return interpret(scan(text, source), kind, source)


def interpret(entries: list[FieldValue], kind: str, source: str, line: int = 0) -> Message:
    message, fields = Message(kind, f"{source}:{line}" if line else source), fields_of(kind)
    lines: dict[str, int] = {}
    for entry in entries:
        field = fields.get(entry.name)
        if field is None:
            message.unknown.append(entry)
            continue
        if entry.name in lines and not field.repeated and (kind, entry.name) not in BY_AXIS:
            warn(f"{source}:{entry.line}: {entry.name} is also set on line {lines[entry.name]}; the later one is used.")
        lines[entry.name] = entry.line
        message.add(entry.name, _value(entry, field, source))
    return message


def _value(entry: FieldValue, field: Field, source: str) -> Any:
    if isinstance(entry.value, list):
        if field.is_message:
            message = interpret(entry.value, field.type, source, entry.line)
            return array_of_message(message) if field.type == "Blob" else message
    elif not field.is_message:
        text = entry.value.decode(errors="replace") if isinstance(entry.value, bytes) else entry.value
        value = _scalar(text, field.type)
        if value is not None:
            return value
    choices = "one of " + ", ".join(filter(None, ENUMS.get(field.type, ())))
    wanted = "a message in braces" if field.is_message else _EXPECTED.get(field.type, choices)
    found = "a message" if isinstance(entry.value, list) else _spelled(entry.value)[:40]
    raise FormatError(f"{source}:{entry.line}: {entry.name} takes {wanted}, not {found}. Correct the value.")


def _scalar(text: str, type_: str) -> Any:
    """Return what `text` means as a value of this type, or None."""
    if type_ == "text":
        return text
    if type_ == "bool":
        return _TRUTHS.get(text.lower())
    if type_ == "float":
        try:
            return float(re.sub(r"(?<=[0-9.])[fF]$", "", text))
        except ValueError:
            return None
    if type_ == "engine":  # forks add their own, and none changes a result
        return text if text in ENUMS[type_] else "DEFAULT"
    number = _integer(text)
    if type_ in ("int", "uint"):
        return None if number is None or (number < 0 and type_ == "uint") else number
    names = ENUMS[type_]
    if number is not None:
        return names[number] or None if 0 <= number < len(names) else None
    # The layer types of V1 forks are kept, to be listed with the other unknown layers.
    return text if type_ == "v1_type" or (text and text in names) else None


def _integer(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    if not match:
        return None
    sign, hexadecimal, octal, decimal = match.groups()
    return int(sign + (hexadecimal or octal or decimal), 16 if hexadecimal else 8 if octal else 10)


def render(message: Message) -> str:
    return "".join(f"{line}\n" for line in _lines(_entries(message), ""))


def _entries(message: Message) -> list[FieldValue]:
    fields = fields_of(message.kind)
    return [FieldValue(name, 0, _written(value, fields[name])) for name, value in message.items()] + message.unknown


def _written(value: Any, field: Field) -> str | bytes | list[FieldValue]:
    if field.is_message:
        return _entries(message_of_array(value) if isinstance(value, np.ndarray) else value)
    if field.type == "text":
        return str(value).encode()
    return str(value).lower() if field.type == "bool" else str(value)


def _lines(entries: list[FieldValue], indent: str) -> Iterator[str]:
    for name, _, value in entries:
        if isinstance(value, list):
            yield f"{indent}{name} {{"
            yield from _lines(value, indent + "  ")
            yield f"{indent}}}"
        else:
            yield f"{indent}{name}: {_spelled(value)}"


def _spelled(value: str | bytes) -> str:
    if isinstance(value, str):
        return value
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03o" % match[0][0], value).decode() + '"'
