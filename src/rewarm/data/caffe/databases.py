"""LMDB and LevelDB databases of Datum records. Reading changes neither, so any number of runs may share one."""

import bisect
import contextlib
import itertools
import shutil
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.data.data_file import DataFile
from rewarm.data.loader import Labels
from rewarm.data.samples.base import Decoding, Samples, refuse_all
from rewarm.errors import DataError, RewarmError
from rewarm.files import wire

_CHANNELS, _HEIGHT, _WIDTH, _BYTES, _LABEL, _FLOATS, _ENCODED = range(1, 8)
_SURVEYED_VALUES = 2**26  # all of MNIST, and a second or so of decoding
_MIN_RECORD = 512  # a smaller record takes as long to read

_LMDB_MAGIC = 0xBEEFC0DE
_LMDB_HEADERS = {1: 16, 3: 24}  # the bytes of a page's header, in the files of LMDB 0.9 and 1.0
_LMDB_META = struct.Struct("<24xI50xH24xQQQQ")  # page size, depth, records, root page, last page, commit
_LMDB_NODE = struct.Struct("<IHH")  # the value's size, flags, the key's size; in a branch the first two name a page
_OVERFLOWS = 1  # the flag of a node whose value has pages of its own


class Database:
    def __len__(self) -> int:
        raise NotImplementedError

    def record(self, index: int) -> tuple[bytes, bytes]:
        """Return a key and its value, counting in stored order."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Lmdb(Database):
    """A B+ tree of pages. The library would map the file, and crash the process when it is cut short or damaged."""

    def __init__(self, path: Path) -> None:
        self.file = DataFile(path / "data.mdb" if path.is_dir() else path)
        start = self.file.read(0, 32)
        versions = (at for at, size in _LMDB_HEADERS.items() if start[size:][:8] == struct.pack("<II", _LMDB_MAGIC, at))
        if not (version := next(versions, 0)):
            raise self.damaged("it has no header of LMDB 0.9 or 1.0")
        self.header = _LMDB_HEADERS[version]
        self.origin = self.header * (version > 1)  # where a page's offsets count from
        first = _LMDB_META.unpack(self.file.read(self.header, _LMDB_META.size))
        self.page_size: int = first[0]
        if not 256 <= self.page_size <= 2**16:
            raise self.damaged(f"its pages have {self.page_size} bytes")
        second = _LMDB_META.unpack_from(self.page(1), self.header)
        _, depth, records, root, last_page, _ = max(first, second, key=lambda meta: meta[-1])
        self.held = last_page, self.page(last_page)  # refuses a file that is cut short
        self.leaves = [root] * (depth > 0)
        for _ in range(min(depth, limits.NESTING) - 1):
            nodes = (self.node(page, slot) for page in map(self.page, self.leaves) for slot in range(self.count(page)))
            self.leaves = [low | high << 32 for _, low, high, _ in itertools.islice(nodes, last_page)]
        self.firsts = [0, *itertools.accumulate(self.count(self.page(each)) for each in self.leaves)]
        if len(self) != records:
            raise self.damaged(f"it states {records:,} records, and holds {len(self):,}")

    def __len__(self) -> int:
        return self.firsts[-1]

    def page(self, number: int) -> bytes:
        return self.file.read(number * self.page_size, self.page_size)

    def count(self, page: bytes) -> int:
        return max(int(self.unpack("<H", page, self.header - 4)[0]) + self.origin - self.header, 0) // 2

    def node(self, page: bytes, slot: int) -> tuple[int, ...]:
        """Return where the node's key starts, and its fields."""
        start = self.origin + self.unpack("<H", page, self.header + 2 * slot)[0]
        return start + _LMDB_NODE.size, *self.unpack(_LMDB_NODE.format, page, start)

    def record(self, index: int) -> tuple[bytes, bytes]:
        leaf = bisect.bisect(self.firsts, index) - 1
        if self.held[0] != self.leaves[leaf]:
            self.held = self.leaves[leaf], self.page(self.leaves[leaf])
        page = self.held[1]
        start, size, flags, key_size = self.node(page, index - self.firsts[leaf])
        key, start = page[start : start + key_size], start + key_size
        start += start % 2 * bool(self.origin)
        if flags & _OVERFLOWS:
            return key, self.file.read(self.unpack("<Q", page, start)[0] * self.page_size + self.header, size)
        return key, self.unpack(f"{size}s", page, start)[0]

    def unpack(self, layout: str, page: bytes, start: int) -> tuple[Any, ...]:
        try:
            return struct.unpack_from(layout, page, start)
        except struct.error as error:
            raise self.damaged("a record runs past the end of its page") from error

    def damaged(self, cause: str) -> DataError:
        return DataError(f"{self.file.path} is not a readable LMDB: {cause}. Copy or build it again.")

    def close(self) -> None:
        self.file.close()


class LevelDb(Database):
    """LevelDB locks and rewrites what it opens. So it opens a copy, with links to the tables, which never change."""

    def __init__(self, path: Path) -> None:
        try:
            import plyvel
        except ImportError:
            raise DataError(f"{path} is a LevelDB, which needs the leveldb extra: pip install plyvel") from None
        self.path, self.errors = path, (plyvel.Error, OSError)
        with contextlib.ExitStack() as stack:
            try:
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rewarm-leveldb-")))
                for each in path.absolute().iterdir():
                    if each.suffix in (".ldb", ".sst"):
                        (copy / each.name).symlink_to(each)
                    elif each.suffix == ".log" or each.name.startswith(("CURRENT", "MANIFEST")):
                        shutil.copyfile(each, copy / each.name)
                self.database = stack.enter_context(contextlib.closing(plyvel.DB(str(copy))))
                self.keys: list[bytes] = list(self.database.iterator(include_value=False))
            except self.errors as error:
                raise self.unreadable(error) from error
            self.release = weakref.finalize(self, stack.pop_all().close)

    def __len__(self) -> int:
        return len(self.keys)

    def record(self, index: int) -> tuple[bytes, bytes]:
        try:
            return self.keys[index], self.database.get(self.keys[index])
        except self.errors as error:
            raise self.unreadable(error) from error

    def unreadable(self, error: Exception) -> DataError:
        return DataError(f"Cannot read the LevelDB {self.path} ({error}). Let its writer finish, or build it again.")

    def close(self) -> None:
        self.release()


class DatumSamples(Samples):
    def __init__(self, path: Path, kind: Callable[[Path], Database], decoding: Decoding) -> None:
        self.path, self.decoding, self.database = path, decoding, kind(path)

    def __len__(self) -> int:
        return len(self.database)

    def one(self, index: int) -> tuple[np.ndarray, float]:
        key, record = self.database.record(index)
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
        return [Labels(labels, lambda row: f"{self.path}: record {self.database.record(indices[row])[0]!r}")]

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
        self.database.close()
