"""`rewarm.Trainer`, `rewarm.train` and `rewarm.evaluate`."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from rewarm.api.arguments import require_whole
from rewarm.api.model import Model, as_path
from rewarm.data.classes import with_classes
from rewarm.data.sources.arrays import as_arrays
from rewarm.data.sources.iterables import BatchStream
from rewarm.engines import cost_model
from rewarm.engines.choice import choose, numerics_of
from rewarm.engines.device import Placement
from rewarm.errors import DataError, TrainingError
from rewarm.files.paths import PathLike, existing
from rewarm.files.text import printable
from rewarm.formats import dispatch, folders
from rewarm.formats.request import NO_OVERRIDES, Overrides, Purpose, Request
from rewarm.model.input_size import as_size
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import with_permission
from rewarm.model.ops.quantization import is_quantized
from rewarm.report.console import console
from rewarm.training.evaluation.evaluator import Evaluator, tests_of
from rewarm.training.evaluation.tester import merged
from rewarm.training.folder import home_of
from rewarm.training.memory.planner import parse_size
from rewarm.training.options import RunOptions
from rewarm.training.overrides import overridden
from rewarm.training.run import FOR_ANY_SHAPES, open_run
from rewarm.training.substitution import with_arrays, with_data
from rewarm.training.trainer import TrainingRun

Data = PathLike | Mapping[str, Any] | Iterable[Any] | None


@dataclass(frozen=True)
class Run:
    """`losses` has one for each step of the call, `metrics` the final test's outputs, `snapshot` the last path."""

    losses: list[float] = field(repr=False)
    metrics: dict[str, Any]
    model: Model
    snapshot: Path | None
    placement: Placement

    def _repr_html_(self) -> str:
        from rewarm.report.page import notebook_view

        return notebook_view(self.losses, self.metrics, self.snapshot, str(self.placement))


class Trainer:
    """A run that its caller steps. It takes the arguments of `train`, but for `steps`.

    Closing it, as a `with` block does, saves the steps that no snapshot holds yet.
    """

    _steps: int | None = None

    def __init__(
        self,
        source: Model | PathLike | None = None,
        *,
        weights: PathLike | None = None,
        resume: PathLike | None = None,
        data: Data = None,
        epochs: float | None = None,
        batch: int | None = None,
        size: int | tuple[int, int] | str | None = None,
        lr: float | None = None,
        seed: int | None = None,
        device: str = "auto",
        engine: str | None = None,
        test_device: str | None = None,
        memory_limit: int | str | None = None,
        out: PathLike | None = None,
        precision: str = "default",
        settings: Mapping[str, Any] | None = None,
        tensorboard: bool = False,
        quiet: bool = False,
        python_layers: bool = False,
    ) -> None:
        require_whole(seed=seed)
        overrides = _overrides(epochs, batch, size, lr)
        settings = with_permission(settings, python_layers)
        model, options = prepare_training(
            source, weights=weights, resume=resume, data=data, out=out, settings=settings, overrides=overrides
        )
        with contextlib.ExitStack() as stack:
            options = replace(
                options,
                device=device,
                engine=engine,
                precision=precision,
                steps=self._steps,
                seed=seed,
                test_device=test_device,
                memory_limit=parse_size(memory_limit),
                tensorboard=tensorboard,
                listeners=[] if quiet else [stack.enter_context(console())],
            )
            opening = open_run(model, options)
            model = replace(model, weights={}, slots={})  # the run frees its arrays as the device takes them
            self._run = stack.enter_context(opening)
            _keep_darknet_files(self._run, model)
            self._close = weakref.finalize(self, stack.pop_all().close)

    @property
    def _open(self) -> TrainingRun:
        if not self._close.alive:
            raise TrainingError("This Trainer is closed. Take its model inside the `with` block, or load its snapshot.")
        return self._run

    @property
    def model(self) -> Model:
        """A copy of the model as it is now."""
        return Model(self._open.state.current())

    @property
    def placement(self) -> Placement:
        return self._run.choice.placement

    def step(self, steps: int = 1) -> list[float]:
        """Make `steps` updates, with the tests and snapshots that fall due, and return their losses."""
        require_whole(steps=steps)
        if steps is None or steps < 0:
            raise TrainingError(f"steps is {steps}. Give the number of steps to make.")
        return self._open.step(steps).tolist()

    def test(self) -> dict[str, Any]:
        """Test the present weights, and return the outputs by name. Later steps are not affected."""
        if not self._open.state.stage.tests or isinstance(self._run.options.arrays, BatchStream):
            raise TrainingError("This run has no test data. Score other data with evaluate(trainer.model, data=...).")
        return self._open.test()

    def save(self) -> Path | None:
        """Write a snapshot to the run folder, and return its path. Under torchrun the other ranks return None."""
        return self._open.save()

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _WholeRun(Trainer):
    """Knowing the number of steps, it plans no stage that they do not reach."""

    def __init__(self, steps: int | None, **arguments: Any) -> None:
        require_whole(steps=steps)
        self._steps = steps
        super().__init__(**arguments)

    def complete(self) -> Run:
        outcome, folder = self._run.complete(), self._run.options.folder
        snapshot = outcome.snapshot or (folder and next(reversed(folders.native_snapshots(folder)), None))
        return Run(outcome.losses, outcome.metrics, Model(outcome.model), snapshot, outcome.placement)


def train(
    source: Model | PathLike | None = None,
    *,
    weights: PathLike | None = None,
    resume: PathLike | None = None,
    data: Data = None,
    steps: int | None = None,
    epochs: float | None = None,
    batch: int | None = None,
    size: int | tuple[int, int] | str | None = None,
    lr: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    engine: str | None = None,
    test_device: str | None = None,
    memory_limit: int | str | None = None,
    out: PathLike | None = None,
    precision: str = "default",
    settings: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    quiet: bool = False,
    python_layers: bool = False,
) -> Run:
    """Train a solver, a definition or a `Model`, writing snapshots and a log to the run folder `out`.

    `weights` starts a new run from those weights. `resume` continues one, from a snapshot or a run folder;
    a native one needs no `source`. `steps` counts this call's steps and leaves the schedule alone. `data`
    is a path whose splits replace the definition's sources, ready input arrays by name, or an iterable of
    such batches. Ctrl-C saves a snapshot before it raises KeyboardInterrupt.

    `epochs`, `batch`, `size` and `lr` override the definition's. Its schedule keeps its shape.
    """
    with _WholeRun(**locals()) as trainer:
        return trainer.complete()


def _overrides(epochs: Any, batch: Any, size: Any, lr: Any) -> Overrides:
    require_whole(batch=batch)
    for name, value in {"epochs": epochs, "batch": batch, "lr": lr}.items():
        if value is not None and not (isinstance(value, Real) and 0 < float(value) < 2**31):
            raise TrainingError(f"{name} is {value!r:.60}. Give a number above 0.")
    return Overrides(epochs and float(epochs), batch and int(batch), as_size(size), lr and float(lr))


def _keep_darknet_files(run: TrainingRun, model: ModelData) -> None:
    checkpointer = run.checkpointer
    if model.origin.family == "darknet" and "cfg" in model.origin.documents and checkpointer.folder:
        from rewarm.formats.darknet.run_files import RunFiles

        files = RunFiles(model, checkpointer.folder.path)
        checkpointer.on_snapshot, checkpointer.on_best = (
            functools.partial(files.write, each) for each in ("last", "best")
        )
        run.events.emit("note", text=files.note())


def prepare_training(
    source: Model | PathLike | None,
    *,
    weights: PathLike | None = None,
    resume: PathLike | None = None,
    data: Data = None,
    out: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[ModelData, RunOptions]:
    """Read what a run starts from, and decide its folder."""
    if weights is not None and resume is not None:
        raise TrainingError("Give weights= to start a new run or resume= to continue one, not both.")
    if resume is None and weights is None and not isinstance(source, Model | None) and as_path(source).is_dir():
        source, resume = None, source
    resumed = None if resume is None else existing(as_path(resume))
    if source is None:
        if not (resumed and dispatch.is_native(resumed)):
            raise TrainingError(_why_nothing_to_train(resumed))
        model, arrays = read_with_data(resumed, None, "resume", data, settings, overrides)
    else:
        model, arrays = read_with_data(
            source, resumed or weights, "resume" if resumed else "fine-tune", data, settings, overrides
        )
    if is_quantized(model.graph):
        raise TrainingError(f"{model.origin.name} is quantized. Train its float32 weights, and then quantize again.")
    if not resumed:
        model = replace(model, progress=None, slots={})

    if out is not None:
        folder = as_path(out)
    elif resumed and (home := home_of(resumed)):
        folder = home
    elif model.recipe and model.recipe.folder:
        folder = Path(model.recipe.folder)
    else:
        folder = Path("runs", Path(model.origin.name.replace(":", "-")).name.partition(".")[0] or "model")
    return model, RunOptions(arrays=arrays, folder=folder, exact_folder=out is not None)


def _why_nothing_to_train(resumed: Path | None) -> str:
    if resumed is None:
        return "Say what to train: a solver or definition, or the native snapshot or run folder to resume."
    if resumed.is_dir():
        return (
            f"{resumed} holds no native snapshot. Pass the folder that a run announced at its start; "
            "or, for snapshots of another program, name their solver or definition too."
        )
    return (
        f"{resumed} does not say how to train. Name its solver or definition too: "
        f"rewarm train DEFINITION --resume {resumed}"
    )


def read_with_data(
    source: Model | PathLike,
    weights: PathLike | None,
    purpose: Purpose,
    data: Data,
    settings: Mapping[str, Any] | None,
    overrides: Overrides = NO_OVERRIDES,
) -> tuple[ModelData, dict[str, Any] | None]:
    """Return a model whose recipe reads `data`, and the arrays if that is what `data` is."""
    path, arrays = None, None
    if isinstance(data, str | os.PathLike):
        path = existing(as_path(data)).absolute()
    elif isinstance(data, Mapping):
        arrays = as_arrays(data)
    elif isinstance(data, Iterable) and not (isinstance(data, bytes | tuple) or hasattr(data, "shape")):
        if overrides.epochs or overrides.batch:
            raise TrainingError("An iterable has its own batches and no known size. Give steps, not epochs or batch.")
        names = functools.cache(lambda: _input_names(source, purpose, settings))
        arrays = BatchStream(data, names, repeats=purpose != "test")
    elif data is not None:
        raise DataError(
            f"data is a {type(data).__name__}. Give a path, arrays by name: {{'data': x, 'label': y}}, "
            "or a list or other iterable of such batches."
        )
    asked: dict[str, Any] = {
        "weights": None if weights is None else as_path(weights),
        "purpose": purpose,
        "overrides": overrides,
        "data": path,
        "arrays": arrays and {name: array.shape for name, array in arrays.items()},
    }
    if not isinstance(source, Model):
        request = Request(as_path(source), settings={} if settings is None else settings, **asked)
        model, native = dispatch.read(request), dispatch.is_native(request.definition)
    else:
        model = dispatch.read_again(source._frozen(), source._request, {} if settings is None else settings, **asked)
        native = not dispatch.has_definition(source._request)
    if path:
        model = with_data(model, path, replace_sources=native)
    if not arrays:
        model = with_classes(model, renaming=purpose == "fine-tune")
    model = with_arrays(model, arrays, testing=purpose == "test") if arrays else model
    return overridden(model, overrides, arrays, native), arrays


def _input_names(source: Model | PathLike, purpose: Purpose, settings: Mapping[str, Any] | None) -> list[str]:
    """Return the inputs that data must feed, in the definition's order."""
    model = (
        source._frozen()
        if isinstance(source, Model)
        else dispatch.read(Request(as_path(source), settings=settings or {}))
    )
    if not model.recipe:
        if model.origin.family != "torch7":
            raise DataError(
                f"The order of {model.origin.name}'s inputs is not known. Give each batch as a dict by name."
            )
        return [*model.graph.inputs, "target"]
    stage = model.recipe.stages[-1]
    return list((stage.tests[0].graph if purpose == "test" and stage.tests else stage.graph).inputs)


def evaluate(
    source: Model | PathLike,
    weights: PathLike | None = None,
    *,
    data: Data = None,
    batches: int | None = None,
    device: str = "auto",
    engine: str | None = None,
    memory_limit: int | str | None = None,
    precision: str = "default",
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
    python_layers: bool = False,
) -> dict[str, Any]:
    """Run a model's tests, and return their outputs by name. `batches` overrides how many; 0 is all the data."""
    settings = with_permission(settings, python_layers)
    model, arrays = read_with_data(source, weights, "test", data, settings)
    with open_bench(model, arrays, batches, device, engine, memory_limit, precision, quiet) as evaluator:
        return merged(evaluator.score(model))


def open_bench(
    model: ModelData,
    arrays: Mapping[str, Any] | None = None,
    batches: int | None = None,
    device: str = "auto",
    engine: str | None = None,
    memory_limit: int | str | None = None,
    precision: str = "default",
    quiet: bool = False,
) -> Evaluator:
    require_whole(batches=batches)
    if batches is not None and batches < 0:
        raise TrainingError(f"batches={batches} is negative. Give a number of batches, or 0 for all the data.")
    tests = [test if batches is None else replace(test, batches=batches) for test in tests_of(model)]
    choice = choose(
        device, engine, FOR_ANY_SHAPES if isinstance(arrays, BatchStream) else cost_model.for_testing(tests)
    )
    evaluator = Evaluator(model, tests, choice, numerics_of(precision, choice), arrays, parse_size(memory_limit))
    notes = [f"Testing on {evaluator.placement}", *(note for tester in evaluator.testers for note in tester.coverage())]
    if not quiet:
        print(printable("\n".join(notes)), file=sys.stderr)
    return evaluator
