"""The base of all sources, and the ones that need no file."""

from collections.abc import Mapping
from typing import Literal

from rewarm.model.fillers import Filler
from rewarm.model.record import Shape, record

Split = Literal["train", "test"]


class Source:
    """Where some of a graph's inputs come from. Paths are absolute, so a run resumes from anywhere."""

    def reading(self, path: str, split: Split) -> "Source | None":
        """Return this source with its data taken from one split of `path`, or None if it reads no file."""
        return None


@record("supplied_source")
class Supplied(Source):
    """Arrays that the caller passes as `data=`. A snapshot does not hold them.

    They are fed in order, wrapping around, `batch` rows at a time. With `shuffle` each epoch has an
    order of its own. With `whole_epochs` an epoch's last batch is filled up with rows that count for
    nothing, and the input named by `mask` tells them apart: 1 for a real row and 0 for a filler.
    """

    outputs: tuple[str, ...]
    batch: int
    shuffle: bool = False
    whole_epochs: bool = False
    mask: str = ""


@record("generated_source")
class Generated(Source):
    """Inputs drawn from fillers, anew for every batch."""

    shapes: Mapping[str, Shape]
    fillers: Mapping[str, Filler]
