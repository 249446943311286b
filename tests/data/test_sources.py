import gzip
import struct
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rewarm
from rewarm.data.loader import Opening, Sampler, open_sources
from rewarm.model.record import Table
from rewarm.model.sources.base import Supplied
from rewarm.model.sources.labelled import Hdf5Rows, LabelledSamples, Transform
from tests.projects import samples, write_lmdb

IMAGES, LABELS = samples(12)
IMAGES, LABELS = IMAGES[np.argsort(LABELS, kind="stable")], np.sort(LABELS)


def as_idx(folder, split):
    prefix = "train" if split == "train" else "t10k"
    for name, array in (("images-idx3", IMAGES[:, 0]), ("labels-idx1", LABELS.astype(np.uint8))):
        content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        (folder / f"{prefix}-{name}-ubyte{'.gz' * (split == 'train')}").write_bytes(
            gzip.compress(content) if split == "train" else content
        )


def as_lmdb(folder, split):
    write_lmdb(folder / f"digits_{split}_lmdb", IMAGES, LABELS)


def as_folders(folder, split):
    for number, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        path = folder / split / ("apple", "pear", "plum")[label] / f"{number:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(path)


def as_lists(folder, split):
    as_folders(folder / "mes images", "all")
    lines = (
        f"{path.relative_to(folder)},{label}".replace("/", "\\")
        for path, label in zip(sorted(folder.rglob("*.png")), LABELS, strict=True)
    )
    (folder / f"{split}.txt").write_text("\r\n".join(["file,label", *lines]), "utf-16")


def as_npz(folder, split):
    np.savez(folder / f"{split}.npz", images=IMAGES[:, 0], labels=np.eye(3)[LABELS])


def batches_of(path, split=None, seed=0, **fields):
    source = LabelledSamples(str(path), ("data", "label"), 12, split=split)
    return open_sources([replace(source, **fields)], Opening(seed))


@pytest.mark.parametrize("write", [as_idx, as_lmdb, as_folders, as_lists, as_npz])
def test_every_kind_of_data_set_gives_the_same_batches(tmp_path, write):
    for split in ("train", "test"):
        write(tmp_path, split)
    for split in ("train", "test"):
        batch = batches_of(tmp_path, split).at(0)
        np.testing.assert_array_equal(batch["data"], IMAGES)
        np.testing.assert_array_equal(batch["label"], LABELS)


def test_unsplit_class_folders_hold_a_tenth_back_and_name_the_classes(solver):
    as_folders(Path(), "fruit")
    assert [batches_of("fruit", split).size for split in ("train", "test")] == [11, 1]
    model = rewarm.train(solver, data="fruit", engine="torch", out="run", quiet=True).model
    with rewarm.load("run").on("cpu", "torch") as net:
        assert net.classify("fruit/apple/00.png", top=1)[0].label == "apple"
    assert model.labels == ("apple", "pear", "plum")


def test_all_faults_of_a_list_are_reported_together(tmp_path):
    (tmp_path / "list.txt").write_text("gone.png 1\n\nno-label.png\n")
    with pytest.raises(rewarm.RewarmError, match=r"(?s)list.txt:1: cannot find 'gone.png'.*list.txt:3: "):
        batches_of(tmp_path / "list.txt")


def test_a_cut_database_is_refused(tmp_path):
    write_lmdb(tmp_path / "db", *samples(500))
    (tmp_path / "db/data.mdb").write_bytes((tmp_path / "db/data.mdb").read_bytes()[:16384])
    with pytest.raises(rewarm.RewarmError, match="cut short"):
        batches_of(tmp_path / "db")


def test_the_mean_comes_off_before_the_crop_and_batches_depend_on_seed_and_index_alone(tmp_path):
    write_lmdb(tmp_path / "db", IMAGES, LABELS)
    mean = IMAGES.mean(0)
    transform = Transform(0.5, Table.of(mean), crop=5)
    centred = (IMAGES - mean) * 0.5
    np.testing.assert_allclose(
        batches_of(tmp_path / "db", transform=transform).at(0)["data"], centred[..., 1:6, 1:6], atol=1e-4
    )

    random = replace(transform, random_crop=True, mirror=True)
    first, again, other = (batches_of(tmp_path / "db", seed=seed, transform=random) for seed in (1, 1, 2))
    again.at(7)
    np.testing.assert_array_equal(first.at(3)["data"], again.at(3)["data"])
    assert not np.array_equal(first.at(3)["data"], other.at(3)["data"])
    windows = np.lib.stride_tricks.sliding_window_view(centred, (5, 5), (2, 3)).reshape(12, -1, 5, 5)
    crops = first.at(3)["data"]
    straight, mirrored = (abs(windows - each).max((2, 3)).min(1) < 1e-4 for each in (crops, crops[..., ::-1]))
    assert (straight | mirrored).all()
    assert straight.any()
    assert mirrored.any()


@given(st.integers(1, 20), st.integers(1, 50), st.integers(0, 9))
def test_each_epoch_shows_every_sample_once(size, batch, seed):
    order = Sampler(size, True, seed)
    stream = np.concatenate([order.take(first, batch) for first in range(0, 3 * size, batch)])[: 3 * size]
    assert (np.sort(stream.reshape(3, size)) == np.arange(size)).all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_hdf5_rows_run_across_files(tmp_path, shuffle):
    for name, rows in (("a.h5", range(5)), ("b.h5", range(5, 8))):
        with h5py.File(tmp_path / name, "w") as file:
            file["x"], file["y"] = np.outer(rows, [1, 10]), list(rows)
    (tmp_path / "list.txt").write_text("a.h5\nb.h5\n")
    batch = open_sources([Hdf5Rows(str(tmp_path / "list.txt"), ("x", "y"), 10, shuffle)], Opening()).at(0)
    np.testing.assert_array_equal(batch["y"], Sampler(8, shuffle, 0).take(0, 10))
    np.testing.assert_array_equal(batch["x"], np.outer(batch["y"], [1, 10]))


def test_whole_epochs_end_with_a_masked_batch():
    source = Supplied(("x", "mask"), 3, whole_epochs=True, mask="mask")
    batches = open_sources([source], Opening(arrays={"x": scipy.sparse.identity(4, format="csr")}))
    assert [batches.at(index)["mask"].tolist() for index in range(3)] == [[1, 1, 1], [1, 0, 0], [1, 1, 1]]
    assert batches.at(1)["x"][0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        '"file","label"\n"a é.png","1"\n"b.png","0"',
        "sep=;\nExported today\nnote;class_id;Image Name\nx;1;a é.png\ny;0.0;b.png",
        ",path,target,score\n0,a é.png,1,7\n1,b.png,0,8",
        "a e\u0301.png 1.000000e+00\nb.png\t0",
        'image,label\na é.png,"dog, wild"\nb.png,cat',
    ],
)
def test_a_list_reads_the_same_however_it_is_laid_out(tmp_path, text):
    for name in ("a é.png", "b.png"):
        Image.new("L", (2, 2)).save(tmp_path / name)
    (tmp_path / "list.csv").write_text(text, "utf-8")
    source = LabelledSamples(str(tmp_path / "list.csv"), ("x", "y"), 2)
    assert open_sources([source], Opening()).at(0)["y"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "cause"), [("a.png,1,0\na.png,0,1", "cannot find 'a.png,1'"), ("a.png cat\na.png Cat", "'Cat' is 'cat'")]
)
def test_an_ambiguous_list_is_refused(tmp_path, text, cause):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(rewarm.RewarmError, match=cause):
        batches_of(tmp_path / "list.csv")
