"""`rewarm inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewarm.cli import options
from rewarm.cli.output import plain, show, show_json, show_table

if TYPE_CHECKING:
    from rewarm.training.forecast import Forecast


def register(app: typer.Typer) -> None:
    app.command()(inspect)


def inspect(
    definition: options.Definition,
    weights: options.Weights = None,
    memory: Annotated[bool, typer.Option("--memory", help="Plan each phase and show what it needs.")] = False,
    memory_limit: options.MemoryLimit = None,
    data: options.Data = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Show a model's layers, shapes, parameters and FLOPs."""
    from rewarm.formats import dispatch
    from rewarm.formats.request import Request
    from rewarm.model.description import describe

    request = Request(definition, weights, data=data and data.absolute(), settings=options.parse_settings(settings))
    description = describe(dispatch.read(request))
    planned = (
        _plan(definition, weights, data, dict(request.settings), device, engine, memory_limit)
        if memory or memory_limit
        else None
    )
    if json:
        show_json(plain(description) | ({"memory": planned} if planned else {}))
        return
    show(description)
    if planned:
        _show_memory(planned)


def _show_memory(planned: "Forecast") -> None:
    from rewarm.report.units import size_text

    show(f"\nMemory on {planned.placement}")
    show_table(("phase", "needs"), [(phase, size_text(size)) for phase, size in planned.phases.items()])
    whole = f"Phases share their memory, so the whole needs {size_text(max(planned.phases.values()))}."
    show("\n".join([whole, *planned.notes]))


def _plan(
    definition: Path,
    weights: Path | None,
    data: Path | None,
    settings: dict[str, Any],
    device: str,
    engine: str | None,
    limit: str | None,
) -> "Forecast":
    from rewarm.api.model import load
    from rewarm.api.training import read_with_data
    from rewarm.errors import RewarmError
    from rewarm.training.forecast import forecast
    from rewarm.training.memory.planner import parse_size
    from rewarm.training.options import RunOptions

    try:
        model, notes = read_with_data(definition, None, "fine-tune", data, settings)[0], []
    except RewarmError as error:
        model = load(definition, weights, settings=settings)._data
        notes = [str(error) if model.recipe else f"Training was not planned: {error}"]
    return forecast(model, RunOptions(device, engine, memory_limit=parse_size(limit)), notes)
