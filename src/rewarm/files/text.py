"""Read text, and show names from files as plain text."""

import codecs
import json
import re
from pathlib import Path

from rewarm import limits
from rewarm.errors import FormatError
from rewarm.files.compression import read_bytes

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_WESTERN = "rewarm-cp1252"


def _as_western(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_WESTERN, _as_western)


def decode_text(content: bytes, errors: str = _WESTERN) -> str:
    """Return Unicode text with "\\n" line ends and plain spaces. A stray byte stands for its Windows-1252 letter."""
    text = content.decode(json.detect_encoding(content), errors).replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\ufeff", "").replace("\xa0", " ").removesuffix("\x1a")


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
