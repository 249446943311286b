"""`rewarm.evaluate` and `rewarm.evaluate_snapshots`."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewarm.api.arguments import require_whole
from rewarm.api.model import Model, as_path
from rewarm.api.preparation import Data, read_with_data
from rewarm.data.sources.iterables import BatchStream
from rewarm.engines import cost_model
from rewarm.engines.choice import choose, numerics_of
from rewarm.errors import FormatError, RewarmError, TrainingError, warn
from rewarm.files.paths import PathLike, existing
from rewarm.files.text import printable
from rewarm.formats import folders
from rewarm.model.model import ModelData
from rewarm.model.ops.python_layer import with_permission
from rewarm.training.evaluation.evaluator import Evaluator, tests_of
from rewarm.training.evaluation.tester import merged
from rewarm.training.memory.planner import parse_size
from rewarm.training.run import FOR_ANY_SHAPES
from rewarm.training.sweep import snapshots_in


@dataclass(frozen=True)
class SnapshotScore:
    """`step` is the one in the file's name, if there is one."""

    snapshot: Path
    step: int | None
    metrics: dict[str, Any]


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
    with open_evaluator(model, arrays, batches, device, engine, memory_limit, precision, quiet) as evaluator:
        return merged(evaluator.score(model))


def evaluate_snapshots(
    folder: PathLike,
    definition: PathLike | None = None,
    *,
    follow: bool = False,
    data: PathLike | None = None,
    batches: int | None = None,
    device: str = "auto",
    engine: str | None = None,
    memory_limit: int | str | None = None,
    precision: str = "default",
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Iterator[SnapshotScore]:
    """Score each snapshot in a folder as `evaluate` would, oldest first, preparing the net once.

    Other programs' weights need their `definition`. With `follow` it keeps up with a live run, and ends with it.
    """
    folder, data = as_path(folder) if follow else existing(folder), None if data is None else as_path(data)
    if folder.is_file():
        raise RewarmError(f"{folder} is a file, and no folder of snapshots. Pass the run's folder.")
    with contextlib.ExitStack() as stack:
        evaluator = None
        for path in snapshots_in(folder, follow):
            if not (definition or path.suffix == ".safetensors"):
                raise RewarmError(f"{path} holds no test. Run: rewarm test DEFINITION --weights {folder}")
            try:
                model, _ = read_with_data(definition or path, path if definition else None, "test", data, settings)
            except FormatError as error:
                if evaluator is None and definition:
                    raise
                warn(f"{error} It is left out.")
                continue
            evaluator = evaluator or stack.enter_context(
                open_evaluator(model, None, batches, device, engine, memory_limit, precision, quiet)
            )
            yield SnapshotScore(path, folders.step_in_name(path), merged(evaluator.score(model)))
        if evaluator is None:
            raise FormatError(
                f"{folder} holds no snapshot that could be scored. Pass the folder that the run announced."
            )


def open_evaluator(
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
