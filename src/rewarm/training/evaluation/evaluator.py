"""Tests in a workspace of their own: for evaluating, for scoring snapshots, and beside a training run."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from rewarm.engines.choice import EngineChoice
from rewarm.engines.runner import host_layers
from rewarm.engines.workspace import Arrays
from rewarm.errors import TrainingError
from rewarm.model.job import Numerics
from rewarm.model.model import ModelData
from rewarm.model.ops.quantization import is_quantized
from rewarm.model.recipe import Test
from rewarm.model.weights import for_prediction
from rewarm.training.evaluation.tester import Tester, TestResult
from rewarm.training.memory.planner import bytes_of, measuring


def tests_of(model: ModelData) -> Sequence[Test]:
    if is_quantized(model.graph) and not model.recipe:
        raise TrainingError(f"{model.origin.name} was quantized without its tests. Quantize it again, with --data.")
    if not (model.recipe and model.recipe.stages[-1].tests):
        raise TrainingError(f"{model.origin.name} states no test. Pass its solver or a data set (--data).")
    return model.recipe.stages[-1].tests


class Evaluator:
    """Prepared once; then any number of weights can be scored."""

    def __init__(
        self,
        model: ModelData,
        tests: Sequence[Test],
        choice: EngineChoice,
        numerics: Numerics,
        arrays: Mapping[str, Any] | None = None,
        memory_limit: int | None = None,
    ) -> None:
        hosted = tuple(layer for test in tests for layer in host_layers(test.graph))
        self.placement = replace(choice.placement, host_layers=hosted)
        with contextlib.ExitStack() as stack:
            self.workspace = stack.enter_context(contextlib.closing(choice.open()))
            self.testers = [
                stack.enter_context(contextlib.closing(Tester(each, model, numerics, arrays))) for each in tests
            ]
            state = {
                name: spec for tester in self.testers for job in tester.jobs() for name, spec in job.state().items()
            }
            room = (memory_limit or choice.free_memory()) - bytes_of(state.values())
            for tester in self.testers:
                tester.fit(
                    measuring(self.workspace, bool(memory_limit)),
                    room,
                    room,
                    choice.device.kind == "cpu",
                )
            self.resources = stack.pop_all()

    def score(self, model: ModelData, on_batch: Callable[[Arrays], None] | None = None) -> list[TestResult]:
        for tester in self.testers:
            self.workspace.write(for_prediction(model, tester.runner.graph))
        return [tester.run(self.workspace, on_batch) for tester in self.testers]

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
