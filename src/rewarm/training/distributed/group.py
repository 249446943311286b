"""The workers of a run. Alone, a worker is a group of one and nothing here costs anything."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rewarm.engines.workspace import Workspace


class Group:
    """Worker 0 leads: it alone tests, reports and writes. `local_size` workers share this machine."""

    rank = 0
    size = 1
    local_size = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def all_reduce_sum(self, array: np.ndarray) -> np.ndarray:
        """Return the sum of every worker's array."""
        return array

    def agree(self, *wishes: bool) -> tuple[bool, ...]:
        """Return, for each wish, whether any worker has it."""
        return wishes

    def combine(self, workspace: Workspace[Any], gradients: list[str], kept: Mapping[str, float]) -> None:
        """Sum the stored gradients. Merge each statistic, of which a worker's step `kept` that share."""

    def remember(self, workspace: Workspace[Any], statistics: list[str]) -> None:
        """Note the statistics that the next `combine` starts from."""

    def close(self) -> None:
        pass
