"""What is profiled: a prediction or a training step, on inputs that are made up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rewarm.engines.choice import EngineChoice, numerics_of
from rewarm.engines.runner import GraphRunner, host_layers, results_of_nothing, run_on_host, specs_of
from rewarm.engines.workspace import Arrays, Timing, Workspace
from rewarm.errors import ModelError, OutOfMemoryError
from rewarm.model.fillers import Filler, UniformFiller
from rewarm.model.graph import ZEROS, Graph, Loss, Node
from rewarm.model.input_size import require_fitting
from rewarm.model.job import LOSSES, Job, Spec, gradient_name
from rewarm.model.model import ModelData
from rewarm.model.ops.losses import LabelledOp
from rewarm.model.optimizers import Momentum, Update
from rewarm.model.recipe import Progress, Stage
from rewarm.model.record import Shape
from rewarm.model.schedules import Fixed
from rewarm.model.sources.base import Generated
from rewarm.model.sources.images import BoxedImages
from rewarm.model.weights import filled, listed
from rewarm.report.units import size_text
from rewarm.training.distributed.group import Group
from rewarm.training.memory.planner import bytes_of
from rewarm.training.options import RunOptions
from rewarm.training.stepping import Stepper

_BOXES = 16
# With a rate of 0 every run meets the same weights, and made-up data cannot drive them to infinity.
_STANDING_STILL = Progress(rate_scale=0.0)


@dataclass(frozen=True)
class Resizing:
    """`batch` replaces the first axis of every input, and `size` the height and width of images."""

    batch: int | None = None
    size: Sequence[int] | None = None

    def shapes(self, graph: Graph) -> dict[str, Shape]:
        shapes = dict(graph.inputs)
        first = next(iter(shapes.values()), ())
        if self.size and len(first) != 4:
            raise ModelError(f"This model's input has the shape {first}, and no height or width. Leave the size out.")
        for name, shape in shapes.items():
            if self.size and shape[2:] == first[2:]:
                shape = (*shape[:2], *self.size)
            shapes[name] = (self.batch, *shape[1:]) if self.batch and shape and shape[:1] == first[:1] else shape
        if self.size:
            require_fitting(graph, shapes, tuple(self.size))
        return shapes


class Subject:
    """`jobs` are the programs of one run, in order, each with its feed."""

    workspace: Workspace[Any]
    inputs: dict[str, Shape]
    jobs: list[tuple[Job, Arrays]]
    host_nodes: Sequence[Node] = ()
    memory: int

    def run(self) -> None:
        """Run as real work does, and return when the device is done."""
        raise NotImplementedError

    def timings(self, fused: bool) -> list[list[Timing]]:
        """Run again, timing the parts. Each list has a clock of its own."""
        return [self.workspace.timings(job, feed, fused) for job, feed in self.jobs]

    def results(self) -> dict[str, np.ndarray]:
        raise NotImplementedError


class Prediction(Subject):
    def __init__(
        self, model: ModelData, resizing: Resizing, choice: EngineChoice, workspace: Workspace[Any], precision: str
    ) -> None:
        self.workspace = workspace
        self.runner = runner = GraphRunner(model.graph, model.graph.outputs, numerics_of(precision, choice))
        self.inputs = resizing.shapes(runner.graph)
        runner.graph.shapes(self.inputs)
        self.host_nodes = [node for _, nodes in runner.rounds for node in nodes]
        first = runner.job({name: Spec(shape) for name, shape in self.inputs.items()})
        self.memory = bytes_of(first.state().values()) + workspace.need(first)
        if self.memory > choice.free_memory():
            raise OutOfMemoryError(
                f"This prediction needs {size_text(self.memory)}, and {choice.placement.device} has "
                f"{size_text(choice.free_memory())} free. Use a smaller batch or size."
            )
        workspace.write(filled(runner.graph.parameters, model.weights))
        random = np.random.default_rng(0)
        self.given = {name: each.fill(self.inputs[name], random) for name, each in _fillers(runner.graph).items()}
        self.jobs = []
        self.hosted: dict[tuple[str, ...], Arrays] = {}
        self.record_rounds()

    def record_rounds(self) -> None:
        """Keep what each job and each host op is given, so that each can be timed alone."""
        runner, values = self.runner, dict(self.given)
        for number, (computed, nodes) in enumerate(runner.rounds):
            if not values.keys() >= set(computed):
                job = runner.job(specs_of(values), number)
                self.jobs.append((job, {name: values[name] for name in job.inputs}))
                program = self.workspace.prepare(job)
                self.workspace.run(program, self.jobs[-1][1])
                values |= self.workspace.fetch(program)
            for node in nodes:
                given = {name: values[name] for name in node.inputs} | self.workspace.read(node.parameters)
                self.hosted[node.outputs] = given
                values |= run_on_host(node, given)
            values |= results_of_nothing(runner.graph.nodes, values)

    def run(self) -> None:
        self.results()

    def results(self) -> dict[str, np.ndarray]:
        return self.runner.run(self.workspace, self.given)

    def timings(self, fused: bool) -> list[list[Timing]]:
        timings = super().timings(fused)
        for job, feed in self.jobs:
            program = self.workspace.prepare(job)
            self.workspace.run(program, feed)
            self.workspace.wait()
            began = time.perf_counter()
            self.workspace.fetch(program)
            timings.append([Timing((), "copy", "to host", 0.0, time.perf_counter() - began, 0.0)])
        for node in self.host_nodes:
            began = time.perf_counter()
            run_on_host(node, self.hosted[node.outputs])
            timings.append([Timing((node.layer,), "forward", "on the host", 0.0, time.perf_counter() - began, 0.0)])
        return timings


class TrainingStep(Subject):
    def __init__(
        self, model: ModelData, resizing: Resizing, choice: EngineChoice, workspace: Workspace[Any], precision: str
    ) -> None:
        self.workspace, stage = workspace, stage_of(model)
        self.inputs = resizing.shapes(stage.graph)
        if any(isinstance(each, BoxedImages) for each in stage.sources):
            # A real run has as many rows as its fullest image needs, and the loss pays for each.
            batch, rows, numbers = self.inputs["truth"]
            self.inputs["truth"] = (batch, min(rows, _BOXES), numbers)
        stage.graph.shapes(self.inputs)
        source = Generated(self.inputs, _fillers(stage.graph))
        stage = replace(stage, sources=(source,), parts=1 if resizing.batch else stage.parts)
        self.stepper = stepper = Stepper(stage, 0, choice, workspace, Group(), RunOptions(precision=precision))
        stepper.plan()
        self.memory = stepper.reserved + stepper.largest.need
        weights = filled(stage.graph.parameters, model.weights)
        state = {name: spec for job in stepper.jobs() for name, spec in job.state().items() if name not in weights}
        workspace.write(weights | {name: np.zeros(spec.shape, np.float32) for name, spec in state.items()})
        self.loaded = stepper.load(0)
        # Around a host op, the programs and their feeds show only by running the step.
        self.jobs = []
        stepper.hear = lambda job, feed: self.jobs.append((job, feed))
        self.run()
        stepper.hear = None

    def run(self) -> None:
        self.stepper.take_gradients(_STANDING_STILL, self.loaded, report=False)
        self.stepper.apply_update(_STANDING_STILL)
        self.workspace.wait()

    def results(self) -> dict[str, np.ndarray]:
        self.run()
        gradients = {f"gradient of {key}": gradient_name(key) for key in self.stepper.stage.trained}
        held = self.workspace.read([LOSSES, *gradients.values()])
        return {"loss": held[LOSSES][:1]} | {title: held[name] for title, name in gradients.items()}


def has_loss(model: ModelData) -> bool:
    return bool(model.recipe and model.recipe.stages and model.recipe.stages[-1].graph.losses)


def stage_of(model: ModelData) -> Stage:
    """A model that states no loss gets the sum of its outputs for one, and momentum for its rule."""
    if model.recipe and has_loss(model):
        return model.recipe.stages[-1]
    graph = model.graph
    if hosted := host_layers(graph):
        raise ModelError(
            f"{model.origin.name} has no loss, and no gradient passes through {listed(hosted)}. "
            "Profile its prediction, or its training definition."
        )
    graph = replace(graph, losses=tuple(Loss.plain(graph.value(name)) for name in graph.outputs))
    return Stage("train", graph, (), graph.trainable(), Update(Momentum()), Fixed(0.0), 1, Fixed(0.9))


def _fillers(graph: Graph) -> dict[str, Filler]:
    """Numbers in 0..1 suit images, boxes and targets alike. Class labels must be whole."""
    labels = {node.inputs[1] for node in graph.nodes if isinstance(node.op, LabelledOp)}
    return {name: ZEROS if name in labels else UniformFiller(0.0, 1.0) for name in graph.inputs}
