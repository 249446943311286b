"""What a caller may decide about a run, and what comes back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewarm.engines.device import Placement
from rewarm.model.model import ModelData
from rewarm.report.events import Listener
from rewarm.training.evaluation.scores import Metrics


@dataclass(frozen=True)
class RunOptions:
    """Without a `folder` nothing is written. `arrays` feeds `Supplied` sources.

    Unless `exact_folder`, a folder that holds another run gives way to a numbered sibling.
    `on_snapshot` gets every snapshot as it is written, and `on_best` each new best one. They must copy
    what they keep of it.
    """

    device: str = "auto"
    engine: str | None = None
    precision: str = "default"
    steps: int | None = None
    seed: int | None = None
    arrays: Mapping[str, Any] | None = None
    test_device: str | None = None
    memory_limit: int | None = None
    folder: Path | None = None
    exact_folder: bool = True
    listeners: Sequence[Listener] = ()
    on_snapshot: Callable[[ModelData], None] | None = None
    on_best: Callable[[ModelData], None] | None = None
    tensorboard: bool = False


@dataclass(frozen=True)
class Outcome:
    losses: list[float]
    metrics: Metrics
    model: ModelData
    snapshot: Path | None
    placement: Placement
