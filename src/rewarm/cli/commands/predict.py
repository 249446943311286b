"""`rewarm predict`."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show_json, show_table
from rewarm.errors import DataError

if TYPE_CHECKING:
    from rewarm.model.model import ModelData


def register(app: typer.Typer) -> None:
    app.command()(predict)


def predict(
    definition: options.Definition,
    inputs: Annotated[
        list[Path], typer.Argument(help="An .npz of named inputs, or an .npy or picture for each input.")
    ],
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
    from rewarm.files.atomic import replacing
    from rewarm.files.paths import require_distinct
    from rewarm.model.description import shape_text

    if out:
        require_distinct(out, definition, weights, *inputs)
    model = load(definition, weights, allow_missing=allow_missing, settings=options.parse_settings(settings))
    with contextlib.closing(model.on(device, engine, precision=precision)) as net:
        results = net.predict(_read_inputs(model._data, inputs), outputs)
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


def _read_inputs(model: "ModelData", paths: list[Path]) -> dict[str, Any]:
    import zipfile

    import numpy as np

    from rewarm.files.content import Kind, recognise
    from rewarm.files.paths import existing
    from rewarm.tasks.pictures import input_from

    arrays: dict[str, Any] = {}
    for path in map(existing, paths):
        kind, free = recognise(path), [name for name in model.graph.inputs if name not in arrays]
        if not free:
            raise DataError(f"{path} is one input too many: the model takes {', '.join(model.graph.inputs)}.")
        try:
            if kind is Kind.ZIP:
                with np.load(path, allow_pickle=False) as archive:
                    arrays |= archive
            elif kind is Kind.NUMPY:
                arrays[free[0]] = np.load(path, allow_pickle=False)
            else:
                arrays |= input_from(model, path)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(f"{path} holds no readable array ({error}). Save it again with NumPy.") from error
    return arrays
