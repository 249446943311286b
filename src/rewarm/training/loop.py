"""The one training loop."""

import contextlib
import math
import time
from array import array
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rewarm.engines.workspace import Arrays
from rewarm.errors import NonFiniteError, TrainingError
from rewarm.model.job import LOSS_RING, LOSSES, Job
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.recipe import Progress, due
from rewarm.report.monitor import memory_in_use
from rewarm.training.evaluation.validation import Validator
from rewarm.training.restore_point import RestorePoint
from rewarm.training.signals import StopRequest
from rewarm.training.stepping import Loaded, Stepper

_REPORT_SECONDS = 0.25
_RESTORE_POINT_SECONDS = 60.0
_ACTIVITIES = ("data", "copy", "compute", "test", "snapshot")


class DivergenceError(TrainingError, NonFiniteError):
    pass


class StageLoop:
    """It can be left and entered again between any two steps."""

    def __init__(self, stepper: Stepper, validator: Validator, stop: StopRequest) -> None:
        self.stepper, self.validator, self.stop = stepper, validator, stop
        self.state, self.checkpointer, self.events = validator.state, validator.checkpointer, validator.events
        self.stage, self.workspace, self.group = stepper.stage, stepper.workspace, stepper.group
        self.rates: list[float] = []
        self.gradients, self.kept = self.state.gradient_names(), self.shares_kept()
        self.restore_point = RestorePoint(self.state, stepper.spare_host_memory // 2)
        self.group.remember(self.workspace, list(self.kept))
        self.start_clock()

    def start_clock(self) -> None:
        self.seconds = dict.fromkeys(_ACTIVITIES, 0.0)
        self.reported_at, self.copy_seconds = time.perf_counter(), self.workspace.copy_seconds

    def run(self, last: int, losses: "array[float]", saves_last: bool) -> bool:
        """Train up to step `last`, adding to `losses`. Return False if a signal stopped it sooner."""
        state, stage = self.state, self.stage
        if not self.restore_point.is_usable and state.progress.step < last:
            self.renew_restore_point()
        self.start_clock()
        while state.progress.step < last:
            report = due(state.progress.step, stage.report_every)
            try:
                outputs = self.next_step(report)
            except Exception:
                if self.rates and self.group.size == 1 and not self.stepper.is_updating:
                    losses.extend(self.report({}))
                raise
            step, overdue = state.progress.step, time.perf_counter() - self.reported_at > _REPORT_SECONDS
            stopping, overdue = self.group.agree(self.stop.asked is not None, overdue)
            testing = due(step, stage.test_every)
            saving = due(step, stage.snapshot_every) and (step < last or saves_last) and not stopping
            if report or overdue or testing or saving or stopping or step == last or len(self.rates) == LOSS_RING:
                losses.extend(self.report(outputs))
            if testing:
                with self.timed("test"):
                    self.test()
            if saving:
                with self.timed("snapshot"):
                    self.require_finite_weights()
                    self.checkpointer.save(periodic=True)
            if stopping:
                break
        return state.progress.step == last

    def test(self) -> None:
        self.require_finite_weights()
        try:
            self.validator.test()
        except NonFiniteError as error:
            raise DivergenceError(f"{error} {self.checkpointer.remedy(self.state.progress.step)}") from error

    def next_step(self, report: bool) -> dict[str, np.ndarray]:
        progress, waiting_since = self.state.progress, time.perf_counter()
        loaded = self.stepper.next(progress.step)
        self.seconds["data"] += time.perf_counter() - waiting_since
        outputs = self.step(loaded, report)
        self.rates.append(self.stepper.rate(progress))
        return outputs

    def step(self, loaded: Loaded, report: bool = False) -> dict[str, np.ndarray]:
        outputs = self.stepper.take_gradients(self.state.progress, loaded, report)
        self.group.combine(self.workspace, self.gradients, self.kept)
        self.state.progress = self.stepper.apply_update(self.state.progress)
        return outputs

    def losses_of(self, steps: range) -> list[float]:
        """Only here does the host wait for the device."""
        ring = self.group.all_reduce_sum(self.workspace.read([LOSSES])[LOSSES])
        return [float(ring[step % LOSS_RING]) for step in steps]

    def report(self, outputs: dict[str, np.ndarray]) -> list[float]:
        """Return the losses since the last report."""
        progress, rates, self.rates = self.state.progress, self.rates, []
        steps = range(progress.step - len(rates), progress.step)
        losses = self.losses_of(steps)
        for at, loss in enumerate(losses):
            if not math.isfinite(loss):
                if at:
                    samples = progress.samples - (len(losses) - at) * self.stepper.samples
                    self.tell(replace(progress, step=steps[at], samples=samples), losses[:at], rates[:at], {})
                raise self.divergence(steps[at], f"The loss of step {steps[at]} is {loss}", bad_step=steps[at])
        self.tell(progress, losses, rates, outputs)
        self.validator.collect()
        if self.group.agree(self.reported_at - self.restore_point.time > _RESTORE_POINT_SECONDS)[0]:
            with self.timed("snapshot"):
                self.require_finite_weights()
                self.renew_restore_point()
        return losses

    def tell(self, progress: Progress, losses: list[float], rates: list[float], outputs: Arrays) -> None:
        seconds = self.seconds | {"copy": self.workspace.copy_seconds - self.copy_seconds}
        seconds["compute"] = max(time.perf_counter() - self.reported_at - sum(seconds.values()), 0.0)
        self.start_clock()
        self.events.emit(
            "steps",
            stage=progress.stage,
            step=progress.step,
            losses=losses,
            rates=rates,
            samples=progress.samples,
            seconds=seconds,
            memory=memory_in_use(),
            outputs={name: array.tolist() for name, array in outputs.items()},
        )

    @contextlib.contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[activity] += time.perf_counter() - started

    def shares_kept(self) -> dict[str, float]:
        """Return how much of each running statistic survives one worker's pieces of a step."""
        kept: dict[str, float] = {}
        for node in self.stage.graph.nodes:
            if isinstance(node.op, BatchNorm) and node.op.statistics == "batch":
                for key in node.parameters[: 2 + (node.op.averaging == "sums")]:
                    kept[key] = kept.get(key, 1.0) * node.op.keep ** len(self.stepper.plans[0].pieces)
        return kept

    def renew_restore_point(self) -> None:
        self.restore_point.time = time.perf_counter()
        if self.stepper.is_repeatable:
            self.restore_point.renew()

    def require_finite_weights(self) -> None:
        """The last update shows in no loss yet, and must not reach a snapshot if it went wrong."""
        if key := self.state.first_non_finite():
            step = self.state.progress.step - 1
            raise self.divergence(step, f"After step {step}, {key!r} is not finite", bad_step=step + 1)

    def divergence(self, step: int, symptom: str, bad_step: int) -> TrainingError:
        """Say what went wrong in `step`. Unless it was the data, the weights are bad from `bad_step` on."""
        can_replay = not self.group.agree(not self.restore_point.is_usable)[0]
        place = self.first_non_finite(step) if can_replay else ""
        symptom += f"; it first appears {place}" if place else ""
        if place in (f"in the input {name!r}" for name in self.stage.graph.inputs):
            self.replay(step)
            if step and self.checkpointer.is_behind:
                self.checkpointer.save()
            return TrainingError(f"{symptom}. Correct the data. {self.checkpointer.remedy()}")
        remedy = self.checkpointer.remedy(bad_step)
        return DivergenceError(f"{symptom}. Lower the learning rate, or check the data's scale. {remedy}")

    def replay(self, until: int) -> None:
        self.restore_point.restore()
        self.group.remember(self.workspace, list(self.kept))
        self.state.progress = replace(self.restore_point.progress, rate_scale=self.state.progress.rate_scale)
        while self.state.progress.step < until:
            self.step(self.stepper.next(self.state.progress.step))

    def first_non_finite(self, step: int) -> str:
        """Replay up to the step before the bad one, then follow the two layer by layer."""
        from rewarm.compute.diagnosis import first_non_finite

        self.replay(step - 1)
        runs: list[tuple[Job, Arrays]] = []
        before = self.state.read({name for job in self.stepper.jobs() for name in job.state()})
        self.stepper.hear = lambda job, feed: runs.append((job, feed))
        while self.state.progress.step <= step:
            self.step(self.stepper.next(self.state.progress.step))
        self.stepper.hear = None
        return first_non_finite(runs, before)
