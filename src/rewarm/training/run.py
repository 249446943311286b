"""A whole run: place it, claim its folder, and take its stages in turn."""

import contextlib
import secrets
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewarm.engines import cost_model
from rewarm.engines.choice import EngineChoice, Preference, choose
from rewarm.errors import RewarmWarning, TrainingError
from rewarm.model.job import gradient_name, resident_name
from rewarm.model.model import ModelData
from rewarm.model.recipe import Progress, Recipe
from rewarm.model.weights import filled, fine_tuning_notes
from rewarm.report.events import Stream
from rewarm.report.views import attach_views
from rewarm.training.distributed.group import Group
from rewarm.training.distributed.launcher import Launcher
from rewarm.training.folder import claim
from rewarm.training.loop import StageLoop, due
from rewarm.training.options import Outcome, RunOptions
from rewarm.training.phases import Phases, open_phases
from rewarm.training.signals import StopRequest
from rewarm.training.state import TrainState

_BESIDE_TRAINING = Preference("torch", "it tests beside a training run")


def run_training(model: ModelData, options: RunOptions) -> Outcome:
    """Train `model` by its recipe: from its `progress` if it has one, and otherwise from step 0.

    After Ctrl-C or SIGTERM this saves, and then raises KeyboardInterrupt or SystemExit.
    """
    recipe = recipe_of(model)
    if options.steps is not None and options.steps < 0:
        raise TrainingError(f"steps={options.steps} is negative. Give the number of steps to make in this call.")
    launcher = Launcher(options.device)
    preference = cost_model.for_training(recipe, options.steps)
    choices = [choose(device, options.engine, preference, training=True) for device in launcher.devices]
    with contextlib.ExitStack() as stack:
        folder = None
        if options.folder and launcher.is_rank_zero:
            folder = stack.enter_context(contextlib.closing(claim(options.folder, model, options.exact_folder)))
        notes = [*model.notes, *([] if model.progress else fine_tuning_notes(model))]
        resumed, model = model.progress is not None, _at_start(model, recipe, options.seed)
        events = Stream(options.listeners if launcher.is_rank_zero else ())
        if launcher.is_rank_zero:
            attach_views(events, folder.path if folder else None, options.tensorboard, stack)
        assert model.progress
        placement = choices[0].placement
        if recipe.prefers_gpu and choices[0].device.kind == "cpu":
            notes.append("The solver prefers a GPU; this run uses the CPU.")
        events.emit(
            "start",
            name=model.origin.name,
            family=model.origin.family,
            device=",".join(choice.placement.device for choice in choices),
            engine=placement.engine,
            description=placement.description,
            reason=placement.reason,
            folder=str(folder.path) if folder else None,
            seed=model.progress.seed,
            workers=launcher.size,
            resumed=resumed,
        )
        for note in notes:
            events.emit("note", text=note)
        group, model = stack.enter_context(
            launcher.assembled(model, replace(options, engine=placement.engine), choices)
        )
        workspace = stack.enter_context(contextlib.closing(choices[0].open()))
        keeper = stack.enter_context(
            contextlib.closing(TrainState(model, workspace, placement.device, group, folder, events, options))
        )
        return TrainingRun(keeper, choices[0], options).complete(model)


def run_as_worker(model: ModelData, options: RunOptions, choice: EngineChoice, group: Group) -> None:
    with contextlib.closing(choice.open()) as workspace:
        keeper = TrainState(model, workspace, choice.placement.device, group, None, Stream(), options)
        TrainingRun(keeper, choice, options).complete(model)


def recipe_of(model: ModelData) -> Recipe:
    if not (model.recipe and model.recipe.stages):
        raise TrainingError(
            f"{model.origin.name} does not say how it is trained. Pass its solver, or a data set with --data."
        )
    for stage in model.recipe.stages:
        if not stage.graph.losses:
            raise TrainingError(f"{model.origin.name} has no loss to train on. Use its training definition.")
    return model.recipe


def _at_start(model: ModelData, recipe: Recipe, seed: int | None) -> ModelData:
    """Settle the seed, and give every parameter a value."""
    progress = model.progress or Progress()
    if seed is not None and (seed < 0 or progress.seed not in (None, seed)):
        cause = "is negative" if seed < 0 else f"is not the snapshot's ({progress.seed}), so the run would not continue"
        raise TrainingError(f"The seed {seed} {cause}. Leave it out, or start a new run with --weights.")
    seed = next((each for each in (progress.seed, seed, recipe.seed) if each is not None), secrets.randbits(31))
    if progress.stage >= len(recipe.stages):
        raise TrainingError(f"The snapshot is in stage {progress.stage + 1}, which {model.origin.name} does not have.")
    weights = filled(model.parameters(), model.weights, seed)
    return replace(model, weights=weights, progress=replace(progress, seed=seed))


class TrainingRun:
    def __init__(self, keeper: TrainState, choice: EngineChoice, options: RunOptions) -> None:
        self.keeper, self.choice, self.options = keeper, choice, options
        self.workspace, self.events = keeper.workspace, keeper.events
        self.stop = StopRequest()

    def complete(self, model: ModelData) -> Outcome:
        keeper, started = self.keeper, time.perf_counter()
        self.workspace.on_compile = lambda done, total: self.events.emit("compile", done=done, total=total)
        status, message = "failed", ""
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(self.warnings_as_events())
                planned = self.plan(model, stack)
                self.workspace.write(model.weights)
                finished = self.train(planned, model, stack)
                trained = keeper.current()
                if keeper.losses or not keeper.progress.step:
                    keeper.save(trained)
            status = "finished" if finished else "stopped"
        except BaseException as error:
            message = str(error) or type(error).__name__
            raise
        finally:
            seconds = time.perf_counter() - started
            self.events.emit("end", status=status, step=keeper.progress.step, seconds=seconds, message=message)
        self.stop.pass_on()
        return Outcome(keeper.losses.tolist(), keeper.metrics, trained, keeper.snapshot, self.choice.placement)

    def plan(self, model: ModelData, stack: contextlib.ExitStack) -> list[tuple[int, int, Phases]]:
        """Return the stages that this call reaches, each with its index and the step at which it ends."""
        progress, options = self.keeper.progress, self.options
        assert progress.seed is not None
        tests_apart = options.test_device and self.keeper.group.is_rank_zero
        test_choice = choose(options.test_device or "", None, _BESIDE_TRAINING) if tests_apart else None
        if test_choice:
            self.events.emit("note", text=f"Tests run on {test_choice.placement}")
        planned, left, stages = [], options.steps, self.keeper.stages
        for index in range(progress.stage, len(stages)):
            stage, first = stages[index], progress.step if index == progress.stage else 0
            if first >= stage.steps and index < len(stages) - 1:
                continue
            last = max(stage.steps, first)
            if left is not None:
                # Asked for a number of steps, the last stage goes on past the end of its schedule.
                last = first + left if index == len(stages) - 1 else min(last, first + left)
                left -= last - first
            choices = (self.choice, test_choice)
            phases = open_phases(
                stage, model, progress.seed, choices, self.workspace, self.keeper.group, options, stack
            )
            planned.append((index, last, phases))
            if left == 0:
                break
        return planned

    def train(self, planned: list[tuple[int, int, Phases]], model: ModelData, stack: contextlib.ExitStack) -> bool:
        keeper = self.keeper
        slots = model.slots
        for number, (index, last, phases) in enumerate(planned):
            if number:
                previous = planned[number - 1][2].stepper
                spent = [
                    *keeper.slot_names(),
                    *map(gradient_name, keeper.stage.trained),
                    *map(resident_name, previous.resident),
                ]
                self.workspace.discard(spent)
            if index != keeper.progress.stage:
                keeper.progress, slots = Progress(index, seed=keeper.progress.seed), {}
            self.prepare(phases, slots, last)
            if not number:
                stack.enter_context(self.stop)
            stage, step = keeper.stage, keeper.progress.step
            if stage.test_at_start and step == 0 < last:
                keeper.test()
            finished = StageLoop(phases.stepper, keeper, self.stop).run(last)
            if finished:
                keeper.test(scheduled=step < last and due(last, stage.test_every))
            keeper.collect(0)
            if not finished:
                return False
            if number < len(planned) - 1:
                keeper.save()
        return True

    def prepare(self, phases: Phases, slots: Mapping[str, np.ndarray], last: int) -> None:
        keeper, stepper = self.keeper, phases.stepper
        keeper.testers, keeper.evaluator = phases.testers, phases.evaluator
        stage, step = keeper.stage, keeper.progress.step
        for note in phases.notes():
            self.events.emit("note", text=note)
        if step == last and self.options.steps is None:
            text = f"Nothing is left to do: this is step {step} of {stage.steps}. Pass --steps to go further."
            self.events.emit("warning", text=text)
        stepper.hold_data()
        held = {*keeper.keys, *map(resident_name, stepper.resident)}
        state = {name: spec for job in stepper.jobs() for name, spec in job.state().items() if name not in held}
        for name, spec in state.items():
            self.workspace.write(
                {name: slots[name].reshape(spec.shape) if name in slots else np.zeros(spec.shape, np.float32)}
            )
        for job in [*(stepper.jobs() if step < last else ()), *(job for each in phases.testers for job in each.jobs())]:
            self.workspace.prepare(job)
        self.events.emit(
            "stage",
            index=keeper.progress.stage,
            count=len(keeper.stages),
            name=stage.name,
            step=step,
            stop=last,
            steps=stage.steps,
            batch=stepper.rows * stage.parts,
            memory=phases.memory(),
        )

    @contextlib.contextmanager
    def warnings_as_events(self) -> Iterator[None]:
        """Put our own warnings in the log, where there is one to put them in."""
        if not self.keeper.folder:
            yield
            return
        show = warnings.showwarning

        def hear(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
            if issubclass(category, RewarmWarning):
                self.events.emit("warning", text=str(message))
            if not (issubclass(category, RewarmWarning) and self.options.listeners):
                show(message, category, *rest, **named)

        warnings.showwarning = hear
        try:
            yield
        finally:
            warnings.showwarning = show
