import bz2
import gzip
import lzma
import os
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm.files import cache, wire
from rewarm.files.compression import read_bytes
from rewarm.files.paths import existing, find
from rewarm.files.text import decode_text, printable, read_lines

TEXT = "first = 1\n# café\nlast = 2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "latin-1"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, ending):
    assert decode_text(TEXT.replace("\n", ending).encode(encoding)) == TEXT


def test_lines_keep_their_numbers(tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfa \r\n\r\n\tb")
    assert read_lines(tmp_path / "list") == [(1, "a"), (3, "b")]


def test_a_name_cannot_drive_the_terminal():
    assert printable("conv\x1b[2J\u202e1\n") == "conv\\x1b[2J\\u202e1\n"


@pytest.mark.parametrize("module", [gzip, lzma, bz2])
def test_compressed_files_open_and_cut_ones_are_named(tmp_path, module):
    packed = module.compress(b"content" * 100)
    (tmp_path / "file").write_bytes(packed)
    assert read_bytes(tmp_path / "file") == b"content" * 100
    (tmp_path / "file").write_bytes(packed[:-9])
    with pytest.raises(rewarm.RewarmError, match="damaged or cut short"):
        read_bytes(tmp_path / "file")


def test_a_compression_bomb_is_refused_without_being_held(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(2**24)) * 100)
    tracemalloc.start()
    with pytest.raises(rewarm.RewarmError, match="decompressed size"):
        read_bytes(tmp_path / "bomb")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**26


@pytest.mark.parametrize(
    "name",
    [
        "mes données/a b.txt",
        "mes données\\a b.txt",
        "models/mes données/a b.txt",
        "project/models/mes données/a b.txt",
        "C:\\Users\\someone\\mes données\\a b.txt",
        '"/old/home/mes données/a b.txt"',
    ],
)
def test_a_named_file_is_found(tmp_path, monkeypatch, name):
    target = tmp_path / "project/models/mes données/a b.txt"
    target.parent.mkdir(parents=True)
    target.touch()
    monkeypatch.chdir(tmp_path)
    assert find(name, tmp_path / "project/models/net.cfg") == target


def test_a_missing_file_is_reported_with_the_places_tried(tmp_path):
    with pytest.raises(rewarm.RewarmError, match=r"net.cfg:3: cannot find 'old/list.txt'") as caught:
        find("old/list.txt", tmp_path / "net.cfg", "net.cfg:3")
    assert str(tmp_path / "list.txt") in str(caught.value)
    (tmp_path / "deploy.prototxt").touch()
    with pytest.raises(rewarm.RewarmError, match=r"Did you mean .*deploy\.prototxt"):
        existing(tmp_path / "deploy.protxt")


def test_a_damaged_or_unwritable_cache_costs_only_time(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    cache.put("plans", "key", b"plan")
    assert cache.get("plans", "key") == b"plan"
    (tmp_path / "plans/key").write_bytes((tmp_path / "plans/key").read_bytes()[:-1])
    assert cache.get("plans", "key") is None
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path / "plans/key"))
    monkeypatch.setattr(cache, "UNSAVED", {})
    cache.put("plans", "key", b"plan")
    assert (cache.get("plans", "key"), cache.get("plans", "other")) == (b"plan", None)


@given(st.lists(st.tuples(st.integers(1, 2**20), st.integers(-(2**63), 2**63 - 1) | st.binary())))
def test_wire_fields_round_trip(fields):
    read = wire.fields(b"".join(wire.encode_field(*each) for each in fields))
    assert [
        (number, wire.signed(value) if kind == wire.VARINT else bytes(value)) for number, kind, value in read
    ] == fields


def test_a_full_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("REWARM_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_LIMIT", 8 * 5000)
    monkeypatch.setattr(cache, "_PUTS_PER_PRUNING", 1)
    keys = [cache.key_of(str(number)) for number in range(9)]
    for age, key in enumerate(["notes.txt", *keys[:8]]):
        cache.put("plans", key, bytes(4968))
        os.utime(tmp_path / "plans" / key, (age, age))
    assert cache.get("plans", keys[0])
    cache.put("plans", keys[8], bytes(4968))
    assert {each.name for each in (tmp_path / "plans").iterdir()} == {"notes.txt", keys[0], *keys[4:]}
