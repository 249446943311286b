"""The stand-in for `caffe train`: an ordinary run, with Caffe's log, snapshot names and signals."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewarm.api.preparation import prepare_training
from rewarm.compat.caffe.log import Log, SolverLines, SolverLog
from rewarm.files.atomic import set_aside
from rewarm.formats import caffe
from rewarm.model.model import ModelData
from rewarm.model.recipe import due
from rewarm.model.schedules import Fixed
from rewarm.training.memory.planner import parse_size
from rewarm.training.options import Outcome, RunOptions
from rewarm.training.run import open_run, recipe_of, run_training
from rewarm.training.trainer import TrainingRun


@dataclass(frozen=True)
class TrainFlags:
    """The program's own flags, and then those that rewarm adds."""

    solver: str
    snapshot: str | None
    weights: str | None
    sigint_effect: str
    sighup_effect: str
    data: str | None
    out: str | None
    engine: str | None
    memory_limit: str | None


def train(flags: TrainFlags, log: Log, device: str, weights: str | None, settings: dict[str, Any]) -> None:
    log(f"Initializing solver from {flags.solver}", "solver.cpp")
    model, options = prepare_training(
        flags.solver, weights=weights, resume=flags.snapshot, data=flags.data, out=flags.out, settings=settings
    )
    if flags.snapshot or weights:
        log(f"Resuming from {flags.snapshot}" if flags.snapshot else f"Finetuning from {flags.weights}")
    solver, [stage] = caffe.solver_of(model), recipe_of(model).stages
    prefix = caffe.snapshot_prefix(solver, Path(flags.solver))
    prefix = Path(flags.out, prefix.name) if flags.out else prefix
    listener = SolverLog(log, stage, solver.lr_policy, solver.average_loss)
    log(f"Snapshots go to {prefix}_iter_N.caffemodel and .solverstate")
    options = replace(
        options,
        device=device or ("cpu" if solver.solver_mode == "CPU" else "auto"),
        engine=flags.engine,
        memory_limit=parse_size(flags.memory_limit),
        folder=options.folder if flags.out or solver.snapshot_prefix else Path(f"{prefix}_run"),
        listeners=[listener],
        on_snapshot=Snapshots(listener.lines, prefix, model).write,
    )
    listener.begin(model.origin.name)
    retests = 0 < model.step < stage.steps and due(model.step, stage.test_every)
    opening = open_run(model, options)
    del model  # the run frees its arrays as the device takes them
    with opening as run:
        if retests:
            run.test()
        outcome = _complete_through_signals(run, flags, log)
    assert outcome.model.progress
    step = outcome.model.progress.step
    if due(step, stage.report_every):
        listener.lines.last_loss(step, _next_loss(outcome, options))
    listener.finish()


class Snapshots:
    """Writes each snapshot as Caffe's pair of files. Older files of those names are kept as NAME.~1~."""

    def __init__(self, lines: SolverLines, prefix: Path, model: ModelData) -> None:
        self.lines, self.prefix, self.solver = lines, prefix, caffe.solver_of(model)

    def write(self, model: ModelData) -> None:
        assert model.progress
        step, solver = model.progress.step, self.solver
        if step >= solver.max_iter and not solver.snapshot_after_train and not due(step, solver.snapshot):
            return
        weights, state = caffe.snapshot_files(solver, self.prefix, step)
        for path, kept in set_aside(weights, state).items():
            self.lines.log(f"Keeping the older {path} as {kept}", level="W")
        self.lines.snapshot(weights, state)
        caffe.write(model, state)


def _complete_through_signals(run: TrainingRun, flags: TrainFlags, log: Log) -> Outcome:
    """An interrupted run saves and stops. Where a signal asks only for a snapshot, it goes on at once."""
    while True:
        with _hangups(flags.sighup_effect) as heard:
            try:
                return run.complete()
            except KeyboardInterrupt:
                if (flags.sighup_effect if heard else flags.sigint_effect) == "stop" or run.failure:
                    log("Optimization stopped early.", "solver.cpp")
                    raise


@contextlib.contextmanager
def _hangups(effect: str) -> Iterator[list[int]]:
    """Turn the first SIGHUP into an interrupt, and yield the list in which that shows."""
    heard: list[int] = []

    def hear(number: int, _frame: object) -> None:
        if effect != "none" and not heard:
            heard.append(number)
            signal.raise_signal(signal.SIGINT)

    hangup = getattr(signal, "SIGHUP", None)
    if (
        hangup is None
        or threading.current_thread() is not threading.main_thread()
        or signal.getsignal(hangup) == signal.SIG_IGN
    ):
        yield heard
        return
    before = signal.signal(hangup, hear)
    try:
        yield heard
    finally:
        signal.signal(hangup, before)


def _next_loss(outcome: Outcome, options: RunOptions) -> float:
    """Caffe ends its log with the loss of one more batch, which it does not learn from."""
    model, recipe = outcome.model, recipe_of(outcome.model)
    assert model.progress
    stage = replace(recipe.stages[0], rate=Fixed(0.0), parts=1, tests=())
    progress = replace(model.progress, step=model.progress.step * recipe.stages[0].parts)
    probe = replace(model, recipe=replace(recipe, stages=(stage,)), progress=progress)
    where = RunOptions(options.device, outcome.placement.engine, steps=1, memory_limit=options.memory_limit)
    return run_training(probe, where).losses[0]
