"""What Caffe's convert_imageset, compute_image_mean and extract_features do."""

import contextlib
import functools
import io
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rewarm.compat.caffe import caffe_pb2
from rewarm.compat.caffe.io import array_to_datum
from rewarm.compat.caffe.net import Net
from rewarm.data.samples.base import Decoding
from rewarm.data.samples.finding import open_samples
from rewarm.data.samples.images import LabelledImage
from rewarm.errors import DataError, ModelError
from rewarm.files.atomic import PARTIAL, write_bytes
from rewarm.model.sources.labelled import LabelledSamples
from rewarm.model.weights import listed

Put = Callable[[str, bytes], None]
Log = Callable[[str], None]

_PER_TRANSACTION = 1000
_TRANSACTION_BYTES = 2**26


def _commit_lmdb(path: Path, records: list[tuple[bytes, bytes]]) -> None:
    import lmdb

    held = sum(each.stat().st_size for each in path.iterdir())
    room = 2 * held + 4 * sum(len(key) + len(value) + 4096 for key, value in records) + 2**20
    with lmdb.open(str(path), map_size=room) as database, database.begin(write=True) as transaction:
        transaction.cursor().putmulti(records)


def _commit_leveldb(path: Path, records: list[tuple[bytes, bytes]]) -> None:
    try:
        import plyvel
    except ImportError:
        raise DataError("Writing a LevelDB needs the leveldb extra: pip install plyvel") from None
    with plyvel.DB(str(path), create_if_missing=True) as database, database.write_batch() as batch:
        for key, value in records:
            batch.put(key, value)


BACKENDS = {"lmdb": _commit_lmdb, "leveldb": _commit_leveldb}


@contextlib.contextmanager
def new_database(path: Path, backend: str) -> Iterator[Put]:
    """The database gets its name once it is whole."""
    if path.exists():
        raise DataError(f"{path} exists, and a database is never overwritten. Remove it, or choose another name.")
    partial = path.with_name(f".{path.name}{PARTIAL}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    commit, records, size = functools.partial(BACKENDS[backend], partial), list[tuple[bytes, bytes]](), 0

    def put(key: str, value: bytes) -> None:
        nonlocal size
        records.append((key.encode(), value))
        size += len(value)
        if len(records) == _PER_TRANSACTION or size > _TRANSACTION_BYTES:
            commit(records)
            records.clear()
            size = 0

    try:
        yield put
        commit(records)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def convert_imageset(
    root: str,
    listing: Path,
    database: Path,
    backend: str,
    decoding: Decoding,
    shuffle: bool,
    check_size: bool,
    encoding: str | None,
    log: Log,
) -> None:
    """Without an `encoding` the pixels are stored. An empty one stands for each image's own."""
    samples = open_samples(LabelledSamples(str(listing), (), 1, root=root))
    entries: list[LabelledImage] = list(getattr(samples, "entries", ()))
    if not entries:
        raise DataError(f"{listing} is no list of images. Give one with a path and a class number on each line.")
    if shuffle:
        random.shuffle(entries)
    log(f"A total of {len(entries)} images.")
    first, base = None, Path(root).absolute()
    with new_database(database, backend) as put:
        for number, entry in enumerate(entries):
            path = entry.path.absolute()
            planes = decoding.planes(path, entry.place)
            first = first or planes.shape
            if check_size and planes.shape != first:
                raise DataError(f"{entry.place}: the image is {planes.shape}, and the first {first}. Resize them all.")
            if encoding is None:
                datum = array_to_datum(planes, int(entry.label))
                datum.encoded = False
            else:
                content = _encoded(path, planes, encoding, as_stored=decoding == Decoding(3))
                datum = caffe_pb2.Datum(data=content, label=int(entry.label), encoded=True)
            name = path.relative_to(base) if path.is_relative_to(base) else path
            put(f"{number:08}_{name.as_posix()}", datum.SerializeToString())
            if (number + 1) % _PER_TRANSACTION == 0 or number + 1 == len(entries):
                log(f"Processed {number + 1} files.")


def _encoded(path: Path, planes: np.ndarray, encoding: str, as_stored: bool) -> bytes:
    formats = Image.registered_extensions()
    own = formats.get(path.suffix.lower())
    wanted = formats.get(f".{encoding.lower().lstrip('.')}") if encoding else own
    if wanted is None:
        raise DataError(f"{path} cannot be encoded as {encoding or path.suffix!r}. Give -encode_type png or jpg.")
    if as_stored and wanted == own:
        with Image.open(path) as image:
            if image.mode == "RGB":
                return path.read_bytes()
    pixels, content = planes[::-1].transpose(1, 2, 0), io.BytesIO()
    Image.fromarray(pixels[..., 0] if len(planes) == 1 else pixels).save(content, wanted, quality=95)
    return content.getvalue()


def compute_image_mean(database: Path, output: Path | None, log: Log) -> None:
    with contextlib.closing(open_samples(LabelledSamples(str(database), (), 1))) as samples:
        total, count = np.zeros(samples.one(0)[0].shape), len(samples)
        for index in range(count):
            sample = samples.one(index)[0]
            if sample.shape != total.shape:
                raise DataError(
                    f"{database}: sample {index} is {sample.shape}, and the first {total.shape}. Resize all."
                )
            total += sample
    log(f"Processed {count} files.")
    mean = total / count
    if output:
        log(f"Write to {output}")
        sizes = dict(zip(("num", "channels", "height", "width"), (1, *mean.shape), strict=True))
        write_bytes(output, caffe_pb2.BlobProto(**sizes, data=mean.ravel().tolist()).SerializeToString())
    log(f"Number of channels: {len(mean)}")
    for channel, plane in enumerate(mean):
        log(f"mean_value channel [{channel}]: {plane.mean():g}")


def extract_features(
    net: Net, blobs: Sequence[str], databases: Sequence[Path], batches: int, backend: str, log: Log
) -> None:
    if len(blobs) != len(set(databases)) or len(blobs) != len(databases):
        raise DataError(f"There are {len(blobs)} blobs and {len(set(databases))} databases. Name one for each.")
    if unknown := [name for name in blobs if name not in net.blobs]:
        raise ModelError(f"The net has no blob {listed(unknown)}. It has {listed(net.blobs, 100)}.")
    if net.inputs:
        raise ModelError(f"Nothing feeds the input {net.inputs[0]!r}. Use a net that has a data layer.")
    counts = [0] * len(blobs)
    with contextlib.ExitStack() as stack:
        puts = [stack.enter_context(new_database(path, backend)) for path in databases]
        for _ in range(batches):
            net.forward(blobs)
            for at, blob in enumerate(map(net.blobs.__getitem__, blobs)):
                for sample in blob.data.reshape(blob.num, blob.channels, blob.height, blob.width):
                    puts[at](f"{counts[at]:010}", array_to_datum(sample).SerializeToString())
                    counts[at] += 1
    for name, count in zip(blobs, counts, strict=True):
        log(f"Extracted features of {count} query images for feature blob {name}")
