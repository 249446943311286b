"""Open and plan all phases of a stage, so that whatever can fail does so before step 1."""

import contextlib
from dataclasses import dataclass
from typing import Any

from rewarm.engines.choice import EngineChoice, numerics_of
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import Workspace
from rewarm.errors import OutOfMemoryError
from rewarm.model.job import Spec
from rewarm.model.model import ModelData
from rewarm.model.recipe import Stage
from rewarm.model.weights import listed
from rewarm.report.units import size_text
from rewarm.training.distributed.group import Group
from rewarm.training.evaluation.evaluator import Evaluator
from rewarm.training.evaluation.tester import Tester
from rewarm.training.evaluation.validation import TESTS_WAITING
from rewarm.training.memory.allocator import returning_freed_memory
from rewarm.training.memory.planner import NEGLIGIBLE, bytes_of
from rewarm.training.options import RunOptions
from rewarm.training.stepping import Stepper

_SCATTER = 4  # a heap may grow to this many times what is live in it


@dataclass(frozen=True)
class Phases:
    """Tests run in the training workspace (`testers`) or on another device (`evaluator`)."""

    stepper: Stepper
    testers: list[Tester]
    evaluator: Evaluator | None

    def memory(self) -> dict[str, int]:
        """Return the bytes that each phase needs in all. They share one pool, so the largest is the run's."""
        stepper = self.stepper
        state = stepper.reserved - stepper.data_bytes
        tests = {f"test {at}" if at else "test": state + each.need for at, each in enumerate(self.testers)}
        return {"train": stepper.reserved + stepper.largest.need, **tests}

    def fit_tests(self) -> None:
        stepper, room = self.stepper, self.stepper.limit - self.stepper.reserved
        for tester in self.testers:
            wanted = min(max(stepper.largest.need, NEGLIGIBLE), room)
            tester.fit(stepper.planner.need, wanted, room + stepper.data_bytes, stepper.on_host)

    def prepare(self, training: bool) -> None:
        """Load the programs. A device may have less free than it says, and the plans then shrink until they fit."""
        stepper = self.stepper
        while True:
            try:
                tests = [job for tester in self.testers for job in tester.jobs()]
                for job in [*(stepper.jobs() if training else ()), *tests]:
                    stepper.workspace.prepare(job)
                return
            except OutOfMemoryError:
                pass  # leaving the handler first frees what the traceback holds
            stepper.shrink()

    def notes(self) -> list[str]:
        stepper, workers = self.stepper, self.stepper.group.size
        plan, notes = stepper.largest, []
        if workers > 1:
            batch = stepper.rows * stepper.stage.parts
            notes.append(f"The effective batch is {batch}, as on one device; {workers} workers share it.")
            if plan.splitting.has_batch_norm and plan.pieces[0].rows:
                notes.append("Batch-norm statistics are taken per worker, as they are per subdivision.")
        if plan.pieces[0].job.checkpoints or len(plan.pieces) * workers > max(stepper.stage.parts, workers):
            notes.append(f"To fit {size_text(stepper.limit)}, {plan.method}. The result is the same.")
        if hosted := host_layers(stepper.stage.graph):
            notes.append(f"On the host: {listed(hosted)}.")
        if stepper.stateful:
            notes.append(
                f"Snapshots do not hold the state of {listed(stepper.stateful)}, which starts anew on resuming."
            )
        if stepper.stage.snapshot_kept_every and stepper.stage.snapshot_every:
            notes.append(
                f"Of the snapshots made every {stepper.stage.snapshot_every:,} steps, the newest two are kept, "
                f"and one every {stepper.stage.snapshot_kept_every:,} steps."
            )
        if stepper.batches.varies:
            notes.append("Snapshots do not hold the place in data=: a resumed run takes the batches that it is given.")
        if stepper.resident:
            notes.append("The data stays on the device.")
        for tester in self.evaluator.testers if self.evaluator else self.testers:
            notes += tester.coverage()
        return notes


def open_phases(
    stage: Stage,
    model: ModelData,
    seed: int,
    choices: tuple[EngineChoice, EngineChoice | None],
    workspace: Workspace[Any],
    group: Group,
    options: RunOptions,
    stack: contextlib.ExitStack,
) -> Phases:
    """`choices` are where training runs and, if that is elsewhere, where testing does."""
    choice, test_choice = choices
    stepper = stack.enter_context(contextlib.closing(Stepper(stage, seed, choice, workspace, group, options)))
    others = (Spec(each.shape) for key, each in model.parameters().items() if key not in stage.graph.parameters)
    # The tests that wait for another device each hold a snapshot on the host.
    snapshot = bytes_of(Spec(each.shape) for each in model.parameters().values()) * (1 + len(stage.update.rule.slots))
    waiting = TESTS_WAITING * snapshot if test_choice and stage.tests and stepper.on_host else 0
    stepper.plan(bytes_of(others) + waiting)
    if stepper.on_host and not workspace.plans_memory and stepper.limit < _SCATTER * stepper.largest.need:
        stack.enter_context(returning_freed_memory())
    # A test would use up an iterable's batches. It stays in the recipe, for evaluating on others.
    tests = stage.tests if group.is_rank_zero and not stepper.batches.varies else ()
    if test_choice and tests:
        numerics = numerics_of("default" if options.precision == "mixed" else options.precision)
        return Phases(stepper, [], stack.enter_context(Evaluator(model, tests, test_choice, numerics, options.arrays)))
    numerics = stepper.planner.numerics
    testers = [stack.enter_context(contextlib.closing(Tester(each, model, numerics, options.arrays))) for each in tests]
    phases = Phases(stepper, testers, None)
    phases.fit_tests()
    stepper.after_shrinking = phases.fit_tests
    return phases
