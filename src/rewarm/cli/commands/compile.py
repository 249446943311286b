"""`rewarm compile`."""

from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli import options
from rewarm.cli.output import show, show_json

_TARGET_HELP = (
    "native (this machine), x86_64-linux, aarch64-linux, x86_64-windows, aarch64-macos and so on. "
    "A CPU class may follow, as in x86_64-linux-avx512 or aarch64-linux-dotprod."
)


def register(app: typer.Typer) -> None:
    app.command()(compile)


def compile(
    definition: options.Definition,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    weights: options.Weights = None,
    shapes: options.Shapes = None,
    target: Annotated[str, typer.Option(help=_TARGET_HELP)] = "native",
    precision: options.Precision = "default",
    decode: Annotated[bool, typer.Option("--decode", help="End a YOLO in boxes and scores.")] = False,
    nms: Annotated[float | None, typer.Option(min=0, help="End a YOLO or an SSD in NMS at this IoU.")] = None,
    threshold: Annotated[float | None, typer.Option(help="The least score of a detection, with --nms.")] = None,
    labels: options.Labels = None,
    allow_missing: options.AllowMissing = False,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Write a model as a small shared library, with a C header and a Python module that needs only NumPy."""
    from rewarm.api.model import load
    from rewarm.api.standalone import Decoding, compile_library
    from rewarm.errors import RewarmError
    from rewarm.report.units import size_text

    if threshold is not None and nms is None:
        raise RewarmError("--threshold applies to the detections that --nms makes. Add --nms 0.45, or leave it out.")
    model = load(
        definition, weights, labels=labels, allow_missing=allow_missing, settings=options.parse_settings(settings)
    )
    fixed = options.parse_shapes(shapes, model.describe().inputs) if shapes else None
    platform, files = compile_library(model, out, fixed, target, precision, Decoding(decode, nms, threshold))
    sizes = {path.name: path.stat().st_size for path in files}
    if json:
        return show_json({"path": out, "target": str(platform), "files": sizes})
    return show(
        f"Wrote {out} for {platform}: {', '.join(f'{name} ({size_text(size)})' for name, size in sizes.items())}"
    )
