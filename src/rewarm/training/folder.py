"""A run's folder: claimed by one run at a time, and never at the cost of another's snapshots."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import filelock

from rewarm.errors import FormatError, TrainingError
from rewarm.files.atomic import PARTIAL, replacing
from rewarm.formats import folders, native
from rewarm.model.model import ModelData

_LOCK = ".lock"


def total_step(model: ModelData) -> int:
    """Count the steps of earlier stages too, so that snapshots sort by name."""
    if not (model.progress and model.recipe):
        return 0
    return sum(stage.steps for stage in model.recipe.stages[: model.progress.stage]) + model.progress.step


def home_of(resumed: Path) -> Path | None:
    """Return the run folder that `resumed` is, or lies in, if there is one."""
    folder = resumed if resumed.is_dir() else resumed.parent
    return folder if (folder / folders.LOG).exists() else None


def is_live(path: Path) -> bool:
    if not (path / _LOCK).exists():
        return False
    try:
        with filelock.FileLock(path / _LOCK, timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:
        return False


class RunFolder:
    def __init__(self, path: Path, model: ModelData) -> None:
        self.path = path
        self.last: Path | None = None
        # A moment's patience, since `is_live` holds the lock while it looks.
        self.lock = filelock.FileLock(path / _LOCK, timeout=0.3, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()  # an old lock and log can be writable where the folder is not
            self.lock.acquire()
            for leftover in path.glob(f".*{PARTIAL}"):
                leftover.unlink()
        except filelock.Timeout:
            raise FolderBusyError(f"Another run is writing to {path}. Wait for it, or choose another --out.") from None
        except OSError as error:
            raise TrainingError(
                f"Cannot write to the run folder {path}: {error.strerror}. Choose another --out."
            ) from error
        if self.holds_other_work(model):
            self.close()
            raise FolderTakenError(
                f"{path} holds snapshots that this run would overwrite. Continue them with --resume {path}, "
                "or choose another --out."
            )

    def holds_other_work(self, model: ModelData) -> bool:
        """A run may go on from the newest whole snapshot here, or from further on in the same run."""
        if model.progress is None:
            return bool(folders.native_snapshots(self.path)) or (self.path / folders.BEST).exists()
        for path in reversed(folders.native_snapshots(self.path)):
            with contextlib.suppress(FormatError):
                newest = native.read(path)
                same_run = newest.progress and model.progress.seed in (None, newest.progress.seed)
                return not same_run or total_step(newest) > total_step(model)
        return False

    def save(self, model: ModelData) -> Path:
        path = self.path / folders.snapshot_name(total_step(model))
        self.write(model, path)
        self.last = path
        with replacing(self.path / folders.LAST, durable=False) as temporary:
            try:
                os.link(path, temporary)
            except OSError:
                shutil.copyfile(path, temporary)
        self.thin_out(model)
        return path

    def thin_out(self, model: ModelData) -> None:
        """Only snapshots that the interval brought go: one that a stop or an end wrote was asked for."""
        assert model.recipe and model.progress
        stage = model.recipe.stages[model.progress.stage]
        for path in (
            folders.native_snapshots(self.path)[:-2] if stage.snapshot_kept_every and stage.snapshot_every else ()
        ):
            step = folders.step_in_name(path) or 0
            if step % stage.snapshot_kept_every and not step % stage.snapshot_every:
                path.unlink(missing_ok=True)

    def save_best(self, model: ModelData) -> Path:
        self.write(model, self.path / folders.BEST)
        return self.path / folders.BEST

    def write(self, model: ModelData, path: Path) -> None:
        try:
            native.write(model, path)
        except FormatError as error:
            raise TrainingError(f"{error} {self.remedy()}") from error

    def remedy(self) -> str:
        last = self.last or next(reversed(folders.native_snapshots(self.path)), None)
        return f"The last good snapshot is {last}." if last else "There is no snapshot yet."

    def close(self) -> None:
        self.lock.release()


class FolderTakenError(TrainingError):
    pass


class FolderBusyError(FolderTakenError):
    pass


def claim(path: Path, model: ModelData, exact: bool) -> RunFolder:
    for number in itertools.count(1):
        try:
            return RunFolder(path if number == 1 else path.with_name(f"{path.name}-{number}"), model)
        except FolderTakenError as error:
            # Resuming a run that is still going would only do its work a second time.
            if exact or (model.progress and isinstance(error, FolderBusyError)):
                raise
    raise AssertionError
