"""What a family's reader is asked for.

Each family is a module or package with `read(request) -> ModelData` and `write(model, path) -> None`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from rewarm.errors import RewarmError
from rewarm.model.model import ModelData

Purpose = Literal["predict", "fine-tune", "resume", "test"]
BUILT_IN = "waifu2x:"

Document = TypeVar("Document")


@dataclass(frozen=True)
class Overrides:
    """What the caller sets of a run. `batch` counts the samples of a step, and `size` is (height, width)."""

    epochs: float | None = None
    batch: int | None = None
    size: tuple[int, ...] | None = None
    lr: float | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in vars(self).items() if value)


NO_OVERRIDES = Overrides()


class ReadFiles:
    """What has been read of a definition and the files that it names, so that none of them is read twice."""

    def __init__(self) -> None:
        self._read: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._read

    def once(self, name: str, read: Callable[[], Document]) -> Document:
        if name not in self._read:
            self._read[name] = read()
        return self._read[name]


@dataclass(frozen=True)
class Request:
    """`definition` exists, or is the name of a built-in architecture such as "waifu2x:cunet".

    `purpose` decides how `weights` is read. To "predict", a misfit is an error, and a recipe is welcome unless
    `keeps_recipe` is off, but no data need exist. To "fine-tune", what does not fit goes to
    `ModelData.unmatched`, and there is no progress. To "resume", a misfit is an error, and the reader sets
    `progress`, `slots` and a note on what the file lacks. To "test", it is as to predict, but the recipe's
    tests must be there.

    `data` is a path whose splits replace the definition's sources. `arrays` has the shapes of ready
    inputs that will replace them, in which case the definition's own data need not exist.

    Other data makes other graphs, so a reader is asked again when a model that is `loaded` is trained or
    tested. It then works from that model and from `files`, as the definition may have changed or gone.

    `donor` is a native snapshot whose weights will be adopted. Of `overrides`, a reader applies what shapes its
    graphs; `rewarm.training.overrides` does the rest.
    """

    definition: Path
    weights: Path | None = None
    purpose: Purpose = "predict"
    data: Path | None = None
    arrays: Mapping[str, tuple[int, ...]] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    files: ReadFiles = field(default_factory=ReadFiles, compare=False, repr=False)
    loaded: ModelData | None = field(default=None, compare=False, repr=False)
    donor: ModelData | None = field(default=None, compare=False, repr=False)
    overrides: Overrides = NO_OVERRIDES
    keeps_recipe: bool = True

    @property
    def has_weights(self) -> bool:
        return bool(self.weights or self.donor or (self.loaded and self.loaded.weights))

    @property
    def trains(self) -> bool:
        return self.purpose in ("fine-tune", "resume")

    def require_known_settings(self, *known: str) -> None:
        """`settings` are a family's own options. From the command line their values are JSON or text."""
        unknown = sorted(set(self.settings) - set(known), key=str)
        if unknown:
            raise RewarmError(
                f"{self.definition}: this kind of model has no setting {', '.join(map(repr, unknown))}. "
                f"It takes: {', '.join(known) or 'none'}."
            )
