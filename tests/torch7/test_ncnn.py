"""ncnn's models, against the layers' definitions written out in PyTorch."""

import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import rewarm
from tests.torch7.building import numbers, scene
from tests.torch7.test_upscale import worst

# A small upcunet: a U with squeeze and excitation, and then a transposed convolution.
LAYERS = """\
Input input 0 1 Input1 0=20 1=20 2=3
Convolution first 1 1 Input1 a 0=5 1=3 5=1 6=135 9=2 -23310=1,0.100000
Split split 1 2 a a0 a1
Convolution down 1 1 a1 b 0=5 1=2 3=2 5=1 6=100 9=1
Convolution inner 1 1 b c 0=5 1=3 6=225
Split split2 1 2 c c0 c1
Pooling mean 1 1 c1 d 0=1 4=1
InnerProduct gate 1 1 d e 0=5 1=1 2=25 9=4
Scale scale 2 1 c0 e f 0=-233
Deconvolution up 1 1 f g 0=5 1=2 3=2 6=100
Split split3 1 2 g g0 g1
Crop crop 2 1 a0 g1 h 0=2 1=2
Eltwise sum 2 1 h g0 i 0=1
Deconvolution last 1 1 i Eltwise4 0=3 1=4 3=2 4=3 5=1 6=240
"""
SHAPES = {"first": (5, 3, 3, 3), "down": (5, 5, 2, 2), "inner": (5, 5, 3, 3), "gate": (5, 5), "up": (5, 5, 2, 2)}
WEIGHTS = {name: (numbers(*shape) / 4).astype(np.float16) for name, shape in (SHAPES | {"last": (3, 5, 4, 4)}).items()}
BIASES = {name: numbers(len(WEIGHTS[name]), low=0) / 2 for name in ("first", "down", "gate", "last")}
MARGIN = 4


def stored(array, form):
    if form == "half":
        content = struct.pack("<I", 0x01306B47) + array.tobytes()
    elif form == "table":
        table, indices = np.unique(array, return_inverse=True)
        content = b"\1\0\0\0" + np.resize(table, 256).astype("<f4").tobytes() + indices.astype("u1").tobytes()
    else:
        content = bytes(4) + array.astype("<f4").tobytes()
    return content + bytes(-len(content) % 4)


def write_model(path, layers=LAYERS, form="half"):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"7767517\n{len(layers.splitlines())} 20\n{layers}")
    parts = (stored(each, form) + BIASES.get(name, np.zeros(0)).tobytes() for name, each in WEIGHTS.items())
    path.with_suffix(".bin").write_bytes(b"".join(parts))
    return path


def reference(x):
    w = {name: torch.tensor(each).float() for name, each in WEIGHTS.items()}
    b = {name: torch.tensor(each) for name, each in BIASES.items()}
    a = F.leaky_relu(F.conv2d(torch.tensor(x), w["first"], b["first"]), 0.1)
    c = F.conv2d(F.conv2d(a, w["down"], b["down"], 2).relu(), w["inner"])
    gated = c * F.linear(c.mean((2, 3)), w["gate"], b["gate"]).sigmoid()[..., None, None]
    joined = F.conv_transpose2d(gated, w["up"].transpose(0, 1), stride=2) + a[..., 2:-2, 2:-2]
    return F.conv_transpose2d(joined, w["last"].transpose(0, 1), b["last"], 2, 3).numpy()


def as_the_port_does(image, tile=400):
    """Each tile gets its margin, and as much more as makes its sides even."""
    height, width, _ = image.shape
    padded = np.pad(image, ((MARGIN, MARGIN + 1), (MARGIN, MARGIN + 1), (0, 0)), "edge").transpose(2, 0, 1)[None]
    result = np.zeros((2 * height, 2 * width, 3))
    for top in range(0, height, tile):
        for left in range(0, width, tile):
            rows, columns = min(tile, height - top), min(tile, width - left)
            part = padded[..., top:, left:][..., : rows + rows % 2 + 2 * MARGIN, : columns + columns % 2 + 2 * MARGIN]
            made = reference(part / np.float32(255))[0, :, : 2 * rows, : 2 * columns]
            result[2 * top :, 2 * left :][: 2 * rows, : 2 * columns] = made.transpose(1, 2, 0)
    return np.rint(255 * result.clip(0, 1)).astype(np.uint8)


@pytest.mark.parametrize("form", ["half", "table", "raw"])
def test_every_form_of_weights_gives_the_layers_result(tmp_path, form):
    x = numbers(1, 3, 14, 18)
    with rewarm.load(write_model(tmp_path / "net.param", form=form)).on("cpu", "torch") as net:
        np.testing.assert_allclose(net.predict(x)["Eltwise4"], reference(x), atol=1e-5)


@pytest.mark.parametrize(("flags", "passes", "tile"), [("-s 2", 1, 400), ("-s 4", 2, 400), ("-t 32", 1, 32)])
def test_the_port_s_flags_give_the_port_s_image(tmp_path, cli, monkeypatch, flags, passes, tile):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "models-cunet/noise0_scale2.0x_model.param")
    Image.fromarray(expected := scene(41, 37)).save("in.png")
    for _ in range(passes):
        expected = as_the_port_does(expected, tile)
    assert cli("waifu2x", "-i", "in.png", "-o", "out.png", "-g", -1, *flags.split(), "-engine", "torch")[0] == 0
    assert worst(np.asarray(Image.open("out.png")), expected) <= 1 and expected.std() > 10


def test_a_network_that_pads_has_no_seams(tmp_path):
    layers = [
        "Input in 0 1 data",
        "Split split 1 2 data a b",
        "Convolution c 1 1 a c 0=12 1=3 4=1 6=324",
        "PReLU slope 1 1 c d 0=12",
        "PixelShuffle shuffle 1 1 d e 0=2",
        "Interp large 1 1 b f 0=1 1=2.0 2=2.0",
        "BinaryOp sum 2 1 e f output",
    ]
    weights, slopes, image = numbers(12, 3, 3, 3) / 9, numbers(12), scene(50, 70)
    (tmp_path / "net.param").write_text("\r\n".join(["7767517", "7 8", *layers]))
    (tmp_path / "net.bin").write_bytes(bytes(4) + weights.tobytes() + slopes.tobytes())
    x = torch.tensor(image).permute(2, 0, 1)[None] / 255
    detail = F.pixel_shuffle(F.prelu(F.conv2d(x, torch.tensor(weights), padding=1), torch.tensor(slopes)), 2)
    expected = (detail + F.interpolate(x, scale_factor=2))[0].permute(1, 2, 0).clip(0, 1).numpy() * 255
    with rewarm.load(tmp_path / "net.param").on("cpu", "torch") as net:
        assert worst(net.upscale(image, 32), expected) <= 0.51


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Eltwise sum", "Gemm sum", "does not read: Gemm"),
        ("6=225", "6=224", "states 224 weights"),
        ("6=225", "6=225 8=1", "param:7: Convolution 'inner' sets the field 8"),
        ("6=225", "6=many", "param:7: a layer is"),
        ("b c 0=5", "z c 0=5", "reads 'z'"),
        ("5=1 6=240", "6=240", "12 bytes are left over"),
        ("6=225", "5=1 6=225", "does not fit net.param"),
    ],
)
def test_a_model_that_cannot_be_read_rightly_is_refused(tmp_path, old, new, cause):
    with pytest.raises(rewarm.RewarmError, match=cause):
        rewarm.load(write_model(tmp_path / "net.param", LAYERS.replace(old, new)))
