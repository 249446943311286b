import gzip
import json
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rewarm
from rewarm.formats.torch7.objects import Function, Instance, LuaTable, Storage, Tag, Tensor, module
from rewarm.formats.torch7.parser import parse
from rewarm.formats.torch7.serialiser import BinarySerialiser, serialise
from tests.torch7.building import convolution, numbers, predicted, relu, saved, sequence

scalars = st.booleans() | st.floats(allow_nan=False) | st.text(max_size=6)
tensors = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(lambda shape: Tensor.of(numbers(*shape)))
storages = st.sampled_from([("Byte", "u1"), ("Long", "<i8"), ("Double", "<f8"), ("Half", "<f2")]).flatmap(
    lambda kind: st.lists(st.integers(0, 40), max_size=4).map(
        lambda values: Storage(f"torch.{kind[0]}Storage", np.array(values, kind[1]))
    )
)


def containers(items):
    tables = st.dictionaries(scalars, items, max_size=3).map(LuaTable)
    return (
        tables
        | st.builds(Instance, st.just("nn.Anything"), tables, st.integers(0, 2))
        | st.builds(Function, st.sampled_from([Tag.FUNCTION, Tag.UNSHARED_FUNCTION]), st.binary(max_size=5), tables)
    )


@given(st.recursive(scalars | tensors | storages, containers, max_leaves=8), st.booleans())
def test_any_object_survives_a_round_trip(root, text):
    assert serialise(parse(serialise(root, text=text), "file")) == serialise(root)


@given(st.data(), st.booleans())
def test_a_damaged_file_is_read_or_refused(tmp_path, data, text):
    content = bytearray(serialise(sequence(convolution(1, 1), relu()), text=text))
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (tmp_path / "net.t7").write_bytes(content)
    try:
        assert rewarm.load(tmp_path / "net.t7").describe()
    except rewarm.RewarmError as error:
        assert "net.t7" in str(error)


def test_the_layout_is_that_of_torch():
    text = b"3\n1\n1\n2\n1\nw\n4\n2\n3\nV 1\n16\ntorch.CudaTensor\n2\n2 2\n1 2\n2\n"
    text += b"4\n3\n3\nV 1\n17\ntorch.CudaStorage\n5\n9 1 2.5 -inf 4\n"
    root = parse(text, "file")
    assert root["w"].array.tolist() == [[1, -np.inf], [2.5, 4]]
    assert serialise(root, text=True) == text


def test_recorded_objects(corpus):
    folder = corpus / "torch7/public_torchfile_objects"
    files = json.loads((folder / "case.json").read_text())["files"]
    found = {name: parse((folder / name).read_bytes(), name) for name in files}
    for name, expected in np.load(folder / "expected.npz").items():
        np.testing.assert_array_equal(found[f"{name}.t7"].array.astype(expected.dtype), expected)
    for name, pairs in files.items():
        assert not isinstance(pairs, list) or dict(found[name]) == dict(pairs)
    instance, table = found["recursive_class.t7"], found["recursive_kv_table.t7"]
    assert instance.name == "A" and instance.fields["a"] is instance
    assert len(table) == 1 and table[table] is table


def test_a_long_chain_needs_no_deep_stack():
    first = last = LuaTable()
    for _ in range(5000):
        last["next"] = last = LuaTable()
    last["next"] = first
    node = root = parse(serialise(first), "file")
    for _ in range(5001):
        node = node["next"]
    assert node is root


def with_short_longs(root, monkeypatch):
    def array(self, values):
        self.parts.append((values.astype("<i4") if values.dtype == "<i8" else values).tobytes())

    with monkeypatch.context() as patch:
        patch.setattr(BinarySerialiser, "array", array)
        return serialise(root)


@pytest.mark.parametrize("form", ["ascii", "crlf", "gzip", "windows", "cuda", "checkpoint"])
def test_every_form_of_a_file_gives_the_same_result(tmp_path, monkeypatch, form):
    network, x = sequence(convolution(2, 3), relu()), numbers(1, 2, 5, 6)
    expected = predicted(saved(tmp_path / "plain.t7", network), x)["output"]
    text = serialise(network, text=True)
    bomb = Function(Tag.FUNCTION, b"os.exit(1)", LuaTable())
    content = {
        "ascii": text,
        "crlf": text.replace(b"\n", b"\r\n"),
        "gzip": gzip.compress(text),
        "windows": with_short_longs(network, monkeypatch),
        "cuda": text.replace(b"17\ntorch.Float", b"16\ntorch.Cuda")
        .replace(b"18\ntorch.Float", b"17\ntorch.Cuda")
        .replace(b"21\nnn.SpatialConv", b"24\ncudnn.SpatialConv"),
        "checkpoint": serialise(LuaTable(best=LuaTable(g=network), loss=module("nn.MSECriterion"), hook=bomb)),
    }[form]
    (tmp_path / "other").write_bytes(content)
    np.testing.assert_array_equal(predicted(tmp_path / "other", x)["output"], expected)


def test_damage_is_named_with_its_place(tmp_path):
    network = sequence(convolution(2, 3))
    binary, text = serialise(network), serialise(network, text=True)
    count = struct.pack("<q", 54)
    damaged = {
        r"byte [\d,]+: the file is cut short": binary[:-40],
        "8 bytes follow": binary + bytes(8),
        "cut short: 4,398,046,511,104 more": binary.replace(b"Storage" + count, b"Storage" + struct.pack("<q", 2**40)),
        r"net.t7:\d+: this line should hold 54 numbers": text.replace(b"\n54\n", b"\n54\nx", 1),
        "reaches outside": text.replace(b"18 9 3 1\n1\n", b"18 9 3 1\n2\n"),
        "'kW' is missing": text.replace(b"kW", b"kX"),
        "no network": serialise(LuaTable(hello=1)),
        r"several networks, under \['d', 'g'\]": serialise(LuaTable(g=network, d=relu())),
    }
    for cause, content in damaged.items():
        (tmp_path / "net.t7").write_bytes(content)
        with pytest.raises(rewarm.RewarmError, match=cause):
            rewarm.load(tmp_path / "net.t7")


@pytest.mark.parametrize("key", [2, "more.g"])
def test_one_of_several_networks_is_picked_trained_and_saved_beside_the_others(tmp_path, key):
    path, settings = tmp_path / "nets.t7", {"net": key}
    table = LuaTable.of([sequence(convolution(2, 3)), sequence(convolution(2, 4))])
    table["more"] = LuaTable(g=sequence(convolution(2, 4)))
    path.write_bytes(serialise(table))
    with pytest.raises(rewarm.RewarmError, match=r"under '3'. Set net to one of \['1', '2', 'more.g'\]"):
        rewarm.load(path, settings={"net": 3})
    model, first = rewarm.load(path, settings=settings), rewarm.load(path, settings={"net": 1})
    assert len(model.weights["1/weight"]) == 4
    data = {"data": np.ones((2, 2, 3, 3), np.float32), "target": np.zeros((2, 4, 1, 1), np.float32)}
    run = rewarm.train(model, data=data, steps=1, out=tmp_path / "run", engine="torch", quiet=True)
    rewarm.load(run.snapshot).save(path)
    saved = rewarm.load(path, settings=settings).weights["1/weight"]
    assert np.array_equal(saved, run.model.weights["1/weight"]) and (saved != model.weights["1/weight"]).any()
    assert np.array_equal(rewarm.load(path, settings={"net": 1}).weights["1/weight"], first.weights["1/weight"])


def test_a_small_file_cannot_ask_for_much(tmp_path):
    endless = sequence(relu())
    endless.fields["modules"][1] = endless
    doubling = relu()
    for _ in range(40):
        doubling = sequence(doubling, doubling)
    repeated = module("nn.Linear", weight=Tensor.of(np.ones((1, 1))))
    repeated.fields["weight"].shape, repeated.fields["weight"].strides = (40000, 40000), (0, 0)
    for root in (endless, doubling, repeated):
        with pytest.raises(rewarm.RewarmError, match="past the limit"):
            rewarm.load(saved(tmp_path / "net.t7", root))
