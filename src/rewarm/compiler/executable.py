"""A compiled job as plain data: all that it takes to run it, and quick to load from the cache."""

import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from rewarm.compiler.dtypes import DType
from rewarm.files import cache

MAX_BUFFERS = 40  # for one launch; OpenCL promises 1024 bytes of arguments

_SECTION, _BUILT = "opencl-plans", "opencl-built"
_SHAPED_BY = ("compute", "compiler", "model")


class BufferRef(NamedTuple):
    """`offset` bytes into a slab of the scratch (`key` counts them), a named state, or the plan's constants."""

    space: Literal["scratch", "state", "constants"]
    key: int | str
    offset: int
    dtype: DType = "float32"


class Upload(NamedTuple):
    """One copy of `size` bytes to the device. `offsets` says where in it each feed lies."""

    place: BufferRef
    size: int
    offsets: Mapping[str, int]


class Kernel(NamedTuple):
    """It takes `arrays` and then `numbers`."""

    source: str
    arrays: int
    numbers: int


class KernelLaunch(NamedTuple):
    """`work` is a rough guess at the microseconds that one core takes. `problem` is a routine's tuning key."""

    kernel: str
    arguments: Sequence[BufferRef]
    numbers: Sequence[int]
    grid: Sequence[int]
    group: Sequence[int]
    label: str
    layers: Sequence[str]
    phase: Literal["forward", "backward", "update"]
    work: float
    problem: str


@dataclass(frozen=True)
class Executable:
    """`kernels` leads from the digest of a source to its kernel. The `prologue` depends on state alone.

    `live` is the largest set of scratch arrays alive at once, which no placement in `slabs` can beat.
    """

    kernels: Mapping[str, Kernel]
    prologue: Sequence[KernelLaunch]
    launches: Sequence[KernelLaunch]
    uploads: Sequence[Upload]
    outputs: Mapping[str, tuple[BufferRef, Sequence[int]]]
    changed: Sequence[str]
    slabs: Sequence[int]
    live: int
    constants: bytes

    @property
    def need(self) -> int:
        return sum(self.slabs) + len(self.constants)


@functools.cache
def source_fingerprint() -> str:
    """Return a digest of the code that shapes a plan, so that no other version's plan is ever used."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for path in sorted(path for folder in _SHAPED_BY for path in (package / folder).rglob("*.[pc][yl]")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def is_built(key: str) -> bool:
    """Say whether a plan's kernels were compiled too: asking for its memory need alone does not do that."""
    return cache.has(_BUILT, key)


def mark_built(key: str) -> None:
    if not is_built(key):
        cache.put(_BUILT, key, b"")


def store(key: str, plan: Executable) -> None:
    fields = {name: value for name, value in vars(plan).items() if name != "constants"}
    cache.put(_SECTION, key, json.dumps(fields).encode() + b"\n" + plan.constants)


def load(key: str) -> Executable | None:
    stored = cache.get(_SECTION, key)
    if stored is None:
        return None
    text, _, constants = stored.partition(b"\n")
    try:
        fields = json.loads(text)
        for name in ("prologue", "launches"):
            fields[name] = [
                KernelLaunch(kernel, [BufferRef(*each) for each in places], *rest)
                for kernel, places, *rest in fields[name]
            ]
        fields["kernels"] = {digest: Kernel(*each) for digest, each in fields["kernels"].items()}
        fields["uploads"] = [Upload(BufferRef(*place), *rest) for place, *rest in fields["uploads"]]
        fields["outputs"] = {name: (BufferRef(*place), shape) for name, (place, shape) in fields["outputs"].items()}
        return Executable(**fields, constants=constants)
    except (KeyError, TypeError, ValueError):
        return None
