"""Caffe's log lines, as its own and other people's log parsers expect them."""

import collections
import datetime
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.files.text import printable
from rewarm.model.graph import Graph
from rewarm.model.recipe import Stage, due
from rewarm.report.events import Event
from rewarm.report.profile import Profile

_PASSES = ("forward", "backward")


class Log:
    """Writes to standard error, and to caffe.INFO in `folder` if there is one."""

    def __init__(self, folder: Path | None = None) -> None:
        self.file = folder / "caffe.INFO" if folder else None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)

    def __call__(self, text: str, source: str = "caffe.cpp", level: str = "I") -> None:
        # Parsers count columns, so the prefix has the four that Caffe's has.
        prefix = f"{level}{datetime.datetime.now():%m%d %H:%M:%S.%f} {os.getpid():5} {source}:0]"
        lines = "".join(f"{prefix} {line}\n" for line in printable(text).split("\n"))
        print(lines, end="", file=sys.stderr, flush=True)
        if self.file:
            with self.file.open("a", encoding="utf-8") as file:
                file.write(lines)


class Glog(Log):
    """The log of pycaffe, which scripts quieten by GLOG_minloglevel or by `init_log`."""

    level: int | None = None

    def __call__(self, text: str, source: str = "caffe.cpp", level: str = "I") -> None:
        if str(os.environ.get("GLOG_minloglevel", 0) if self.level is None else self.level) == "0":  # noqa: SIM112
            super().__call__(text, source, level)


GLOG = Glog()


def loss_weight(graph: Graph, name: str) -> float:
    return sum(loss.reported_weight for loss in graph.losses if loss.reported == graph.value(name))


def numbers(outputs: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    return ((name, float(value)) for name in sorted(outputs) for value in np.ravel(outputs[name]))


def output_lines(outputs: Mapping[str, Any], graph: Graph) -> Iterator[str]:
    return weighted_lines(outputs, lambda name: loss_weight(graph, name))


def weighted_lines(outputs: Mapping[str, Any], weight_of: Callable[[str], float]) -> Iterator[str]:
    for name, value in numbers(outputs):
        weight = weight_of(name)
        yield f"{name} = {value:g}" + (f" (* {weight:g} = {weight * value:g} loss)" if weight else "")


def benchmark_lines(profile: Profile) -> Iterator[str]:
    """Yield what `caffe time` prints."""
    yield f"Use {profile.placement}"
    yield from profile.notes
    yield "The whole times include the update of the weights." if profile.train else "There is no backward pass."
    yield "*** Benchmark begins ***"
    yield f"Testing for {len(profile.runs)} iterations."
    for number, seconds in enumerate(profile.runs, 1):
        yield f"Iteration: {number} forward-backward time: {seconds * 1e3:g} ms."
    yield "Average time per layer: "
    spent: dict[str, dict[str, float]] = collections.defaultdict(lambda: dict.fromkeys(_PASSES, 0.0))
    for row in profile.rows:
        if row.phase in _PASSES:
            spent["+".join(row.layers)][row.phase] += row.device_time * 1e3
    for layer, passes in spent.items():
        yield from (f"{layer:>10}\t{name}: {passes[name]:g} ms." for name in _PASSES if layer)
    for name in _PASSES:
        yield f"Average {name.title()} pass: {sum(passes[name] for passes in spent.values()):g} ms."
    yield f"Average Forward-Backward: {np.mean(profile.runs) * 1e3:g} ms."
    yield f"Total Time: {sum(profile.runs) * 1e3:g} ms."
    yield "*** Benchmark ends ***"


class SolverLines:
    """What a solver logs, in pycaffe and in `caffe train` alike. The loss shown is the mean of `losses`."""

    def __init__(self, log: Log, average_loss: int) -> None:
        self.log = log
        self.forget_losses(average_loss)
        self.start_clock(0)

    def forget_losses(self, average_loss: int) -> None:
        self.losses: collections.deque[float] = collections.deque(maxlen=max(average_loss, 1))

    def start_clock(self, step: int) -> None:
        self.shown_step, self.shown_at = step, time.perf_counter()

    def display(self, step: int, interval: int) -> None:
        lapse = time.perf_counter() - self.shown_at
        speed = f"{(step - self.shown_step) / (lapse or 1):g} iter/s, {lapse:g}s/{interval} iters"
        self.start_clock(step)
        self.log(f"Iteration {step} ({speed}), loss = {np.mean(self.losses):g}", "solver.cpp")

    def outputs(self, title: str, lines: Iterable[str]) -> None:
        for index, line in enumerate(lines):
            self.log(f"    {title} net output #{index}: {line}", "solver.cpp")

    def rate(self, step: int, rate: float) -> None:
        self.log(f"Iteration {step}, lr = {rate:g}", "sgd_solver.cpp")

    def testing(self, step: int, net: int) -> None:
        self.log(f"Iteration {step}, Testing net (#{net})", "solver.cpp")

    def snapshot(self, weights: Path, state: Path) -> None:
        form = "HDF5" if weights.suffix == ".h5" else "binary proto"
        self.log(f"Snapshotting to {form} file {weights}", "solver.cpp")
        self.log(f"Snapshotting solver state to {form} file {state}", "sgd_solver.cpp")

    def last_loss(self, step: int, loss: float) -> None:
        """`loss` is that of the final weights on the next batch."""
        self.losses.append(loss)
        self.log(f"Iteration {step}, loss = {np.mean(self.losses):g}", "solver.cpp")


class SolverLog:
    """A listener that prints what `caffe train` does.

    Caffe tests the final weights after it has saved them, so the last tests wait for `finish`.
    """

    def __init__(self, log: Log, stage: Stage, policy: str, average_loss: int) -> None:
        self.log, self.stage, self.policy = log, stage, policy
        self.lines = SolverLines(log, average_loss)
        self.last_tests: list[Event] = []

    def __call__(self, event: Event) -> None:
        if event.kind == "start":
            self.log(
                f"Use {event['device']} ({event['description']}) with the {event['engine']} engine: {event['reason']}"
            )
            self.log(f"Native snapshots and the event log go to {event['folder']}")
        elif event.kind in ("note", "warning"):
            self.log(event["text"], level="W" if event.kind == "warning" else "I")
        elif event.kind == "stage":
            self.lines.start_clock(event["step"])
        elif event.kind == "steps":
            self.steps(event)
        elif event.kind == "test" and event["step"] >= self.stage.steps:
            self.last_tests.append(event)
        elif event.kind == "test":
            self.test(event)

    def begin(self, name: str) -> None:
        self.log("Starting Optimization")
        self.log(f"Solving {name}", "solver.cpp")
        self.log(f"Learning Rate Policy: {self.policy}", "solver.cpp")

    def steps(self, event: Event) -> None:
        self.lines.losses.extend(event["losses"])
        step = event["step"] - 1
        if event["losses"] and due(step, self.stage.report_every):
            self.lines.display(step, self.stage.report_every)
            self.lines.outputs("Train", output_lines(event["outputs"], self.stage.graph))
            self.lines.rate(step, event["rates"][-1])

    def test(self, event: Event) -> None:
        self.lines.testing(event["step"], event["index"])
        self.lines.outputs("Test", output_lines(event["metrics"], self.stage.tests[event["index"]].graph))

    def finish(self) -> None:
        for event in self.last_tests:
            self.test(event)
        self.log("Optimization Done.", "solver.cpp")
        self.log("Optimization Done.")
