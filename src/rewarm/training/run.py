"""Open a run: place it, claim its folder, and gather its workers."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import replace

from rewarm.data.sources.iterables import BatchStream
from rewarm.engines import cost_model
from rewarm.engines.choice import EngineChoice, Preference, advice_for, numerics_of
from rewarm.engines.runner import host_layers
from rewarm.errors import TrainingError
from rewarm.model.model import ModelData
from rewarm.model.recipe import Progress, Recipe
from rewarm.model.weights import filled, fine_tuning_notes
from rewarm.report.events import Stream
from rewarm.report.views import attach_views
from rewarm.training.distributed.group import Group
from rewarm.training.distributed.launcher import Launcher
from rewarm.training.folder import claim
from rewarm.training.options import Outcome, RunOptions
from rewarm.training.signals import exiting_on_signals
from rewarm.training.trainer import TrainingRun

FOR_ANY_SHAPES = Preference(False, "shapes may change from step to step, and each would be compiled")


def run_training(model: ModelData, options: RunOptions) -> Outcome:
    """Train `model` by its recipe: from its `progress` if it has one, and otherwise from step 0.

    After Ctrl-C, SIGTERM or SIGHUP this saves, and then raises KeyboardInterrupt or SystemExit.
    """
    opening = open_run(model, options)
    del model  # the run frees its arrays as the device takes them
    with opening as run:
        return run.complete()


@contextlib.contextmanager
def open_run(model: ModelData, options: RunOptions) -> Iterator[TrainingRun]:
    """Yield the run, ready for its first step. Leaving saves the steps that no snapshot holds."""
    recipe = recipe_of(model)
    if options.steps is not None and options.steps < 0:
        raise TrainingError(f"steps={options.steps} is negative. Give the number of steps to make in this call.")
    launcher = Launcher(options.device)
    is_stream = isinstance(options.arrays, BatchStream)
    if is_stream and launcher.size > 1:
        raise TrainingError("Workers cannot share an iterable. Train on one device, or give data= as arrays or a path.")
    varies = is_stream or any(host_layers(stage.graph) for stage in recipe.stages)
    preference = FOR_ANY_SHAPES if varies else cost_model.for_training(recipe, options.steps)
    choices = launcher.choices(options.engine, preference)
    with contextlib.ExitStack() as stack:
        stack.enter_context(exiting_on_signals())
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
        if advice := advice_for(placement, numerics_of(options.precision)):
            notes.append(advice)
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
        group, model = launcher.assemble(model, replace(options, engine=placement.engine), choices, stack)
        workspace = stack.enter_context(contextlib.closing(choices[0].open()))
        run = TrainingRun(model, options, choices[0], workspace, group, folder, events)
        stack.callback(run.close)
        weights, slots = dict(model.weights), dict(model.slots)
        del model
        run.start(weights, slots)
        yield run


def run_as_worker(model: ModelData, options: RunOptions, choice: EngineChoice, group: Group) -> None:
    with contextlib.closing(choice.open()) as workspace:
        run = TrainingRun(model, options, choice, workspace, group, None, Stream())
        with run.resources:
            run.start(dict(model.weights), dict(model.slots))
            run.follow_leader()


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
