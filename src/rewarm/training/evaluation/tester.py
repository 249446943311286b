"""Run a recipe's tests on whatever weights a workspace holds."""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewarm.data.loader import Batch, Opening, open_sources
from rewarm.data.prefetch import DEPTH, prefetched
from rewarm.data.sources.iterables import DataEndedError, rows_of
from rewarm.engines.runner import GraphRunner, specs_of
from rewarm.engines.workspace import Arrays, Workspace
from rewarm.errors import OutOfMemoryError
from rewarm.model.job import Job, Numerics
from rewarm.model.model import ModelData
from rewarm.model.recipe import Test
from rewarm.model.weights import filled
from rewarm.report.units import size_text
from rewarm.training.evaluation.scores import Metrics, scorer_for
from rewarm.training.feeds import LabelCheck, fed_specs, require_fit
from rewarm.training.memory.microbatch import analyse, sliced, slices
from rewarm.training.memory.planner import PAST_THE_CAP, Need, batches_in_flight, need_or_more, next_count


@dataclass(frozen=True)
class TestResult:
    metrics: Metrics
    covered: int
    available: int
    seconds: float

    def fields(self) -> dict[str, Any]:
        """As an event has them."""
        metrics = {name: np.asarray(value).tolist() for name, value in self.metrics.items()}
        return {"metrics": metrics, "covered": self.covered, "available": self.available, "seconds": self.seconds}


class Tester:
    """One test, with its data open. Its seed is fixed, so a score depends on the weights alone."""

    def __init__(
        self, test: Test, model: ModelData, numerics: Numerics, arrays: Mapping[str, Any] | None = None
    ) -> None:
        self.test, self.model = test, model
        self.runner = GraphRunner(test.graph, test.graph.outputs, numerics)
        self.batches = open_sources(test.sources, Opening(arrays=arrays))
        self.specs = fed_specs(self.runner.graph, self.batches)[0]
        self.check = LabelCheck(self.runner.graph, self.specs, self.batches)
        self.splitting = analyse(self.runner.graph, self.specs)
        self.slices, self.depth, self.need = 1, DEPTH, 0

    def coverage(self) -> list[str]:
        covered, size = self.test.batches * self.batches.batch, self.batches.size
        if not covered or size in (0, covered):
            return []
        return [f"A test covers {covered:,} samples, {covered / size:.0%} of the {size:,} in its data."]

    def jobs(self) -> list[Job]:
        """Return the programs of the device's first round, largest first."""
        if not self.runner.rounds[0][0]:
            return []
        if self.slices == 1:
            return [self.runner.job(self.specs)]
        sizes = dict.fromkeys(each.stop - each.start for each in slices(self.splitting.rows, self.slices))
        return [self.runner.job(sliced(self.specs, size)) for size in sizes]

    def fit(self, need: Need, wanted: int, room: int, on_host: bool) -> None:
        """Slice batches until they need at most `wanted` bytes, if that is exact. Refuse more than `room`."""
        if on_host and batches_in_flight(self.specs) > wanted // 4:
            self.depth = 0
        data = batches_in_flight(self.specs, self.depth) if on_host else 0
        while True:
            self.need = data + sum(need_or_more(need, job) for job in self.jobs()[:1])
            if self.need <= wanted or not self.splitting.exact or self.slices == self.splitting.rows:
                break
            self.slices = next_count(self.splitting.rows, self.slices, self.need - data, wanted - data)
        if self.need >= PAST_THE_CAP:
            need(self.jobs()[0])  # raises the driver's own refusal
        if self.need > room:
            raise OutOfMemoryError(
                f"Testing needs {size_text(self.need)} beside the weights, and {size_text(max(room, 0))} is left. "
                "Use a smaller test batch, a higher limit or, when training, --test-device."
            )

    def run(self, workspace: Workspace[Any], on_batch: Callable[[Arrays], None] | None = None) -> TestResult:
        started, samples = time.perf_counter(), 0
        carried = {key: each for key, each in self.test.graph.parameters.items() if each.role == "carried"}
        workspace.write(filled(carried, {}))
        scorer = scorer_for(self.test.scoring, self.model)
        with contextlib.closing(self.given() if self.batches.varies else self.loaded()) as stream:
            for batch, count in stream:
                self.check(batch)
                outputs = self.outputs(workspace, batch, count if count < self.batches.batch else None)
                scorer.add(batch, outputs, count)
                samples += count
                if on_batch:
                    on_batch(outputs)
                del batch
        return TestResult(scorer.result(), samples, self.batches.size, time.perf_counter() - started)

    def loaded(self) -> Generator[tuple[Batch, int], None, None]:
        """Yield each batch with its number of new samples."""
        batch = self.batches.batch
        samples = self.test.batches * batch or self.batches.size or batch
        with contextlib.closing(prefetched(self.batches.at, range(-(-samples // batch)), self.depth)) as stream:
            for first in range(0, samples, batch):
                yield next(stream), min(batch, samples - first)

    def given(self) -> Generator[tuple[Batch, int], None, None]:
        with contextlib.suppress(DataEndedError):
            for index in range(self.test.batches) or itertools.count():
                batch = self.batches.at(index)
                require_fit(self.runner.graph, specs_of(batch))
                yield batch, rows_of(batch)

    def outputs(self, workspace: Workspace[Any], batch: Batch, count: int | None) -> dict[str, np.ndarray]:
        """`count` is given for a last batch that wraps around: its other rows must stay out of any mean."""
        splitting, values = self.splitting, self.runner.wanted
        if self.batches.varies and splitting.exact:
            splitting, count = replace(splitting, rows=rows_of(batch)), None
        reduced = any(splitting.rules.get(value) != "apart" for value in values.values())
        rows = (
            count if count and reduced and splitting.exact and splitting.rows == self.batches.batch else splitting.rows
        )
        if self.slices == 1 and rows == splitting.rows:
            return self.runner.run(workspace, batch, finite=True)
        cuts = slices(rows, -(-rows * self.slices // self.splitting.rows))
        results = [
            self.runner.run(workspace, {name: batch[name][cut] for name in self.specs}, finite=True) for cut in cuts
        ]
        combined = {}
        for name, value in values.items():
            pieces = [result[name] for result in results]
            if splitting.rules.get(value) == "apart":
                combined[name] = np.concatenate(pieces)
            else:
                weights = [
                    1 if splitting.rules.get(value) == "summed" else (cut.stop - cut.start) / rows for cut in cuts
                ]
                combined[name] = np.tensordot(weights, pieces, 1)
        return combined

    def close(self) -> None:
        self.batches.close()


def merged(results: Iterable[TestResult]) -> Metrics:
    """The first test's metrics keep their names. A later test's get "testN/" where a name is taken."""
    metrics: Metrics = {}
    for number, result in enumerate(results):
        for name, value in result.metrics.items():
            metrics[f"test{number}/{name}" if name in metrics else name] = value
    return metrics
