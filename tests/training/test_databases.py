import contextlib
import os
import struct
from pathlib import Path

import lmdb
import numpy as np
import pytest

import rewarm
from rewarm.data.caffe.databases import Lmdb
from rewarm.errors import DataError
from tests.projects import samples, write_lmdb

TORCH = {"device": "cpu", "engine": "torch", "quiet": True}
VERSIONS = [{}, *[{"lib_version": 1}] * (int(lmdb.__version__.split(".")[0]) >= 3)]


@pytest.mark.parametrize("version", VERSIONS, ids=str)
@pytest.mark.parametrize(("count", "largest"), [(0, 1), (1, 9), (300, 9000), (9000, 40)])
def test_an_lmdb_reads_as_the_library_reads_it(tmp_path, version, count, largest):
    random = np.random.default_rng(count)
    with lmdb.open(str(tmp_path), map_size=2**26, sync=False, **version) as environment:
        for _ in range(3):
            with environment.begin(write=True) as transaction:
                for key in list(transaction.cursor().iternext(values=False))[1::5]:
                    transaction.delete(key)
                for _ in range(count):
                    transaction.put(random.bytes(random.integers(1, 90)), random.bytes(random.integers(largest)))
        with environment.begin() as transaction:
            expected = list(transaction.cursor())
    database = Lmdb(tmp_path)
    assert [database.record(index) for index in range(len(database))] == expected


def test_a_damaged_lmdb_is_refused_and_never_crashes(tmp_path):
    write_lmdb(tmp_path, *samples(300))
    whole, random, refused = (tmp_path / "data.mdb").read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        content = bytearray(whole)
        for page in random.integers(0, len(whole) // 4096, 3):
            content[page * 4096 + random.choice([*range(150), *range(4000, 4096)])] = random.integers(256)
        (tmp_path / "data.mdb").write_bytes(content)
        try:
            database = Lmdb(tmp_path)
            list(map(database.record, range(len(database))))
        except DataError:
            refused += 1
    assert refused > 10


def write_idx(count):
    Path("idx").mkdir()
    for split in ("train", "t10k"):
        images, labels = samples(count)
        Path(f"idx/{split}-images").write_bytes(struct.pack(">4I", 0x803, count, 8, 8) + images.tobytes())
        Path(f"idx/{split}-labels").write_bytes(struct.pack(">2I", 0x801, count) + bytes(labels.tolist()))


@pytest.mark.parametrize("held", [2**20, 0], ids=["in memory", "on disk"])
def test_an_idx_file_that_is_cut_short_never_kills_the_run(solver, monkeypatch, held):
    write_idx(400)
    whole = rewarm.train(solver, data="idx", out="whole", **TORCH)
    monkeypatch.setattr("rewarm.data.samples.arrays._HELD_BYTES", held)
    with rewarm.Trainer(solver, data="idx", out="run", **TORCH) as trainer:
        assert trainer.step(12) == whole.losses[:12]
        os.truncate("idx/train-images", 0)
        with contextlib.nullcontext() if held else pytest.raises(DataError, match="was changed while"):
            assert trainer.step(18) == whole.losses[12:]


@pytest.mark.parametrize("change", ["cut", "appended"])
def test_a_database_that_changes_stops_the_run_which_saves_and_resumes(solver, change):
    write_lmdb("train_lmdb", *samples(400))
    whole = rewarm.train(solver, out="whole", **TORCH)
    with pytest.raises(DataError, match="was changed while"), rewarm.Trainer(solver, out="run", **TORCH) as trainer:
        trainer.step(2)
        os.truncate("train_lmdb/data.mdb", 0) if change == "cut" else write_lmdb("train_lmdb", *samples(500))
        trainer.step(28)
    Path("train_lmdb/data.mdb").unlink()
    write_lmdb("train_lmdb", *samples(400))
    step = rewarm.load("run").describe().step
    assert step > 2 and rewarm.train(resume="run", **TORCH).losses == whole.losses[step:]


def test_workers_share_a_leveldb_and_leave_it_as_it_was(solver):
    plyvel = pytest.importorskip("plyvel")
    source, database = Lmdb(Path("train_lmdb")), plyvel.DB("train_leveldb", create_if_missing=True)
    for index in range(len(source)):
        database.put(*source.record(index))
        if index == 30:
            database.compact_range()
    database.close()
    alone = rewarm.train(solver, steps=8, out="alone", **TORCH)
    net = Path("net.prototxt")
    net.write_text(net.read_text().replace('"train_lmdb" backend: LMDB', '"train_leveldb" backend: LEVELDB'))
    before = {each: each.read_bytes() for each in Path("train_leveldb").iterdir()}
    Path("random.py").write_text("raise SystemExit('a worker imported from the working folder')")
    shared = rewarm.train(solver, steps=8, out="shared", **TORCH | {"device": "cpu,cpu"})
    np.testing.assert_allclose(shared.losses, alone.losses, rtol=1e-4)
    assert {each: each.read_bytes() for each in Path("train_leveldb").iterdir()} == before
