"""What a command may replace: a file of the kind being written, which is neither an input nor a run's own."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rewarm.errors import FormatError
from rewarm.files import images
from rewarm.files.content import Kind, recognise

RUN_LOG = "events.jsonl"

_RUN_FILES = re.compile(r"(step-\d+|last|best)\.safetensors|events\.jsonl")
_SNAPSHOTS = (".safetensors", ".jsonl")
_WEIGHTS = (".caffemodel", ".solverstate", ".h5", ".weights", ".jld", ".t7")
_TEXT = (Kind.TEXT, Kind.PROTOTXT, Kind.JSON)
_KINDS = {
    ".npz": (Kind.ZIP,),
    ".npy": (Kind.NUMPY,),
    ".onnx": (Kind.ONNX, Kind.PROTOBUF),
    ".safetensors": (Kind.SNAPSHOT,),
    ".caffemodel": (Kind.PROTOBUF,),
    ".solverstate": (Kind.PROTOBUF, Kind.ONNX),
    ".binaryproto": (Kind.PROTOBUF, Kind.ONNX),
    ".prototxt": (Kind.PROTOTXT,),
    ".h5": (Kind.HDF5,),
    ".hdf5": (Kind.HDF5,),
    ".weights": (Kind.DARKNET_WEIGHTS,),
    ".cfg": (Kind.DARKNET_CFG,),
    ".t7": (Kind.TORCH7,),
    ".pkl": (Kind.PICKLE,),
    ".json": (Kind.JSON, Kind.TEXT),
    ".html": (Kind.WEB_PAGE,),
    ".htm": (Kind.WEB_PAGE,),
    ".svg": (Kind.WEB_PAGE, Kind.TEXT),
    ".txt": _TEXT,
    ".py": (*_TEXT, Kind.DARKNET_DATA, Kind.JULIA),
}


def require_replaceable(output: Path, *inputs: Path | None, suffixes: Sequence[str] = (), written_as: str = "") -> None:
    """Call before any work. The suffix of `output` tells its kind, and must be one of `suffixes` if there are any.

    A file that is always `written_as` one kind may have any name but that of another kind.
    """
    if written_as and output.suffix.lower() in (*_KINDS, *images.SUFFIXES):
        suffixes = (written_as,)
    require_all_replaceable([output], inputs, suffixes, written_as)


def require_all_replaceable(
    outputs: Iterable[Path], inputs: Iterable[Path | None], suffixes: Sequence[str] = (), written_as: str = ""
) -> None:
    given = [each for each in inputs if each is not None]
    identities, folders = set(map(identity, given)), [each for each in given if each.is_dir()]
    for output in outputs:
        if identity(output) in identities or any(_holds(each, output) for each in folders):
            raise FormatError(f"{output} is also an input, and would be lost. Choose another output path.")
        if output.is_dir():
            raise FormatError(f"Cannot write {output}: it is a folder. Name a file in it.")
        if suffixes and not output.name.lower().endswith(tuple(suffixes)):
            raise FormatError(f"{output}: this output is written as {' or '.join(suffixes)}. Use that suffix.")
        if _belongs_to_a_run(output):
            raise FormatError(f"{output} belongs to the run in that folder. Choose another output path.")
        if output.is_file() and (kind := _other_kind(output, written_as or output.suffix.lower())):
            raise FormatError(f"{output} exists and is {kind.value}, which would be lost. Choose another output path.")


def identity(path: Path) -> object:
    """The same for all names of one file, hard links included."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()


def _holds(folder: Path, file: Path) -> bool:
    """A folder that is given as a model stands for its snapshots, or without any for its weights files."""
    if not (file.exists() and file.parent.samefile(folder)):
        return False
    return file.suffix in (_SNAPSHOTS if any(folder.glob("*.safetensors")) else _WEIGHTS)


def _belongs_to_a_run(path: Path) -> bool:
    """A new file under one of a run's names would be taken for its snapshot."""
    if path.name.startswith("step-") and _RUN_FILES.fullmatch(path.name) and path.exists():
        return True
    return bool(_RUN_FILES.fullmatch(path.name)) and path.with_name(RUN_LOG).exists()


def _other_kind(path: Path, suffix: str) -> Kind | None:
    """Return what the file is, if `suffix` says otherwise. Videos and other kinds are of no known format."""
    if suffix in images.SUFFIXES and images.is_image(path):
        return None
    kind = recognise(path)
    fitting = _KINDS.get(suffix, (Kind.IMAGE,) if suffix in images.SUFFIXES else (Kind.BINARY, Kind.PROTOBUF))
    return None if kind in (*fitting, Kind.EMPTY) else kind
