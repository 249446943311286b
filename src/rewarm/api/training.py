"""`rewarm.Trainer` and `rewarm.train`."""

import contextlib
import functools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from rewarm.api.arguments import require_whole
from rewarm.api.model import Model
from rewarm.api.preparation import Data, prepare_training
from rewarm.data.sources.iterables import BatchStream
from rewarm.engines.device import Placement
from rewarm.errors import TrainingError
from rewarm.files.paths import PathLike
from rewarm.formats import folders
from rewarm.formats.request import Overrides
from rewarm.model.input_size import as_size
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import with_permission
from rewarm.report.console import console
from rewarm.training.memory.planner import parse_size
from rewarm.training.run import open_run
from rewarm.training.trainer import TrainingRun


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
