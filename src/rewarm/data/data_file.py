"""A data set's file, read piece by piece for as long as a run lasts."""

import os
import weakref
from pathlib import Path

from rewarm.errors import DataError


class DataFile:
    """It is not memory-mapped: if another program cut a mapped file short, the next read would kill the process.

    The system reads ahead by itself when the pieces come in order. One thread reads at a time.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.file = path.open("rb", buffering=0)
        except OSError as error:
            raise DataError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
        self.close = weakref.finalize(self, self.file.close)
        self.version = self.present_version()
        self.size = self.version[0]

    def present_version(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, start: int, count: int) -> bytes:
        if start + count > self.size:
            raise DataError(f"{self.path} is cut short. Copy or build it again.")
        try:
            self.file.seek(start)
            content = self.file.read(count)
            unchanged = len(content) == count and self.present_version() == self.version
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}. Resume once it can be read.") from error
        if not unchanged:
            raise DataError(f"{self.path} was changed while it was being read. Resume once it is complete.")
        return content
