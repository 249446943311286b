"""A run's folder: claimed by one run at a time, and never at the cost of another's snapshots."""

import contextlib
import itertools
import os
import shutil
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import filelock

from rewarm.errors import FormatError, TrainingError, warn
from rewarm.files.atomic import PARTIAL, replacing
from rewarm.formats import folders, native
from rewarm.model.model import ModelData

_LOCK = ".lock"
_NEWEST_KEPT = 2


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
        self.newest: deque[tuple[Path, bool]] = deque()  # this run's last snapshots, and whether each may go
        self.take(path, model)

    @property
    def path(self) -> Path:
        """As it was given, unless the working folder has changed since."""
        return self.given if self.given.absolute() == self.absolute else self.absolute

    def take(self, path: Path, model: ModelData) -> None:
        self.given, self.absolute = path, path.absolute()
        # A moment's patience, since `is_live` holds the lock while it looks.
        self.lock = filelock.FileLock(self.absolute / _LOCK, timeout=0.3, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path).close()  # an old lock and log can be writable where the folder is not
            self.lock.acquire()
            self.identity = (path / _LOCK).stat()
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
                newest = native.read_description(path)
                same_run = newest.progress and model.progress.seed in (None, newest.progress.seed)
                return (not same_run or total_step(newest) > total_step(model)) and bool(native.read(path))
        return False

    def follow(self, model: ModelData) -> None:
        """Take the folder anew if it was moved or deleted, or one beside it if another run has its name by now."""
        with contextlib.suppress(OSError):
            if os.path.samestat(self.identity, (self.path / _LOCK).stat()):
                return
        lost = self.path
        self.close()
        self.newest.clear()
        for path in alternatives(lost):
            with contextlib.suppress(FolderTakenError):
                self.take(path, model)
                break
        warn(f"The run folder {lost} was moved or deleted. The snapshots from now on, and the log, go to {self.path}.")

    def save(self, model: ModelData, periodic: bool = False) -> Path:
        """A `periodic` snapshot is one that the interval brought. Any other was asked for, and is never deleted."""
        self.follow(model)
        path = self.path / folders.snapshot_name(total_step(model))
        self.write(model, path)
        with replacing(self.path / folders.LAST, durable=False) as temporary:
            try:
                os.link(path, temporary)
            except OSError:
                shutil.copyfile(path, temporary)
        assert model.recipe and model.progress
        kept_every = model.recipe.stages[model.progress.stage].snapshot_kept_every
        self.prune(path.absolute(), bool(periodic and kept_every and model.step % kept_every))
        return path

    def prune(self, written: Path, may_go: bool) -> None:
        if self.newest and self.newest[-1][0] == written:
            self.newest.pop()
        self.newest.append((written, may_go))
        if len(self.newest) > _NEWEST_KEPT:
            old, may_go = self.newest.popleft()
            if may_go:
                old.unlink(missing_ok=True)

    def save_best(self, model: ModelData) -> Path:
        self.follow(model)
        self.write(model, self.path / folders.BEST)
        return self.path / folders.BEST

    def write(self, model: ModelData, path: Path) -> None:
        try:
            native.write(model, path)
        except FormatError as error:
            raise TrainingError(f"{error} {self.remedy()}") from error

    def remedy(self, before: int | None = None) -> str:
        """The snapshots from step `before` on hold weights that have since proved bad."""
        steps = {path: folders.step_in_name(path) or 0 for path in folders.native_snapshots(self.path)}
        if good := [path for path, step in steps.items() if before is None or step < before]:
            return f"The last good snapshot is {good[-1]}."
        return "No snapshot is older than that." if steps else "There is no snapshot yet."

    def close(self) -> None:
        self.lock.release()


class FolderTakenError(TrainingError):
    pass


class FolderBusyError(FolderTakenError):
    pass


def alternatives(path: Path) -> Iterator[Path]:
    """Yield `path`, then numbered folders beside it; or inside a link or mount point, as beside is another disk."""
    yield path
    leads_away = path.is_symlink() or os.path.ismount(path) or not path.name
    for number in itertools.count(2):
        yield path / f"run-{number}" if leads_away else path.with_name(f"{path.name}-{number}")


def claim(path: Path, model: ModelData, exact: bool) -> RunFolder:
    for each in alternatives(path):
        try:
            return RunFolder(each, model)
        except FolderTakenError as error:
            # Resuming a run that is still going would only do its work a second time.
            if exact or (model.progress and isinstance(error, FolderBusyError)):
                raise
    raise AssertionError
