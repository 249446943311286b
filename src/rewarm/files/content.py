"""Recognise a file by what is in it. Names and suffixes mislead."""

import enum
import re
import struct
from pathlib import Path

from rewarm.errors import FormatError
from rewarm.files.compression import read_head
from rewarm.files.text import decode_text

_HEAD_BYTES = 2**16
_HDF5 = b"\x89HDF\r\n\x1a\n"


class Kind(enum.Enum):
    """Each value completes the sentence "This file is ..."."""

    EMPTY = "empty"
    WEB_PAGE = "a saved web page"
    LFS_POINTER = "a Git LFS pointer"
    ZIP = "a zip archive"
    TAR = "a tar archive"
    IMAGE = "an image"
    NUMPY = "a NumPy array"
    ONNX = "an ONNX model"
    SNAPSHOT = "a safetensors file"
    HDF5 = "an HDF5 file"
    JLD = "a Julia data file"
    PICKLE = "a Python pickle"
    TORCH7 = "a Torch7 file"
    JSON = "a JSON document"
    PROTOTXT = "a Caffe definition or solver"
    PROTOBUF = "a binary Caffe file"
    DARKNET_CFG = "a Darknet cfg"
    DARKNET_DATA = "a Darknet data file"
    DARKNET_WEIGHTS = "Darknet weights"
    NCNN = "an ncnn definition"
    JULIA = "a Julia script"
    TEXT = "text of no known format"
    BINARY = "of no known format"


_REMEDIES = {
    Kind.EMPTY: "Download or copy it again.",
    Kind.WEB_PAGE: "Download the file itself (the raw link), not the page that shows it.",
    Kind.LFS_POINTER: "Run `git lfs pull` in its repository to get the real file.",
    Kind.ZIP: "Unpack it and pass the file inside.",
    Kind.TAR: "Unpack it and pass the file inside.",
    Kind.ONNX: "rewarm writes ONNX but does not read it: run it with ONNX Runtime.",
}
_MAGIC = {
    _HDF5: Kind.HDF5,
    b"Julia data file": Kind.JLD,
    b"version https://git-lfs": Kind.LFS_POINTER,
    b"PK\x03\x04": Kind.ZIP,
    b"\x93NUMPY": Kind.NUMPY,
    b"\x89PNG": Kind.IMAGE,
    b"\xff\xd8\xff": Kind.IMAGE,
    b"GIF8": Kind.IMAGE,
}
_TEXT_PATTERNS = {
    Kind.WEB_PAGE: r"(?is)\A\s*(<\?xml.*?>\s*)?<(!doctype|html|head|body|!--)",
    Kind.TORCH7: r"\A[34]\n\d+\n\d+\n",
    Kind.NCNN: r"\A\s*7767517\s",
    Kind.JSON: r'\A\s*(\{\s*"|\[\s*\{)',
    Kind.DARKNET_CFG: r"(?m)^[ \t]*\[[ \t]*(net|network|convolutional)[ \t]*\]",
    Kind.JULIA: r"(?m)^[ \t]*(using|import) +Mocha\b|^[^#\"\n]*\b[A-Z]\w*Layer[ \t]*\(",
    Kind.DARKNET_DATA: r"(?m)^[ \t]*(classes|train|valid|names|labels|backup)[ \t]*=",
    Kind.PROTOTXT: r"(?m)^[ \t]*(\w+[ \t]*:[ \t]*\S|\w+\s*:?\s*[{<])",
}


def recognise(path: Path) -> Kind:
    """Look at the start of a file, after decompressing it if need be."""
    head = read_head(path, _HEAD_BYTES)
    if not head.strip():
        return Kind.EMPTY
    magic = next((kind for start, kind in _MAGIC.items() if head.startswith(start)), None)
    return magic or _binary_kind(head) or _text_kind(head) or _protobuf_kind(head)


def _binary_kind(head: bytes) -> Kind | None:
    if head[512:520] == _HDF5:
        return Kind.JLD
    if head[257:262] == b"ustar":
        return Kind.TAR
    if head[8:10] == b'{"' and head[4:8] == bytes(4):
        return Kind.SNAPSHOT
    if re.match(rb"\x80[\x02-\x05]|c(copy_?reg|dbn\.\w+)\r?\n|\(dp\d+\r?\n", head):
        return Kind.PICKLE
    if re.match(rb"\n\x00.[^\x00]", head, re.DOTALL):  # a net without a name, which starts like UTF-16
        return Kind.PROTOBUF
    if len(head) >= 12:
        first, second, third = struct.unpack_from("<3i", head)
        if first in (3, 4) and second == 1:
            return Kind.TORCH7
        if 0 <= first <= 2 and 0 <= second < 1000 and 0 <= third < 1000:
            return Kind.DARKNET_WEIGHTS
    return None


def _text_kind(head: bytes) -> Kind | None:
    text = decode_text(head, "replace")
    # Torch7's text form holds strings of any bytes, so it is looked for before those rule text out.
    if re.match(_TEXT_PATTERNS[Kind.TORCH7], text):
        return Kind.TORCH7
    if re.search(r"[\x00-\x08\x0e-\x1f]", text) or (b"\0" in head and "\ufffd" in text[:-1]):
        return None
    lines = "\n".join(line[:300] for line in text.split("\n"))
    return next((kind for kind, pattern in _TEXT_PATTERNS.items() if re.search(pattern, lines)), Kind.TEXT)


def _protobuf_kind(head: bytes) -> Kind:
    if re.match(rb"\x08[\x03-\x14](\x12[^\x00]*?)?\x3a", head[:96], re.DOTALL) and b"caffemodel" not in head[:4096]:
        return Kind.ONNX
    # The first tag of a net (name, layers, inputs, state), a solver state (iteration) or a blob (shape).
    starts = (b"\x08", b"\x0a", b"\x12", b"\x1a", b"\x20", b"\x28", b"\x2a", b"\x32", b"\x3a", b"\x42", b"\xa2\x06")
    return Kind.PROTOBUF if head.startswith(starts) else Kind.BINARY


def require_kind(path: Path, wanted: str, *kinds: Kind) -> Kind:
    """Return the file's kind if it is one of `kinds`; otherwise say what it is instead of `wanted`."""
    kind = recognise(path)
    if kind not in kinds:
        raise mistaken(path, kind, wanted)
    return kind


def mistaken(path: Path, kind: Kind, wanted: str) -> FormatError:
    remedy = _REMEDIES.get(kind, "Check the file, and the order of the arguments.")
    return FormatError(f"{path} is {kind.value}, not {wanted}. {remedy}")
