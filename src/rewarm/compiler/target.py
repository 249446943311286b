"""What code is generated for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Settings = Mapping[str, int]


@dataclass(frozen=True)
class Target:
    """The device's traits that kernels are chosen by. `tiles` overrides default tile sizes, by problem."""

    family: Literal["cpu", "gpu"]
    compute_units: int
    vector_width: int
    group_limit: int
    group_sizes: tuple[int, ...]
    local_memory: int
    winograd: bool = True
    tiles: Mapping[str, Settings] = field(default_factory=dict)

    @property
    def lanes(self) -> int:
        """The floats in the widest vector that kernels use."""
        return 16 if self.family == "cpu" and self.vector_width >= 16 else 8

    def lanes_for(self, count: int) -> int:
        """The floats in a vector that runs along `count` of them."""
        return self.lanes if count >= self.lanes else 8
