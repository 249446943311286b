"""The views that every run has."""

import contextlib
from pathlib import Path

from rewarm.formats import folders
from rewarm.report.events import Stream
from rewarm.report.log import EventLog


def attach_views(events: Stream, folder: Path | None, tensorboard: bool, stack: contextlib.ExitStack) -> None:
    """Add the watch and, given a folder, the event log and perhaps TensorBoard's. `stack` closes them."""
    if folder:
        log = EventLog(folder / folders.LOG, lambda text: events.emit("warning", text=text))
        events.listeners.append(stack.enter_context(contextlib.closing(log)))
