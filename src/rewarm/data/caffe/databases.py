"""LMDB and LevelDB databases of Datum records. Only the keys are held in memory."""

import threading
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.data.loader import Labels
from rewarm.data.samples.base import Decoding, Samples, refuse_all
from rewarm.errors import DataError, RewarmError
from rewarm.files import wire

_CHANNELS, _HEIGHT, _WIDTH, _BYTES, _LABEL, _FLOATS, _ENCODED = range(1, 8)
_SURVEYED_VALUES = 2**26  # all of MNIST, and a second or so of decoding
_MIN_RECORD = 512  # a smaller record takes as long to read


class Database:
    """`keys` are in stored order, and `get` returns a record."""

    keys: list[bytes]
    get: Callable[[bytes], Any]


class Lmdb(Database):
    def __init__(self, path: Path) -> None:
        import lmdb

        try:
            environment = lmdb.open(str(path), readonly=True, lock=False, readahead=False, subdir=path.is_dir())
            file = path / "data.mdb" if path.is_dir() else path
            # Reading a page past the end of a cut-off file would kill the process.
            if file.stat().st_size < (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]:
                raise DataError(f"{file} is cut short. Copy or build the database again.")
            transaction = environment.begin()
            self.keys = list(transaction.cursor().iternext(values=False))
        except lmdb.Error as error:
            raise DataError(f"{path} is not a readable LMDB ({error}). Copy or build it again.") from error
        self.get = transaction.get
        weakref.finalize(self, environment.close)


class LevelDb(Database):
    def __init__(self, path: Path) -> None:
        try:
            import plyvel
        except ImportError:
            raise DataError(f"{path} is a LevelDB, which needs the leveldb extra: pip install plyvel") from None
        try:
            database = plyvel.DB(str(path))
            self.keys = list(database.iterator(include_value=False))
        except plyvel.Error as error:
            raise DataError(
                f"Cannot open the LevelDB {path} ({error}). It must be writable, and open in no other process."
            ) from error
        self.get = database.get
        weakref.finalize(self, database.close)


# Both libraries refuse to open a database twice in one process, and train and test often share one.
_OPEN: weakref.WeakValueDictionary[tuple[Path, int], Database] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


class DatumSamples(Samples):
    def __init__(self, path: Path, kind: Callable[[Path], Database], decoding: Decoding) -> None:
        self.path, self.decoding = path, decoding
        key = (path.resolve(), path.stat().st_ino)
        with _LOCK:
            self.database = _OPEN.get(key) or _OPEN.setdefault(key, kind(path))

    def __len__(self) -> int:
        return len(self.database.keys)

    def one(self, index: int) -> tuple[np.ndarray, float]:
        key = self.database.keys[index]
        with _LOCK:
            record = self.database.get(key)
        try:
            return self.decode(record, key)
        except (ValueError, TypeError) as error:
            raise DataError(f"{self.path}: record {key!r} is no Datum ({error}). Build the database again.") from error

    def surveyed(self) -> Iterable[Labels]:
        """Reading a large database could take an hour, so only evenly spaced records of it are tried."""
        values = len(self) * max(self.one(0)[0].size, _MIN_RECORD)
        indices = range(0, len(self), -(-values // _SURVEYED_VALUES))
        labels, problems = np.zeros(len(indices), np.float32), []
        for row, index in enumerate(indices):
            try:
                labels[row] = self.one(index)[1]
            except RewarmError as error:
                problems.append(str(error))
        refuse_all(problems, "Correct or remove these records.")
        return [Labels(labels, lambda row: f"{self.path}: record {self.database.keys[indices[row]]!r}")]

    def decode(self, record: bytes, key: bytes) -> tuple[np.ndarray, float]:
        found: dict[int, Any] = {}
        floats = []
        for number, _, value in wire.fields(record):
            if number == _FLOATS:
                floats.append(value)
            found[number] = value
        label = wire.signed(found.get(_LABEL, 0))
        if found.get(_ENCODED):
            return self.decoding.planes(bytes(found.get(_BYTES, b"")), f"{self.path}: record {key!r}"), label
        shape = (found.get(_CHANNELS, 0), found.get(_HEIGHT, 0), found.get(_WIDTH, 0))
        if found.get(_BYTES):
            return np.frombuffer(found[_BYTES], np.uint8).reshape(shape), label
        if not limits.checked_size(shape, f"{self.path}: record {key!r}"):
            raise ValueError("it has no size")
        return np.frombuffer(b"".join(floats), "<f4").reshape(shape), label  # type: ignore[arg-type]

    def close(self) -> None:
        vars(self).pop("database", None)
