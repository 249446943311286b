"""Samples that lie in arrays: IDX files and .npz archives."""

import math
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.data.data_file import DataFile
from rewarm.data.loader import Labels, labels_in
from rewarm.data.preprocess import planes_of
from rewarm.data.samples.base import Samples
from rewarm.errors import DataError, warn
from rewarm.files.arrays import open_npz
from rewarm.files.compression import is_compressed, read_bytes, read_head

SPLIT_WORDS = {"train": ("train", "training"), "test": ("test", "testing", "t10k", "val", "valid", "validation")}

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_HELD_BYTES = 2**26  # a larger IDX file stays on disk
_SAMPLE_WORDS = {"x", "data", "images", "image", "samples"}
_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


class RowsOnDisk:
    """An array that is read by rows: those of an index array, or of a slice."""

    def __init__(self, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.file, self.start, self.shape, self.dtype = DataFile(path), start, shape, dtype
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def __getitem__(self, rows: Any) -> np.ndarray:
        numbers = np.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
        pieces = (self.file.read(self.start + int(run[0]) * self.row_bytes, len(run) * self.row_bytes) for run in runs)
        return np.frombuffer(b"".join(pieces), self.dtype).reshape(-1, *self.shape[1:])


class ArraySamples(Samples):
    def __init__(
        self, samples: np.ndarray | RowsOnDisk, labels: np.ndarray | RowsOnDisk, place: Path, order: str
    ) -> None:
        labels = labels[:] if labels.shape else np.asarray(labels)
        if labels.ndim == 2 and labels.shape[1] > 1:
            labels = labels.argmax(1)  # one-hot
        if len(samples.shape) < 2 or labels.size != samples.shape[0] or labels.dtype.kind not in "fiub":
            raise DataError(
                f"{place}: samples of shape {samples.shape} and {labels.dtype} labels of shape {labels.shape} "
                "do not pair up. Give one class number for each sample."
            )
        self.place, self.order = place, order
        self.samples, self.labels = samples, labels.reshape(-1).astype(np.float32)

    def __len__(self) -> int:
        return len(self.labels)

    def one(self, index: int) -> tuple[np.ndarray, float]:
        return self.take(np.array([index]))[0][0], self.labels[index]

    def take(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        samples = self.samples[indices]
        if samples.ndim == 3:
            samples = samples[:, None]
        elif samples.ndim == 4 and samples.shape[3] in (1, 3) and samples.shape[1] > 4:
            samples = planes_of(samples, self.order)  # N x H x W x RGB, as image libraries give it
        return samples, self.labels[indices]

    def surveyed(self) -> Iterable[Labels]:
        return labels_in(self.labels, str(self.place))


def words_of(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))


def idx_rank(path: Path) -> int:
    """Return the number of axes of an IDX file, or 0 for any other file."""
    head = read_head(path, 4) if path.is_file() else b""
    return head[3] if len(head) == 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES else 0


def read_idx(path: Path) -> np.ndarray | RowsOnDisk:
    is_held = is_compressed(path) or path.stat().st_size <= _HELD_BYTES
    content = read_bytes(path) if is_held else read_head(path, 4 + 4 * limits.AXES)
    limits.require_within(content[3], limits.AXES, f"{path}: the number of axes")
    start, dtype = 4 + 4 * content[3], np.dtype(_IDX_TYPES[content[2]])
    shape = struct.unpack(f">{content[3]}I", content[4:start]) if len(content) >= start else (1,)
    if (len(content) if is_held else path.stat().st_size) - start != math.prod(shape) * dtype.itemsize:
        raise DataError(f"{path} does not hold the {shape} values that its header states. Download it again.")
    return (
        np.frombuffer(content, dtype, offset=start).reshape(shape) if is_held else RowsOnDisk(path, start, shape, dtype)
    )


def read_npz(path: Path, split: str | None, order: str = "bgr") -> ArraySamples:
    with open_npz(path) as archive:
        names = [name for name in archive if not split or words_of(name).intersection(SPLIT_WORDS[split])]
        samples, labels = (
            [name for name in names if words_of(name) & words] for words in (_SAMPLE_WORDS, _LABEL_WORDS)
        )
        samples = [name for name in samples if name not in labels] or samples
        if not samples or not labels:
            suffix = f"_{split}" if split else ""
            raise DataError(f"{path} holds {', '.join(archive)}. Name the arrays x{suffix} and y{suffix}.")
        if samples[1:] or labels[1:]:
            others = ", ".join([*samples[1:], *labels[1:]])
            warn(f"{path}: {samples[0]} and {labels[0]} are used, and not {others}. Rename arrays to change that.")
        return ArraySamples(archive[samples[0]], archive[labels[0]], path, order)
