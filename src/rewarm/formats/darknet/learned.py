"""The layers that have weights. Keys are "layerN/" and weights, biases, scales, mean or variance."""

import math

from rewarm.formats.darknet.activations import activated
from rewarm.formats.darknet.network import DarknetNetwork, StoredArray
from rewarm.model import custom
from rewarm.model.fillers import ConstantFiller, UniformFiller
from rewarm.model.op import Op
from rewarm.model.ops.convolution import Convolution, Linear
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import DelayedGradient

ONES = ConstantFiller(1.0)
_NORM = ("scales", "mean", "variance")


def convolutional(net: DarknetNetwork) -> str:
    section = net.section
    size, stride = section.whole("size", 1, least=1), section.whole("stride", 1, least=1)
    dilation = section.whole("dilation", 1, least=1) if size > 1 else 1
    padding = dilation * (size // 2 if section.flag("pad") else section.whole("padding", 0, least=0))
    normalised = section.flag("batch_normalize")
    op = Convolution(
        filters=section.whole("filters", 1, least=1),
        window=(size, size),
        stride=(section.whole("stride_y", stride, least=1), section.whole("stride_x", stride, least=1)),
        padding=((padding, padding),) * 2,
        dilation=(dilation, dilation),
        groups=max(section.whole("groups", 1), 1),
        bias=not normalised,
    )
    owner = _owner(net)
    x = _weighted(net, op, owner, normalised)
    if owner == net.name:
        _store(net, ("biases", *_NORM * normalised, "weights"))
    return activated(net, x, "logistic")


def connected(net: DarknetNetwork) -> str:
    normalised = net.section.flag("batch_normalize")
    x = _weighted(net, Linear(net.section.whole("output", 1, least=1), bias=not normalised), net.name, normalised)
    _store(net, ("biases", "weights", *_NORM * normalised))
    return net.apply(Reshape((0, 0, 1, 1)), activated(net, x, "logistic"))


def batchnorm(net: DarknetNetwork) -> str:
    x = _normalised(net, net.previous, net.name)
    _store(net, ("biases", *_NORM))
    return _delayed(net, x)


def registered(net: DarknetNetwork) -> str:
    """A custom layer reads what a [route] or a [shortcut] with its options would, and else the layer before."""
    section = net.section
    inputs = net.referenced("layers") if "layers" in section else [net.previous]
    inputs += net.referenced("from") if "from" in section else []
    lists = {key: [custom.literal(each) for each in section.text(key).split(",")] for key in section.options}
    settings = {key: values if len(values) > 1 else values[0] for key, values in lists.items()}
    declaration = custom.Declaration(section.kind, net.name, settings, list(map(net.shape, inputs)), net.training)
    built = custom.registered()[section.kind].build(declaration)
    keys = tuple(f"{net.name}/{role}" for role in built.fillers)
    x = net.apply(built.op, *inputs, parameters=keys)
    for key, filler in zip(keys, built.fillers.values(), strict=True):
        net.builder.configure(key, filler=filler)
    if keys:
        _store(net, tuple(built.fillers))
    return x


def _owner(net: DarknetNetwork) -> str:
    """Return the layer whose weights this one uses."""
    if "share_index" not in net.section:
        return net.name
    owner = f"layer{net.references('share_index')[0]}"
    if f"{owner}/weights" not in net.builder.parameters:
        raise net.section.refusal("share_index", "Name a convolution that has weights of its own.")
    if (f"{owner}/scales" in net.builder.parameters) != net.section.flag("batch_normalize"):
        raise net.section.refusal("share_index", "Give both layers the same batch_normalize.")
    return owner


def _weighted(net: DarknetNetwork, op: Op, owner: str, normalised: bool) -> str:
    weights = f"{owner}/weights"
    x = net.apply(op, net.previous, parameters=(weights,) if normalised else (weights, f"{owner}/biases"))
    reach = math.sqrt(2 / math.prod(net.builder.parameters[weights].shape[1:]))
    net.builder.configure(weights, filler=UniformFiller(-reach, reach))
    return _delayed(net, _normalised(net, x, owner) if normalised else x)


def _normalised(net: DarknetNetwork, x: str, owner: str) -> str:
    learning = net.training and net.index > net.frozen_through
    keep = net.cfg.net.number("statistics_momentum", 0.99, 0, 1)
    op = BatchNorm(statistics="batch", keep=keep, unbiased=True) if learning else BatchNorm()
    mean, variance, scales, biases = (f"{owner}/{role}" for role in ("mean", "variance", "scales", "biases"))
    x = net.apply(op, x, parameters=(mean, variance, scales, biases))
    net.builder.configure(mean, role="statistic")
    net.builder.configure(variance, role="statistic", filler=ONES)
    net.builder.configure(scales, filler=ONES)
    return x


def _delayed(net: DarknetNetwork, x: str) -> str:
    samples = max((samples for last, samples in net.delays if net.index <= last), default=0)
    return net.apply(DelayedGradient(samples), x) if samples else x


def _store(net: DarknetNetwork, roles: tuple[str, ...]) -> None:
    """Note the layer's arrays in the file's order, and set how they learn."""
    section = net.section
    frozen = net.index <= net.frozen_through or section.flag("dont_update")
    rate = 0.0 if frozen else section.number("learning_rate", 1.0, least=0)
    keys = [f"{net.name}/{role}" for role in roles]
    for key in keys:
        # Darknet's Adam decays everything, and its momentum rule the weights alone.
        net.builder.configure(key, rate=rate, decay=float(key.endswith("/weights") or net.cfg.net.flag("adam")))
    flipped = frozenset([f"{net.name}/weights"] if section.flag("flipped") else [])
    net.stored.append(
        StoredArray(net.index, section, {key: net.builder.parameters[key].shape for key in keys}, flipped)
    )
