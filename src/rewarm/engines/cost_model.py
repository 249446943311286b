"""The engine rule on the CPU: compile when that will pay for itself.

It counts arithmetic and never reads a clock, so the same work always gets the same engine. The constants
are rough, and only the break-even point depends on them.
"""

from collections.abc import Mapping, Sequence

from rewarm.engines.choice import Preference
from rewarm.model.graph import Graph
from rewarm.model.job import Job
from rewarm.model.recipe import Recipe, Test
from rewarm.model.record import Shape

_FLOPS_PER_SECOND = 8e10
_SECONDS_PER_NODE = {"predict": 1e-5, "train": 2e-4}
_SECONDS_PER_EAGER_STEP = 1e-3
_SHARE_SAVED = 0.5
_SECONDS_SAVED_PER_CALL = 1e-4
_SECONDS_FORGONE = 0.2
_COMPILE_SECONDS = 1.5
_COMPILE_SECONDS_PER_KERNEL = 0.12
_KERNELS_PER_TRAINED_LAYER = 5
_BATCHES_IN_A_PASS = 100  # the data is not open yet when the engine is chosen


def flops(graph: Graph, inputs: Mapping[str, Shape] | None = None) -> int:
    shapes = graph.shapes(inputs)
    return sum(node.op.flops([shapes[value] for value in node.inputs]) for node in graph.nodes)


def _distinct_layers(graph: Graph) -> int:
    shapes = graph.shapes()
    return len({(repr(node.op), shapes[node.inputs[0]]) for node in graph.nodes if node.parameters and node.inputs})


def seconds_saved(graph: Graph, inputs: Mapping[str, Shape]) -> float:
    """Estimate what one prediction gains from compiled kernels."""
    return _SHARE_SAVED * (flops(graph, inputs) / _FLOPS_PER_SECOND + len(graph.nodes) * _SECONDS_PER_NODE["predict"])


def seconds_to_compile(graph: Graph, kernels_per_layer: int = 1) -> float:
    return _COMPILE_SECONDS + _COMPILE_SECONDS_PER_KERNEL * kernels_per_layer * _distinct_layers(graph)


def calls_worth_compiling(job: Job) -> float:
    """Return after how many predictions to compile in the background. No call waits for that, so it is early."""
    shapes = {name: spec.shape for name, spec in job.inputs.items()}
    return _SECONDS_FORGONE / (seconds_saved(job.graph, shapes) + _SECONDS_SAVED_PER_CALL)


def for_training(recipe: Recipe, steps: int | None) -> Preference:
    """The whole schedule counts, so a run has one engine and the same bits however it is cut into calls."""
    saved, cost = 0.0, _COMPILE_SECONDS
    for stage in recipe.stages:
        batch = 3 * flops(stage.graph) / _FLOPS_PER_SECOND + len(stage.graph.nodes) * _SECONDS_PER_NODE["train"]
        count = max(stage.steps, steps or 0) if stage is recipe.stages[-1] else stage.steps
        saved += (_SHARE_SAVED * batch + _SECONDS_PER_EAGER_STEP) * stage.parts * count
        cost += seconds_to_compile(stage.graph, _KERNELS_PER_TRAINED_LAYER) - _COMPILE_SECONDS
    return _weighed(saved, cost)


def for_testing(tests: Sequence[Test]) -> Preference:
    saved = sum(seconds_saved(test.graph, {}) * (test.batches or _BATCHES_IN_A_PASS) for test in tests)
    return _weighed(saved, sum(seconds_to_compile(test.graph) for test in tests))


def _weighed(saved: float, cost: float) -> Preference:
    if saved > cost:
        return Preference(True, "compiled kernels are the fastest for this much work")
    return Preference(False, "the job is too short to gain from compiling")
