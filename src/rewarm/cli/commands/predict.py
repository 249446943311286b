"""`rewarm predict`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show_json, show_table


def register(app: typer.Typer) -> None:
    app.command()(predict)


def predict(
    definition: options.Definition,
    inputs: Annotated[list[Path], typer.Argument(help="An .npz of named inputs, or an .npy or image for each input.")],
    weights: options.Weights = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--outputs", help="An output or inner layer; repeatable.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the outputs to this .npz file.")] = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
    allow_missing: options.AllowMissing = False,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Run a model on arrays, and show or save its raw outputs."""
    import numpy as np

    from rewarm.api.model import load
    from rewarm.cli.inputs import read_inputs
    from rewarm.files.atomic import replacing
    from rewarm.files.paths import require_distinct
    from rewarm.model.description import shape_text

    if out:
        require_distinct(out, definition, weights, *inputs)
    model = load(definition, weights, allow_missing=allow_missing, settings=options.parse_settings(settings))
    with contextlib.closing(model.on(device, engine, precision=precision)) as net:
        results = net.predict(read_inputs(model._data, inputs), outputs)
        say(f"Ran on {net.placement}")
    if out:
        with replacing(out) as temporary, temporary.open("wb") as file:
            np.savez(file, **results)  # type: ignore[arg-type]
    if json:
        return show_json(results)
    rows = []
    for name, array in results.items():
        figures = (f"{each(array):.6g}" if array.size else "" for each in (np.min, np.mean, np.max))
        rows.append((name, shape_text(array.shape), *figures))
    return show_table(("output", "shape", "least", "mean", "greatest"), rows)
