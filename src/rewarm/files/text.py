"""Decode text however it was saved, and show names from files as plain text."""

import codecs
import re
from pathlib import Path

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files.compression import read_bytes

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def decode_text(content: bytes) -> str:
    """Return text with "\\n" line ends and plain spaces, from UTF-8, UTF-16, UTF-32 or Windows Latin-1."""
    encoding = next((name for mark, name in _MARKS.items() if content.startswith(mark)), None)
    encoding = encoding or _unmarked_utf16(content[:64])
    try:
        text = content.decode(encoding or "utf-8", "replace" if encoding else "strict")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")


def _unmarked_utf16(head: bytes) -> str | None:
    for letters, zeros, encoding in ((head[::2], head[1::2], "utf-16-le"), (head[1::2], head[::2], "utf-16-be")):
        if len(head) >= 4 and not any(zeros) and all(letters):
            return encoding
    return None


def read_text(path: Path) -> str:
    text = decode_text(read_bytes(path, limits.DEFINITION_BYTES))
    limits.require_within(text.count("\n"), limits.ITEMS, f"{path}: the number of lines")
    return text


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the stripped lines that are not blank, each with its number. Lists may be long."""
    return lines_of(read_bytes(path), path)


def lines_of(content: bytes, path: Path) -> list[tuple[int, str]]:
    text = decode_text(content).rstrip("\0")
    if "\0" in text:
        raise FormatError(f"{path} is not a text file. A list with one entry on each line is wanted here.")
    return [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]


def printable(text: str) -> str:
    """Spell out control characters, so that a name from a file cannot drive a terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
