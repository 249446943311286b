"""Predict at once on an engine that compiles nothing, and on the native one for each job whose kernels are ready."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from rewarm.engines import cost_model
from rewarm.engines.choice import NATIVE, EngineChoice
from rewarm.engines.compiled.workspace import CompiledWorkspace
from rewarm.engines.device import Placement
from rewarm.engines.workspace import Arrays, Timing, Workspace
from rewarm.errors import DeviceError
from rewarm.model.job import Job

_REMEMBERED_JOBS = 256
_CALLS_PER_LOOK = 64  # another process may have compiled the job meanwhile


@dataclass
class _Demand:
    """How often a job has been asked for or announced, and why its kernels cannot be had, if that is known."""

    calls: int = 0
    worthwhile_calls: float | None = None
    failure: str = ""


class Routed(NamedTuple):
    workspace: Workspace[Any]
    program: Any


class TieredWorkspace(Workspace[Routed]):
    """For jobs that change no state. It holds the arrays that it is given, which the caller must leave unchanged.

    `placement` is that of the latest job.
    """

    def __init__(self, quick: EngineChoice) -> None:
        self.choice, self.placement = quick, quick.placement
        self.state: dict[str, np.ndarray] = {}
        self._quick: Workspace[Any] | None = None
        self._native: CompiledWorkspace | None = None
        self._unwritten: set[str] = set()  # to the native workspace, which is opened just to look for kernels
        self._keeps_quick = False
        self._demands: LRUCache[str, _Demand] = LRUCache(_REMEMBERED_JOBS)

    def write(self, arrays: Arrays) -> None:
        self.state |= arrays
        self._unwritten.update(arrays)
        if self._quick:
            self._quick.write(arrays)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.state[name].copy() for name in names}

    def expect(self, job: Job, calls: int) -> None:
        """Start compiling now if the calls ahead will repay it, or load the kernels that are there."""
        if self._is_ready(job, calls - 1):
            self.prepare(job)

    def warm_up(self, job: Job) -> Routed:
        return self._natively(job)

    def prepare(self, job: Job) -> Routed:
        if self._is_ready(job, 1):
            try:
                return self._natively(job)
            except DeviceError as error:
                self._demands[job.digest] = _Demand(failure=str(error))
        if self._quick is None:
            self._keeps_quick = self._native is not None and not self._unwritten
            self._quick = self.choice.open()
            self._quick.write(self.state)
        failure = self._demands[job.digest].failure
        self.placement = (
            self._placed(self.choice.engine.name, f"compiling failed: {failure}") if failure else self.choice.placement
        )
        return Routed(self._quick, self._quick.prepare(job))

    def _is_ready(self, job: Job, calls: int) -> bool:
        if self._native and self._native.is_prepared(job):
            return True
        demand = self._demands.setdefault(job.digest, _Demand())
        if demand.failure:
            return False
        if demand.calls % _CALLS_PER_LOOK == 0 and self._is_built(job):
            return True
        demand.calls += calls
        if demand.calls < 2:
            return False
        if demand.worthwhile_calls is None:
            demand.worthwhile_calls = cost_model.calls_worth_compiling(job)
        if demand.calls < demand.worthwhile_calls:
            return False
        from rewarm.engines.native.background import BUILDER

        # A job that has made way among the loaded ones is built already.
        if not BUILDER.is_building(job) and self._is_built(job):
            return True
        failure = BUILDER.advance(job)
        if failure is not None and not self._is_built(job):
            demand.failure = failure or "the cache did not keep its kernels"
        return failure is not None and not demand.failure

    def _is_built(self, job: Job) -> bool:
        if self._native is None and (not NATIVE.has_built() or NATIVE.problem(self.choice.device)):
            return False
        return NATIVE.is_built(job, self._native_workspace())

    def _native_workspace(self) -> CompiledWorkspace:
        self._native = self._native or NATIVE.open(self.choice.device)
        return self._native

    def _natively(self, job: Job) -> Routed:
        native = self._native_workspace()
        native.on_compile = self.on_compile
        program = native.prepare(job)
        if self._quick and not self._keeps_quick:
            # Each engine holds the weights. Only a net that has had to come back keeps both.
            self._quick.close()
            self._quick = None
        if self._unwritten:
            native.write({name: self.state[name] for name in self._unwritten})
            self._unwritten.clear()
        if self.placement.engine != NATIVE.name:
            self.placement = self._placed(NATIVE.name, "its kernels are compiled")
        return Routed(native, program)

    def _placed(self, engine: str, why: str) -> Placement:
        where = self.choice.placement.reason.rpartition("; ")[0]
        return replace(self.choice.placement, engine=engine, reason=f"{where}; {why}")

    def run(self, program: Routed, feed: Arrays) -> None:
        program.workspace.run(program.program, feed)

    def fetch(self, program: Routed) -> dict[str, np.ndarray]:
        return program.workspace.fetch(program.program)

    def wait(self) -> None:
        pass

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        return self.prepare(job).workspace.timings(job, feed, fused)

    def close(self) -> None:
        for each in filter(None, (self._quick, self._native)):
            each.close()
        self._quick = self._native = None
        self.state.clear()
