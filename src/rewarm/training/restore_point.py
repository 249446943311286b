"""State whose losses were all finite. A run that diverges is replayed from here, to find the layer."""

import contextlib
import io
import math
import tempfile
import time
from typing import BinaryIO

import numpy as np

from rewarm.training.state import TrainState


class RestorePoint:
    """It stays in memory if it takes at most `room` bytes, and otherwise goes to a temporary file."""

    def __init__(self, state: TrainState, room: int) -> None:
        self.state, self.room = state, room
        self.shapes = state.shapes | state.slot_shapes()
        self.file: BinaryIO = io.BytesIO()
        self.progress, self.time = state.progress, time.perf_counter()
        self.is_usable = False

    def renew(self) -> None:
        self.close()
        self.progress, self.time = self.state.progress, time.perf_counter()
        fits = 4 * sum(map(math.prod, self.shapes.values())) <= self.room
        with contextlib.suppress(OSError):  # a full disk costs the diagnosis, and not the run
            self.file = io.BytesIO() if fits else tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
            for name in self.shapes:
                self.file.write(self.state.workspace.peek(name).reshape(-1).data)
            self.file.flush()
            self.is_usable = True

    def restore(self) -> None:
        self.file.seek(0)
        for name, shape in self.shapes.items():
            array = np.frombuffer(self.file.read(4 * math.prod(shape)), np.float32)
            self.state.workspace.write({name: array.reshape(shape)})

    def close(self) -> None:
        self.is_usable = False
        with contextlib.suppress(OSError):
            self.file.close()
