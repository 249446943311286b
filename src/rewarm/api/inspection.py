"""`rewarm.inspect`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rewarm.api.model import as_path, load
from rewarm.errors import RewarmError
from rewarm.files.paths import PathLike
from rewarm.formats import dispatch
from rewarm.formats.request import Request
from rewarm.model.description import Description, describe

if TYPE_CHECKING:
    from rewarm.training.forecast import Forecast


@dataclass(frozen=True, repr=False)
class Inspection(Description):
    """`memory` has the `placement`, the bytes that each of the `phases` needs, and `notes`, if it was planned."""

    memory: "Forecast | None" = None


def inspect(
    definition: PathLike,
    weights: PathLike | None = None,
    *,
    data: PathLike | None = None,
    memory: bool = False,
    memory_limit: int | str | None = None,
    device: str = "auto",
    engine: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Inspection:
    """Describe a model as it would train on `data`. With `memory` or a limit, plan each phase without running any."""
    stored, source = (None if each is None else as_path(each) for each in (weights, data))
    request = Request(as_path(definition), stored, data=source and source.absolute(), settings=settings or {})
    description = describe(dispatch.read(request))
    planned = _plan(request, device, engine, memory_limit) if memory or memory_limit else None
    return Inspection(**vars(description), memory=planned)


def _plan(request: Request, device: str, engine: str | None, limit: int | str | None) -> "Forecast":
    from rewarm.api.preparation import read_with_data
    from rewarm.training.forecast import forecast
    from rewarm.training.memory.planner import parse_size
    from rewarm.training.options import RunOptions

    try:
        model, notes = read_with_data(request.definition, None, "fine-tune", request.data, request.settings)[0], []
    except RewarmError as error:
        model = load(request.definition, request.weights, settings=request.settings)._data
        notes = [str(error) if model.recipe else f"Training was not planned: {error}"]
    return forecast(model, RunOptions(device, engine, memory_limit=parse_size(limit)), notes)
