"""Batches for SSD, from a database of AnnotatedDatum or from any layout of boxes."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from rewarm.data.caffe.databases import DatumSamples, LevelDb, Lmdb
from rewarm.data.caffe.ssd_augmentation import augmented
from rewarm.data.darknet.color_jitter import DecodedImages
from rewarm.data.detection.base import AnnotatedImage
from rewarm.data.detection.splits import read_split
from rewarm.data.loader import Batch, DataLoader, Opening, Sampler, Specs, opener, random_for
from rewarm.data.preprocess import fitted, normalised
from rewarm.data.samples.base import Decoding, refuse_all
from rewarm.errors import DataError
from rewarm.files import wire
from rewarm.files.images import DecodedImage
from rewarm.model.boxes import centred
from rewarm.model.job import Spec
from rewarm.model.sources.annotated import AnnotatedImages

_AUGMENTATION = 1
_DATUM, _GROUPS = 1, 3  # of an AnnotatedDatum
_LABEL, _ANNOTATIONS = 1, 2  # of a group
_BOX, _DIFFICULT = 2, 6  # of an annotation, and of its box


def _fields(message: Any) -> dict[int, Any]:
    return {number: value for number, _, value in wire.fields(message)}


class AnnotatedDatums(DatumSamples):
    def decode(self, record: bytes, key: bytes) -> tuple[np.ndarray, float]:
        return super().decode(_fields(record).get(_DATUM, b""), key)

    def pixels(self, index: int) -> np.ndarray:
        return DecodedImage(self.one(index)[0][::-1].transpose(1, 2, 0)).plain(self.decoding.channels)

    def annotated(self, index: int) -> AnnotatedImage:
        (key, record), rows = self.database.record(index), []
        try:
            for group in _repeated(record, _GROUPS):
                for box in (_fields(_fields(each)[_BOX]) for each in _repeated(group, _ANNOTATIONS)):
                    sides = [struct.unpack("<f", box.get(number, bytes(4)))[0] for number in range(1, 5)]
                    rows.append([*sides, _fields(group).get(_LABEL, 0), box.get(_DIFFICULT, 0)])
        except (ValueError, TypeError, KeyError, struct.error) as error:
            raise DataError(f"{self.path}: record {key!r} is no AnnotatedDatum. Build the database again.") from error
        table = np.array(rows, np.float32).reshape(-1, 6)
        table[:, :4], difficult = centred(table[:, :4]), table[:, 5] != 0
        table[:, 5] = 0
        return AnnotatedImage(self.path / key.decode(errors="replace"), table[~difficult, :5], table[difficult])


def _repeated(message: Any, number: int) -> list[Any]:
    return [value for found, _, value in wire.fields(message) if found == number]


def database_kind(path: Path) -> Any:
    return Lmdb if (path / "data.mdb").is_file() else LevelDb if (path / "CURRENT").is_file() else None


class AnnotatedLoader(DataLoader):
    """Batches hold each image's `AnnotatedImage` too, for the scorer."""

    def __init__(self, source: AnnotatedImages, opening: Opening) -> None:
        self.source, self.seed, path = source, opening.seed, Path(source.path)
        self.images: AnnotatedDatums | DecodedImages
        if kind := database_kind(path):
            self.images = datums = AnnotatedDatums(path, kind, Decoding(source.size[0]))
            self.annotated = [datums.annotated(at) for at in range(len(datums))]
            self.require_classes()
        else:
            objects = source.classes and source.classes - 1
            images = read_split(path, source.split, objects, source.names, source.held_back)
            self.annotated = [AnnotatedImage(each.path, *map(self.around_background, each[1:])) for each in images]
            self.images = DecodedImages([each.path for each in images], source.size[0])
        self.size, self.batch = len(self.annotated), source.batch
        self.order = Sampler(self.size, source.split == "train", opening.seed)
        self.rows = max(1, *(len(self.boxes(at)) for at in range(self.size)))

    def require_classes(self) -> None:
        classes, background = self.source.classes or np.inf, self.source.background
        labels = ((each.path, label) for each in self.annotated for label in {*each.boxes[:, 4], *each.ignored[:, 4]})
        problems = [f"{path} has the label {each:g}." for path, each in labels if each >= classes or each == background]
        problems += [f"{self.source.path} is empty."] * (not self.annotated)
        refuse_all(problems, f"The net has {classes} classes, of which {background} is the background.")

    def around_background(self, rows: np.ndarray) -> np.ndarray:
        rows = rows.copy()
        rows[:, 4] += rows[:, 4] >= self.source.background
        return rows

    def boxes(self, number: int) -> np.ndarray:
        image = self.annotated[number]
        difficult = image.ignored[(image.ignored[:, 5] == 0) & self.source.uses_difficult, :5]
        return np.concatenate([image.boxes, difficult])

    def specs(self) -> list[Specs]:
        shapes = ((self.batch, *self.source.size), (self.batch, self.rows, 5))
        return [dict(zip(self.source.outputs, map(Spec, shapes), strict=False))]

    def at(self, index: int) -> Batch:
        source, chosen = self.source, self.order.take(index * self.batch, self.batch).tolist()
        data = np.empty((self.batch, *source.size), np.float32)
        truth = np.zeros((self.batch, self.rows, 5), np.float32)
        for sample, number in enumerate(chosen):
            pixels, rows = self.images.pixels(number), self.boxes(number)
            if source.split == "train":
                pixels, rows = augmented(source, pixels, rows, random_for(self.seed, _AUGMENTATION, index, sample))
            else:
                pixels = fitted(pixels, source.size[1:], source.image)
            data[sample], truth[sample, : len(rows)] = normalised(pixels, source.image)[0], rows
        for_scorer = (
            {"data": data, "annotated": [self.annotated[each] for each in chosen]} if source.split == "test" else {}
        )
        return for_scorer | dict(zip(source.outputs, (data, truth), strict=False))

    def close(self) -> None:
        if isinstance(self.images, AnnotatedDatums):
            self.images.close()


opener.register(AnnotatedImages, AnnotatedLoader)
