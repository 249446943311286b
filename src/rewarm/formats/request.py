"""What a family's reader is asked for.

Each family is a module or package with `read(request) -> ModelData` and `write(model, path) -> None`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from rewarm.errors import RewarmError

Purpose = Literal["predict", "fine-tune", "resume", "test"]
BUILT_IN = "waifu2x:"


@dataclass(frozen=True)
class Request:
    """`definition` exists, or is the name of a built-in architecture such as "waifu2x:cunet".

    `purpose` decides how `weights` is read. To "predict", a misfit is an error, and a recipe is welcome
    but no data need exist. To "fine-tune", what does not fit goes to `ModelData.unmatched`, and there is
    no progress. To "resume", a misfit is an error, and the reader sets `progress`, `slots` and a note on
    what the file lacks. To "test", it is as to predict, but the recipe's tests must be there.

    `data` is a path whose splits replace the definition's sources. `arrays` has the shapes of ready
    inputs that will replace them, in which case the definition's own data need not exist.
    """

    definition: Path
    weights: Path | None = None
    purpose: Purpose = "predict"
    data: Path | None = None
    arrays: Mapping[str, tuple[int, ...]] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def trains(self) -> bool:
        return self.purpose in ("fine-tune", "resume")

    def require_known_settings(self, *known: str) -> None:
        """`settings` are a family's own options. From the command line their values are JSON or text."""
        unknown = sorted(set(self.settings) - set(known))
        if unknown:
            raise RewarmError(
                f"{self.definition}: this kind of model has no setting {', '.join(map(repr, unknown))}. "
                f"It takes: {', '.join(known) or 'none'}."
            )
