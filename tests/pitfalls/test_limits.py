"""A small file past a limit is refused by that limit, before the work or the memory is spent."""

import gzip
import io
import json
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import rewarm
from rewarm import limits
from rewarm.data.samples.arrays import read_idx, read_npz
from rewarm.files import compression, hdf5
from rewarm.files.arrays import read_npy
from rewarm.files.wire import encode_field as field
from rewarm.formats.torch7 import json_model, parser
from tests.darknet.nets import cfg
from tests.mocha.files import memory_data

INPUT = 'input: "data" input_shape { dim: [1, 3, 8, 8] }\n'
DENSE = 'layer { name: "a" type: "InnerProduct" bottom: "data" top: "a" inner_product_param { num_output: %d } }'
SCRIPT = "using Mocha\n" + memory_data(data=(1, 3, 8, 8))
JULIA_DENSE = 'a = InnerProductLayer(name="a", output_dim=%d, bottoms=[:data], tops=[:a])\n'
CONVOLUTION = {"weight": [[[[1]]]], "bias": [1], "kW": 1, "kH": 1, "nInputPlane": 1, "nOutputPlane": 1}


def integers(*values):
    return struct.pack(f"<{len(values)}i", *values)


@pytest.fixture(autouse=True)
def small_limits(tmp_path, monkeypatch):
    """The limits on counts are lowered, which keeps these files tiny."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(compression, "_ALWAYS_ALLOWED", 2**20)
    for module, name in ((limits, "ITEMS"), (parser, "ITEMS"), (json_model, "VALUES")):
        monkeypatch.setattr(module, name, 2000)
    for module, name in ((limits, "LAYERS"), (parser, "DEPTH"), (hdf5, "_OBJECTS")):
        monkeypatch.setattr(module, name, 200)
    Path("net.prototxt").write_text(INPUT + DENSE % 2)
    Path("net.cfg").write_text(cfg("convolutional filters=2 size=1"))
    Path("net.jl").write_text(SCRIPT + JULIA_DENSE % 2)


FILES = {
    "prototxt nesting": (None, "a {" * 200, "nesting"),
    "prototxt layers": (None, INPUT + "layer {}\n" * 201, "number of layers"),
    "prototxt fields": (None, INPUT + "a: [" + "1," * 2001 + "1]", "number of fields"),
    "prototxt tensor": (None, INPUT + DENSE % 2**30, "element count"),
    "caffemodel layers": ("net.prototxt", field(100, field(1, b"a")) * 201, "number of layers"),
    "caffemodel blobs": ("net.prototxt", field(100, field(7, b"") * 100) * 10, "number of fields"),
    "caffemodel tensor": ("net.prototxt", field(100, field(7, field(7, field(1, 2**20) * 2))), "element count"),
    "cfg layers": (None, cfg(*["activation"] * 201), "number of layers"),
    "cfg lines": (None, cfg("maxpool") + "x\n" * 2001, "number of lines"),
    "cfg tensor": (None, cfg("convolutional filters=2000000000 size=3"), "element count"),
    "t7 nesting": (None, b"".join(integers(3, at, 1, 5, 1) for at in range(1, 300)), "nesting"),
    "t7 items": (None, integers(3, 1, 2000) + bytes(16000), "number of items"),
    "json layers": (None, json.dumps([CONVOLUTION] * 101), "number of layers"),
    "json values": (None, '[{"weight": [' + "[]," * 1000, "number of values"),
    "julia nesting": (None, SCRIPT + "x = " + "(" * 200 + "1" + ")" * 200, "nesting"),
    "julia tensor": (None, SCRIPT + JULIA_DENSE % 2**30, "element count"),
}


@pytest.mark.parametrize(("definition", "content", "words"), FILES.values(), ids=FILES)
def test_a_file_past_a_limit(definition, content, words):
    Path("file").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(rewarm.RewarmError, match=f"{words}.* past the limit"):
        rewarm.load(*filter(None, (definition, "file")))


@pytest.mark.parametrize(
    ("definition", "head", "filling"),
    [
        (None, INPUT.encode(), b" "),
        (None, b"[net]\n", b" "),
        (None, b"using Mocha\n", b" "),
        (None, b'[{"weight":', b" "),
        (None, integers(3, 1), b"\0"),
        (None, b"\x80\x02", b"\0"),
        (None, struct.pack("<Q", 99) + b'{"', b"\0"),
        ("net.prototxt", b"\x0a\x01a", b"\0"),
        ("net.cfg", integers(0, 2, 5, 0, 0), b"\0"),
        ("net.jl", b"\x89HDF\r\n\x1a\n", b"\0"),
    ],
    ids=range(10),
)
def test_every_reader_refuses_a_compression_bomb(definition, head, filling):
    Path("file").write_bytes(gzip.compress(head + filling * 2**21))
    with pytest.raises(rewarm.RewarmError, match="decompressed size"):
        rewarm.load(*filter(None, (definition, "file")))


def test_a_bomb_is_refused_at_its_start_even_behind_real_data(monkeypatch):
    monkeypatch.setattr(compression, "_CHUNK", 2**16)
    Path("file").write_bytes(gzip.compress(np.random.default_rng(0).bytes(2**19) + bytes(2**25)))
    with pytest.raises(rewarm.RewarmError, match=r"decompressed size of [\d,]+ of its bytes is 1,114,112"):
        compression.read_bytes(Path("file"))
    content = np.random.default_rng(0).integers(0, 2, 2**22, np.uint8).tobytes()
    Path("file").write_bytes(gzip.compress(content, 1))
    assert compression.read_bytes(Path("file")) == content


@pytest.mark.parametrize(
    ("definition", "arrays", "words"),
    [
        ("net.prototxt", {"data/" * 120 + "0": ((1,), "f4")}, "nesting of groups"),
        ("net.prototxt", {f"data/a/{at}": ((1,), "f4") for at in range(201)}, "number of objects"),
        ("net.prototxt", {f"data/a/{at}": ((2**18,), "u1") for at in range(20)}, "size of its arrays"),
        ("net.jl", {f"a{at}___weight": ((2**18,), "u1") for at in range(20)}, "size of its arrays"),
        ("net.jl", {"params_all": ((1000,), h5py.ref_dtype)}, "number of objects"),
    ],
)
def test_an_hdf5_file_past_a_limit(definition, arrays, words):
    with h5py.File("file", "w") as file:
        for name, (shape, dtype) in arrays.items():
            file.create_dataset(name, shape, dtype)
    with pytest.raises(rewarm.RewarmError, match=f"{words}.* past the limit"):
        rewarm.load(definition, "file")


def test_arrays_that_claim_more_than_their_file_holds():
    np.savez_compressed("bomb.npz", x_train=np.zeros((32, 2**16), "u1"), y_train=np.zeros(32))
    with pytest.raises(rewarm.RewarmError, match="decompressed size"):
        read_npz(Path("bomb.npz"), "train")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (2**20, 2**20)})
    Path("hollow.npy").write_bytes(header.getvalue())
    with pytest.raises(rewarm.RewarmError, match=r"not a readable \.npy"):
        read_npy(Path("hollow.npy"))
    with zipfile.ZipFile("hollow.npz", "w") as archive:
        for name in ("x.npy", "y.npy"):
            archive.writestr(name, header.getvalue())
    with pytest.raises(rewarm.RewarmError, match=r"not a readable \.npz"):
        read_npz(Path("hollow.npz"), None)


@pytest.mark.parametrize(("shape", "words"), [((1,) * 200, "number of axes"), ((2**30, 2**30), "header states")])
def test_an_idx_header_is_checked(shape, words):
    Path("file").write_bytes(struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + b"\0")
    with pytest.raises(rewarm.RewarmError, match=words):
        read_idx(Path("file"))
