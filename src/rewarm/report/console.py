"""A run on standard error: progress bars on a terminal, and plain lines anywhere else."""

import contextlib
import os
import shlex
import statistics
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rewarm.engines.device import Placement
from rewarm.report.displays import Display, open_display
from rewarm.report.events import Event, Listener
from rewarm.report.monitor import TimeSplit
from rewarm.report.units import rate_text, size_text, time_text, value_text

_PACE_SECONDS = 30.0
_PACE_EVENTS = 400
_METRICS_SHOWN = 8


@contextlib.contextmanager
def console() -> Iterator[Listener]:
    with contextlib.closing(open_display(sys.stderr)) as display:
        yield Narrator(display)


class Narrator:
    def __init__(self, display: Display) -> None:
        self.display = display
        self.folder: str | None = None
        self.more_to_do = False
        self.stage: Mapping[str, Any] = {}
        self.marks: deque[tuple[float, int]] = deque(maxlen=_PACE_EVENTS)
        self.outputs = ""
        self.split = TimeSplit()

    def __call__(self, event: Event) -> None:
        self.split(event)
        if handler := getattr(self, f"on_{event.kind}", None):
            handler(event)

    def on_start(self, event: Event) -> None:
        self.folder = event["folder"]
        placement = Placement(event["device"], event["engine"], event["description"], event["reason"])
        self.display.line(f"{'Resuming' if event['resumed'] else 'Training'} {event['name']} on {placement}", "bold")
        where = f"Snapshots and the log go to {self.folder}. " if self.folder else ""
        self.display.line(f"{where}The seed is {event['seed']}.")

    def on_note(self, event: Event) -> None:
        self.display.line(event["text"])

    def on_warning(self, event: Event) -> None:
        self.display.line(f"warning: {event['text']}", "yellow")

    def on_compile(self, event: Event) -> None:
        self.display.progress("Compiling kernels", event["done"], event["total"])

    def on_stage(self, event: Event) -> None:
        self.stage, self.outputs = event.fields, ""
        self.marks.clear()
        self.marks.append((event.time, event["step"]))
        self.more_to_do = event["stop"] < event["steps"] or event["index"] + 1 < event["count"]
        if event["step"] < event["stop"]:
            title = f"Stage {event['index'] + 1} of {event['count']}, {event['name']}: steps"
            memory = ", ".join(f"{phase} {size_text(size)}" for phase, size in event["memory"].items())
            self.display.line(
                f"{title if event['count'] > 1 else 'Steps'} {event['step']:,} to {event['stop']:,} of "
                f"{event['steps']:,}, in batches of {event['batch']:,}. Memory planned: {memory}."
            )

    def on_steps(self, event: Event) -> None:
        step, stop, marks = event["step"], self.stage["stop"], self.marks
        marks.append((event.time, step))
        while len(marks) > 2 and event.time - marks[1][0] > _PACE_SECONDS:
            marks.popleft()
        pace = (step - marks[0][1]) / max(event.time - marks[0][0], 1e-9)
        if len(event["outputs"]) > 1:
            self.outputs = _listed({name: each for name, each in event["outputs"].items() if name != "loss"})
        parts = [f"loss {value_text(statistics.fmean(event['losses']))}", rate_text(pace, "step")]
        parts += [f"{time_text((stop - step) / pace)} left"] if step < stop else []
        details = ", ".join(filter(None, [f"rate {event['rates'][-1]:.3g}", self.outputs]))
        self.display.progress("Step", step, stop, ", ".join(parts), details)

    def on_test(self, event: Event) -> None:
        if len(self.marks) == 1:  # a test before the first step says nothing of the pace
            self.marks[0] = (event.time, self.marks[0][1])
        title = f"Test {event['index']}" if event["index"] else "Test"
        self.display.line(
            f"{title} at step {event['step']:,}: {_listed(event['metrics'])} "
            f"({event['covered']:,} samples, {time_text(event['seconds'])})",
            "green",
        )

    def on_snapshot(self, event: Event) -> None:
        if not event["best"]:
            self.folder = str(Path(event["path"]).parent)
            self.display.line(f"Saved {event['path']}")

    def on_end(self, event: Event) -> None:
        """The caller shows why a run failed."""
        self.display.close()
        if event["status"] == "failed":
            return
        stopped = event["status"] == "stopped"
        title = "Stopped" if stopped else "Finished"
        split = f" Once prepared: {self.split}." if self.split.shares() else ""
        self.display.line(f"{title} at step {event['step']:,}, after {time_text(event['seconds'])}.{split}", "bold")
        if self.folder and (stopped or self.more_to_do):
            command = ["rewarm", "train", "--resume", self.folder]
            quoted = subprocess.list2cmdline(command) if os.name == "nt" else shlex.join(command)
            self.display.line(f"To go on: {quoted}")


def _listed(values: Mapping[str, Any]) -> str:
    shown = [f"{name} {value_text(value)}" for name, value in list(values.items())[:_METRICS_SHOWN]]
    return ", ".join(shown + [f"and {len(values) - len(shown)} more"] * (len(values) > len(shown)))
