"""The views that every run has."""

import contextlib
from pathlib import Path

from rewarm import errors
from rewarm.formats import folders
from rewarm.report.events import Stream
from rewarm.report.log import EventLog
from rewarm.report.monitor import RunMonitor
from rewarm.report.tensorboard import TensorBoard


def attach_views(events: Stream, folder: Path | None, tensorboard: bool, stack: contextlib.ExitStack) -> None:
    """Add the monitor and, given a folder, the event log and perhaps TensorBoard's. `stack` closes them."""
    is_shown = bool(events.listeners)

    def warn(text: str) -> None:
        # A run with a folder turns its Python warnings into events, so they reach the log too.
        if is_shown and folder:
            events.emit("warning", text=text)
        else:
            errors.warn(text)

    if tensorboard and not folder:
        raise errors.TrainingError("TensorBoard's logs go in the run folder, and this run has none. Pass --out.")
    if folder:
        if tensorboard:
            events.listeners.append(stack.enter_context(contextlib.closing(TensorBoard(folder))))
        events.listeners.append(stack.enter_context(contextlib.closing(EventLog(folder / folders.LOG, warn))))
    events.listeners.append(RunMonitor(warn))
