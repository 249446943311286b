"""Memory as the planner sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rewarm.compiler.dtypes import DType, size_of
from rewarm.compiler.ir.index import Index, combination


@dataclass(eq=False)
class Array:
    """`size` elements. Feeds and outputs lie in the scratch too. `alias` is an array whose memory this one takes."""

    size: int
    dtype: DType = "float32"
    kind: Literal["scratch", "feed", "state", "constant"] = "scratch"
    name: str = ""
    content: np.ndarray | None = None
    alias: Array | None = None

    @property
    def home(self) -> Array:
        return self.alias.home if self.alias else self

    @property
    def bytes(self) -> int:
        return self.size * size_of(self.dtype)


@dataclass(frozen=True)
class View:
    array: Array
    strides: tuple[int, ...] = ()
    offset: int = 0  # in elements, as the strides are

    def address(self, index: Sequence[Index]) -> Index:
        return combination(index, self.strides, self.offset)
