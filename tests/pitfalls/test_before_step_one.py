"""Faults that a run would only meet late are found before it starts."""

import contextlib
import ctypes
import shutil
import sys
from pathlib import Path

import h5py
import lmdb
import numpy as np
import pytest

import rewarm
from rewarm.data.caffe import databases
from tests.projects import NET, logged, samples, write_lmdb, write_project

ON_TORCH = {"device": "cpu", "engine": "torch"}
IMAGES, LABELS = samples(400)
LABELS[[390, 395, 398]] = 3, 3, -1


@pytest.mark.parametrize("split", ["train", "test"])
def test_wrong_labels_at_the_end_of_a_database(solver, split):
    shutil.rmtree(f"{split}_lmdb")
    write_lmdb(f"{split}_lmdb", IMAGES, LABELS)
    with pytest.raises(rewarm.RewarmError, match=r"(?s)00000398.* label -1.*00000390.* label 3.*has 3 classes"):
        rewarm.train(solver, steps=1, **ON_TORCH)


def test_damaged_records_are_listed_together(solver):
    with lmdb.open("train_lmdb") as environment, environment.begin(write=True) as transaction:
        transaction.put(b"00000040", b"\xff")
        transaction.put(b"00000051", b"\x22\x04junk\x38\x01")
    with pytest.raises(rewarm.RewarmError, match=r"(?s)00000040.*00000051.*remove these records"):
        rewarm.train(solver, steps=1, **ON_TORCH)


def test_a_label_between_the_records_tried_of_a_large_database_stops_its_batch(solver, monkeypatch):
    monkeypatch.setattr(databases, "_SURVEYED_VALUES", 4 * 512)
    shutil.rmtree("train_lmdb")
    write_lmdb("train_lmdb", IMAGES, LABELS)
    rewarm.train(solver, steps=1, **ON_TORCH)
    write_project(Path("longer"), max_iter=60)
    with pytest.raises(rewarm.RewarmError, match="The data has the label 3"):
        rewarm.train("longer/solver.prototxt", **ON_TORCH)


def test_wrong_labels_in_arrays(solver):
    with pytest.raises(rewarm.RewarmError, match=r"data\['label'\], sample 390: .* label 3"):
        rewarm.train(solver, data={"data": IMAGES, "label": LABELS}, steps=1, **ON_TORCH)


def test_wrong_labels_in_a_later_hdf5_file(solver):
    for name, rows in (("a.h5", slice(300)), ("b.h5", slice(300, None))):
        with h5py.File(name, "w") as file:
            file["data"], file["label"] = IMAGES[rows], np.where(LABELS < 0, np.nan, LABELS)[rows]
    Path("list.txt").write_text("a.h5\nb.h5\n")
    data = 'layer { type: "HDF5Data" top: "data" top: "label" hdf5_data_param { source: "list.txt" batch_size: 8 } }'
    Path("net.prototxt").write_text(data + NET[NET.index('layer { name: "conv"') :].replace("EXTRA", ""))
    with pytest.raises(rewarm.RewarmError, match=r"(?s)b.h5: label, sample 90: .* label 3.*sample 98: .* label nan"):
        rewarm.train(solver, steps=1, **ON_TORCH)


@contextlib.contextmanager
def read_only(folder):
    """Root may write anywhere, so this thread gives that capability up meanwhile."""
    libc, header, held = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, held) == 0
    lesser = (ctypes.c_uint32 * 6)(held[0] & ~0b10, *held[1:])
    folder.chmod(0o555)
    try:
        assert libc.capset(header, lesser) == 0
        if _can_write(folder):
            pytest.skip("this file system ignores permissions")
        yield
    finally:
        libc.capset(header, held)
        folder.chmod(0o755)


def _can_write(folder):
    with contextlib.suppress(PermissionError):
        (folder / "probe").touch()
    return (folder / "probe").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's capabilities")
@pytest.mark.parametrize("start", [{"out": "run/inner"}, {"resume": "run"}], ids=["new", "resumed"])
def test_a_read_only_run_folder(solver, start):
    rewarm.train(solver, steps=2, out="run", **ON_TORCH)
    before = logged(Path("run"), "start")
    with read_only(Path("run")), pytest.raises(rewarm.RewarmError, match=r"Cannot write to the run folder .*denied"):
        rewarm.train(solver, steps=2, **start, **ON_TORCH)
    assert len(before) == 1
    assert logged(Path("run"), "start") == before
