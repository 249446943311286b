"""`rewarm compare`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

import rewarm
from rewarm.cli import options
from rewarm.cli.output import say, show, show_json, show_table
from rewarm.errors import RewarmError

if TYPE_CHECKING:
    from rewarm.api.comparison import Comparison

T = TypeVar("T")
_EXPORTED = (".onnx", ".py")
_OTHER_HELP = "Another model, an .onnx file or exported .py source. By default the same model."


def register(app: typer.Typer) -> None:
    app.command()(compare)


def compare(
    definition: options.Definition,
    other: Annotated[Path | None, typer.Argument(help=_OTHER_HELP)] = None,
    weights: Annotated[list[Path] | None, typer.Option(help="Once for both models, or twice.")] = None,
    device: Annotated[list[str] | None, typer.Option(help="Once or twice. By default the CPU.")] = None,
    engine: Annotated[list[str] | None, typer.Option(help="Once or twice. By default torch on the CPU.")] = None,
    precision: Annotated[list[str] | None, typer.Option(help="Once or twice.")] = None,
    inputs: Annotated[
        list[Path] | None, typer.Option("--input", help="An image, .npy or .npz in place of noise; repeatable.")
    ] = None,
    tolerance: options.Tolerance = 2e-4,
    allow_missing: options.AllowMissing = False,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Compare two models, engines or precisions, or a model and its export, and name the first layer that differs."""
    paths = (definition, other or definition)
    chosen = {"weights": weights, "device": device, "engine": engine, "precision": precision}
    sides = list(zip(paths, *(_for_each(name, given) for name, given in chosen.items()), strict=True))
    if other is None and sides[0] == sides[1]:
        raise RewarmError("Name a second model, or give an option twice, as in --engine torch --engine native.")
    with contextlib.ExitStack() as stack:
        subjects = []
        for path, stored, place, runner, exactness in sides:
            if path.suffix.lower() in _EXPORTED:
                subjects.append(path)
                continue
            if other and len(weights or ()) == 1 and (path.is_dir() or path.suffix.lower() == ".safetensors"):
                stored = None  # a snapshot has its own
            model = rewarm.load(path, stored, allow_missing=allow_missing, settings=options.parse_settings(settings))
            runner = runner or (None if place or exactness else "torch")
            place = place or ("opencl" if runner == "opencl" else "cpu")
            net = stack.enter_context(model.on(place, runner, precision=exactness or "default"))
            net.warm_up()
            say(f"{path.name}: {net.placement}")
            subjects.append(net)
        found = rewarm.compare(subjects[0], subjects[1], inputs, tolerance=tolerance)
    show_json(found) if json else _show(found)
    raise typer.Exit(int(found.first is not None))


def _for_each(option: str, given: Sequence[T] | None) -> tuple[T | None, T | None]:
    if len(given or ()) > 2:
        raise RewarmError(f"--{option} is given {len(given or ())} times. Give it once for both, or once for each.")
    return (given[0], given[-1]) if given else (None, None)


def _show(found: "Comparison") -> None:
    rows = [
        (
            kind + each.output,
            f"{each.absolute:.2g}",
            f"{each.relative:.2g}",
            "differs" * (each.relative > found.tolerance),
        )
        for kind, group in (("", found.layers), ("output ", found.outputs))
        for each in group
    ]
    show_table(("layer", "difference", "relative", ""), rows)
    if found.unmatched:
        say(f"Not compared, as only one of the two shows them: {', '.join(found.unmatched)}")
    verdict = "The two agree to within" if found.first is None else f"{found.first!r} is the first to differ by over"
    show(f"{verdict} {found.tolerance:g} of the largest value.")
