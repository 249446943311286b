"""`rewarm convert`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import say, show, show_json, show_table
from rewarm.errors import RewarmError

_TOLERANCE_HELP = "The difference allowed, relative to the largest value: 2e-4, and more for float16 and int8."
_INPUTS_HELP = "Images or arrays to compare on, instead of noise. Without --out, the last is the file to write."


def register(app: typer.Typer) -> None:
    app.command()(convert)


def convert(
    definition: options.Definition,
    inputs: Annotated[list[Path] | None, typer.Argument(help=_INPUTS_HELP)] = None,
    weights: options.Weights = None,
    out: Annotated[
        Path | None, typer.Option(help="A .onnx, a .py, a .safetensors, or a file of the model's own family.")
    ] = None,
    labels: options.Labels = None,
    shapes: options.Shapes = None,
    decode: Annotated[bool, typer.Option("--decode", help="ONNX: end a YOLO in boxes and scores.")] = False,
    nms: Annotated[
        float | None, typer.Option(help="ONNX: end a YOLO in detections, suppressed at this overlap.")
    ] = None,
    threshold: Annotated[float | None, typer.Option(help="The least score of a detection (0.25), with --nms.")] = None,
    half: Annotated[bool, typer.Option("--half", help="ONNX: float16 weights and arithmetic.")] = False,
    any_size: Annotated[
        bool, typer.Option("--any-size", help="ONNX: an upscaler from whole images to whole images.")
    ] = False,
    tolerance: Annotated[float | None, typer.Option(min=0, help=_TOLERANCE_HELP)] = None,
    verify: Annotated[bool, typer.Option(help="Run the original and the copy, and compare them.")] = True,
    allow_missing: options.AllowMissing = False,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Write ONNX, PyTorch source, a snapshot or the family's own format, and check that it computes the same."""
    from rewarm.api.conversion import usual_tolerance
    from rewarm.files.outputs import require_replaceable

    paths = [*(inputs or ()), *([out] if out else ())]
    if not paths:
        raise RewarmError("Name the file to write, as in: rewarm convert net.cfg --weights net.weights --out net.onnx")
    if threshold is not None and nms is None:
        raise RewarmError("--threshold applies to the detections that --nms makes. Add --nms 0.45, or leave it out.")
    *sample_files, target = paths
    if weights is None and sample_files and _holds_weights(sample_files[0]):
        weights, *sample_files = sample_files
    if out is None and target.exists() and weights is None and target.suffix not in (".onnx", ".safetensors", ".py"):
        raise RewarmError(f"{target} exists. If it holds the weights, pass it as --weights; to replace it, as --out.")
    require_replaceable(target, definition, weights, labels, *sample_files)
    model = rewarm.load(
        definition, weights, labels=labels, allow_missing=allow_missing, settings=options.parse_settings(settings)
    )
    form: dict[str, Any] = {
        "shapes": shapes and options.parse_shapes(shapes, model.describe().inputs),
        "decode": decode,
        "nms": nms,
        "half": half,
        "any_size": any_size,
    }
    form |= {} if threshold is None else {"threshold": threshold}
    tolerance = usual_tolerance(model, half) if tolerance is None else tolerance
    found = rewarm.convert(model, target, sample_files, tolerance=tolerance, verify=verify, **form)
    if verify and not found:
        say(f"{target} holds no model that runs by itself, so there was nothing to compare.")
    if json:
        return show_json({"path": target, "verified": bool(found), "differences": found})
    if not found:
        return show(f"Wrote {target}, unverified.")
    rows = [(each.output, each.inputs, f"{each.absolute:.2g}", f"{each.relative:.2g}") for each in found]
    show_table(("output", "input", "difference", "relative"), rows)
    worst = max(found, key=lambda each: each.relative)
    return show(
        f"Wrote {target}. The largest difference is {worst.absolute:.2g}, in {worst.output}: "
        f"{worst.relative:.2g} of its largest value, where {tolerance:g} is allowed."
    )


def _holds_weights(path: Path) -> bool:
    from rewarm.files.content import Kind, recognise
    from rewarm.files.paths import existing

    return recognise(existing(path)) in (Kind.DARKNET_WEIGHTS, Kind.PROTOBUF, Kind.HDF5, Kind.JLD, Kind.SNAPSHOT)
