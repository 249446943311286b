"""`rewarm profile`."""

import contextlib
import functools
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewarm.cli import options
from rewarm.cli.output import plain, say, show, show_json
from rewarm.errors import RewarmError

if TYPE_CHECKING:
    from rewarm.profiling.comparison import DeviceDifference
    from rewarm.report.profile import Profile

_SIZE_HELP = "The input's size, such as 416 or 480x640. The height is first here, unlike in detect and train."


def register(app: typer.Typer) -> None:
    app.command()(profile)


def profile(
    definition: options.Definition,
    weights: options.Weights = None,
    train: Annotated[bool, typer.Option("--train", help="Time a training step instead of a prediction.")] = False,
    batch: Annotated[int | None, typer.Option(help="The batch size. By default the definition's.")] = None,
    size: Annotated[str | None, typer.Option(metavar="HxW", help=_SIZE_HELP)] = None,
    runs: Annotated[int | None, typer.Option(help="How often to measure. By default for a few seconds.")] = None,
    unfused: Annotated[bool, typer.Option("--unfused", help="Give every layer rows of its own.")] = False,
    compare: Annotated[str | None, typer.Option(help="Places to set side by side: native,torch,cuda:0.")] = None,
    trace: Annotated[Path | None, typer.Option(help="Write a trace that Perfetto opens to this .json file.")] = None,
    device: options.Device = "auto",
    engine: options.Engine = None,
    precision: options.Precision = "default",
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Show where the time goes, layer by layer. Needs no data and no weights."""
    from rewarm.api.profiling import profile_on
    from rewarm.profiling.comparison import places_in
    from rewarm.profiling.subjects import Resizing
    from rewarm.report.displays import open_display
    from rewarm.report.profile import write_trace

    if compare is not None and (device != "auto" or engine):
        raise RewarmError("--compare names the devices and engines itself. Leave --device and --engine out.")
    places = [(device, engine)] if compare is None else places_in(compare)
    if trace:
        _require_a_trace(trace, definition, weights)
    model, resizing = options.load_model(definition, weights, settings=settings), Resizing(batch, _parse_size(size))
    with contextlib.closing(open_display(sys.stderr)) as display:
        compiling = functools.partial(display.progress, "Compiling kernels")
        profiles, differences = profile_on(places, model, train, resizing, runs, not unfused, precision, compiling)
    if compare is not None:
        _show_comparison(profiles, differences, json)
    elif json:
        show_json(_fields(profiles[0]))
    else:
        show(profiles[0])
    if trace:
        write_trace(trace, profiles)
        say(f"The trace is in {trace}. Open it in Perfetto.")


def _require_a_trace(path: Path, *inputs: Path | None) -> None:
    """Other JSON may be a waifu2x model, or a data set's annotations."""
    from rewarm.files.compression import read_head
    from rewarm.files.outputs import require_replaceable

    require_replaceable(path, *inputs, written_as=".json")
    if path.is_file() and not b'{"traceEvents"'.startswith(read_head(path, 14)):
        raise RewarmError(f"{path} exists and is no trace, so it would be lost. Choose another path.")


def _parse_size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})(?:[x,](\d{1,9}))?", text.strip().lower())):
        raise RewarmError(f"--size {text} is not a size. Write it like 416 or 480x640, the height first.")
    height, width = int(match[1]), int(match[2] or match[1])
    if height != width:
        say(f"The input is {height} high and {width} wide.")
    return height, width


def _fields(profile: "Profile") -> dict[str, Any]:
    return {name: plain(value) for name, value in vars(profile).items() if not name.startswith("_")}


def _show_comparison(profiles: list["Profile"], differences: list["DeviceDifference"], json: bool) -> None:
    from rewarm.report.profile import place_name, side_by_side

    if json:
        show_json({"profiles": list(map(_fields, profiles)), "differences": differences})
        return
    show(side_by_side(profiles) + "\n")
    for other, found in zip(profiles[1:], differences, strict=True):
        show(
            f"Largest difference of {place_name(other)} from {place_name(profiles[0])}: {found.absolute:.2g} "
            f"in {found.output}, which is {found.relative:.2g} of its largest value."
        )
