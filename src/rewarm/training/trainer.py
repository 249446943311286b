"""An open run: its stages in turn, any number of steps at a time."""

import contextlib
import time
import warnings
from array import array
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.data.sources.iterables import DataEndedError
from rewarm.engines.choice import EngineChoice, Preference, choose
from rewarm.engines.workspace import Workspace
from rewarm.errors import NonFiniteError, RewarmWarning, TrainingError, warn
from rewarm.model.job import resident_name
from rewarm.model.model import ModelData
from rewarm.model.recipe import Progress
from rewarm.report.events import Stream
from rewarm.training.checkpointer import Checkpointer
from rewarm.training.distributed.group import Group
from rewarm.training.evaluation.scores import Metrics
from rewarm.training.evaluation.validation import Validator
from rewarm.training.folder import RunFolder
from rewarm.training.loop import StageLoop
from rewarm.training.options import Outcome, RunOptions
from rewarm.training.phases import Phases, open_phases
from rewarm.training.signals import StopRequest
from rewarm.training.state import TrainState

_BESIDE_TRAINING = Preference(False, "it tests beside a training run")
_TO_THE_END, _CLOSE = -1, -2  # the leader's orders, beside a number of steps


class TrainingRun:
    """`rewarm.training.run.open_run` makes one. Between calls, `state` may be read.

    Every stage that `options.steps` reaches is planned at the start. Without it, all are.
    """

    loop: StageLoop

    def __init__(
        self,
        model: ModelData,
        options: RunOptions,
        choice: EngineChoice,
        workspace: Workspace[Any],
        group: Group,
        folder: RunFolder | None,
        events: Stream,
    ) -> None:
        self.options, self.choice, self.workspace, self.group, self.events = options, choice, workspace, group, events
        self.state, self.stop = TrainState(model, workspace), StopRequest()
        self.checkpointer = Checkpointer(self.state, folder, events, options, group.is_rank_zero)
        self.validator = Validator(self.state, self.checkpointer, group, events, choice.placement.device)
        self.resources = contextlib.ExitStack()
        self.planned: deque[tuple[int, int, Phases]] = deque()
        self.started = time.perf_counter()
        self.first_version: tuple[int, int] | None = None
        self.failure: BaseException | None = None
        self.announced = 0

    def start(self, weights: dict[str, np.ndarray], slots: dict[str, np.ndarray]) -> None:
        """Empty `weights` and `slots` into the workspace, so that no array is held twice for long."""
        self.resources.callback(self.validator.close)
        self.workspace.on_compile = lambda done, total: self.events.emit("compile", done=done, total=total)
        with self.working():
            self.planned.extend(self.plan(self.state.model))
            for key in list(weights):
                self.workspace.write({key: weights.pop(key)})
            self.enter_stage(slots)
        self.first_version = self.state.version

    def step(self, steps: int | None, final: bool = False) -> "array[float]":
        """Make `steps` steps, or all that the schedule has left, with the tests and snapshots that fall due.

        A `final` call ends with a test and a snapshot. After a signal this saves, and then raises
        KeyboardInterrupt or SystemExit.
        """
        losses = array("f")  # four bytes a step: the one thing that a run adds to
        with self.working(), self.stop:
            order, final = self.agreed(_TO_THE_END if steps is None else steps, final)
            self.advance(order, final, losses)
        self.stop.pass_on()
        return losses

    def follow_leader(self) -> None:
        """A worker that the run started itself does as it is told, until the leader closes."""
        while (order := self.agreed(0, False))[0] != _CLOSE:
            with self.working(), self.stop:
                self.advance(*order, array("f"))

    def test(self) -> Metrics:
        with self.working():
            self.loop.require_finite_weights()
            self.validator.test(scheduled=False)
        return self.validator.metrics

    def save(self) -> Path | None:
        with self.working():
            self.loop.require_finite_weights()
            self.validator.collect(0)
            self.checkpointer.save()
        return self.checkpointer.path

    def complete(self) -> Outcome:
        losses = self.step(self.options.steps, final=True).tolist()
        metrics, model = self.validator.metrics, self.state.hand_over()
        return Outcome(losses, metrics, model, self.checkpointer.path, self.choice.placement)

    def close(self) -> None:
        """Save the steps that no snapshot holds yet."""
        with self.resources:
            try:
                if not self.failure:
                    self.agreed(_CLOSE, False)
                if self.checkpointer.is_behind and self.first_version not in (None, self.state.version):
                    self.save_on_leaving()
            finally:
                step, failure = self.state.progress.step, self.failure
                finished = len(self.planned) == 1 and step >= self.announced
                self.events.emit(
                    "end",
                    status="failed" if failure else "finished" if finished else "stopped",
                    step=step,
                    seconds=time.perf_counter() - self.started,
                    message=(str(failure) or type(failure).__name__) if failure else "",
                )

    def save_on_leaving(self) -> None:
        if not self.failure:
            self.save()
            return
        with contextlib.suppress(Exception):  # the first failure is the one to tell of
            if self.is_sound and not self.state.first_non_finite():
                self.checkpointer.save()

    @property
    def is_sound(self) -> bool:
        """Whether the state is that of a whole step. A second signal may have struck anywhere."""
        if not self.failure:
            return True
        hurried = self.stop.asked and not isinstance(self.failure, Exception)
        return not (hurried or isinstance(self.failure, NonFiniteError) or self.planned[0][2].stepper.is_updating)

    def agreed(self, order: int, final: bool) -> tuple[int, bool]:
        """Return the leader's arguments."""
        leaders = self.group.all_reduce_sum(np.array([order, final]) * self.group.is_rank_zero)
        return int(leaders[0]), bool(leaders[1])

    def advance(self, left: int, final: bool, losses: "array[float]") -> None:
        state = self.state
        while True:
            stage, step, is_last = state.stage, state.progress.step, len(self.planned) == 1
            last = max(stage.steps, step)
            if left != _TO_THE_END:
                # Asked for a number of steps, the last stage goes on past the end of its schedule.
                last = step + left if is_last else min(last, step + left)
                left -= last - step
            ends = is_last or left == 0
            if last > self.announced:
                self.announce(last)
            if stage.test_at_start and step == 0 < last:
                self.validator.test()
            try:
                finished = self.loop.run(last, losses, saves_last=ends and not final)
            except DataEndedError as error:
                if not losses:
                    raise
                warn(f"{error} Training ends at step {state.progress.step:,}.")
                finished = ends = True
            concludes = finished and (final or not ends)
            # Reading all the weights would slow a caller who steps one at a time. But workers must check together.
            if concludes or not finished or self.group.size > 1:
                self.loop.require_finite_weights()
            if concludes and self.validator.tested != state.version:
                self.validator.test(scheduled=False)
            if concludes or not finished:
                self.validator.collect(0)
                if self.checkpointer.is_behind:
                    self.checkpointer.save()
            if ends or not finished:
                return
            self.leave_stage()
            self.enter_stage({})

    def plan(self, model: ModelData) -> Iterator[tuple[int, int, Phases]]:
        """Yield the stages that the run can reach, each with its index and the step at which it is to end."""
        progress, options = self.state.progress, self.options
        assert progress.seed is not None
        tests_apart = options.test_device and self.group.is_rank_zero
        test_choice = choose(options.test_device or "", None, _BESIDE_TRAINING) if tests_apart else None
        if test_choice:
            self.events.emit("note", text=f"Tests run on {test_choice.placement}")
        left, stages, choices = options.steps, self.state.stages, (self.choice, test_choice)
        for index in range(progress.stage, len(stages)):
            stage, first = stages[index], progress.step if index == progress.stage else 0
            if first >= stage.steps and index < len(stages) - 1:
                continue
            last = max(stage.steps, first)
            if left is not None:
                last = first + left if index == len(stages) - 1 else min(last, first + left)
                left -= last - first
            where = self.workspace, self.group, options, self.resources
            yield index, last, open_phases(stage, model, progress.seed, choices, *where)
            if left == 0:
                break

    def leave_stage(self) -> None:
        stepper = self.planned.popleft()[2].stepper
        stepper.stop_loading()
        self.loop.restore_point.close()
        resident = map(resident_name, stepper.resident)
        self.workspace.discard([*self.state.slot_names(), *self.state.gradient_names(), *resident])

    def enter_stage(self, slots: dict[str, np.ndarray]) -> None:
        state, (index, last, phases) = self.state, self.planned[0]
        if index != state.progress.stage:
            state.progress, slots = Progress(index, seed=state.progress.seed), {}
        stepper, step = phases.stepper, state.progress.step
        self.validator.testers, self.validator.evaluator = phases.testers, phases.evaluator
        for note in phases.notes():
            self.events.emit("note", text=note)
        if step == last and self.options.steps is None:
            text = f"Nothing is left to do: this is step {step} of {state.stage.steps}. Pass --steps to go further."
            self.events.emit("warning", text=text)
        stepper.hold_data()
        held = {*state.shapes, *map(resident_name, stepper.resident)}
        specs = {name: spec for job in stepper.jobs() for name, spec in job.state().items() if name not in held}
        for name, spec in specs.items():
            self.workspace.write(
                {name: slots.pop(name).reshape(spec.shape) if name in slots else np.zeros(spec.shape, np.float32)}
            )
        phases.prepare(training=step < last)
        self.loop = StageLoop(stepper, self.validator, self.stop)
        self.resources.callback(self.loop.restore_point.close)
        self.announce(last)

    def announce(self, last: int) -> None:
        state, phases = self.state, self.planned[0][2]
        self.announced = phases.stepper.last = last
        self.events.emit(
            "stage",
            index=state.progress.stage,
            count=len(state.stages),
            name=state.stage.name,
            step=state.progress.step,
            stop=last,
            steps=state.stage.steps,
            batch=phases.stepper.rows * state.stage.parts,
            memory=phases.memory(),
        )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        if self.failure and (self.group.size > 1 or not self.is_sound):
            raise TrainingError(f"This run has failed, and cannot go on. {self.failure}")
        self.failure = None
        try:
            with self.warnings_as_events():
                yield
        except BaseException as error:
            self.failure = error
            raise

    @contextlib.contextmanager
    def warnings_as_events(self) -> Iterator[None]:
        """Put our own warnings in the log, where there is one to put them in."""
        if not self.checkpointer.folder:
            yield
            return
        show = warnings.showwarning

        def hear(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if issubclass(category, RewarmWarning):
                self.events.emit("warning", text=str(message))
            if not (issubclass(category, RewarmWarning) and self.options.listeners):
                show(message, category, *rest, **named)

        warnings.showwarning = hear
        try:
            yield
        finally:
            warnings.showwarning = show
