"""Build .t7 files from modules with seeded weights."""

import numpy as np
from PIL import Image

import rewarm
from rewarm.formats.torch7 import architectures
from rewarm.formats.torch7.objects import LuaTable, Tensor, long_storage, module
from rewarm.formats.torch7.serialiser import serialise
from rewarm.formats.torch7.tree import Module
from rewarm.formats.torch7.weights import Weights

sequence, branches = architectures.sequence, architectures.branches


def numbers(*shape, seed=0, low=-1.0):
    return np.random.default_rng([seed, *shape]).uniform(low, 1, shape).astype(np.float32)


def convolution(channels, filters, window=3, stride=1, pad=0, name="nn.SpatialConvolution", seed=0, **fields):
    layer = architectures.convolution(channels, filters, window, stride, pad, name=name)
    weight = numbers(*layer.fields["weight"].shape, seed=seed) * (3 / channels) ** 0.5 / window
    layer.fields.update(weight=Tensor.of(weight), bias=Tensor.of(numbers(filters, seed=seed) / 4), **fields)
    return layer


def linear(inputs, outputs):
    weight = Tensor.of(numbers(outputs, inputs) / inputs**0.5)
    return module("nn.Linear", weight=weight, bias=Tensor.of(numbers(outputs)))


def batch_norm(channels):
    names = ("running_mean", "running_var", "weight", "bias")
    arrays = {name: Tensor.of(numbers(channels, seed=seed, low=0.3)) for seed, name in enumerate(names)}
    return module("nn.SpatialBatchNormalization", eps=1e-5, momentum=0.1, affine=True, **arrays)


def pooling(kind, window, stride, pad=0):
    sizes = {field + axis: size for field, size in (("k", window), ("d", stride), ("pad", pad)) for axis in "WH"}
    return module(f"nn.Spatial{kind}Pooling", ceil_mode=False, **sizes)


def view(*sizes, **fields):
    return module("nn.View", size=long_storage(sizes), **fields)


def relu(inplace=False):
    return module("nn.ReLU", threshold=0, val=0, inplace=inplace)


def table(*items):
    return LuaTable.of(items)


def with_random_weights(network):
    weights, random = Weights(Module(network, "")), np.random.default_rng(0)
    shapes = {each.key: each.tensor.shape for each in weights.all()}
    weights.fill({key: random.normal(0, np.prod(shape[1:] or 400) ** -0.5, shape) for key, shape in shapes.items()})
    return network


def smoother(channels=3, scale=1, depth=2):
    """A narrow waifu2x network that is close to the identity, with a border of `depth` input pixels."""
    layers = []
    for level in range(depth):
        layer = convolution(channels, channels, seed=level)
        weight = layer.fields["weight"].array
        weight *= 0.05
        weight[range(channels), range(channels), 1, 1] += 1
        layer.fields["bias"].array[:] = 0
        layers += [layer, architectures.leaky()]
    if scale > 1:
        layers.append(convolution(channels, channels, scale, scale, name="nn.SpatialFullConvolution"))
        layers[-1].fields["weight"].array[:] = np.eye(channels)[:, :, None, None]
        layers[-1].fields["bias"].array[:] = 0
    return sequence(*layers, architectures.clipped(), architectures.flattened())


def saved(path, root, text=False):
    path.write_bytes(serialise(root, text=text))
    return path


def predicted(path, inputs):
    with rewarm.load(path).on("cpu", "torch") as net:
        return net.predict(inputs)


def scene(height, width, channels=3, seed=0):
    """An image with smooth parts and edges."""
    random, (rows, columns) = np.random.default_rng(seed), np.mgrid[:height, :width]
    waves = [np.sin(rows / a + np.cos(columns / b) * 2 + a) for a, b in random.uniform(3, 12, (channels, 2))]
    blocks = ((rows // 13 + columns // 9) % 2)[..., None]
    return (110 + 70 * np.stack(waves, axis=2) + 50 * blocks).astype(np.uint8)


def image_folder(folder, count, side=96):
    folder.mkdir()
    for number in range(count):
        Image.fromarray(scene(side, side, seed=number)).save(folder / f"{number}.png")
    return folder
