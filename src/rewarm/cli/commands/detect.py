"""`rewarm detect`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options


def register(app: typer.Typer) -> None:
    app.command()(detect)


def detect(
    definition: options.Definition,
    inputs: Annotated[list[str], typer.Argument(help="Images, folders, lists (.txt), videos, URLs or camera:N.")],
    weights: options.Weights = None,
    labels: options.Labels = None,
    threshold: Annotated[float, typer.Option(help="The lowest score to report.")] = 0.25,
    nms: Annotated[float, typer.Option(help="Drop a box that overlaps a better one by more. 0 keeps all.")] = 0.45,
    resize: Annotated[str | None, typer.Option(help="stretch or letterbox. By default the model's own.")] = None,
    clip: Annotated[bool, typer.Option(help="Keep boxes inside the image.")] = True,
    classes: Annotated[list[str] | None, typer.Option(help="Report only these: names or numbers, with commas.")] = None,
    size: Annotated[
        str | None, typer.Option(help="The net's input size, such as 608 or 640x384 (width first).")
    ] = None,
    tile: Annotated[int | None, typer.Option(help="Search large images in tiles of this many pixels too.")] = None,
    out: Annotated[Path | None, typer.Option(help="Draw the boxes into this image, video or folder.")] = None,
    as_json: options.Json = False,
    label_files: Annotated[Path | None, typer.Option(help="Write Darknet label files into this folder.")] = None,
    coco: Annotated[Path | None, typer.Option(help="Write COCO results to this file.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Write a row for each box to this file.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Do not list the boxes.")] = False,
    mean: options.Mean = None,
    scale: options.Scale = None,
    channel_order: options.ChannelOrder = None,
    settings: options.Settings = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
) -> None:
    """Find objects in images and video."""
    from rewarm.cli import detection_sinks as to
    from rewarm.cli.detecting import Search
    from rewarm.files.outputs import require_all_replaceable
    from rewarm.tasks.detection_inputs import inputs_of

    found = inputs_of(inputs)
    model = options.load_model(definition, weights, labels, settings, mean, scale, channel_order, keeps_recipe=False)
    given = [definition, weights, labels, definition.parent / f"{definition.stem}.names", *map(Path, inputs)]
    require_all_replaceable([each for each in (coco, csv) if each], given)
    wanted = classes and [
        each.strip() for word in classes for each in ([word] if word in model.labels else word.split(","))
    ]
    with model.on(device, engine, precision=precision) as net, contextlib.ExitStack() as stack:
        how = {"threshold": threshold, "nms": nms, "resize": resize, "clip": clip, "classes": wanted, "tile": tile}
        search = Search(net, found, size=size, out=out, **how)
        sinks = [to.label_files(label_files, found)] if label_files else []
        if coco:
            sinks.append(stack.enter_context(to.json_list(coco, to.coco_entries(to.category_ids(model.labels), found))))
        if csv:
            sinks.append(stack.enter_context(to.csv_file(csv)))
        if as_json:
            sinks.append(stack.enter_context(to.json_list(None, lambda _, result: [result.to_json()])))
        elif not quiet:
            sinks.append(to.print_table)
        search.run(sinks)
    search.require_all_read()
