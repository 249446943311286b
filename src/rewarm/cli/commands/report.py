"""`rewarm report`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from rewarm.cli.output import say, show
from rewarm.errors import FormatError, RewarmError


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    runs: Annotated[list[Path], typer.Argument(help="A run folder, or several to overlay.")],
    out: Annotated[
        Path | None, typer.Option(help="The file to write. By default report.html in the first run.")
    ] = None,
    picture: Annotated[list[Path] | None, typer.Option(help="Show the model at work on this. May be repeated.")] = None,
    samples: Annotated[bool, typer.Option(help="Run the model on its test data, to show its mistakes.")] = True,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Write TensorBoard's logs too.")] = False,
) -> None:
    """Write a run's curves, timings, resumes and warnings as one HTML file. The run may still be going."""
    from rewarm.api.reports import reported
    from rewarm.files.images import open_image
    from rewarm.files.outputs import require_replaceable
    from rewarm.files.paths import existing
    from rewarm.report import page
    from rewarm.report.history import read_history

    histories = [read_history(existing(each)) for each in runs]
    path = out or histories[0].folder
    path = path / page.NAME if path.is_dir() else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise RewarmError(f"--out {path}: the report is a web page. Give a name that ends in .html.")
    require_replaceable(path, *picture or ())
    images = [open_image(each) for each in picture or ()]
    for history in histories if tensorboard else ():
        _replay(history.folder)
    entries = [reported(each, images, samples) for each in histories]
    for entry in entries:
        if entry.remark and not entry.samples:
            say(f"warning: {entry.history.folder} has no samples. {entry.remark}")
    page.write_report(path, entries)
    show(path)


def _replay(folder: Path) -> None:
    """The log has all that earlier TensorBoard files have, and both together would draw every curve twice."""
    from rewarm.formats import folders
    from rewarm.report.log import read_events
    from rewarm.report.tensorboard import FOLDER, TensorBoard
    from rewarm.training.folder import is_live

    earlier = list((folder / FOLDER).glob("events.out.tfevents.*"))
    if earlier and is_live(folder):
        say(f"TensorBoard's logs are in {folder / FOLDER} already, and are left alone while the run goes on.")
        return
    with contextlib.closing(TensorBoard(folder)) as board:
        try:
            for event in read_events(folder / folders.LOG):
                board(event)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise FormatError(f"{folder / folders.LOG} has a damaged event. Leave --tensorboard out.") from error
    for path in earlier:
        path.unlink()
    say(f"TensorBoard's logs are in {board.path}")
