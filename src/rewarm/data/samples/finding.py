"""Recognise a data set by its content, and find its train and test splits."""

import contextlib
from pathlib import Path

import numpy as np

from rewarm.data.caffe.databases import DatumSamples, LevelDb, Lmdb
from rewarm.data.samples.arrays import SPLIT_WORDS, ArraySamples, idx_rank, read_idx, read_npz, words_of
from rewarm.data.samples.base import Decoding, Samples
from rewarm.data.samples.images import Classes, ImageList, ImageSamples, class_names, images_by_class
from rewarm.errors import DataError, RewarmError, warn
from rewarm.files.content import Kind, recognise
from rewarm.files.names import KINDS_OF_LISTS
from rewarm.files.paths import existing
from rewarm.model.sources.labelled import Hdf5Rows, LabelledSamples
from rewarm.model.weights import listed

HELD_BACK = 10  # where class folders come unsplit, every tenth image is for testing
_SAMPLED = 100  # lines that tell what kind of list it is
_LISTS = (".txt", ".csv", ".tsv", ".lst")
_LAYOUTS = (
    "Give an .npz file, or a folder with a train and a test part (LMDB, LevelDB, IDX files, image lists or "
    "class folders), or a folder for each class."
)


def labelled(source: LabelledSamples | Hdf5Rows) -> LabelledSamples:
    """Rows with a split may be read from any data set."""
    if isinstance(source, LabelledSamples):
        return source
    same = {name: getattr(source, name) for name in ("transform", "shuffle", "split", "order", "classes")}
    return LabelledSamples(source.path, source.outputs[:2], source.batch, **same)


def open_samples(source: LabelledSamples) -> Samples:
    path, decoding = existing(source.path), Decoding(source.channels, source.size, source.order)
    samples = _open_split(path, source, decoding) if source.split else _open_whole(path, source, decoding)
    if not len(samples):
        raise DataError(f"{path} holds no {source.split or 'labelled'} samples. {_LAYOUTS}")
    return samples


def holds_bytes(path: Path) -> bool:
    """Whether a data set's samples are pixels in 0..255."""
    for split in ("test", "train"):
        source = LabelledSamples(str(path), (), 1, split=split)
        with contextlib.suppress(RewarmError), contextlib.closing(open_samples(source)) as samples:
            return samples.one(0)[0].dtype == np.uint8
    return False


def own_classes(source: LabelledSamples) -> Classes:
    """Return the names that a source's data gives its classes, if any."""
    path = existing(source.path)
    if source.split and path.is_dir():
        if _idx_files(path, source.split):
            return Classes()
        path = next(iter(_parts(path, source.split)), None) or _class_root(path)
    if path.is_dir():
        return Classes(class_names(path))
    rows = ImageList(path, _SAMPLED).rows if recognise(path) in KINDS_OF_LISTS else []
    # The folders in a definition's own list are no business of the model's: Caffe takes just the numbers.
    return ImageList(path).classes() if rows and (source.split or isinstance(rows[0].label, str)) else Classes()


def _class_root(path: Path) -> Path:
    """A folder named "train" may be the train split, or just the class of trains."""
    return next((each for each in split_members(path, "train") if each.is_dir() and class_names(each)), path)


def split_members(folder: Path, split: str) -> list[Path]:
    members = (each for each in folder.iterdir() if not each.name.startswith("."))
    return sorted(each for each in members if words_of(each.name).intersection(SPLIT_WORDS[split]))


def _parts(folder: Path, split: str) -> list[Path]:
    """Return what may be the split, best first. A list numbers the classes of the folders beside it."""
    members, has_test = split_members(folder, split), bool(split_members(folder, "test"))
    lists = [each for each in members if each.suffix in _LISTS and each.is_file()]
    labelled_lists = [each for each in lists if recognise(each) in KINDS_OF_LISTS and ImageList(each, _SAMPLED).rows]
    found = (
        [*filter(_is_database, members)],
        labelled_lists,
        [each for each in members if each.is_dir() and has_test and class_names(each)],
        [each for each in members if each.suffix == ".npz"],
        lists,
    )
    return next(filter(None, found), [])


def _idx_files(folder: Path, split: str) -> tuple[Path, Path] | None:
    members = split_members(folder, split)
    images, labels = [each for each in members if idx_rank(each) > 1], [each for each in members if idx_rank(each) == 1]
    return (images[0], labels[0]) if images and labels else None


def _open_whole(path: Path, source: LabelledSamples, decoding: Decoding, *folders: Path) -> Samples:
    if path.suffix == ".mdb" or (path / "data.mdb").is_file():
        return DatumSamples(path, Lmdb, decoding)
    if (path / "CURRENT").is_file():
        return DatumSamples(path, LevelDb, decoding)
    if path.is_dir():
        return ImageSamples(images_by_class(path, source.classes), decoding)
    if recognise(path) is Kind.ZIP:
        return read_npz(path, None, decoding.order)
    return ImageList(path).samples(source.root, decoding, source.classes, *folders)


def _open_split(path: Path, source: LabelledSamples, decoding: Decoding) -> Samples:
    split = source.split or ""
    if path.is_file() and recognise(path) is Kind.ZIP:
        return read_npz(path, split, decoding.order)
    if path.is_file() and (kind := recognise(path)) not in (Kind.TEXT, Kind.HDF5, Kind.BINARY) and not idx_rank(path):
        raise DataError(f"{path} is {kind.value}, not a data set for this model. {_LAYOUTS}")
    if path.is_file() or _is_database(path):
        raise DataError(f"{path} is one split. Pass the folder that holds it, with 'train' and 'test' in their names.")
    if idx := _idx_files(path, split):
        return ArraySamples(read_idx(idx[0]), read_idx(idx[1]), idx[0], decoding.order)
    if parts := _parts(path, split):
        if others := [each.name for each in parts[1:]]:
            warn(f"{path}: the {split} split is {parts[0].name}, and not {listed(others)}. Rename one to change that.")
        return _open_whole(parts[0], source, decoding, *filter(Path.is_dir, split_members(path, split)))
    entries = images_by_class(_class_root(path), source.classes)
    return ImageSamples(
        [each for at, each in enumerate(entries, 1) if (at % HELD_BACK == 0) == (split == "test")], decoding
    )


def _is_database(folder: Path) -> bool:
    return (folder / "data.mdb").is_file() or (folder / "CURRENT").is_file()
