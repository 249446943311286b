"""Find the best tile settings for a job on a device.

Round n compiles the whole job with the n-th candidate for every problem, so each is timed with its real
epilogue, and with the caches as its neighbours leave them.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rewarm.compiler.codegen.calls import problem_of
from rewarm.compiler.executable import Executable
from rewarm.compiler.ir.steps import RoutineCall
from rewarm.compiler.kernels.tuning import candidates
from rewarm.compiler.pipeline import compile, fitted, scheduled
from rewarm.compiler.target import Settings, Target
from rewarm.compute.tracing import trace
from rewarm.engines.compiled import tiles
from rewarm.engines.compiled.runtime import Runtime
from rewarm.engines.compiled.workspace import CompiledWorkspace
from rewarm.errors import DeviceError
from rewarm.model.job import Job, Spec

_REPEATS = 7
_WORTH_CHANGING = 0.95  # of the default's time; a smaller gain is as likely to be noise


class Tuned(NamedTuple):
    """The seconds that a problem takes in a run, with the default settings and with the best."""

    layers: tuple[str, ...]
    kind: str
    settings: Settings
    before: float
    after: float


class _Search(NamedTuple):
    layers: tuple[str, ...]
    kind: str
    settings: Sequence[Settings]


def tune(job: Job, workspace: CompiledWorkspace, on_round: Callable[[int, int], None] | None = None) -> list[Tuned]:
    """Time the candidates for each convolution and matmul of `job`, and keep the winners for later executables."""
    target, runtime = workspace.target(job), workspace.runtime
    searches = _searches(job, target)
    rounds = max((len(search.settings) for search in searches.values()), default=0)
    workspace.write(_stand_ins(job.state()))
    programs: dict[int, tuple[Executable, Any]] = {}
    for number in range(rounds):
        if on_round:
            on_round(number, rounds)
        trying = {key: each.settings[number] for key, each in searches.items() if number < len(each.settings)}
        try:
            executable = compile(trace(job), dataclasses.replace(target, tiles=trying))
            programs[number] = executable, runtime.load(executable)
        except DeviceError:  # a candidate may be past the driver's limits
            if not number:
                raise
    seconds = _best_times(runtime, programs, _stand_ins(job.feeds()))
    found = {key: _winner(key, search, seconds) for key, search in searches.items()}
    tiles.update(runtime.identity, {key: each.settings for key, each in found.items()})
    if on_round:
        on_round(rounds, rounds)
    return list(found.values())


def _searches(job: Job, target: Target) -> dict[str, _Search]:
    searches: dict[str, _Search] = {}
    for step in scheduled(fitted(trace(job), target), target).steps:
        if isinstance(step, RoutineCall):
            kind, problem = problem_of(step.routine, step.fixed_weights, step.operands)
            key, settings = candidates(kind, problem, target)
            searches.setdefault(key, _Search(step.layers, kind, settings))
    return searches


def _stand_ins(specs: Mapping[str, Spec]) -> dict[str, np.ndarray]:
    """Values that keep activations from overflowing or fading, either of which can change a kernel's pace."""
    random = np.random.default_rng(0)
    return {
        name: np.asarray(random.random(spec.shape, np.float32) * 2 / max(math.prod(spec.shape[1:]), 1), spec.dtype)
        for name, spec in specs.items()
    }


def _best_times(
    runtime: Runtime[Any], programs: Mapping[int, tuple[Executable, Any]], feed: Mapping[str, np.ndarray]
) -> dict[tuple[str, int], float]:
    """Return the least time of each problem in each round. The rounds take turns, so noise hits them alike."""
    best: dict[tuple[str, int], float] = {}
    for _ in range(_REPEATS):
        for number, (executable, program) in programs.items():
            timings, totals = (
                runtime.timings(program, feed)[len(executable.uploads) :],
                defaultdict[str, float](float),
            )
            for launch, timing in zip(executable.launches, timings, strict=True):
                totals[launch.problem] += timing.device_time
            for key, seconds in totals.items():
                best[key, number] = min(seconds, best.get((key, number), math.inf))
    return best


def _winner(key: str, search: _Search, seconds: Mapping[tuple[str, int], float]) -> Tuned:
    times = [seconds.get((key, number), math.inf) for number in range(len(search.settings))]
    best = times.index(min(times)) if min(times) < _WORTH_CHANGING * times[0] else 0
    before, after = (times[at] if math.isfinite(times[at]) else 0.0 for at in (0, best))
    return Tuned(search.layers, search.kind, search.settings[best], before, after)
