"""`rewarm.evaluate_snapshots`."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rewarm.api.model import as_path
from rewarm.api.training import open_bench, read_with_data
from rewarm.errors import FormatError, RewarmError, warn
from rewarm.files.paths import PathLike, existing
from rewarm.formats import folders
from rewarm.training.evaluation.tester import merged
from rewarm.training.sweep import snapshots_in


@dataclass(frozen=True)
class SnapshotScore:
    """`step` is the one in the file's name, if there is one."""

    snapshot: Path
    step: int | None
    metrics: dict[str, Any]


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
                open_bench(model, None, batches, device, engine, memory_limit, precision, quiet)
            )
            yield SnapshotScore(path, folders.step_in_name(path), merged(evaluator.score(model)))
        if evaluator is None:
            raise FormatError(
                f"{folder} holds no snapshot that could be scored. Pass the folder that the run announced."
            )
