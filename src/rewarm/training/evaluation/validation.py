"""The tests inside a run, and what follows from their scores: the best snapshot, and a lower rate."""

import math
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from rewarm.model.model import ModelData
from rewarm.report.events import Stream
from rewarm.training.checkpointer import Checkpointer
from rewarm.training.distributed.group import Group
from rewarm.training.evaluation.evaluator import Evaluator
from rewarm.training.evaluation.scores import Metrics, likely_goal
from rewarm.training.evaluation.tester import Tester, TestResult, merged
from rewarm.training.state import TrainState

TESTS_WAITING = 2  # each holds a copy of the weights, so a slow test device must in the end hold training up


class Validator:
    """Tests run in the training workspace on `device` (`testers`), or on another device (`evaluator`)."""

    def __init__(
        self, state: TrainState, checkpointer: Checkpointer, group: Group, events: Stream, device: str
    ) -> None:
        self.state, self.checkpointer, self.group, self.events, self.device = state, checkpointer, group, events, device
        self.testers: Sequence[Tester] = ()
        self.evaluator: Evaluator | None = None
        self.side = ThreadPoolExecutor(1, thread_name_prefix="rewarm-test")
        self.waiting: deque[tuple[ModelData, Future[list[TestResult]]]] = deque()
        self.metrics: Metrics = {}
        self.tested: tuple[int, int] | None = None

    def test(self, scheduled: bool = True) -> None:
        """Only a `scheduled` test may change the rate, or stopping and resuming would. All workers join in those."""
        state = self.state
        if self.evaluator:
            self.collect(TESTS_WAITING - 1 if scheduled else 0)
            model = state.current()
            self.waiting.append((model, self.side.submit(self.evaluator.score, model)))
        elif self.testers:
            self.judge([tester.run(state.workspace) for tester in self.testers], None, self.device, scheduled)
        self.tested = state.version
        if not scheduled:
            self.collect(0, scheduled=False)
        elif state.stage.goal and state.stage.goal.rate_on_setback != 1:
            self.collect(0)
            scale = self.group.all_reduce_sum(np.array([state.progress.rate_scale * self.group.is_rank_zero]))
            state.progress = replace(state.progress, rate_scale=float(scale[0]))

    def collect(self, at_most: int | None = None, scheduled: bool = True) -> None:
        """Take the other device's finished tests, waiting until `at_most` are left."""
        while self.waiting and (self.waiting[0][1].done() or (at_most is not None and len(self.waiting) > at_most)):
            model, results = self.waiting.popleft()
            assert self.evaluator
            self.judge(results.result(), model, self.evaluator.placement.device, scheduled)

    def judge(self, results: list[TestResult], tested: ModelData | None, device: str, scheduled: bool) -> None:
        state = self.state
        at = tested.progress if tested and tested.progress else state.progress
        for index, result in enumerate(results):
            self.events.emit("test", stage=at.stage, step=at.step, index=index, device=device, **result.fields())
        self.metrics = merged(results)
        goal = state.stage.goal or likely_goal(results[0].metrics)
        score = results[0].metrics.get(goal.metric) if goal else None
        if goal is None or not isinstance(score, float) or not math.isfinite(score):
            return
        sign, progress = 1 if goal.higher_is_better else -1, state.progress
        if scheduled:
            setback = progress.last_score is not None and sign * score < sign * progress.last_score
            scale = progress.rate_scale * (goal.rate_on_setback if setback else 1)
            state.progress = replace(progress, last_score=score, rate_scale=scale)
        if progress.best_score is None or sign * score > sign * progress.best_score:
            state.progress = replace(state.progress, best_score=score)
            if self.checkpointer.keeps_best:
                best = replace(tested, progress=replace(at, best_score=score)) if tested else state.live()
                self.checkpointer.save_best(best)

    def close(self) -> None:
        self.side.shutdown(cancel_futures=True)
