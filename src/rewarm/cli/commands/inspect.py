"""`rewarm inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import plain, say, show, show_json, show_table

if TYPE_CHECKING:
    from rewarm.training.forecast import Forecast


def register(app: typer.Typer) -> None:
    app.command()(inspect)


def inspect(
    definition: options.Definition,
    weights: options.Weights = None,
    memory: Annotated[bool, typer.Option("--memory", help="Plan each phase and show what it needs.")] = False,
    memory_limit: options.MemoryLimit = None,
    graph: Annotated[Path | None, typer.Option(help="Draw the layers into this .svg file.")] = None,
    data: options.Data = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Show a model's layers, what feeds them, their shapes, parameters and FLOPs."""
    if graph:
        from rewarm.files.outputs import require_replaceable

        require_replaceable(graph, definition, weights, suffixes=(".svg",))
    plan: dict[str, Any] = {"memory": memory, "memory_limit": memory_limit, "device": device, "engine": engine}
    found = rewarm.inspect(definition, weights, data=data, settings=options.parse_settings(settings), **plan)
    if graph:
        found.draw(graph)
        say(f"Wrote {graph}.")
    if json:
        show_json({key: value for key, value in plain(found).items() if key != "memory" or value})
        return
    show(found)
    if found.memory:
        _show_memory(found.memory)


def _show_memory(planned: "Forecast") -> None:
    from rewarm.report.units import size_text

    show(f"\nMemory on {planned.placement}")
    show_table(("phase", "needs"), [(phase, size_text(size)) for phase, size in planned.phases.items()])
    whole = f"Phases share their memory, so the whole needs {size_text(max(planned.phases.values()))}."
    show("\n".join([whole, *planned.notes]))
