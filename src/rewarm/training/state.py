"""A run's progress, and what is done with it between steps: testing, and saving."""

import math
from array import array
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.engines.workspace import Workspace
from rewarm.model.model import ModelData, slot_name
from rewarm.model.recipe import Progress, Stage
from rewarm.report.events import Stream
from rewarm.training.distributed.group import Group
from rewarm.training.evaluation.evaluator import Evaluator
from rewarm.training.evaluation.scores import Metrics, likely_goal
from rewarm.training.evaluation.tester import Tester, TestResult, merged
from rewarm.training.folder import RunFolder
from rewarm.training.options import RunOptions

_TESTS_WAITING = 2  # each holds a copy of the weights, so a slow test device must in the end hold training up


class TrainState:
    def __init__(
        self,
        model: ModelData,
        workspace: Workspace[Any],
        device: str,
        group: Group,
        folder: RunFolder | None,
        events: Stream,
        options: RunOptions,
    ) -> None:
        assert model.recipe and model.progress
        self.model, self.stages = replace(model, weights={}, slots={}, notes=(), unmatched=()), model.recipe.stages
        self.workspace, self.device, self.group = workspace, device, group
        self.folder, self.events, self.options = folder, events, options
        self.progress: Progress = model.progress
        self.keys = list(model.parameters())
        self.testers: Sequence[Tester] = ()
        self.evaluator: Evaluator | None = None
        self.side = ThreadPoolExecutor(1, thread_name_prefix="rewarm-test")
        self.waiting: deque[tuple[ModelData, Future[list[TestResult]]]] = deque()
        self.losses = array("f")  # four bytes a step: the one thing that a run adds to
        self.metrics: Metrics = {}
        self.snapshot: Path | None = None

    @property
    def stage(self) -> Stage:
        return self.stages[self.progress.stage]

    def slot_names(self) -> list[str]:
        return [slot_name(slot, key) for key in self.stage.trained for slot in self.stage.update.rule.slots]

    def arrays(self) -> dict[str, np.ndarray]:
        return self.workspace.read([*self.keys, *self.slot_names()])

    def current(self) -> ModelData:
        weights, slots = self.workspace.read(self.keys), self.workspace.read(self.slot_names())
        return replace(self.model, weights=weights, slots=slots, progress=self.progress)

    def save(self, model: ModelData | None = None) -> None:
        if not self.group.is_rank_zero or not (self.folder or self.options.on_snapshot):
            return
        model = model or self.current()
        if self.folder:
            self.snapshot = self.folder.save(model)
            self.events.emit(
                "snapshot", stage=self.progress.stage, step=self.progress.step, path=str(self.snapshot), best=False
            )
        if self.options.on_snapshot:
            self.options.on_snapshot(model)

    def test(self, scheduled: bool = True) -> None:
        """Only a `scheduled` test may change the rate, or stopping and resuming would."""
        if self.evaluator:
            self.collect(_TESTS_WAITING - 1)
            model = self.current()
            self.waiting.append((model, self.side.submit(self.evaluator.score, model)))
        elif self.testers:
            self.judge([tester.run(self.workspace) for tester in self.testers], None, self.device, scheduled)
        if self.stage.goal and self.stage.goal.rate_on_setback != 1:
            self.collect(0, scheduled)
            scale = self.group.all_reduce_sum(np.array([self.progress.rate_scale * self.group.is_rank_zero]))
            self.progress = replace(self.progress, rate_scale=float(scale[0]))

    def collect(self, at_most: int | None = None, scheduled: bool = True) -> None:
        """Take the other device's finished tests, waiting until `at_most` are left."""
        while self.waiting and (self.waiting[0][1].done() or (at_most is not None and len(self.waiting) > at_most)):
            model, results = self.waiting.popleft()
            assert self.evaluator
            self.judge(results.result(), model, self.evaluator.placement.device, scheduled)

    def judge(self, results: list[TestResult], tested: ModelData | None, device: str, scheduled: bool) -> None:
        at = tested.progress if tested and tested.progress else self.progress
        for index, result in enumerate(results):
            self.events.emit("test", stage=at.stage, step=at.step, index=index, device=device, **result.fields())
        self.metrics = merged(results)
        goal = self.stage.goal or likely_goal(results[0].metrics)
        score = results[0].metrics.get(goal.metric) if goal else None
        if goal is None or not isinstance(score, float) or not math.isfinite(score):
            return
        sign, progress = 1 if goal.higher_is_better else -1, self.progress
        if scheduled:
            setback = progress.last_score is not None and sign * score < sign * progress.last_score
            scale = progress.rate_scale * (goal.rate_on_setback if setback else 1)
            self.progress = replace(progress, last_score=score, rate_scale=scale)
        if progress.best_score is None or sign * score > sign * progress.best_score:
            self.progress = replace(self.progress, best_score=score)
            if self.folder or self.options.on_best:
                self.keep_best(
                    replace(tested, progress=replace(at, best_score=score)) if tested else self.current(), at
                )

    def keep_best(self, model: ModelData, at: Progress) -> None:
        if self.folder:
            self.events.emit(
                "snapshot", stage=at.stage, step=at.step, path=str(self.folder.save_best(model)), best=True
            )
        if self.options.on_best:
            self.options.on_best(model)

    def remedy(self) -> str:
        return self.folder.remedy() if self.folder else ""

    def close(self) -> None:
        self.side.shutdown(cancel_futures=True)
