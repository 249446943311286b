"""The layers that have weights. Keys are "layerN/" and weights, biases, scales, mean or variance."""

import math
from dataclasses import replace

from rewarm.formats.darknet.activations import HARD_SIGMOID, activated
from rewarm.formats.darknet.cfg import Section
from rewarm.formats.darknet.network import DarknetNetwork, StoredArray
from rewarm.model import custom
from rewarm.model.fillers import ConstantFiller, GaussianFiller, UniformFiller
from rewarm.model.op import Op
from rewarm.model.ops.convolution import BinaryConvolution, Convolution, Linear
from rewarm.model.ops.layout import Permute, Reshape
from rewarm.model.ops.normalisation import BatchNorm
from rewarm.model.ops.pointwise import Activation, ActivationKind, Affine, DelayedGradient, Elementwise, Scale, Variable
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import Threshold
from rewarm.model.ops.sequences import Carry
from rewarm.model.ops.windows import Im2Col
from rewarm.model.record import Shape

ONES = ConstantFiller(1.0)
_YOLOR_EPSILON = 1e-4
_NORM = ("scales", "mean", "variance")


def convolutional(net: DarknetNetwork) -> str:
    section, owner, x = net.section, _owner(net), net.previous
    op: Op = _convolution(section, section.whole("filters", 1, least=1), 1)
    if section.flag("xnor"):
        x = net.chain(x, Threshold(), Affine(2, -1))
    if isinstance(op, Convolution) and (section.flag("xnor") or section.flag("binary")):
        op = BinaryConvolution(op)
    return _layer(net, op, x, owner, stores=owner == net.name)


def depthwise(net: DarknetNetwork) -> str:
    channels = net.shape(net.previous)[1]
    op = _convolution(net.section, net.section.whole("filters", channels, least=1), 1)
    return _layer(net, replace(op, groups=channels), net.previous, net.name)


def squeeze_and_excite(net: DarknetNetwork) -> str:
    """MobileNetV3's gate, as the PyTorch ports that prune YOLOv3 have it."""
    channels, gate = net.shape(net.previous)[1], net.apply(Reduce("mean", (2, 3)), net.previous)
    for part, filters, ending in (
        ("squeeze", channels // 4, (Activation("relu"),)),
        ("excite", channels, HARD_SIGMOID),
    ):
        owner = f"{net.name}/{part}"
        gate = net.chain(_weighted(net, Convolution(filters, (1, 1), bias=False), gate, owner, False), *ending)
        _store(net, ("weights",), owner)
    return net.apply(Elementwise("product"), net.previous, gate)


def _convolution(section: Section, filters: int, usual_size: int) -> Convolution:
    size, stride = section.whole("size", usual_size, least=1), section.whole("stride", 1, least=1)
    dilation = section.whole("dilation", 1, least=1) if size > 1 else 1
    padding = dilation * (size // 2 if section.flag("pad") else section.whole("padding", 0, least=0))
    return Convolution(
        filters=filters,
        window=(size, size),
        stride=(section.whole("stride_y", stride, least=1), section.whole("stride_x", stride, least=1)),
        padding=((padding, padding),) * 2,
        dilation=(dilation, dilation),
        groups=max(section.whole("groups", 1), 1),
        bias=not section.flag("batch_normalize"),
    )


def _linear(section: Section, outputs: int) -> Linear:
    return Linear(outputs, bias=not section.flag("batch_normalize"))


def _layer(net: DarknetNetwork, op: Op, x: str, owner: str, stores: bool = True) -> str:
    """A convolution or a connected layer, with its batch normalisation and its activation."""
    normalised = net.section.flag("batch_normalize")
    x, norm = _weighted(net, op, x, owner, normalised), _NORM * normalised
    if stores:
        _store(net, ("biases", "weights", *norm) if isinstance(op, Linear) else ("biases", *norm, "weights"), owner)
    return activated(net, x, "logistic")


def connected(net: DarknetNetwork) -> str:
    x = _layer(net, _linear(net.section, net.section.whole("output", 1, least=1)), net.previous, net.name)
    return net.apply(Reshape((0, 0, 1, 1)), x)


def recurrent(net: DarknetNetwork) -> str:
    """One step of [rnn] or [crnn]. The state is carried to the next prediction."""
    section = net.section
    outputs = section.whole("output", 1, least=1)
    hidden = section.whole("hidden", outputs, least=1)
    inner, outer = (
        _linear(section, each) if section.kind == "rnn" else _convolution(section, each, 3)
        for each in (hidden, outputs)
    )
    drive = _layer(net, inner, net.previous, f"{net.name}/input")
    state = _recalled(net, "state", net.shape(drive))
    terms = [drive, _layer(net, inner, state, f"{net.name}/self"), *[state] * section.flag("shortcut")]
    state = _carried(net, "state", net.apply(Elementwise("sum"), *terms))
    x = _layer(net, outer, state, f"{net.name}/output")
    return net.apply(Reshape((0, 0, 1, 1)), x) if section.kind == "rnn" else x


def gru(net: DarknetNetwork) -> str:
    state = _recalled(net, "state", _state_shape(net))
    update, reset = (_gate(net, name, state, "sigmoid") for name in "zr")
    kept = net.apply(Elementwise("product"), reset, state)
    fresh = _gate(net, "h", kept, "tanh" if net.section.flag("tanh") else "sigmoid")
    change = net.apply(Elementwise("product"), update, net.apply(Elementwise("sum", (1, -1)), state, fresh))
    return net.apply(Reshape((0, 0, 1, 1)), _carried(net, "state", net.apply(Elementwise("sum"), fresh, change)))


def lstm(net: DarknetNetwork) -> str:
    state, cell = (_recalled(net, name, _state_shape(net)) for name in ("state", "cell"))
    forget, admit, show = (_gate(net, name, state, "sigmoid") for name in "fio")
    terms = [
        net.apply(Elementwise("product"), *pair) for pair in ((forget, cell), (admit, _gate(net, "g", state, "tanh")))
    ]
    cell = _carried(net, "cell", net.apply(Elementwise("sum"), *terms))
    state = net.apply(Elementwise("product"), show, net.apply(Activation("tanh"), cell))
    return net.apply(Reshape((0, 0, 1, 1)), _carried(net, "state", state))


def _state_shape(net: DarknetNetwork) -> Shape:
    return net.shape(net.previous)[0], net.section.whole("output", 1, least=1)


def _gate(net: DarknetNetwork, name: str, state: str, activation: ActivationKind) -> str:
    """Darknet's names: "u" and the gate's letter for the weights of the input, and "w" for those of the state."""
    op, normalised = _linear(net.section, net.shape(state)[1]), net.section.flag("batch_normalize")
    terms = []
    for owner, x in ((f"{net.name}/u{name}", net.previous), (f"{net.name}/w{name}", state)):
        terms.append(_weighted(net, op, x, owner, normalised))
        _store(net, ("biases", "weights", *_NORM * normalised), owner)
    return net.apply(Activation(activation), net.apply(Elementwise("sum"), *terms))


def _recalled(net: DarknetNetwork, name: str, shape: Shape) -> str:
    value = net.apply(Variable(shape), parameters=(f"{net.name}/{name}",))
    net.builder.configure(f"{net.name}/{name}", role="carried")
    return value


def _carried(net: DarknetNetwork, name: str, value: str) -> str:
    return net.apply(Carry(), value, parameters=(f"{net.name}/{name}",))


def local(net: DarknetNetwork) -> str:
    """A convolution with filters of its own at each place: one group for each window."""
    section = net.section
    size, stride, filters = (section.whole(key, 1, least=1) for key in ("size", "stride", "filters"))
    pad = section.whole("pad", 0, least=0)
    if pad and size != 2 * pad + 1:
        raise section.refusal("pad", f"It is the amount of padding here, which must be {size // 2} or 0.")
    windows = net.apply(Im2Col(Convolution(1, (size, size), (stride, stride), ((pad, pad),) * 2)), net.previous)
    *_, height, width = net.shape(windows)
    op = Convolution(height * width * filters, (1, 1), groups=height * width, bias=False)
    x = _weighted(net, op, net.chain(windows, Permute((0, 2, 3, 1)), Reshape((0, -1, 1, 1))), net.name, False)
    x = net.chain(x, Reshape((0, height, width, filters)), Permute((0, 3, 1, 2)))
    x = net.apply(Scale(multiply=False, span=-1), x, parameters=(f"{net.name}/biases",))
    _store(net, ("biases", "weights"))
    return activated(net, x, "logistic")


def implicit(net: DarknetNetwork) -> str:
    """A learned vector."""
    section, key = net.section, f"{net.name}/weights"
    x = net.apply(Variable((1, section.whole("filters", 128, least=1), 1, 1)), parameters=(key,))
    mean, spread = section.number("mean", section.kind == "implicit_mul"), 0.2 if section.kind == "implicit" else 0.02
    net.builder.configure(key, filler=GaussianFiller(section.number("std", spread, least=0), mean))
    _store(net, ("weights",))
    return x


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


def _weighted(net: DarknetNetwork, op: Op, x: str, owner: str, normalised: bool) -> str:
    weights = f"{owner}/weights"
    count = len(net.builder.parameter_shapes(net.name, op, [x]))
    x = net.apply(op, x, parameters=(weights, f"{owner}/biases")[:count])
    reach = math.sqrt(2 / math.prod(net.builder.parameters[weights].shape[1:]))
    net.builder.configure(weights, filler=UniformFiller(-reach, reach))
    return _delayed(net, _normalised(net, x, owner) if normalised else x)


def _normalised(net: DarknetNetwork, x: str, owner: str) -> str:
    learning = net.training and net.index > net.frozen_through
    keep = net.cfg.net.number("statistics_momentum", 0.99, 0, 1)
    op = BatchNorm(statistics="batch", keep=keep, unbiased=True) if learning else BatchNorm()
    op = replace(op, epsilon=_YOLOR_EPSILON) if net.cfg.is_yolor else op
    mean, variance, scales, biases = (f"{owner}/{role}" for role in ("mean", "variance", "scales", "biases"))
    x = net.apply(op, x, parameters=(mean, variance, scales, biases))
    net.builder.configure(mean, role="statistic")
    net.builder.configure(variance, role="statistic", filler=ONES)
    net.builder.configure(scales, filler=ONES)
    return x


def _delayed(net: DarknetNetwork, x: str) -> str:
    samples = max((samples for last, samples in net.delays if net.index <= last), default=0)
    return net.apply(DelayedGradient(samples), x) if samples else x


def _store(net: DarknetNetwork, roles: tuple[str, ...], owner: str = "") -> None:
    """Note the layer's arrays in the file's order, and set how they learn."""
    section = net.section
    frozen = net.index <= net.frozen_through or section.flag("dont_update")
    rate = 0.0 if frozen else section.number("learning_rate", 1.0, least=0)
    keys = [f"{owner or net.name}/{role}" for role in roles]
    for key in keys:
        # Darknet's Adam decays everything, and its momentum rule the weights alone.
        net.builder.configure(key, rate=rate, decay=float(key.endswith("/weights") or net.cfg.net.flag("adam")))
    flipped = frozenset([f"{net.name}/weights"] if section.flag("flipped") else [])
    net.stored.append(
        StoredArray(net.index, section, {key: net.builder.parameters[key].shape for key in keys}, flipped)
    )
