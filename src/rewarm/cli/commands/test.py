"""`rewarm test`."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import say, show, show_json, show_table
from rewarm.errors import FormatError, RewarmError

_COLUMNS = 8
_CURVE = "scores.svg"


def register(app: typer.Typer) -> None:
    app.command()(test)


def test(
    definition: Annotated[Path, typer.Argument(help="A solver or definition, a snapshot, or a run folder.")],
    weights: Annotated[Path | None, typer.Option(help="A weights file, or a folder of them.")] = None,
    data: options.Data = None,
    batches: Annotated[int | None, typer.Option(help="How many batches to test; 0 is all the data.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Keep scoring a folder's snapshots as they appear.")] = False,
    device: options.Device = "auto",
    engine: options.Engine = None,
    memory_limit: options.MemoryLimit = None,
    precision: options.Precision = "default",
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Score a model, or every snapshot in a folder."""
    how: dict[str, Any] = {
        "data": data,
        "settings": options.parse_settings(settings),
        "batches": batches,
        "device": device,
        "engine": engine,
        "memory_limit": memory_limit,
        "precision": precision,
    }
    folder = weights or definition
    if follow and folder.is_file():
        raise RewarmError(f"--follow needs a folder, and {folder} is a file. Pass the run's folder.")
    if not (follow or folder.is_dir()):
        metrics = rewarm.evaluate(definition, weights, **how)
        if json:
            show_json(metrics)
        else:
            show_table(("metric", "value"), [(name, _text(each)) for name, each in metrics.items()])
        return

    if not folder.exists():
        say(f"{folder} does not exist yet. Waiting for a run to make it; Ctrl-C stops.")
    rows = []
    for score in rewarm.evaluate_snapshots(folder, definition if weights else None, follow=follow, **how):
        path, metrics = score.snapshot, score.metrics
        rows.append({"snapshot": path.name, "step": score.step, "metrics": metrics})
        if follow and json:
            show_json(rows[-1])
        elif follow:
            show(f"{path.name}: " + ", ".join(f"{name} {_text(each)}" for name, each in metrics.items()))
        _write_curve(folder, rows)
    if not follow:
        if json:
            show_json(rows)
        else:
            _show_rows(rows)
    if (folder / _CURVE).exists():
        say(f"The curve is in {folder / _CURVE}")


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


def _write_curve(folder: Path, rows: list[dict[str, Any]]) -> None:
    from rewarm.report.curves import write_scores

    points = [(row["step"], _numbers(row["metrics"])) for row in rows if row["step"] is not None]
    if points:
        with contextlib.suppress(FormatError, OSError):  # a read-only folder can still be scored
            write_scores(folder / _CURVE, points)


def _show_rows(rows: list[dict[str, Any]]) -> None:
    names = list(_numbers(rows[0]["metrics"]))[:_COLUMNS]
    cells = [
        (
            row["snapshot"],
            "" if row["step"] is None else row["step"],
            *(_text(row["metrics"].get(name, "")) for name in names),
        )
        for row in rows
    ]
    show_table(("snapshot", "step", *names), cells)


def _text(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
