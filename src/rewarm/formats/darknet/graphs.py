"""From a cfg to its graphs."""

from collections.abc import Callable
from dataclasses import replace

from rewarm.errors import ModelError, RewarmError
from rewarm.formats.darknet import heads, learned, other_heads, plumbing
from rewarm.formats.darknet.cfg import YOLOR_KINDS, Cfg
from rewarm.formats.darknet.network import DATA, DarknetNetwork, batch_and_parts, input_size
from rewarm.model import custom
from rewarm.model.graph import Graph
from rewarm.model.input_size import PROBE_SIDE, size_remedy
from rewarm.model.ops.pointwise import Identity, StopGradient
from rewarm.model.record import Shape

_LAYERS: dict[str, Callable[[DarknetNetwork], str]] = {
    "convolutional": learned.convolutional,
    "connected": learned.connected,
    "local": learned.local,
    "depthwise": learned.depthwise,
    "se": learned.squeeze_and_excite,
    **dict.fromkeys(("rnn", "crnn"), learned.recurrent),
    "gru": learned.gru,
    "lstm": learned.lstm,
    **dict.fromkeys(("implicit", "implicit_add", "implicit_mul"), learned.implicit),
    **dict.fromkeys(YOLOR_KINDS, plumbing.by_channel),
    "route_lhalf": plumbing.route,
    "detection": other_heads.detection,
    "Gaussian_yolo": other_heads.gaussian,
    "batchnorm": learned.batchnorm,
    "activation": plumbing.activation,
    "maxpool": plumbing.pool,
    "local_avgpool": plumbing.pool,
    "avgpool": plumbing.avgpool,
    "dropout": plumbing.dropout,
    "route": plumbing.route,
    "channel_slice": plumbing.channel_slice,
    "channel_shuffle": plumbing.channel_shuffle,
    "shortcut": plumbing.shortcut,
    "sam": plumbing.gated,
    "scale_channels": plumbing.gated,
    "upsample": plumbing.upsample,
    "reorg": plumbing.reorg,
    "reorg3d": plumbing.reorg,
    "crop": plumbing.crop,
    "empty": plumbing.passing,
    "cost": plumbing.passing,
    "softmax": heads.softmax,
    "region": heads.grid,
    "yolo": heads.grid,
}


def build(cfg: Cfg, training: bool = False, size: Shape = ()) -> DarknetNetwork:
    """Add every layer, for one sample to predict or for one pass of a step to train."""
    try:
        return _build(cfg, training, size)
    except ModelError as error:
        if remedy := not (size or training) and _size_remedy(cfg):
            height, width = input_size(cfg)[1:]
            raise ModelError(
                f"{cfg.net.place('width')}: width={width} and height={height} do not fit. {remedy}"
            ) from error
        raise


def _size_remedy(cfg: Cfg) -> str:
    """The input's size is to blame if the net can be built at another."""
    try:
        channels, *size = input_size(cfg)
        probed = _build(cfg, False, (channels, PROBE_SIDE, PROBE_SIDE)).builder.shapes
    except RewarmError:
        return ""
    return size_remedy(tuple(size), probed.values())


def _build(cfg: Cfg, training: bool, size: Shape) -> DarknetNetwork:
    net = DarknetNetwork(cfg, training)
    batch, parts = batch_and_parts(cfg) if training else (1, 1)
    for index, section in enumerate(cfg.layers):
        steps = section.whole("stopbackward", 0)
        if steps == 1:
            net.frozen_through = index
        elif steps > 1 and training:
            net.delays.append((index, steps * batch * parts))
    net.builder.place = cfg.net.place()
    net.builder.input(DATA, (batch, *(size or input_size(cfg))))
    for section in cfg.layers:
        net.builder.place = section.place()
        nodes = len(net.builder.nodes)
        value = (learned.registered if section.kind in custom.registered() else _LAYERS[section.kind])(net)
        if training and section.flag("onlyforward"):
            value = net.apply(StopGradient(), value)
        if len(net.builder.nodes) == nodes:
            # Every section is a layer that can be listed and asked for.
            value = net.apply(Identity(), value)
        net.builder.names[net.name] = value
        net.values.append(value)
    return net


def output_index(cfg: Cfg) -> int:
    return max((index for index, section in enumerate(cfg.layers) if section.kind != "cost"), default=0)


def prediction_graph(net: DarknetNetwork) -> Graph:
    return net.builder.finish(f"layer{index}" for index in heads.detector_indices(net.cfg) or [output_index(net.cfg)])


def training_graph(cfg: Cfg, size: Shape = (), truth: Shape | None = None) -> Graph:
    net = build(cfg, training=True, size=size)
    heads.add_losses(net, truth)
    graph = net.builder.finish(())
    graph = graph.needed_for(value for loss in graph.losses for value in (loss.objective, loss.reported))
    kept = {DATA, *(value for node in graph.nodes for value in node.outputs)}
    return replace(graph, names={name: value for name, value in graph.names.items() if value in kept})
