"""Write a run's snapshots, and tell whoever wants them."""

from pathlib import Path

from rewarm.model.model import ModelData
from rewarm.report.events import Stream
from rewarm.training.folder import RunFolder
from rewarm.training.options import RunOptions
from rewarm.training.state import TrainState


class Checkpointer:
    """Only the leading worker has a `folder`, or calls back."""

    def __init__(
        self, state: TrainState, folder: RunFolder | None, events: Stream, options: RunOptions, leads: bool
    ) -> None:
        self.state, self.folder, self.events = state, folder, events
        self.on_snapshot, self.on_best = (options.on_snapshot, options.on_best) if leads else (None, None)
        self.path: Path | None = None
        self.saved = state.version if state.progress.step else None

    @property
    def is_behind(self) -> bool:
        return self.saved != self.state.version

    @property
    def keeps_best(self) -> bool:
        return bool(self.folder or self.on_best)

    def save(self, periodic: bool = False) -> None:
        if self.folder or self.on_snapshot:
            model, at = self.state.live(), self.state.progress
            if self.folder:
                self.path = self.folder.save(model, periodic)
                self.events.emit("snapshot", stage=at.stage, step=at.step, path=str(self.path), best=False)
            if self.on_snapshot:
                self.on_snapshot(model)
        self.saved = self.state.version

    def save_best(self, model: ModelData) -> None:
        assert model.progress
        if self.folder:
            path = self.folder.save_best(model)
            self.events.emit("snapshot", stage=model.progress.stage, step=model.step, path=str(path), best=True)
        if self.on_best:
            self.on_best(model)

    def remedy(self, bad_step: int | None = None) -> str:
        """The weights from `bad_step` of this stage on have proved bad."""
        earlier = sum(stage.steps for stage in self.state.stages[: self.state.progress.stage])
        return self.folder.remedy(None if bad_step is None else earlier + bad_step) if self.folder else ""
