"""The one training loop."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rewarm.errors import TrainingError
from rewarm.model.job import LOSS_RING, LOSSES, Job, gradient_name
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.recipe import Progress
from rewarm.report.monitor import memory_in_use
from rewarm.training.signals import StopRequest
from rewarm.training.state import TrainState
from rewarm.training.stepping import Loaded, Stepper

_REPORT_SECONDS = 0.25
_RESTORE_POINT_SECONDS = 60.0
_ACTIVITIES = ("data", "copy", "compute", "test", "snapshot")


@dataclass(frozen=True)
class RestorePoint:
    """State whose losses were all finite. A run that diverges is replayed from here to find the layer."""

    progress: Progress
    arrays: dict[str, np.ndarray]
    time: float


def due(step: int, interval: int) -> bool:
    return interval > 0 and step % interval == 0


class StageLoop:
    def __init__(self, stepper: Stepper, keeper: TrainState, stop: StopRequest) -> None:
        self.stepper, self.keeper, self.stop = stepper, keeper, stop
        self.stage, self.workspace, self.group = stepper.stage, stepper.workspace, stepper.group
        self.rates: list[float] = []
        self.seconds = dict.fromkeys(_ACTIVITIES, 0.0)
        self.reported_at, self.copy_seconds = time.perf_counter(), self.workspace.copy_seconds
        self.gradients = [gradient_name(key) for key in self.stage.trained]
        self.kept = self.shares_kept()
        self.restore_point = self.new_restore_point()
        self.group.remember(self.workspace, list(self.kept))

    def run(self, last: int) -> bool:
        """Train up to step `last`. Return False if a signal stopped it sooner."""
        keeper, stage = self.keeper, self.stage
        with self.stepper.stream(range(keeper.progress.step, last)) as stream:
            while keeper.progress.step < last:
                waiting_since = time.perf_counter()
                loaded = next(stream)
                self.seconds["data"] += time.perf_counter() - waiting_since
                report = due(keeper.progress.step, stage.report_every)
                self.rates.append(self.stepper.rate(keeper.progress))
                outputs = self.step(loaded, report)
                del loaded
                step, overdue = keeper.progress.step, time.perf_counter() - self.reported_at > _REPORT_SECONDS
                stopping, overdue = self.group.agree(self.stop.asked is not None, overdue)
                testing = due(step, stage.test_every) and step < last
                saving = due(step, stage.snapshot_every) and step < last and not stopping
                if report or overdue or testing or saving or stopping or step == last or len(self.rates) == LOSS_RING:
                    self.report(outputs)
                if testing:
                    with self.timed("test"):
                        self.require_finite_weights()
                        keeper.test()
                if saving:
                    with self.timed("snapshot"):
                        self.require_finite_weights()
                        keeper.save()
                if stopping:
                    break
        self.require_finite_weights()
        return keeper.progress.step == last

    def step(self, loaded: Loaded, report: bool = False) -> dict[str, np.ndarray]:
        outputs = self.stepper.take_gradients(self.keeper.progress, loaded, report)
        self.group.combine(self.workspace, self.gradients, self.kept)
        self.keeper.progress = self.stepper.apply_update(self.keeper.progress)
        return outputs

    def report(self, outputs: dict[str, np.ndarray]) -> None:
        """Read the losses since the last report. Only here does the host wait for the device."""
        progress, rates, self.rates = self.keeper.progress, self.rates, []
        ring = self.group.all_reduce_sum(self.workspace.read([LOSSES])[LOSSES])
        steps = range(progress.step - len(rates), progress.step)
        losses = [float(ring[step % LOSS_RING]) for step in steps]
        for step, loss in zip(steps, losses, strict=True):
            if not math.isfinite(loss):
                raise self.divergence(step, f"The loss of step {step} is {loss}")
        self.keeper.losses.extend(losses)
        now, copied = time.perf_counter(), self.workspace.copy_seconds
        seconds = self.seconds | {"copy": copied - self.copy_seconds}
        seconds["compute"] = max(now - self.reported_at - sum(seconds.values()), 0.0)
        self.seconds, self.reported_at, self.copy_seconds = dict.fromkeys(_ACTIVITIES, 0.0), now, copied
        self.keeper.events.emit(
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
        self.keeper.collect()
        if self.group.agree(now - self.restore_point.time > _RESTORE_POINT_SECONDS)[0]:
            with self.timed("snapshot"):
                self.require_finite_weights()
                self.restore_point = self.new_restore_point()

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

    def new_restore_point(self) -> RestorePoint:
        return RestorePoint(self.keeper.progress, self.keeper.arrays(), time.perf_counter())

    def require_finite_weights(self) -> None:
        """The last update shows in no loss yet, and must not reach a snapshot if it went wrong."""
        for key in self.stage.graph.parameters:
            if not np.isfinite(self.workspace.read([key])[key]).all():
                step = self.keeper.progress.step - 1
                raise self.divergence(step, f"After step {step}, {key!r} is not finite")

    def divergence(self, step: int, symptom: str) -> TrainingError:
        """Replay up to the step before the bad one, then follow the two layer by layer."""
        from rewarm.compute.diagnosis import first_non_finite

        keeper, point = self.keeper, self.restore_point
        self.workspace.write(point.arrays)
        self.group.remember(self.workspace, list(self.kept))
        keeper.progress = replace(point.progress, rate_scale=keeper.progress.rate_scale)
        while keeper.progress.step < step - 1:
            self.step(self.stepper.load(keeper.progress.step))
        runs: list[tuple[Job, dict[str, np.ndarray]]] = []
        for at in range(keeper.progress.step, step + 1):
            progress = replace(keeper.progress, step=at)
            runs += [(piece.job, dict(feed)) for piece, feed in self.stepper.feeds(progress, self.stepper.load(at))]
            runs.append((self.stepper.update, dict(self.stepper.update_feed(progress))))
        place = first_non_finite(runs, self.workspace.read({name for job, _ in runs for name in job.state()}))
        where = f"; it first appears {place}" if place else ""
        return TrainingError(f"{symptom}{where}. Lower the learning rate, or check the data's scale. {keeper.remedy()}")
