"""`rewarm devices --tune`."""

import contextlib
from collections.abc import Callable

from rewarm.api.model import Model
from rewarm.engines.choice import Preference, choose
from rewarm.engines.compiled import tuning
from rewarm.engines.compiled.workspace import CompiledWorkspace
from rewarm.engines.runner import GraphRunner
from rewarm.errors import DeviceError
from rewarm.model.job import Spec
from rewarm.profiling.subjects import stage_of
from rewarm.training.memory.planner import gradients_job


def tune(model: Model, train: bool, device: str, say: Callable[[str], None]) -> list[tuning.Tuned]:
    """Time the variants of each kernel of a prediction or a training step, and remember the fastest."""
    data, choice = model._data, choose(device, None, Preference(True, "its kernels are tuned"))
    say(f"Tuning on {choice.placement}")
    graph = stage_of(data).graph if train else data.graph
    specs = {name: Spec(shape) for name, shape in graph.inputs.items()}
    job = gradients_job(stage_of(data), specs) if train else GraphRunner(graph, graph.outputs).job(specs)
    with contextlib.closing(choice.open()) as workspace:
        if not isinstance(workspace, CompiledWorkspace):
            raise DeviceError(f"The {choice.placement.engine} engine has nothing to tune. Use --device cpu or opencl.")
        return tuning.tune(job, workspace, lambda done, total: say(f"{done} of {total} rounds compiled"))
