"""State whose losses were all finite. A run that diverges is replayed from here, to find the layer."""

import contextlib
import tempfile
import time

import numpy as np

from rewarm.training.state import TrainState


class RestorePoint:
    """It stays in memory if it takes at most `room` bytes, and otherwise goes to a temporary file."""

    def __init__(self, state: TrainState, room: int) -> None:
        self.state, self.room = state, room
        self.file = tempfile.SpooledTemporaryFile()  # noqa: SIM115 (`close` closes it)
        self.progress, self.time = state.progress, time.perf_counter()
        self.edits: int | None = None

    @property
    def is_usable(self) -> bool:
        """An edit between steps cannot be replayed."""
        return self.edits == self.state.edits

    def names(self) -> list[str]:
        return [*self.state.shapes, *self.state.slot_names()]

    def renew(self) -> None:
        self.close()
        self.file = tempfile.SpooledTemporaryFile(max(self.room, 1))  # noqa: SIM115
        self.progress, self.time = self.state.progress, time.perf_counter()
        with contextlib.suppress(OSError):  # a full disk costs the diagnosis, and not the run
            for name in self.names():
                np.lib.format.write_array(self.file, self.state.workspace.peek(name))
            self.file.flush()
            self.edits = self.state.edits

    def restore(self) -> None:
        self.file.seek(0)
        for name in self.names():
            self.state.workspace.write({name: np.lib.format.read_array(self.file)})

    def close(self) -> None:
        self.edits = None
        with contextlib.suppress(OSError):
            self.file.close()
