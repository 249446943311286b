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
    out: Annotated[Path | None, typer.Option(help="Draw the boxes into this image, video or folder.")] = None,
    as_json: options.Json = False,
    label_files: Annotated[Path | None, typer.Option(help="Write Darknet label files into this folder.")] = None,
    coco: Annotated[Path | None, typer.Option(help="Write COCO results to this file.")] = None,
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
    from rewarm.cli.detecting import detect_all, inputs_of, require_all_read
    from rewarm.files.paths import require_distinct
    from rewarm.tasks.detect import Detector
    from rewarm.tasks.predictor import Predictor

    found = inputs_of(inputs)
    model = options.load_for_images(definition, weights, labels, settings, mean, scale, channel_order)
    with contextlib.ExitStack() as stack:
        predictor = stack.enter_context(contextlib.closing(Predictor(model, device, engine, precision)))
        detector = Detector(predictor, threshold, nms, resize, clip)
        sinks = [stack.enter_context(to.annotated_files(out, found))] if out else []
        if label_files:
            sinks.append(to.label_files(label_files, found))
        if coco:
            require_distinct(
                coco, definition, weights, labels, definition.parent / f"{definition.stem}.names", *map(Path, inputs)
            )
            sinks.append(stack.enter_context(to.json_list(coco, to.coco_entries(to.category_ids(model.labels)))))
        if as_json:
            sinks.append(stack.enter_context(to.json_list(None, to.plain_entries)))
        elif not quiet:
            sinks.append(to.print_table)
        unreadable = detect_all(detector, found, sinks)
    require_all_read(unreadable)
