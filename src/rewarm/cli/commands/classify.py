"""`rewarm classify`."""

from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show, show_json
from rewarm.errors import DataError, FormatError


def register(app: typer.Typer) -> None:
    app.command()(classify)


def classify(
    definition: options.Definition,
    pictures: Annotated[list[Path], typer.Argument(help="Images, or folders or lists of them.")],
    weights: options.Weights = None,
    labels: options.Labels = None,
    top: Annotated[int, typer.Option(help="How many classes to show.")] = 5,
    mean: options.Mean = None,
    scale: options.Scale = None,
    channel_order: options.ChannelOrder = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
    settings: options.Settings = None,
    json: options.Json = False,
    output: Annotated[str | None, typer.Option(help="The output to show, if the net has several.")] = None,
) -> None:
    """Name what each image shows."""
    from rewarm.files.listing import images_named

    paths = [each.path for argument in pictures for each in images_named(argument)]
    model = options.load_model(definition, weights, labels, settings, mean, scale, channel_order, keeps_recipe=False)
    results, failures = [], 0
    with model.on(device, engine, precision=precision) as net:
        say(f"Running on {net.placement}")
        for path in paths:
            try:
                scores = net.classify(path, top, output=output)
            except (DataError, FormatError) as error:
                failures += 1
                say(f"error: {error}")
                continue
            results.append({"picture": path, "classes": scores})
            if not json:
                show("\n".join([str(path), *(f"  {each.score:7.2%}  {each.label}" for each in scores)]))
    if json:
        show_json(results)
    if failures:
        raise typer.Exit(1)
