"""`rewarm quantize`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import show, show_json, show_table

if TYPE_CHECKING:
    from rewarm.api.quantization import Report

_IMAGES_HELP = "Images, folders and lists like those that the model will see, or its inputs in an .npy or .npz."
_TOLERANCE_HELP = "How far the outputs may move, as a share of their deviation. Layers stay in float32 to keep to it."


def register(app: typer.Typer) -> None:
    app.command()(quantize)


def quantize(
    definition: options.Definition,
    images: Annotated[list[Path], typer.Argument(help=_IMAGES_HELP)],
    out: Annotated[Path, typer.Option(help="A .safetensors, or a .onnx in QDQ form.")],
    weights: options.Weights = None,
    data: Annotated[Path | None, typer.Option(help="A data set to score the model on, before and after.")] = None,
    tolerance: Annotated[float | None, typer.Option(help=_TOLERANCE_HELP)] = None,
    labels: options.Labels = None,
    settings: options.Settings = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    channel_order: options.ChannelOrder = None,
    json: options.Json = False,
) -> None:
    """Make a model a quarter of its size, and faster on a CPU, with 8-bit integers."""
    from rewarm.files.outputs import require_replaceable

    require_replaceable(out, definition, weights, labels, *images, suffixes=(".safetensors", ".onnx"))
    model = options.load_model(definition, weights, labels, settings, mean, scale, channel_order)
    before = rewarm.evaluate(model, data=data) if data else {}
    small = model.quantize(images, tolerance=tolerance, data=data)
    report = small.quantization
    assert report
    small.save(out)
    after = rewarm.evaluate(small, data=data) if data else {}
    scores = {name: {"before": score, "after": after[name]} for name, score in before.items()}
    if json:
        return show_json({"path": out, **vars(report), "scores": scores})
    return _show(out, report, scores)


def _show(out: Path, report: "Report", scores: dict[str, dict[str, Any]]) -> None:
    from rewarm.report.units import size_text

    rows = [
        (
            each.layer,
            f"{each.weights:,}",
            "" if each.error is None else f"{each.error:.2%}",
            f"float32 ({each.reason})" if each.reason else "int8",
        )
        for each in report.layers
    ]
    show_table(("layer", "weights", "error", "type"), rows)
    if numbers := {name: pair for name, pair in scores.items() if isinstance(pair["before"], float)}:
        show("")
        rows_of_scores = [(name, *(f"{each:.4f}" for each in pair.values())) for name, pair in numbers.items()]
        show_table(("score", "before", "after"), rows_of_scores)
    count = sum(not each.reason for each in report.layers)
    show(
        f"\nWrote {out}: {count} of {len(rows)} layers in int8, and {size_text(report.bytes_after)} of weights where "
        f"there were {size_text(report.bytes_before)}. The outputs move by about {report.error:.1%} of their deviation."
    )
