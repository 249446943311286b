"""Read a file of class names."""

from pathlib import Path

from rewarm.errors import warn
from rewarm.files.compression import read_bytes
from rewarm.files.content import Kind, require_kind
from rewarm.files.text import decode_text, lines_of

# A name such as "0: person" makes a list look like a definition.
KINDS_OF_LISTS = (Kind.TEXT, Kind.PROTOTXT, Kind.DARKNET_DATA, Kind.JULIA)


def read_names(path: Path) -> tuple[str, ...]:
    """Names go on into results and snapshots, so letters that may be garbled are pointed out."""
    # The names 3, 4, 5 start as Torch7's text form does.
    require_kind(path, "a list of class names", *KINDS_OF_LISTS, Kind.TORCH7)
    content = read_bytes(path)
    lines = lines_of(content, path)
    strict = decode_text(content, "replace").split("\n")
    if doubtful := next((each for each in lines if "\ufffd" in strict[each[0] - 1]), None):
        warn(
            f"{path} is not UTF-8, so it is read as Windows-1252: line {doubtful[0]} is {doubtful[1]!r:.60}. "
            "If that is garbled, save the file as UTF-8."
        )
    return tuple(line for _, line in lines)
