import json

import cv2
import numpy as np
import pytest
import torch
from torch.nn import functional

import rewarm
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.objects import Instance, LuaTable, Tensor, long_storage, module
from tests.torch7.building import (
    batch_norm,
    branches,
    convolution,
    linear,
    numbers,
    pooling,
    predicted,
    relu,
    saved,
    sequence,
    table,
    view,
)


def nn(name, *children, **fields):
    arrays = {key: Tensor.of(value) for key, value in fields.items() if isinstance(value, np.ndarray)}
    return module(f"nn.{name}", *children, **fields | arrays)


def weights(layer):
    return [torch.tensor(layer.fields[name].array) for name in ("weight", "bias")]


def unpooled(x):
    return functional.max_unpool2d(*functional.max_pool2d(x, 2, return_indices=True), 2)


POOL, SAMPLE = pooling("Max", 2, 2), numbers(4, 6, 8)
DILATED = convolution(4, 2, name="nn.SpatialDilatedConvolution", dilationW=2, dilationH=1)
FULL = convolution(4, 2, 3, 2, 1, name="nn.SpatialFullConvolution", adjW=1)
OLD = convolution(4, 2, padding=1)
TEMPORAL = nn("TemporalConvolution", inputFrameSize=8, outputFrameSize=3, kW=2, dW=1, weight=numbers(3, 16))
ONE_TENSOR = {
    "dilated": (DILATED, lambda x: functional.conv2d(x, *weights(DILATED), dilation=(1, 2))),
    "full": (FULL, lambda x: functional.conv_transpose2d(x, *weights(FULL), 2, 1, (0, 1))),
    "old padding": (OLD, lambda x: functional.conv2d(x, *weights(OLD), padding=1)),
    "old batch norm": (
        nn("SpatialBatchNormalization", eps=0.01, running_mean=np.ones(4), running_std=np.full(4, 2.0)),
        lambda x: (x - 1) * 2,
    ),
    "temporal": (
        sequence(nn("Select", dimension=2, index=1), TEMPORAL),
        lambda x: x[:, 0].unfold(1, 2, 1).transpose(2, 3).flatten(2) @ torch.tensor(numbers(3, 16)).T,
    ),
    "unpool": (sequence(POOL, nn("SpatialMaxUnpooling", pooling=POOL)), unpooled),
    "adaptive": (nn("SpatialAdaptiveMaxPooling", W=3, H=4), lambda x: functional.adaptive_max_pool2d(x, (4, 3))),
    "threshold": (nn("Threshold", threshold=0.2, val=-3), lambda x: functional.threshold(x, 0.2, -3)),
    "softplus": (nn("SoftPlus", beta=3), lambda x: functional.softplus(x, 3)),
    "softsign": (nn("SoftSign"), functional.softsign),
    "hardshrink": (nn("HardShrink", **{"lambda": 0.3}), lambda x: functional.hardshrink(x, 0.3)),
    "softshrink": (nn("SoftShrink", **{"lambda": 0.3}), lambda x: functional.softshrink(x, 0.3)),
    "logsigmoid": (nn("LogSigmoid"), functional.logsigmoid),
    "softmin": (nn("SoftMin"), lambda x: functional.softmin(x, 1)),
    "crelu": (nn("CReLU", nInputDims=3), lambda x: torch.cat([x, -x], 1).relu()),
    "old dropout": (nn("Dropout", p=0.25, v2=False), lambda x: x * 0.75),
    "cmul": (nn("CMul", weight=SAMPLE), lambda x: x * torch.tensor(SAMPLE)),
    "cadd": (nn("CAdd", bias=SAMPLE[None, :, :1, :1]), lambda x: x + torch.tensor(SAMPLE[:, :1, :1])),
    "narrow": (nn("Narrow", dimension=-1, index=2, length=-3), lambda x: x[..., 1:-2]),
    "select": (nn("Select", dimension=3, index=-1), lambda x: x[:, :, -1]),
    "inner padding": (
        nn("Padding", dim=1, pad=-1, nInputDim=3, value=7, index=2),
        lambda x: torch.cat([x[:, :1], torch.full_like(x[:, :1], 7), x[:, 1:]], 1),
    ),
    "transpose": (nn("Transpose", permutations=table(table(2, 3), table(3, 4))), lambda x: x.permute(0, 2, 3, 1)),
    "replicate": (nn("Replicate", nfeatures=2, dim=1, ndim=3), lambda x: torch.stack([x, x], 1)),
    "squeeze": (
        sequence(nn("SpatialAdaptiveAveragePooling", W=1, H=1), nn("Squeeze"), nn("Unsqueeze", pos=2)),
        lambda x: x.mean((2, 3))[:, None],
    ),
    "shuffle": (nn("PixelShuffle", upscaleFactor=2), lambda x: functional.pixel_shuffle(x, 2)),
    "normalise": (
        sequence(view(-1, numInputDims=3), nn("Normalize", p=1, eps=0)),
        lambda x: functional.normalize(x.flatten(1), 1),
    ),
    "parallel": (
        nn("Parallel", *[nn("Abs"), nn("Identity")] * 2, inputDimension=2, outputDimension=2),
        lambda x: torch.cat([x[:, 0].abs(), x[:, 1], x[:, 2].abs(), x[:, 3]], 1),
    ),
    "in place": (sequence(branches(nn("Identity"), relu(inplace=True)), nn("CAddTable")), lambda x: 2 * x.relu()),
    "copied": (sequence(branches(nn("Copy"), relu(inplace=True)), nn("CSubTable")), lambda x: x - x.relu()),
    "replicas": (nn("DataParallelTable", nn("Exp"), nn("Exp")), torch.exp),
}


@pytest.mark.parametrize("name", ONE_TENSOR)
def test_a_module_computes_its_formula(tmp_path, name):
    layer, formula = ONE_TENSOR[name]
    x = numbers(2, 4, 6, 8)
    found = predicted(saved(tmp_path / "net.t7", sequence(layer)), x)["output"]
    np.testing.assert_allclose(found, formula(torch.tensor(x)).numpy(), atol=1e-5)


def graph_of(layers, inputs=1):
    """`layers` are (fields, parents), counted from the input node, 0. The last is the output node."""
    datas = [LuaTable(mapindex=table())]
    for fields, parents in layers:
        datas.append(LuaTable(fields, mapindex=table(*(datas[parent] for parent in parents))))
    nodes = [Instance("nngraph.Node", LuaTable(data=data)) for data in datas]
    return nn("gModule", forwardnodes=table(*nodes), innode=nodes[0], outnode=nodes[-1], nInputs=inputs)


def test_an_nngraph_with_two_inputs_and_outputs(tmp_path):
    picks = [({"selectindex": 1}, [0]), ({"selectindex": 2}, [0])]
    layers = [({"module": nn("CSubTable")}, [2, 1]), ({"module": nn("Tanh")}, [3]), ({}, [4, 3])]
    first, second = numbers(2, 3, 4, 4), numbers(2, 3, 4, 4, seed=1)
    found = predicted(saved(tmp_path / "net.t7", graph_of(picks + layers, 2)), {"data0": first, "data1": second})
    np.testing.assert_allclose(found["output0"], np.tanh(second - first), atol=1e-6)
    np.testing.assert_allclose(found["output1"], second - first, atol=1e-6)


def test_a_split_never_drops_slices_of_a_longer_input(tmp_path):
    path = saved(tmp_path / "net.t7", sequence(nn("SplitTable", dimension=2), nn("CAddTable")))
    np.testing.assert_allclose(predicted(path, numbers(1, 3, 2, 2))["output"], numbers(1, 3, 2, 2).sum(1), atol=1e-6)
    with pytest.raises(rewarm.RewarmError, match="cannot be reshaped"):
        predicted(path, numbers(1, 4, 2, 2))


def test_unknown_classes_are_listed_at_once(tmp_path):
    root = sequence(module("stn.Sampler"), branches(nn("Kmeans"), relu()))
    with pytest.raises(rewarm.RewarmError, match=r"'stn.Sampler' \(module 1\), 'nn.Kmeans' \(module 2.1\)"):
        rewarm.load(saved(tmp_path / "net.t7", root))


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([linear(5, 2)], (1, 5)),
        ([nn("Sum", dimension=1, nInputDims=1)], (1, 32)),
        ([nn("Reshape", size=long_storage([784])), linear(784, 2)], (1, 1, 28, 28)),
        ([convolution(2, 4, 5), view(-1, numInputDims=3), linear(4 * 37 * 41, 2)], (1, 2, 41, 45)),
        ([convolution(3, 2, 7, 2, 3), pooling("Average", 112, 1), view(2)], (1, 3, 224, 224)),
    ],
)
def test_an_input_shape_is_found(tmp_path, layers, shape):
    assert rewarm.load(saved(tmp_path / "net.t7", sequence(*layers)))._data.graph.inputs == {"data": shape}


def like_openface():
    def unit(*sizes):
        return [convolution(*sizes), batch_norm(sizes[1]), relu()]

    def lp_pooling(stride):
        scale = nn("MulConstant", constant_scalar=9)
        return nn("SpatialLPPooling", nn("Square"), pooling("Average", 3, stride), scale, nn("Sqrt"))

    def inception(channels, stride, pool):
        columns = [sequence(*unit(channels, 4, 1), *unit(4, 5, size, stride, size // 2)) for size in (3, 5)]
        return nn("Inception", nn("DepthConcat", *columns, sequence(pool, *unit(channels, 3, 1)), dimension=2))

    return sequence(
        *unit(3, 8, 7, 2, 3),
        pooling("Max", 3, 2, 1),
        nn("SpatialCrossMapLRN", size=5, alpha=0.5, beta=0.75, k=1),
        inception(8, 2, pooling("Max", 3, 2)),
        inception(13, 1, lp_pooling(1)),
        pooling("Average", 12, 1),
        view(13),
        linear(13, 6),
        nn("Normalize", p=2, eps=1e-10),
    )


def like_fast_neural_style():
    def norm(channels):
        scales = {"weight": numbers(channels, low=0.3), "bias": numbers(channels, seed=1)}
        return nn("InstanceNormalization", nOutput=channels, eps=1e-5, **scales)

    body = sequence(convolution(8, 8), norm(8), relu(True), convolution(8, 8, seed=1), norm(8))
    return sequence(
        nn("SpatialReflectionPadding", pad_l=4, pad_r=4, pad_t=4, pad_b=4),
        *(convolution(3, 4, 9, 1, 4), norm(4), relu(True), convolution(4, 8, 3, 2, 1), norm(8), relu(True)),
        sequence(branches(body, nn("ShaveImage", size=2)), nn("CAddTable")),
        *(convolution(8, 4, 3, 2, 1, name="nn.SpatialFullConvolution", adjW=1, adjH=1), norm(4), relu(True)),
        *(convolution(4, 3, 9, 1, 4), nn("Tanh"), nn("MulConstant", constant_scalar=150)),
        nn("TotalVariation", strength=1e-6),
    )


@pytest.mark.parametrize(("make", "size"), [(like_openface, (96, 96)), (like_fast_neural_style, (32, 40))])
def test_opencv_agrees(tmp_path, make, size):
    path, x = saved(tmp_path / "net.t7", make()), numbers(1, 3, *size)
    oracle = cv2.dnn.readNetFromTorch(str(path))
    oracle.setInput(x)
    expected = oracle.forward()
    np.testing.assert_allclose(predicted(path, x)["output"], expected, atol=1e-4 * np.abs(expected).max())


def test_recorded_layers(corpus):
    folders = sorted((corpus / "torch7").glob("*nn*_*"))
    for folder in folders:
        model = json.loads((folder / "case.json").read_text())["model"]
        found = predicted(folder / model, dict(np.load(folder / "inputs.npz")))
        for name, expected in np.load(folder / "expected.npz").items():
            np.testing.assert_allclose(found[name], expected, atol=2e-5 * np.abs(expected).max(), err_msg=folder.name)
    assert len(folders) >= 17


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("upcunet", "waifu2x_upcunet_scale2x/scale2.0x_model.t7.gz"),
        ("resnet_14l", "waifu2x_resnet_14l/net.t7.gz"),
        ("upresnet_s", "waifu2x_upresnet_s/net.t7.gz"),
        ("vgg_7", "waifu2x_vgg_7/net.t7.gz"),
    ],
)
def test_a_built_in_is_the_recorded_network(corpus, name, case):
    recorded, built = (rewarm.load(each)._data for each in (corpus / "torch7" / case, f"waifu2x:{name}"))
    assert (built.graph, built.task) == (recorded.graph, recorded.task)


@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_a_built_in_declares_its_true_border(name):
    from rewarm.model.tasks.upscaling import UpscaleGeometry, geometry_of

    fields = architectures.built_in(name, 1).fields
    graph = rewarm.load(f"waifu2x:{name}", settings={"color": "y"})._data.graph
    assert geometry_of(graph) == UpscaleGeometry(1, fields["w2nn_scale_factor"], fields["w2nn_offset"])
