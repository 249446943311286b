"""The layers without weights, heads apart."""

import math

from rewarm.formats.darknet.activations import activated
from rewarm.formats.darknet.network import DarknetNetwork
from rewarm.model.ops.layout import Concat, Pad, Permute, Reshape, Resize, Slice, reorg_steps
from rewarm.model.ops.pointwise import Affine, Dropout, Elementwise, Identity
from rewarm.model.ops.pooling import Pool, Reduce


def passing(net: DarknetNetwork) -> str:
    return net.previous


def activation(net: DarknetNetwork) -> str:
    return activated(net, net.previous, "linear")


def dropout(net: DarknetNetwork) -> str:
    ratio = net.section.number("probability", 0.2, 0, 0.999999)
    return net.apply(Dropout(ratio) if net.training and ratio else Identity(), net.previous)


def avgpool(net: DarknetNetwork) -> str:
    return net.apply(Reduce("mean", (2, 3)), net.previous)


def pool(net: DarknetNetwork) -> str:
    section = net.section
    # A pair is the height and the width, in the fork of the OCR nets.
    pair = section.wholes("stride") if section.text("stride").count(",") == 1 else ()
    stride, *_, across = pair * 2 if pair and min(pair) > 0 else [section.whole("stride", 1, least=1)] * 2
    size = section.whole("size", stride, least=1)
    total = section.whole("padding", size - 1, least=0)
    if total - total // 2 >= size:
        raise section.refusal("padding", f"Windows of size {size} would hold nothing but padding.")
    op = Pool(
        "max" if section.kind == "maxpool" else "average",
        window=(size, size),
        stride=(section.whole("stride_y", stride, least=1), section.whole("stride_x", across, least=1)),
        padding=((total // 2, total - total // 2),) * 2,
        divisor="inside",
    )
    return net.apply(op, net.previous)


def route(net: DarknetNetwork) -> str:
    section = net.section
    values = net.referenced("layers")
    groups, group = (
        section.whole("groups", 1 + (section.kind == "route_lhalf"), least=1),
        section.whole("group_id", 0, least=0),
    )
    if group >= groups:
        raise section.refusal("group_id", f"It must be less than groups={groups}.")
    if any(net.shape(value)[1] % groups for value in values):
        raise section.refusal("groups", "It must divide the channels of each routed layer.")
    if groups > 1:
        widths = [net.shape(value)[1] // groups for value in values]
        slices = [Slice(1, group * width, (group + 1) * width) for width in widths]
        values = [net.apply(op, value) for op, value in zip(slices, values, strict=True)]
    return values[0] if len(values) == 1 else net.apply(Concat(), *values)


def channel_slice(net: DarknetNetwork) -> str:
    section, [value, *_] = net.section, net.referenced("from")
    start, end = (section.whole(key, 2, least=0) for key in ("start", "end"))
    if not start < end <= net.shape(value)[1]:
        raise section.refusal("end", f"It must lie past start={start}, within the {net.shape(value)[1]} channels.")
    return net.apply(Slice(1, start, end), value)


def channel_shuffle(net: DarknetNetwork) -> str:
    groups, channels = net.section.whole("groups", 2, least=1), net.shape(net.previous)[1]
    if channels % groups:
        raise net.section.refusal("groups", f"It must divide the {channels} channels.")
    return net.chain(net.previous, Reshape((groups, -1), 1, 1), Permute((0, 2, 1, 3, 4)), Reshape((-1,), 1, 2))


def shortcut(net: DarknetNetwork) -> str:
    section = net.section
    others = net.referenced("from")
    weights = (section.number("alpha", 1), *[section.number("beta", 1)] * len(others))
    if weights[0] != 1 and any(net.shape(other) != net.shape(net.previous) for other in others):
        raise section.refusal("alpha", "rewarm implements it between layers of one shape only.")
    op = Elementwise("sum", weights if set(weights) != {1} else ())
    return activated(net, net.apply(op, net.previous, *(_matched(net, other) for other in others)), "linear")


def _matched(net: DarknetNetwork, value: str) -> str:
    """Sample, spread, cut or pad `value` to the previous layer's shape, keeping its top left corner."""
    wanted = net.shape(net.previous)
    if net.shape(value)[1] > wanted[1]:
        value = net.apply(Slice(1, 0, wanted[1]), value)
    stride, spread = net.shape(value)[3] // wanted[3], wanted[3] // net.shape(value)[3]
    if stride > 1:
        value = net.chain(value, Slice(2, step=stride), Slice(3, step=stride))
    if spread > 1:
        gaps = Pad(((0, spread - 1), (0, 0), (0, spread - 1)))
        value = net.chain(value, Reshape((0, 0, 0, 1, -1, 1)), gaps, Reshape((-1,), 4, 2), Reshape((-1,), 2, 2))
    amounts = tuple((0, want - have) for want, have in zip(wanted[1:], net.shape(value)[1:], strict=True))
    return net.apply(Pad(amounts), value) if net.shape(value) != wanted else value


def gated(net: DarknetNetwork) -> str:
    """The previous layer is the gate: by element in [sam], else by channel or by position."""
    section, [value, *_] = net.section, net.referenced("from")
    batch, channels, height, width = shape = net.shape(value)
    if section.kind == "scale_channels":
        shape = (batch, 1, height, width) if section.flag("scale_wh") else (batch, channels, 1, 1)
    if net.shape(net.previous) != shape:
        raise section.refusal("from", f"That needs a gate of {shape[1:]}, not {net.shape(net.previous)[1:]}.")
    return activated(net, net.apply(Elementwise("product"), value, net.previous), "linear")


def by_channel(net: DarknetNetwork) -> str:
    """YOLOR's, which add an implicit vector or multiply by it."""
    op = Elementwise("sum" if net.section.kind == "shift_channels" else "product")
    return net.apply(op, net.previous, net.referenced("from")[0])


def upsample(net: DarknetNetwork) -> str:
    stride, scale = net.section.whole("stride", 2), net.section.number("scale", 1)
    if stride < 0:
        x, scale = net.apply(Pool("average", (-stride,) * 2, (-stride,) * 2), net.previous), scale * stride**2
    else:
        x = net.apply(Resize("nearest", (float(stride), float(stride))), net.previous)
    return x if scale == 1 else net.apply(Affine(scale), x)


def reorg(net: DarknetNetwork) -> str:
    """[reorg3d] is space-to-depth with the phases slowest. No step names H or W, so any input size works."""
    section, channels = net.section, net.shape(net.previous)[1]
    if extra := section.whole("extra", 0, least=0):  # zeros after the flattened input
        return net.chain(net.previous, Reshape((0, -1)), Pad(((0, extra),)), Reshape((0, 0, 1, 1)))
    focuses = net.cfg.is_yolor and "stride" not in section  # YOLOR's takes the phases down before across
    stride = section.whole("stride", 1 + focuses, least=1)
    if (section.kind == "reorg3d" or focuses) and not section.flag("reverse"):
        blocks = (Reshape((-1, stride), 3, 1), Reshape((-1, stride), 2, 1))
        order = (0, 5, 3, 1, 2, 4) if focuses else (0, 3, 5, 1, 2, 4)
        return net.chain(net.previous, *blocks, Permute(order), Reshape((-1,), 1, 3))
    if channels % stride**2:
        raise section.refusal("stride", f"Its square must divide the {channels} channels.")
    return net.chain(net.previous, *reorg_steps(channels, stride, section.flag("reverse")))


def crop(net: DarknetNetwork) -> str:
    section = net.section
    sizes = [section.whole(key, 1, least=1) for key in ("crop_height", "crop_width")]
    spare = [have - want for have, want in zip(net.shape(net.previous)[2:], sizes, strict=True)]
    if min(spare) < 0:
        raise section.refusal("crop_width", f"The crop must fit its input of {net.shape(net.previous)[2:]}.")
    if net.training and any(spare):
        section.remark("", "[crop] takes the centre in training too; Darknet moves it at random.")
    x = net.apply(Pad(tuple((-(each // 2), -math.ceil(each / 2)) for each in spare)), net.previous)
    return x if section.flag("noadjust") else net.apply(Affine(2, -1), x)
