"""Profile a model on one device."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from rewarm.engines import cost_model
from rewarm.engines.choice import EngineChoice, Preference, choose
from rewarm.engines.peak import peak_flops
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import CompileProgress, Timing
from rewarm.errors import ModelError
from rewarm.model.model import ModelData
from rewarm.model.weights import listed
from rewarm.profiling.rows import duration, end_to_end, rows_of
from rewarm.profiling.subjects import Prediction, Resizing, Subject, TrainingStep, has_loss
from rewarm.profiling.work import work_of
from rewarm.report.profile import Profile

Measured = TypeVar("Measured")

_SECONDS = 3.0
_RUNS = range(3, 200)
_SHORT_SECONDS = 0.1
_SUSTAINED = "sustained work runs on compiled kernels"


@dataclass(frozen=True)
class ProfiledTask:
    """What to profile, wherever it runs. Without `runs` there are as many as fit in a few seconds."""

    model: ModelData
    train: bool
    resizing: Resizing
    precision: str = "default"
    fused: bool = True
    runs: int | None = None

    def __post_init__(self) -> None:
        size = self.resizing.size
        if size is not None and len(size) != 2:
            raise ModelError(f"size is {size!r}. Give a height and a width.")
        for name, number in (("runs", self.runs), ("batch", self.resizing.batch), *(("size", n) for n in size or ())):
            if number is not None and not (isinstance(number, int | np.integer) and number > 0):
                raise ModelError(f"{name} has the value {number!r}. Give a whole number above 0.")

    def choice(self, device: str, engine: str | None) -> EngineChoice:
        """Left to choose, take the engine that a whole run or a long stream would get."""
        model = self.model
        if self.train and model.recipe and has_loss(model) and model.recipe.stages[-1].steps:
            preference = cost_model.for_training(model.recipe, None)
        else:
            preference = Preference(True, _SUSTAINED, None if self.train else model.graph)
        return choose(device, engine, preference, training=self.train)


def measure(
    task: ProfiledTask, choice: EngineChoice, on_compile: CompileProgress | None = None
) -> tuple[Profile, dict[str, np.ndarray]]:
    """Return the profile, and the numbers that the work gave."""
    with contextlib.closing(choice.open()) as workspace:
        workspace.on_compile = on_compile
        kind = TrainingStep if task.train else Prediction
        subject = kind(task.model, task.resizing, choice, workspace, task.precision)
        results = subject.results()
        wholes, timelines = _alternate(subject, task)
    work = work_of((job for job, _ in subject.jobs), subject.host_nodes)
    undisturbed = _faster_half(timelines, duration)
    peak = peak_flops(choice, seen=max(row.gflops for row in rows_of(undisturbed, work, 1.0)) * 1e9)
    profile = Profile(
        name=task.model.origin.name,
        train=task.train,
        placement=replace(choice.placement, host_layers=tuple(node.layer for node in subject.host_nodes)),
        inputs=subject.inputs,
        seconds=statistics.fmean(_faster_half(wholes, float)),
        runs=tuple(wholes),
        peak_gflops=peak / 1e9,
        memory=subject.memory,
        rows=tuple(rows_of(undisturbed, work, peak)),
        notes=tuple(_notes(task, subject)),
        _timeline=tuple(undisturbed[-1]),
    )
    return profile, results


def _alternate(subject: Subject, task: ProfiledTask) -> tuple[list[float], list[list[Timing]]]:
    """Whole runs and timed ones take turns, so that both meet the same load on the machine."""
    subject.timings(task.fused)
    wholes: list[float] = []
    timelines: list[list[Timing]] = []
    deadline = time.perf_counter() + _SECONDS
    while len(wholes) < (task.runs or _RUNS.stop):
        if not task.fused or min(wholes, default=0.0) < _SHORT_SECONDS:
            subject.run()  # timing has cooled the caches, or left another program's packed weights in place
        began = time.perf_counter()
        subject.run()
        wholes.append(time.perf_counter() - began)
        timelines.append(end_to_end(subject.timings(task.fused)))
        if not task.runs and len(wholes) >= _RUNS.start and time.perf_counter() > deadline:
            break
    return wholes, timelines


def _faster_half(runs: Sequence[Measured], seconds: Callable[[Measured], float]) -> list[Measured]:
    return sorted(runs, key=seconds)[: (len(runs) + 1) // 2]


def _notes(task: ProfiledTask, subject: Subject) -> list[str]:
    notes = []
    if not task.model.weights and any(job.graph.parameters for job, _ in subject.jobs):
        notes.append("No weights were given, so they are filled as for a new run.")
    if task.train and not has_loss(task.model):
        notes.append("No loss is known without the training data, so the sum of the outputs stands in for one.")
    if isinstance(subject, TrainingStep) and (hosted := host_layers(subject.stepper.stage.graph)):
        notes.append(f"The whole includes {listed(hosted)} on the host, and the rows do not.")
    elif task.train and len(subject.jobs) > 2:
        notes.append(f"A step is {len(subject.jobs) - 1} passes and one update.")
    if not task.fused:
        notes.append("The rows are of unfused kernels, and the whole is measured as it really runs, fused.")
    return notes
