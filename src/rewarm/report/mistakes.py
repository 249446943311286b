"""Where a model goes wrong on its test data, as the report shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rewarm.report.curves import Chart

_MAX_CLASSES = 24


@dataclass(frozen=True)
class Sample:
    """Images to show side by side, by caption. They are H x W x 3 bytes."""

    images: dict[str, np.ndarray]


@dataclass(frozen=True)
class Confusion:
    """`counts` has a row for each true class and a column for each predicted one. `totals` are those of whole rows."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]
    totals: Sequence[int]
    remark: str = ""

    @classmethod
    def of(cls, pairs: np.ndarray, name: Callable[[int], str]) -> "Confusion":
        """`pairs` has rows of (true class, predicted class), where -1 is the background."""
        present, wrong = np.unique(pairs), pairs[pairs[:, 0] != pairs[:, 1]]
        worst = sorted(present.tolist(), key=lambda each: -int((wrong == each).sum()))[:_MAX_CLASSES]
        shown = sorted(worst, key=lambda each: (each < 0, each))
        rows = [pairs[pairs[:, 0] == each, 1] for each in shown]
        return cls(
            [name(each) if each >= 0 else "background" for each in shown],
            [[int((row == each).sum()) for each in shown] for row in rows],
            [len(row) for row in rows],
            f"the {len(shown)} of {len(present):,} classes with the most mistakes" * (len(shown) < len(present)),
        )


@dataclass(frozen=True)
class Mistakes:
    """`table` starts with its header. `advice` is on the choice of a threshold."""

    remark: str
    confusion: Confusion
    worst: Sequence[Sample]
    table: Sequence[Sequence[object]] = ()
    charts: Sequence[Chart] = ()
    advice: str = ""
