"""What a run's log says, gathered into series."""

import bisect
import math
from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rewarm.errors import FormatError
from rewarm.formats import folders
from rewarm.report.events import Event
from rewarm.report.log import read_events
from rewarm.report.monitor import TimeSplit

STEP_ACTIVITIES = ("data", "copy", "compute")


@dataclass
class Series:
    steps: "array[float]" = field(default_factory=lambda: array("d"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    def add(self, step: int, value: float | None) -> None:
        point = float(step), math.nan if value is None else float(value)
        self.steps.append(point[0])
        self.values.append(point[1])

    def cut_after(self, step: int) -> None:
        kept = bisect.bisect_right(self.steps, step)
        del self.steps[kept:], self.values[kept:]


@dataclass
class TrainingCall:
    """One call that worked on the run. Without an end in the log, it is running still or was killed."""

    started: float
    placement: str
    reason: str
    resumed: bool
    first: int | None = None
    last: int | None = None
    seconds: float = 0.0
    status: str = "running or killed"


@dataclass(frozen=True)
class StageSummary:
    name: str
    first: int
    steps: int
    batch: int
    memory: dict[str, int]


@dataclass(frozen=True)
class Remark:
    kind: str
    step: int
    text: str


class History:
    """Steps count on through the stages. What a resumed run did again replaces what was logged before."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name, self.family, self.seed = folder, "", "", 0
        self.loss, self.rate, self.memory, self.step_time = Series(), Series(), Series(), Series()
        self.activities = {name: Series() for name in STEP_ACTIVITIES}
        self.tests: dict[str, Series] = defaultdict(Series)
        self.sessions: list[TrainingCall] = []
        self.stages: dict[int, StageSummary] = {}
        self.remarks: list[Remark] = []
        self.split = TimeSplit()
        self.step = self.unreadable = self.warming_up = 0
        self.best_step: int | None = None

    def __call__(self, event: Event) -> None:
        handler = getattr(self, f"on_{event.kind}", None)
        if handler is None:
            return
        try:
            handler(event)
            self.sessions[-1].seconds = event.time - self.sessions[-1].started
            self.split(event)
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            self.unreadable += 1

    def total_step(self, event: Event) -> int:
        return self.stages[event["stage"]].first + int(event["step"])

    def on_start(self, event: Event) -> None:
        placement = f"{event['device']} ({event['description']}), {event['engine']} engine"
        self.name, self.family, self.seed = str(event["name"]), str(event["family"]), int(event["seed"])
        self.sessions.append(TrainingCall(event.time, placement, str(event["reason"]), bool(event["resumed"])))

    def on_stage(self, event: Event) -> None:
        index, session = int(event["index"]), self.sessions[-1]
        first = sum(each.steps for at, each in self.stages.items() if at < index)
        memory = {str(phase): int(size) for phase, size in event["memory"].items()}
        self.stages[index] = StageSummary(str(event["name"]), first, int(event["steps"]), int(event["batch"]), memory)
        self.step = session.last = first + int(event["step"])
        self.warming_up = self.step + 1  # this step loads libraries, and its time would flatten the chart
        if session.first is None:
            session.first = self.step
            every = self.loss, self.rate, self.memory, self.step_time, *self.activities.values(), *self.tests.values()
            for series in every:
                series.cut_after(self.step)

    def on_steps(self, event: Event) -> None:
        self.step = self.sessions[-1].last = self.total_step(event)
        count, seconds = len(event["losses"]), event["seconds"]
        for step, (loss, rate) in enumerate(zip(event["losses"], event["rates"], strict=True), self.step - count + 1):
            self.loss.add(step, loss)
            self.rate.add(step, rate)
        self.memory.add(self.step, event["memory"] / 2**20)
        if count == 1 and self.step == self.warming_up:
            return
        self.step_time.add(self.step, 1e3 * sum(seconds[name] for name in STEP_ACTIVITIES) / count)
        for name, series in self.activities.items():
            series.add(self.step, 1e3 * seconds[name] / count)

    def on_test(self, event: Event) -> None:
        step = self.total_step(event)
        for name, value in event["metrics"].items():
            if not isinstance(value, list):
                series = self.tests[f"{name} (test {event['index']})" if event["index"] else name]
                series.cut_after(step - 1)
                series.add(step, value)

    def on_snapshot(self, event: Event) -> None:
        if event["best"]:
            self.best_step = self.total_step(event)

    def on_note(self, event: Event) -> None:
        self.remark("note", event["text"])

    def on_warning(self, event: Event) -> None:
        self.remark("warning", event["text"])

    def on_end(self, event: Event) -> None:
        self.sessions[-1].status = str(event["status"])
        if event["status"] == "failed":
            self.remark("failure", event["message"])

    def remark(self, kind: str, text: Any) -> None:
        """Every resume says its notes again."""
        if kind != "note" or all(each.text != text for each in self.remarks):
            self.remarks.append(Remark(kind, self.step, str(text)))


def read_history(path: Path) -> History:
    """`path` is a run folder or its log."""
    log = path / folders.LOG if path.is_dir() else path
    if not log.exists():
        raise FormatError(
            f"{path} holds no {folders.LOG}, so it is no run folder. Pass the one that the run announced."
        )
    history = History(log.parent)
    for event in read_events(log):
        history(event)
    if not history.sessions:
        raise FormatError(f"{log} is not the log of a run. Pass the folder that the run announced.")
    return history
