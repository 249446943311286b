"""A compiled job as plain data: all that it takes to run it, and quick to load from the cache."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rewarm.compiler.dtypes import DType

MAX_BUFFERS = 40  # for one launch; OpenCL promises 1024 bytes of arguments


class BufferRef(NamedTuple):
    """`offset` bytes into a slab of the scratch (`key` counts them), a named state, or the constants."""

    space: Literal["scratch", "state", "constants"]
    key: int | str
    offset: int
    dtype: DType = "float32"


class Upload(NamedTuple):
    """One copy of `size` bytes to the device. `offsets` says where in it each feed lies.

    The first `launches` of a run need it, and then its place serves other arrays.
    """

    place: BufferRef
    size: int
    offsets: Mapping[str, int]
    launches: int


class Kernel(NamedTuple):
    """It takes `arrays` and then `numbers`."""

    source: str
    arrays: int
    numbers: int


def entry_name(digest: str) -> str:
    """Return the name of a kernel in its program or library."""
    return f"k{digest}"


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

    def to_bytes(self) -> bytes:
        fields = {name: value for name, value in vars(self).items() if name != "constants"}
        return json.dumps(fields).encode() + b"\n" + self.constants

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Executable":
        text, _, constants = stored.partition(b"\n")
        fields = json.loads(text)
        for name in ("prologue", "launches"):
            fields[name] = [
                KernelLaunch(kernel, [BufferRef(*each) for each in refs], *rest) for kernel, refs, *rest in fields[name]
            ]
        fields["kernels"] = {digest: Kernel(*each) for digest, each in fields["kernels"].items()}
        fields["uploads"] = [Upload(BufferRef(*ref), *rest) for ref, *rest in fields["uploads"]]
        fields["outputs"] = {name: (BufferRef(*ref), *rest) for name, (ref, *rest) in fields["outputs"].items()}
        return cls(**fields, constants=constants)
