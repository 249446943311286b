"""The models of well-known Torch7 projects get the images that their own scripts gave them. And plain data."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import rewarm
from rewarm.formats.torch7.objects import LuaTable, Tensor, long_storage, module
from tests.torch7.building import (
    batch_norm,
    branches,
    convolution,
    linear,
    pooling,
    predicted,
    relu,
    saved,
    scene,
    sequence,
    table,
    view,
)
from tests.torch7.test_upscale import ON_CPU, worst

VGG_MEAN = np.float32([103.939, 116.779, 123.68])
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FULL = "nn.SpatialFullConvolution"


def tensors(layer):
    return [torch.tensor(layer.fields[name].array) for name in ("weight", "bias")]


def batch_of(pixels):
    return torch.tensor(np.float32(pixels).transpose(2, 0, 1)[None].copy())


def converted(cli, tmp_path, root, image, *flags):
    Image.fromarray(image).save(tmp_path / "in.png")
    status, _, errors = cli("upscale", saved(tmp_path / "net.t7", root), tmp_path / "in.png", *flags, *ON_CPU)
    assert status == 0, errors
    return np.asarray(Image.open(tmp_path / "in_upscaled.png")), errors


@pytest.mark.parametrize("preprocessing", ["vgg", "resnet", None])
def test_fast_neural_style(tmp_path, cli, preprocessing):
    down, up = convolution(3, 4, 3, 2, 1), convolution(4, 3, 3, 2, 1, name=FULL, adjW=1, adjH=1)
    norm, reach = module("nn.InstanceNormalization", nOutput=4, eps=1e-5), 2 if preprocessing == "resnet" else 150
    ending = [module("nn.Tanh"), module("nn.MulConstant", constant_scalar=reach), module("nn.TotalVariation")]
    network, image = sequence(down, norm, relu(), up, *ending), scene(41, 50)
    root = LuaTable(model=network, opt=LuaTable(tanh_constant=reach, preprocessing=preprocessing))
    found, errors = converted(cli, tmp_path, root if preprocessing else network, image)

    x = batch_of((image / 255 - MEAN) / DEVIATION if reach == 2 else image[..., ::-1] - VGG_MEAN)
    y = F.conv_transpose2d(F.instance_norm(F.conv2d(x, *tensors(down), 2, 1)).relu(), *tensors(up), 2, 1, 1)
    y = reach * y.tanh()[0, :, :41].permute(1, 2, 0).numpy()
    expected = 255 * (y * DEVIATION + MEAN) if reach == 2 else (y + VGG_MEAN)[..., ::-1]
    assert worst(found, expected.clip(0, 255)) <= 0.52 and ("is built like" in errors) == (not preprocessing)


def u_net(train):
    down, inner = convolution(3, 4, 4, 2, 1), convolution(4, 4, 4, 2, 1)
    up, last, norm = convolution(4, 4, 4, 2, 1, name=FULL), convolution(8, 3, 4, 2, 1, name=FULL), batch_norm(4)
    norm.fields["train"] = train
    joined = [branches(sequence(inner, up, norm), module("nn.Identity")), module("nn.JoinTable", dimension=2)]

    def reference(x):
        skip = F.conv2d(x, *tensors(down), 2, 1)
        deep = F.conv_transpose2d(F.conv2d(skip, *tensors(inner), 2, 1), *tensors(up), 2, 1)
        deep = F.batch_norm(deep, None, None, *tensors(norm), training=True)
        return F.conv_transpose2d(torch.cat([deep, skip], 1), *tensors(last), 2, 1).tanh()

    return sequence(down, *joined, last, module("nn.Tanh")), reference


@pytest.mark.parametrize(("train", "flags"), [(True, ()), (False, ("--set", "project=cyclegan"))])
def test_pix2pix_and_cyclegan_use_the_image_s_own_statistics(tmp_path, cli, train, flags):
    (network, reference), image = u_net(train), scene(32, 48)
    found, errors = converted(cli, tmp_path, network, image, *flags)
    expected = (reference(batch_of(image[..., ::-1] / 127.5 - 1))[0].permute(1, 2, 0).numpy()[..., ::-1] + 1) * 127.5
    assert worst(found, expected) <= 0.52 and ("pix2pix" in errors) == train
    assert converted(cli, tmp_path, network, scene(31, 50, 4), *flags)[0].shape == (31, 50, 4)
    assert cli("convert", tmp_path / "net.t7", "--out", tmp_path / "net.onnx", *flags)[0] == 0


def test_fb_resnet_gets_a_central_crop_and_a_deviation_for_each_channel(tmp_path, cli):
    block = sequence(branches(convolution(4, 4, 3, 1, 1), module("nn.Identity")), module("nn.CAddTable"), relu())
    stem = [convolution(3, 4, 7, 2, 3), batch_norm(4), relu(), pooling("Max", 3, 16, 1)]
    path = saved(
        tmp_path / "resnet.t7", sequence(*stem, block, pooling("Average", 7, 1), view(4, numInputDims=3), linear(4, 5))
    )
    image = scene(256, 300)
    Image.fromarray(image).save(tmp_path / "in.png")
    with pytest.warns(rewarm.RewarmWarning, match=r"fb\.resnet"):
        scores = predicted(path, batch_of((image[16:240, 38:262] / 255 - MEAN) / DEVIATION).numpy())["output"][0]
    with rewarm.load(path, settings={"project": "fb.resnet"}).on("cpu", "torch") as net:
        found = sorted(net.classify(image), key=lambda each: each.index)
    np.testing.assert_allclose([each.score for each in found], torch.tensor(scores).softmax(0), rtol=1e-4)

    by_hand = {"project": "none", "mean": (255 * MEAN).tolist(), "std": "58.395,57.12,57.375"}
    with rewarm.load(path, settings=by_hand).on("cpu", "torch") as net:
        assert net.classify(image[16:240, 38:262])[0].score == pytest.approx(max(each.score for each in found), 1e-4)


def test_openface_gives_a_unit_vector_for_a_face_of_any_size(tmp_path, cli):
    first, narrow, last = convolution(3, 4, 7, 2, 3), convolution(4, 2, 1), linear(6, 8)
    paths = module("nn.DepthConcat", narrow, sequence(pooling("Max", 3, 1)), dimension=2, size=long_storage([0] * 4))
    layers = [first, pooling("Max", 3, 16, 1), module("nn.Inception", paths), pooling("Average", 3, 1), view(6), last]
    path, face = saved(tmp_path / "nn4.t7", sequence(*layers, module("nn.Normalize", p=2, eps=1e-10))), scene(96, 96)
    Image.fromarray(face.repeat(2, 0).repeat(2, 1)).save(tmp_path / "face.png")
    status, out, errors = cli("predict", path, tmp_path / "face.png", "--json", *ON_CPU)
    assert status == 0, errors
    x = F.max_pool2d(F.conv2d(batch_of(face / 255), *tensors(first), 2, 3), 3, 16, 1)
    x = torch.cat([F.conv2d(x, *tensors(narrow)), F.pad(F.max_pool2d(x, 3, 1), (1, 1, 1, 1))], 1)
    np.testing.assert_allclose(json.loads(out)["output"], F.normalize(F.linear(x.mean((2, 3)), *tensors(last))), 1e-4)


@pytest.mark.parametrize("text", [False, True])
def test_plain_data_loads_as_arrays(tmp_path, text):
    whole = Tensor.of(np.arange(6).reshape(2, 3))
    column = Tensor(whole.name, (2,), (3,), 1, whole.storage)
    root = LuaTable(data=whole, column=column, names=table("cat", "dog"), size=long_storage([2, 3]), rate=0.5, count=3)
    root.update({"itself": root, 7: True, "layer": module("nn.Tanh")})
    found = rewarm.load_lua(saved(tmp_path / "data.t7", root, text))
    assert (found["names"], found["rate"], found[7]) == (["cat", "dog"], 0.5, True) and found["itself"] is found
    assert found["size"].dtype == np.int64 and isinstance(found["count"], int)
    assert found["layer"]["_typename"] == "nn.Tanh"
    found["column"][:] = -1
    np.testing.assert_array_equal(found["data"], [[0, -1, 2], [3, -1, 5]])
    np.testing.assert_array_equal(rewarm.load_lua(saved(tmp_path / "one.t7", column, text)), [1, 4])
    with pytest.raises(rewarm.RewarmError, match="load_lua"):
        rewarm.load(tmp_path / "one.t7")
