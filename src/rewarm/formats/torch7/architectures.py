"""waifu2x's networks as trees of nn modules with hollow weights, so that they load and save as files do."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from rewarm.formats.torch7.objects import Instance, LuaTable, Tensor, long_storage, module


def convolution(
    channels: int, filters: int, window: int = 3, stride: int = 1, pad: int = 0, *, name: str = "", bias: bool = True
) -> Instance:
    """The default class is the one that waifu2x builds, which keeps its weights as a matrix."""
    planes = (channels, filters) if "Full" in name else (filters, channels)
    shape = (*planes, window, window) if name else (filters, channels * window**2)
    return module(
        name or "nn.SpatialConvolutionMM",
        nInputPlane=channels,
        nOutputPlane=filters,
        **{field + axis: size for field, size in (("k", window), ("d", stride), ("pad", pad)) for axis in "WH"},
        **dict.fromkeys(["adjW", "adjH"] if "Full" in name else [], 0),
        **{field: Tensor.hollow(*shape) for field in ("weight", "gradWeight")},
        **{field: Tensor.hollow(filters) for field in ("bias", "gradBias") if bias},
    )


def doubling(channels: int, filters: int, window: int = 4, pad: int = 3, *, bias: bool = True) -> Instance:
    return convolution(channels, filters, window, 2, pad, name="nn.SpatialFullConvolution", bias=bias)


def sequence(*modules: Instance) -> Instance:
    return module("nn.Sequential", *modules)


def branches(*modules: Instance) -> Instance:
    return module("nn.ConcatTable", *modules, output=LuaTable())


def added() -> Instance:
    return module("nn.CAddTable", gradInput=LuaTable())


def leaky() -> Instance:
    return module("nn.LeakyReLU", negval=0.1, inplace=True)


def crop(border: int) -> Instance:
    return module("nn.SpatialZeroPadding", pad_l=-border, pad_r=-border, pad_t=-border, pad_b=-border)


def clipped() -> Instance:
    return module("w2nn.InplaceClip01")


def flattened() -> Instance:
    return module("nn.View", size=long_storage([-1]), numElements=1, numInputDims=3)


def stack(*widths: int) -> list[Instance]:
    """3 x 3 convolutions through these numbers of channels."""
    return [layer for pair in pairwise(widths) for layer in (convolution(*pair), leaky())]


def excitation(channels: int) -> list[Instance]:
    """Scale each channel by a gate computed from the means of all channels."""
    means = [module("nn.Mean", dimension=-1, nInputDims=-1, sizeAverage=True, squeeze=True) for _ in "WH"]
    gate = sequence(
        sequence(*means, module("nn.View", size=long_storage([-1, channels, 1, 1]), numElements=channels)),
        convolution(channels, channels // 8, 1),
        module("nn.ReLU", threshold=0, val=0, inplace=True),
        convolution(channels // 8, channels, 1),
        module("nn.Sigmoid"),
    )
    buffers: dict[str, Any] = {name: Tensor("torch.FloatTensor") for name in ("grad_tmp", "scale")}
    return [branches(module("nn.Identity"), gate), module("w2nn.ScaleTable", gradInput=LuaTable(), **buffers)]


def residual(body: list[Instance], shortcut: Instance) -> Instance:
    return sequence(branches(sequence(*body), shortcut), added())


def residual_block(channels: int, filters: int, *, excited: bool = False) -> Instance:
    body = stack(channels, filters, filters) + (excitation(filters) if excited else [])
    return residual(body, crop(2) if channels == filters else sequence(convolution(channels, filters, 1), crop(2)))


def excited_stack(*widths: int) -> Instance:
    return sequence(*stack(*widths), *excitation(widths[-1]))


def at_half_size(inner: Instance, channels: int, border: int) -> Instance:
    down, up = convolution(channels, channels, 2, 2), doubling(channels, channels, 2, 0)
    return residual([down, leaky(), inner, up, leaky()], crop(border))


def u_net(colours: int, inner: Instance, border: int, last: Instance) -> Instance:
    return sequence(sequence(*stack(colours, 32, 64)), at_half_size(inner, 64, border), *stack(64, 64), last)


def cascade(colours: int, first_ends_with: Instance) -> list[Instance]:
    """Two U-Nets, the second correcting the first. In training the first is an output too."""
    deep = sequence(
        excited_stack(64, 64, 128), at_half_size(excited_stack(128, 256, 128), 128, 4), excited_stack(128, 64, 64)
    )
    buffers: dict[str, Any] = {"output_table": LuaTable(), "output_tensor": Tensor("torch.FloatTensor")}
    return [
        u_net(colours, excited_stack(64, 128, 64), 4, first_ends_with),
        branches(u_net(colours, deep, 16, convolution(64, colours)), crop(20)),
        branches(
            sequence(added(), clipped()),
            sequence(module("nn.SelectTable", index=2, gradInput=LuaTable()), clipped()),
        ),
        module("w2nn.AuxiliaryLossTable", i=1, gradInput=LuaTable(), **buffers),
    ]


def described(layers: list[Instance], colours: int, scale: int, offset: int, smallest_tile: int = 0) -> Instance:
    """Add the fields by which waifu2x knows how to cut images into tiles."""
    network = sequence(*layers)
    network.fields.update(w2nn_channels=colours, w2nn_scale_factor=scale, w2nn_offset=offset, w2nn_resize=scale > 1)
    if smallest_tile:
        network.fields["w2nn_valid_input_size"] = LuaTable.of(range(smallest_tile, 513, 4))
    return network


def upconv(colours: int, layers: list[Instance], width: int, offset: int) -> Instance:
    return described([*layers, doubling(width, colours, bias=False), clipped(), flattened()], colours, 2, offset)


def vgg_7(colours: int) -> Instance:
    layers = [*stack(colours, 32, 32, 64, 64, 128, 128), convolution(128, colours), clipped(), flattened()]
    return described(layers, colours, 1, 7)


def upconv_7(colours: int) -> Instance:
    return upconv(colours, stack(colours, 16, 32, 64, 128, 128, 256), 256, 14)


def upconv_7l(colours: int) -> Instance:
    return upconv(colours, stack(colours, 32, 64, 128, 192, 256, 512), 512, 14)


def resnet_14l(colours: int) -> Instance:
    blocks = [residual_block(*pair) for pair in pairwise((32, 64, 64, 128, 128, 256, 256))]
    return upconv(colours, [*stack(colours, 32), *blocks], 256, 28)


def upresnet_s(colours: int) -> Instance:
    group = residual([residual_block(64, 64, excited=True) for _ in range(3)], crop(6))
    layers = [*stack(colours, 64), group, *stack(64, 64), doubling(64, colours, bias=False), clipped()]
    return described(layers, colours, 2, 18)


def cunet(colours: int) -> Instance:
    return described(cascade(colours, convolution(64, colours)), colours, 1, 28, smallest_tile=100)


def upcunet(colours: int) -> Instance:
    return described(cascade(colours, doubling(64, colours)), colours, 2, 36, smallest_tile=76)


ARCHITECTURES: dict[str, Callable[[int], Instance]] = {
    make.__name__: make for make in (cunet, upcunet, upconv_7, upconv_7l, vgg_7, resnet_14l, upresnet_s)
}


def built_in(name: str, colours: int) -> Instance:
    network = ARCHITECTURES[name](colours)
    network.fields["w2nn_arch_name"] = name
    return network
