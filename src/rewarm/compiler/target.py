"""What code is generated for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from rewarm.compiler.dtypes import DotProduct

Settings = Mapping[str, int]


@dataclass(frozen=True)
class Target:
    """The device's traits, and the choices that shape its code.

    `tiles` overrides default tile sizes, by problem. `slab_limit` is the most bytes in one buffer. Without
    `fused`, no kernel spans two layers. `instructions` are the sets that a kernel may name: none on OpenCL.
    With `mixed`, the factors of convolutions and matmuls may be rounded to bfloat16.
    """

    family: Literal["cpu", "gpu"]
    compute_units: int
    vector_width: int
    group_limit: int = 1
    group_sizes: tuple[int, ...] = (1, 1, 1)
    local_memory: int = 0
    winograd: bool = True
    tiles: Mapping[str, Settings] = field(default_factory=dict)
    slab_limit: int = 2**62
    fused: bool = True
    instructions: frozenset[str] = frozenset()
    mixed: bool = False

    @property
    def key(self) -> str:
        """Equal for equal targets in every process, which the order of a set is not."""
        return repr(vars(self) | {"instructions": sorted(self.instructions)})

    @property
    def lanes(self) -> int:
        """The floats in the widest vector that kernels use."""
        return 16 if self.family == "cpu" and self.vector_width >= 16 else 8

    @property
    def multiplies_bfloat16(self) -> bool:
        return "avx512bf16" in self.instructions

    @property
    def integer_dot(self) -> DotProduct | None:
        """The way to multiply 8-bit integers exactly, if there is one that is faster than floats."""
        if self.instructions & {"avx512vnni", "avxvnni"}:
            return DotProduct("uint8", "int8")
        if "dotprod" in self.instructions:
            return DotProduct("int8", "int8")
        return DotProduct("int16", "int16") if "avx2" in self.instructions else None

    def lanes_for(self, count: int) -> int:
        """The floats in a vector that runs along `count` of them."""
        return self.lanes if count >= self.lanes else 8
