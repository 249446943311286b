"""What each phase of a model would need, without running any."""

import contextlib
from dataclasses import dataclass, replace

from rewarm.engines import cost_model
from rewarm.engines.choice import Preference, choose
from rewarm.engines.device import Placement
from rewarm.engines.runner import GraphRunner
from rewarm.errors import DataError, FormatError
from rewarm.model.graph import Graph
from rewarm.model.job import Spec
from rewarm.model.model import ModelData
from rewarm.model.recipe import MEAN_OUTPUTS, Stage
from rewarm.model.sources.base import Generated, Source
from rewarm.training.distributed.group import Group
from rewarm.training.memory.planner import bytes_of
from rewarm.training.options import RunOptions
from rewarm.training.phases import open_phases


@dataclass(frozen=True)
class Forecast:
    placement: Placement
    phases: dict[str, int]
    notes: list[str]


def forecast(model: ModelData, options: RunOptions, notes: list[str]) -> Forecast:
    stages = [stage for stage in model.recipe.stages if stage.graph.losses] if model.recipe else []
    preference = (
        cost_model.for_training(model.recipe, None)
        if model.recipe and stages
        else Preference(False, "there is no training to compile for")
    )
    choice = choose(options.device, options.engine, preference, training=bool(stages))
    phases: dict[str, int] = {}
    with contextlib.ExitStack() as stack:
        workspace = stack.enter_context(contextlib.closing(choice.open()))
        for stage in stages:
            try:
                planned = open_phases(stage, model, 0, (choice, None), workspace, Group(), options, stack)
            except (DataError, FormatError):
                notes.append("The data could not be opened, so the declared input shapes were planned.")
                planned = open_phases(
                    _without_data(stage), model, 0, (choice, None), workspace, Group(), options, stack
                )
            prefix = f"{stage.name}: " * (len(stages) > 1)
            phases |= {prefix + phase: size for phase, size in planned.memory().items()}
            notes += planned.notes()
        if not stages:
            runner = GraphRunner(model.graph, model.graph.outputs)
            job = runner.job({name: Spec(shape) for name, shape in runner.graph.inputs.items()})
            phases["predict"] = bytes_of(job.state().values()) + workspace.need(job)
    return Forecast(choice.placement, phases, notes)


def _without_data(stage: Stage) -> Stage:
    def declared(graph: Graph) -> tuple[Source, ...]:
        return (Generated(graph.inputs, {}),)

    tests = tuple(replace(test, sources=declared(test.graph), scoring=MEAN_OUTPUTS) for test in stage.tests)
    return replace(stage, sources=declared(stage.graph), tests=tests)
