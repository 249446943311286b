"""`rewarm predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import say, show_json, show_table
from rewarm.errors import DataError, FormatError

if TYPE_CHECKING:
    from rewarm import Net
    from rewarm.api.inputs import Arrays, Inputs


def register(app: typer.Typer) -> None:
    app.command()(predict)


def predict(
    definition: options.Definition,
    inputs: Annotated[
        list[Path], typer.Argument(help="An .npz of named inputs, an .npy for each, or images, folders and lists.")
    ],
    weights: options.Weights = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--outputs", help="An output or inner layer; repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Write the outputs to this .npz file, or a segmentation's mask to this .png.")
    ] = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
    allow_missing: options.AllowMissing = False,
    settings: options.Settings = None,
    json: options.Json = False,
    mean: options.Mean = None,
    scale: options.Scale = None,
    channel_order: options.ChannelOrder = None,
) -> None:
    """Run a model on arrays or images, and show or save its raw outputs.

    The outputs for several images are stacked along the first axis, and `images` lists their paths in that order.
    """
    import numpy as np

    from rewarm.api.inputs import Inputs
    from rewarm.files.atomic import replacing
    from rewarm.files.outputs import require_replaceable

    as_mask = out is not None and out.suffix.lower() == ".png"
    if out:
        require_replaceable(out, definition, weights, *inputs, written_as=".png" if as_mask else ".npz")
    model = options.load_model(definition, weights, None, settings, mean, scale, channel_order, allow_missing)
    given = Inputs(model, inputs)
    runs, stacks = list(given.runs()), given.are_many and len(given.fed) == 1
    if as_mask and len(runs) > 1:
        raise DataError(f"{out} can hold the mask of one image, and there are {len(runs):,}. Pass one at a time.")
    with model.on(device, engine, precision=precision) as net:
        if stacks:
            results, done = _stacked(net, given, outputs)
        else:
            results, done = net.predict(given.with_images(runs[0]), outputs), []
        say(f"Ran on {net.placement}")
    paths = {"images/paths" if "images" in results else "images": np.array(done)} if stacks else {}
    if out and as_mask:
        from rewarm.files.images import open_image
        from rewarm.tasks.segment import mask_of

        mask = mask_of(results, open_image(runs[0][0]).pixels.shape[:2] if runs[0] else ())
        with replacing(out) as temporary:
            mask.save(temporary, "PNG")
    elif out:
        with replacing(out) as temporary, temporary.open("wb") as file:
            np.savez(file, **results, **paths)  # type: ignore[arg-type]
    if json:
        show_json(results | paths)
    else:
        _show_figures(results)
    if stacks and len(done) < len(runs):
        raise DataError(f"{len(runs) - len(done):,} of {len(runs):,} images could not be read. The others are done.")


def _stacked(net: "Net", given: "Inputs", outputs: list[str] | None) -> tuple["Arrays", list[str]]:
    """An output whose shape depends on the image, such as SSD's, is kept for each: NAME/0, NAME/1 and so on."""
    import numpy as np

    found, done = [], []
    for [image] in given.runs():
        try:
            arrays = given.with_images([image])
        except (DataError, FormatError) as error:
            say(f"error: {error}")
            continue
        found.append(net.predict(arrays, outputs))
        done.append(str(image))
    if not found:
        raise DataError("None of the images could be read, so nothing is written.")
    results: Arrays = {}
    for name in list(found[0]):
        parts = [each.pop(name) for each in found]
        if len({part.shape for part in parts}) > 1:
            results |= {f"{name}/{number}": part for number, part in enumerate(parts)}
        else:
            results[name] = np.concatenate(parts) if parts[0].shape[:1] == (1,) else np.stack(parts)
    return results, done


def _show_figures(results: "Arrays") -> None:
    from rewarm.model.description import shape_text

    rows = []
    for name, array in results.items():
        figures = (f"{each:.6g}" for each in (array.min(), array.mean(), array.max())) if array.size else ("",) * 3
        rows.append((name, shape_text(array.shape), *figures))
    show_table(("output", "shape", "least", "mean", "greatest"), rows)
