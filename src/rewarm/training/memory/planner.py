"""Plan every phase of a stage to fit the memory there is, without changing its result."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rewarm.data.loader import Specs
from rewarm.data.prefetch import DEPTH
from rewarm.engines.host_steps import HostedGradients, device_jobs
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import Workspace
from rewarm.errors import OutOfMemoryError, RewarmError, TrainingError
from rewarm.model.job import COUNTERS, DEFAULT_NUMERICS, WEIGHING, Job, Numerics, Spec
from rewarm.model.recipe import Stage
from rewarm.report.units import size_text
from rewarm.training.memory import recompute
from rewarm.training.memory.microbatch import Microbatching, analyse, sliced, slices

Need = Callable[[Job], int]

PAST_THE_CAP = 2**60
NEGLIGIBLE = 32 * 2**20
_SMALL_OUTPUT = 16  # elements; a training graph's larger outputs are not worth reporting
_UNITS = "KMGT"
_COPIES_AT_WORST = 3


def parse_size(size: int | str | None, what: str = "The memory limit") -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not match or not float(match[1]):
        raise RewarmError(f"{what} {size!r} is not a size. Write it like 512M or 6G.")
    return int(float(match[1]) * 1024 ** (_UNITS.index(match[2]) + 1 if match[2] else 0))


def bytes_of(specs: Iterable[Spec]) -> int:
    return sum(math.prod(spec.shape) * np.dtype(spec.dtype).itemsize for spec in specs)


def measuring(workspace: Workspace[Any], limited: bool = False) -> Need:
    """Return how to find a job's need. Measuring takes a trace, which a small job under no limit is spared."""

    def need(job: Job) -> int:
        bound = _COPIES_AT_WORST * (bytes_of(map(Spec, job.shapes().values())) + bytes_of(job.state().values()))
        return bound if not workspace.plans_memory and bound < NEGLIGIBLE and not limited else workspace.need(job)

    return need


def need_or_more(need: Need, job: Job) -> int:
    """A driver may cap one array far below its memory. A job past that cap needs more than any limit."""
    try:
        return need(job)
    except OutOfMemoryError:
        return PAST_THE_CAP


def batches_in_flight(specs: Specs, depth: int = DEPTH) -> int:
    """The bytes of the batch in use and of those made ahead. They count where the device is the CPU."""
    return (depth + 1) * bytes_of(specs.values())


@dataclass(frozen=True)
class Piece:
    """One run of a gradients job: some rows of one of the step's batches."""

    part: int
    rows: slice | None
    first_sample: int
    job: Job

    @functools.cached_property
    def fed(self) -> tuple[str, ...]:
        """The entries of a batch that the job takes."""
        return tuple(name for name in self.job.feeds() if name not in (COUNTERS, WEIGHING))

    @functools.cached_property
    def hosted(self) -> HostedGradients | None:
        return HostedGradients(self.job) if host_layers(self.job.graph) else None


@dataclass(frozen=True)
class StepPlan:
    """This worker's share of a step, for batches of one shape."""

    pieces: tuple[Piece, ...]
    splitting: Microbatching
    need: int
    method: str

    @property
    def jobs(self) -> list[Job]:
        distinct = {id(piece.job): piece.job for piece in self.pieces}
        return [each for job in distinct.values() for each in device_jobs(job)]


@dataclass(frozen=True)
class StepPlanner:
    stage: Stage
    numerics: Numerics
    need: Need
    rank: int = 0
    workers: int = 1
    resident: Mapping[str, int] = field(default_factory=dict)

    def fitted(self, specs: Specs, room: int, reserved: int = 0) -> StepPlan:
        """Return the cheapest plan that needs at most `room` bytes. Slices cost least, so they come first."""
        splitting = analyse(self.stage.graph, specs)
        count = self.slices_for_workers(splitting)
        best = plan = self.plan(specs, splitting, count)
        for plan in self.smaller(specs, splitting, best, count, room) if best.need > room else ():
            best = min(best, plan, key=lambda each: each.need)
            if plan.need <= room:
                break
        if best.need <= room:
            return best
        self.need(best.jobs[0])  # raises the driver's own refusal, if that is the cause
        batch = splitting.rows * max(room, 0) // best.need
        smaller = f", or a batch of {batch} would fit" if batch and not splitting.exact else ""
        raise OutOfMemoryError(
            f"Training {self.stage.name!r} needs {size_text(best.need + reserved)} even when {best.method}, and "
            f"{size_text(room + reserved)} is allowed. A limit of {math.ceil((best.need + reserved) / 2**20)}M"
            f" would do{smaller}."
        )

    def smaller(
        self, specs: Specs, splitting: Microbatching, plan: StepPlan, count: int, room: int
    ) -> Iterator[StepPlan]:
        step = count
        while splitting.exact and count + step <= splitting.rows:
            count = next_count(splitting.rows, count, plan.need, room, step)
            plan = self.plan(specs, splitting, count)
            yield plan
        for cuts in () if plan.pieces[0].hosted else recompute.candidates(plan.pieces[0].job):
            yield self.plan(specs, splitting, count, cuts)

    def slices_for_workers(self, splitting: Microbatching) -> int:
        count = self.workers // math.gcd(self.workers, self.stage.parts)
        if count > 1 and (splitting.obstacle or count > splitting.rows):
            cause = (
                f"{splitting.obstacle} needs the whole batch"
                if splitting.obstacle
                else f"a batch has {splitting.rows} rows"
            )
            raise TrainingError(
                f"{self.stage.name} cannot be shared by {self.workers} workers, since {cause}. Use fewer devices, "
                f"or make iter_size (subdivisions) a multiple of {self.workers}."
            )
        return count

    def plan(self, specs: Specs, splitting: Microbatching, count: int, cuts: tuple[int, ...] = ()) -> StepPlan:
        everyone = [(part, rows) for part in range(self.stage.parts) for rows in slices(splitting.rows, count)]
        mine = everyone[slices(len(everyone), self.workers)[self.rank]]
        jobs = {}
        for size in {rows.stop - rows.start for _, rows in mine}:
            graph = splitting.reweighted(self.stage.graph, size) if count > 1 else self.stage.graph
            job = gradients_job(
                replace(self.stage, graph=graph), sliced(specs, size) if count > 1 else specs, self.numerics
            )
            jobs[size] = replace(job, accumulates=len(mine) > 1, resident=self.resident, checkpoints=cuts)
        pieces = tuple(
            Piece(part, rows if count > 1 else None, part * splitting.rows + rows.start, jobs[rows.stop - rows.start])
            for part, rows in mine
        )
        methods = [f"each batch runs in {count} slices"] * (count > 1)
        methods += [f"activations are recomputed in {len(cuts) + 1} segments"] * bool(cuts)
        return StepPlan(
            pieces,
            splitting,
            max(need_or_more(self.need, job) for job in device_jobs(jobs[max(jobs)])),
            " and ".join(methods) or "whole batches are run",
        )


def next_count(rows: int, count: int, need: int, room: int, step: int = 1) -> int:
    """Return a larger slice count that should bring `need` down to `room`.

    It is a multiple of `step` and, if one is near, a divisor of `rows`, since equal slices share one program.
    """
    excess = 2 if need == PAST_THE_CAP else need / max(room, 1)
    least = max(math.ceil(count * excess / step) * step, count + step)
    options: Sequence[int] = range(least, min(2 * least, rows) + 1, step)
    return next((each for each in options if rows % each == 0), min(least, rows // step * step))


def gradients_job(stage: Stage, specs: Specs, numerics: Numerics = DEFAULT_NUMERICS) -> Job:
    graph = stage.graph
    shapes = graph.shapes({name: spec.shape for name, spec in specs.items()})
    outputs = {
        name: graph.value(name) for name in graph.outputs if math.prod(shapes[graph.value(name)]) <= _SMALL_OUTPUT
    }
    return Job("gradients", graph, specs, outputs, stage.trained, numerics=numerics)


def update_job(stage: Stage) -> Job:
    return Job("update", stage.graph, trained=stage.trained, update=stage.update)
