"""Recognise a data set by its content, and find its train and test splits."""

from pathlib import Path

from rewarm.data.caffe.databases import DatumSamples, LevelDb, Lmdb
from rewarm.data.samples.arrays import SPLIT_WORDS, ArraySamples, idx_rank, read_idx, read_npz, words_of
from rewarm.data.samples.base import Decoding, Samples
from rewarm.data.samples.images import ImageSamples, class_names, images_by_class, listed_samples
from rewarm.errors import DataError
from rewarm.files.content import Kind, recognise
from rewarm.files.paths import existing

HELD_BACK = 10  # where class folders come unsplit, every tenth image is for testing
_LAYOUTS = (
    "Give an .npz file, or a folder with a train and a test part (LMDB, LevelDB, IDX files, image lists or "
    "class folders), or a folder for each class."
)


def open_samples(path: Path, split: str | None, root: str, decoding: Decoding) -> Samples:
    path = existing(path)
    samples = _open_split(path, split, decoding) if split else _open_whole(path, root, decoding)
    if not len(samples):
        raise DataError(f"{path} holds no {split or 'labelled'} samples. {_LAYOUTS}")
    return samples


def class_labels(path: Path) -> tuple[str, ...]:
    """Return the class names of a data set made of class folders, and none for any other."""
    if not path.is_dir():
        return ()
    folder = _class_root(path)
    return tuple(name for name in class_names(folder) if not _is_database(folder / name))


def _class_root(path: Path) -> Path:
    """A folder named "train" may be the train split, or just the class of trains."""
    return next((each for each in split_members(path, "train") if each.is_dir() and class_names(each)), path)


def split_members(folder: Path, split: str) -> list[Path]:
    members = (each for each in folder.iterdir() if not each.name.startswith("."))
    return sorted(each for each in members if words_of(each.name).intersection(SPLIT_WORDS[split]))


def _open_whole(path: Path, root: str, decoding: Decoding) -> Samples:
    if path.suffix == ".mdb" or (path / "data.mdb").is_file():
        return DatumSamples(path, Lmdb, decoding)
    if (path / "CURRENT").is_file():
        return DatumSamples(path, LevelDb, decoding)
    if path.is_dir():
        return ImageSamples(images_by_class(path, class_names(path)), decoding)
    if recognise(path) is Kind.ZIP:
        return read_npz(path, None)
    return listed_samples(path, root, decoding)


def _open_split(path: Path, split: str, decoding: Decoding) -> Samples:
    if path.is_file() and recognise(path) is Kind.ZIP:
        return read_npz(path, split)
    if path.is_file() and (kind := recognise(path)) not in (Kind.TEXT, Kind.HDF5, Kind.BINARY) and not idx_rank(path):
        raise DataError(f"{path} is {kind.value}, not a data set for this model. {_LAYOUTS}")
    if path.is_file() or _is_database(path):
        raise DataError(f"{path} is one split. Pass the folder that holds it, with 'train' and 'test' in their names.")
    members = split_members(path, split)
    images = [each for each in members if idx_rank(each) > 1]
    labels = [each for each in members if idx_rank(each) == 1]
    if images and labels:
        return ArraySamples(read_idx(images[0]), read_idx(labels[0]), images[0])
    for member in sorted(members, key=Path.is_file):
        if member.suffix in (".txt", ".csv", ".npz", ".lst") or _is_database(member):
            return _open_whole(member, "", decoding)
        if member.is_dir() and class_names(member) and split_members(path, "test"):
            # The train split numbers the classes, in case the test split lacks some.
            return ImageSamples(images_by_class(member, list(class_labels(path) or class_names(member))), decoding)
    folder = _class_root(path)
    entries = images_by_class(folder, class_names(folder))
    return ImageSamples(
        [each for at, each in enumerate(entries, 1) if (at % HELD_BACK == 0) == (split == "test")], decoding
    )


def _is_database(folder: Path) -> bool:
    return (folder / "data.mdb").is_file() or (folder / "CURRENT").is_file()
