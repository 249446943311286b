"""One stage on one worker: its data, its plans, and a step."""

import math
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm import host
from rewarm.data.loader import Batch, Opening, Specs, dense, open_sources
from rewarm.data.prefetch import DEPTH, prefetched
from rewarm.data.sources.arrays import SuppliedLoader
from rewarm.engines.choice import EngineChoice, numerics_of
from rewarm.engines.host_steps import Hearer
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Workspace
from rewarm.errors import OutOfMemoryError, warn
from rewarm.model.job import COUNTERS, LOSS_RING, SETTINGS, WEIGHING, Job, Spec, resident_name
from rewarm.model.op import HostOp
from rewarm.model.recipe import Progress, Stage
from rewarm.training.distributed.group import Group
from rewarm.training.feeds import LabelCheck, fed_specs, require_fit
from rewarm.training.memory.planner import (
    Piece,
    StepPlan,
    StepPlanner,
    batches_in_flight,
    bytes_of,
    measuring,
    update_job,
)
from rewarm.training.options import RunOptions

_RESIDENT_SHARE = 4  # arrays stay on the device if they take at most this fraction (1 / n) of its memory
_RESIDENT_ON_HOST = 2**28  # the CPU holds them already, so a second copy only pays while it is small
_AFTER_FAILURE = 0.7
_PLAINLY_FITS = 4  # times the need that is estimated for a new shape


Loaded = dict[int, Batch]  # this worker's batches of one step, by part


class Stepper:
    def __init__(
        self,
        stage: Stage,
        seed: int,
        choice: EngineChoice,
        workspace: Workspace[Any],
        group: Group,
        options: RunOptions,
    ) -> None:
        self.stage, self.seed, self.workspace, self.group = stage, seed, workspace, group
        self.on_host = choice.device.uses_host_memory
        self.limit = options.memory_limit or choice.free_memory() // (group.local_size if self.on_host else 1)
        self.batches = open_sources(stage.sources, Opening(seed, stage.parts, options.arrays))
        self.variants = fed_specs(stage.graph, self.batches)
        self.check = LabelCheck(stage.graph, self.variants[0], self.batches)
        self.resident = self.arrays_to_keep()
        self.update = update_job(stage)
        rows = {name: array.shape[0] for name, array in self.resident.items()}
        need = measuring(workspace, bool(options.memory_limit))
        self.planner = StepPlanner(stage, numerics_of(options.precision, choice), need, group.rank, group.size, rows)
        self.plans: list[StepPlan] = []
        self.other_plans: LRUCache[tuple[Spec, ...], StepPlan] = LRUCache(CACHED_PROGRAMS)
        self.samples = 0  # in the step at hand
        self.reserved = self.data_bytes = self.depth = self.last = 0
        self.stream: Generator[Loaded, None, None] | None = None
        self.ahead = range(0)  # the steps that the stream has still to give
        self.after_shrinking: Callable[[], None] = lambda: None
        self.is_updating = False
        self.hear: Hearer | None = None
        self.stateful = [node.layer for node in stage.graph.nodes if isinstance(node.op, HostOp) and node.op.stateful]

    def arrays_to_keep(self) -> dict[str, Any]:
        if not isinstance(self.batches, SuppliedLoader) or host_layers(self.stage.graph):
            return {}
        arrays = {name: array for name, array in self.batches.arrays.items() if name in self.stage.graph.inputs}
        size = bytes_of(Spec(array.shape) for array in arrays.values())
        in_memory = all(type(array) is np.ndarray for array in arrays.values())
        fits = size <= min(self.limit // _RESIDENT_SHARE, _RESIDENT_ON_HOST if self.on_host else 2**31)
        return arrays if in_memory and fits else {}

    def plan(self, other_state: int = 0) -> None:
        """Fit every shape of batch into the limit, beside the state and, on the CPU, the batches in flight."""
        largest = max(self.variants, key=lambda specs: bytes_of(specs.values()))
        state = self.update.state() | {key: Spec(each.shape) for key, each in self.stage.graph.parameters.items()}
        state_bytes = bytes_of(state.values()) + bytes_of(Spec(array.shape) for array in self.resident.values())
        roomy = not self.on_host or batches_in_flight(largest) * self.stage.parts < self.limit // 8
        self.depth = DEPTH if roomy and not (self.resident or self.batches.varies) else 0
        self.data_bytes = batches_in_flight(largest, self.depth) * self.stage.parts if self.on_host else 0
        self.reserved = state_bytes + other_state + self.data_bytes
        self.plans = self.fitted_plans()

    def fitted_plans(self) -> list[StepPlan]:
        self.other_plans.clear()
        return [self.planner.fitted(specs, self.limit - self.reserved, self.reserved) for specs in self.variants]

    @property
    def largest(self) -> StepPlan:
        return max(self.plans, key=lambda plan: plan.need)

    @property
    def rows(self) -> int:
        return self.plans[0].splitting.rows

    @property
    def is_repeatable(self) -> bool:
        return not (self.stateful or self.batches.varies)

    @property
    def spare_host_memory(self) -> int:
        return self.limit - self.reserved - self.largest.need if self.on_host else host.free_memory() // 2

    def jobs(self) -> list[Job]:
        return [*(job for plan in self.plans for job in plan.jobs), self.update]

    def hold_data(self) -> None:
        self.check(self.resident)
        self.workspace.write({resident_name(name): dense(array) for name, array in self.resident.items()})

    def next(self, step: int) -> Loaded:
        """Return the batches of `step`, and begin on those that follow it, short of step `last`."""
        steps, self.ahead = self.ahead, range(0)
        if not (self.stream and steps and steps[0] == step):
            self.stop_loading()
            steps = range(step, max(self.last, step + 1))
            self.stream = prefetched(self.load, steps, self.depth)
        loaded = next(self.stream)
        self.ahead = steps[1:]
        return loaded

    def stop_loading(self) -> None:
        if self.stream:
            self.stream.close()
        self.stream = None

    def load(self, step: int) -> Loaded:
        make = self.batches.rows_at if self.resident and isinstance(self.batches, SuppliedLoader) else self.batches.at
        parts = dict.fromkeys(piece.part for piece in self.plans[0].pieces)
        batches = {part: make(step * self.stage.parts + part) for part in parts}
        for batch in batches.values():
            self.check(batch)
        return batches

    def plan_for(self, batch: Batch) -> StepPlan:
        if len(self.plans) == 1 and not self.batches.varies:
            return self.plans[0]
        specs = {name: replace(spec, shape=batch[name].shape) for name, spec in self.variants[0].items()}
        if specs in self.variants:
            return self.plans[self.variants.index(specs)]
        if (key := tuple(specs.values())) not in self.other_plans:
            self.other_plans[key] = self.new_plan(specs)
        return self.other_plans[key]

    def new_plan(self, specs: Specs) -> StepPlan:
        """Measuring takes longer than a step, so shapes that will plainly fit are spared it."""
        require_fit(self.stage.graph, specs)
        first, room, planner = self.plans[0], self.limit - self.reserved, self.planner
        estimate = first.need * len(first.pieces) * bytes_of(specs.values()) // bytes_of(self.variants[0].values())
        if max(estimate, first.need) * _PLAINLY_FITS < room:
            planner = replace(planner, need=lambda _: estimate)
        return planner.fitted(specs, room, self.reserved)

    def pieces(self, loaded: Loaded) -> list[Piece]:
        return [piece for part, batch in loaded.items() for piece in self.plan_for(batch).pieces if piece.part == part]

    def samples_in(self, loaded: Loaded, parts: int) -> int:
        """Count the samples of a step's first `parts` batches, on all workers."""
        if not self.batches.varies:
            return parts * self.rows
        return sum(self.plan_for(loaded[part]).splitting.rows for part in range(parts))

    def feeds(self, progress: Progress, loaded: Loaded) -> Iterator[tuple[Piece, Arrays]]:
        key = zlib.crc32(f"{self.seed} {progress.stage} {progress.step}".encode()) - 2**31
        for number, piece in enumerate(self.pieces(loaded)):
            batch, seen = loaded[piece.part], progress.samples + self.samples_in(loaded, piece.part + 1)
            feed = {name: batch[name] if piece.rows is None else batch[name][piece.rows] for name in piece.fed}
            feed[COUNTERS] = np.array([key, piece.first_sample, progress.step % LOSS_RING], np.int32)
            feed[WEIGHING] = np.array([number > 0, 1 / self.stage.parts, seen], np.float32)
            yield piece, feed

    def take_gradients(self, progress: Progress, loaded: Loaded, report: bool) -> dict[str, np.ndarray]:
        """Run the step's pieces. If asked to `report`, return the outputs of its last batch."""
        done, self.samples = 0, self.samples_in(loaded, self.stage.parts)
        while True:
            outputs: dict[str, np.ndarray] = {}
            try:
                for number, (piece, feed) in enumerate(self.feeds(progress, loaded)):
                    if number >= done:
                        wanted = report and piece.part == max(loaded)
                        fetched = self.run_piece(piece, feed, wanted)
                        # Slices are cut anew after a failure, but a batch that moved statistics must not run twice.
                        done += not self.plans[0].splitting.exact
                        if wanted:
                            self.add_outputs(outputs, piece, self.plan_for(loaded[piece.part]), fetched)
                return outputs
            except OutOfMemoryError:
                if host_layers(self.stage.graph):
                    raise
            # Leaving the handler first frees what the traceback holds.
            self.shrink()

    def shrink(self) -> None:
        """Plan for less, after the device has run out of memory."""
        self.workspace.free_scratch()
        self.planner = replace(self.planner, need=self.workspace.need)
        self.limit = self.reserved + int(max(map(self.workspace.need, self.largest.jobs)) * _AFTER_FAILURE)
        self.plans = self.fitted_plans()
        self.after_shrinking()
        warn(f"The device ran out of memory. The step is retried, and from now on {self.largest.method}.")

    def run_piece(self, piece: Piece, feed: Arrays, fetch: bool) -> Arrays:
        return piece.hosted.run(self.workspace, feed, self.hear) if piece.hosted else self.run(piece.job, feed, fetch)

    def run(self, job: Job, feed: Arrays, fetch: bool = False) -> Arrays:
        if self.hear:
            self.hear(job, feed)
        program = self.workspace.prepare(job)
        self.workspace.run(program, feed)
        return self.workspace.fetch(program) if fetch else {}

    def add_outputs(self, outputs: dict[str, np.ndarray], piece: Piece, plan: StepPlan, fetched: Arrays) -> None:
        splitting = plan.splitting
        for name, array in fetched.items():
            value = piece.job.outputs[name]
            if piece.rows is None:
                outputs[name] = array
            elif splitting.rules.get(value) != "apart":
                sharing = self.group.size // math.gcd(self.group.size, self.stage.parts)
                weight = splitting.weight(value, piece.rows.stop - piece.rows.start) * sharing
                outputs[name] = outputs.get(name, 0) + array * weight

    def rate(self, progress: Progress) -> float:
        return self.stage.rate.at(progress.step) * progress.rate_scale

    def update_feed(self, progress: Progress) -> Arrays:
        momentum = self.stage.momentum.at(progress.step)
        rate = self.rate(progress) * self.stage.update.rule.rate_factor(progress.step, momentum)
        due = [(progress.step + 1) % every == 0 for every in self.update.norm_intervals]
        return {SETTINGS: np.array([rate, momentum, *due], np.float32)}

    def apply_update(self, progress: Progress) -> Progress:
        self.is_updating = True
        self.run(self.update, self.update_feed(progress))
        self.is_updating = False
        return replace(progress, step=progress.step + 1, samples=progress.samples + self.samples)

    def close(self) -> None:
        self.stop_loading()
        self.batches.close()
