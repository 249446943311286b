"""The last layers: what they give, how it is read, and what they learn from."""

import math
from dataclasses import replace
from typing import Any, cast

from rewarm import limits
from rewarm.formats.darknet import class_tree
from rewarm.formats.darknet.cfg import Cfg, Section
from rewarm.formats.darknet.network import DATA, TRUTH, DarknetNetwork
from rewarm.model.fillers import UniformFiller
from rewarm.model.graph import Loss
from rewarm.model.op import Op
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.losses import DistributionLoss, SquaredError
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine
from rewarm.model.ops.yolo import Anchors, ObjectnessFiller, YoloHead, YoloV2Loss, YoloV3Loss
from rewarm.model.tasks.yolo import YoloDetections, YoloOutput

GRID_KINDS = ("yolo", "region")
REGRIDDED_KINDS = ("detection", "Gaussian_yolo")  # these give "layerN/grid" too, laid out as a [yolo] layer is
_TRANSPARENT_KINDS = ("avgpool", "dropout", "activation")
_GREEDY_POWER = 0.6
_NEW_HEAD_SCALE = 0.1
_NEW_HEAD_OBJECTNESS = -4.5  # a logit: about one cell in a hundred


def grid_indices(cfg: Cfg) -> list[int]:
    return [index for index, section in enumerate(cfg.layers) if section.kind in GRID_KINDS]


def detector_indices(cfg: Cfg) -> list[int]:
    """The heads that only predict count too."""
    return [index for index, section in enumerate(cfg.layers) if section.kind in (*GRID_KINDS, *REGRIDDED_KINDS)]


def class_layers(cfg: Cfg) -> dict[int, Section]:
    """Return the layers whose width follows the number of classes, each with the head that it feeds."""
    found = {}
    for index, section in enumerate(cfg.layers):
        if section.kind in (*GRID_KINDS, "softmax"):
            while index > 0 and cfg.layers[index - 1].kind in _TRANSPARENT_KINDS:
                index -= 1
            found[index - 1] = section
    return found


def anchors_of(section: Section) -> Anchors:
    count, numbers = section.whole("num", 1, least=1), section.numbers("anchors")
    limits.require_within(count, limits.LAYERS, f"{section.place('num')}: the number of anchors")
    if not numbers:
        return ((0.5, 0.5),) * count
    if len(numbers) < 2 * count or min(numbers) <= 0:
        raise section.refusal("anchors", f"num={count} needs {count} pairs of positive numbers.")
    if len(numbers) > 2 * count:
        section.remark("anchors", f"only the first num={count} pairs of anchors are used.")
    return tuple(zip(numbers[: 2 * count : 2], numbers[1 : 2 * count : 2], strict=True))


def mask_of(section: Section) -> tuple[int, ...]:
    count = len(anchors_of(section))
    mask = (section.wholes("mask") if section.kind != "region" else ()) or tuple(range(count))
    if not all(0 <= each < count for each in mask):
        raise section.refusal("mask", f"With num={count} it picks from 0 to {count - 1}.")
    return mask


def outputs_of(section: Section) -> YoloHead:
    anchors, classes = len(mask_of(section)), section.whole("classes", 20, least=1)
    if section.kind == "region":
        return YoloHead(anchors, classes, "softmax" if section.flag("softmax") else "logistic")
    squash = "none" if section.flag("new_coords") else "logistic"
    return YoloHead(anchors, classes, cast(Any, squash), section.number("scale_x_y", 1))


def grid(net: DarknetNetwork) -> str:
    op, found = outputs_of(net.section), net.shape(net.previous)[1]
    if found != op.channels:
        right = f"{op.channels} = {op.anchors} anchors x (5 + {op.classes} classes)"
        if net.index and (before := net.cfg.layers[net.index - 1]).kind == "convolutional":
            raise before.refusal(
                "filters", f"The [{net.section.kind}] on line {net.section.line} needs filters={right}."
            )
        raise net.section.refusal("classes", f"The layer before has {found} channels, and must have {right}.")
    if has_tree(net.section):
        return class_tree.region(net, op.anchors)
    if net.training and net.section.kind == "yolo":
        _start_calmly(net, op.classes)
    if has_yolor_boxes(net.cfg, net.section):
        return net.chain(net.previous, Activation("sigmoid"), replace(op, squash="none", stretch=2.0))
    return net.apply(op, net.previous)


def has_tree(section: Section) -> bool:
    return section.kind in ("region", "softmax") and bool(section.text("tree"))


def has_yolor_boxes(cfg: Cfg, section: Section) -> bool:
    """YOLOR always decodes as Darknet does after a logistic layer with new_coords=1 and scale_x_y=2."""
    return cfg.is_yolor and section.kind == "yolo" and "new_coords" not in section


def _start_calmly(net: DarknetNetwork, classes: int) -> None:
    """Let a new head start by seeing next to nothing.

    Darknet's starts at an objectness of one half in every cell. The sum of all those deltas wrecks a trained
    backbone, unless a burn-in of a thousand steps or more absorbs it.
    """
    weights, biases = (f"layer{net.index - 1}/{role}" for role in ("weights", "biases"))
    if weights in net.builder.parameters and isinstance(usual := net.builder.parameters[weights].filler, UniformFiller):
        net.builder.configure(weights, filler=UniformFiller(usual.low * _NEW_HEAD_SCALE, usual.high * _NEW_HEAD_SCALE))
        net.builder.configure(biases, filler=ObjectnessFiller(classes, _NEW_HEAD_OBJECTNESS))


def softmax(net: DarknetNetwork) -> str:
    groups, temperature = _softmax_settings(net.section)
    x = net.previous if temperature == 1 else net.apply(Affine(1 / temperature), net.previous)
    if has_tree(net.section):
        return class_tree.softmax(net, x)
    if groups == 1 and net.shape(x)[2:] == (1, 1):
        return net.apply(Softmax(), x)
    return net.chain(x, Reshape((0, groups, -1)), Softmax(2), Reshape((0, -1, 1, 1)))


def _softmax_settings(section: Section) -> tuple[int, float]:
    return section.whole("groups", 1, least=1), section.number("temperature", 1, least=1e-30)


def detection_task(cfg: Cfg) -> YoloDetections | None:
    indices = detector_indices(cfg)
    if not indices:
        return None
    last, heads = cfg.layers[indices[-1]], []
    classes = outputs_of(last).classes
    for index in indices:
        section = cfg.layers[index]
        op, anchors = outputs_of(section), anchors_of(section)
        if op.classes != classes:
            raise section.refusal("classes", f"The head on line {last.line} has {classes}: make all heads agree.")
        own = tuple(anchors[each] for each in mask_of(section))
        if section.kind == "detection":
            own = ((section.whole("side", 7) / 4,) * 2,) * len(own)  # so that a size is its output squared
        unit = "cells" if section.kind in ("region", "detection") else "pixels"
        squared = op.squash == "none" or section.kind == "detection" or has_yolor_boxes(cfg, section)
        sizes = "squared" if squared else "exponential"
        output = f"layer{index}" + "/grid" * (section.kind in REGRIDDED_KINDS or has_tree(section))
        heads.append(YoloOutput(output, own, cast(Any, unit), cast(Any, sizes)))
    powers = {"default": None, "greedynms": _GREEDY_POWER, "diounms": last.number("beta_nms", 0.6, least=0)}
    return YoloDetections(tuple(heads), classes, powers[last.choice("nms_kind", "default", powers)])


def add_losses(net: DarknetNetwork, truth_shape: tuple[int, ...] | None) -> None:
    """Add the input "truth" and each head's loss. Gradients add up over heads, and costs are averaged."""
    cfg, builder = net.cfg, net.builder
    batch = net.shape(DATA)[0]
    indices = grid_indices(cfg) or [
        index
        for index, section in enumerate(cfg.layers)
        if section.kind == "cost" or (section.kind == "softmax" and not section.flag("noloss"))
    ]
    if not indices:
        raise cfg.layers[-1].refusal("loss", "To train it, end the net with [yolo], [region], [softmax] or [cost].")
    last = cfg.layers[indices[-1]]
    rows = (
        (last.whole("max", 200, least=1), 5) if last.kind in GRID_KINDS else (math.prod(net.shape(net.values[-1])[1:]),)
    )
    builder.input(TRUTH, (batch, *(truth_shape or rows)))

    def add(index: int, op: Op, *extra: str) -> tuple[str, ...]:
        builder.place = cfg.layers[index].place()
        return builder.add(f"layer{index}", op, [net.input_of(index), TRUTH, *extra], kind=cfg.layers[index].kind)

    share = 1 / len(indices)
    for index in indices:
        section = cfg.layers[index]
        if section.kind == "cost":
            section.choice("type", "sse", ["sse"])
            objective = cost = add(index, SquaredError())[0]
            weight = section.number("scale", 1)
            if index and cfg.layers[index - 1].kind == "softmax":
                # A softmax hands the deltas that reach it straight to its logits.
                objective, _ = add(index - 1, DistributionLoss(*_softmax_settings(cfg.layers[index - 1])))
                weight /= batch
            builder.losses.append(Loss(objective, weight, cost, 2 * share))
            continue
        if section.kind == "yolo":
            objective, cost = add(index, _pyramid_loss(section), DATA)
        else:
            is_region = section.kind == "region"
            objective, cost = add(
                index, _region_loss(section) if is_region else DistributionLoss(*_softmax_settings(section))
            )
        builder.losses.append(Loss(objective, section.number("delta_normalizer", 1) / batch, cost, share / batch))


def _region_loss(section: Section) -> YoloV2Loss:
    return YoloV2Loss(
        outputs_of(section),
        anchors_of(section),
        ignore_above=section.number("thresh", 0.5),
        box_weight=section.number("coord_scale", 1),
        object_weight=section.number("object_scale", 1),
        background_weight=section.number("noobject_scale", 1),
        class_weight=section.number("class_scale", 1),
        match_anchors=section.flag("bias_match"),
        rescore=section.flag("rescore"),
    )


def _pyramid_loss(section: Section) -> YoloV3Loss:
    head = outputs_of(section)
    box_loss = section.choice("iou_loss", "mse", ["mse", "iou", "giou", "diou", "ciou"])
    max_delta = section.number("max_delta", 0, least=0) if "max_delta" in section else None
    counts = [max(each, 1) for each in section.wholes("counters_per_class")]
    if counts and len(counts) != head.classes:
        raise section.refusal("counters_per_class", f"Give one count for each of the {head.classes} classes.")
    commonest = max(counts, default=1)
    return YoloV3Loss(
        head,
        anchors_of(section),
        mask_of(section),
        cast(Any, box_loss),
        ignore_above=section.number("ignore_thresh", 0.5),
        also_above=section.number("iou_thresh", 1),
        # The forks disagree on mse. A cfg that does not name the option is taken to be pjreddie's.
        box_weight=section.number("iou_normalizer", 1 if box_loss == "mse" else 0.75),
        object_weight=section.number("obj_normalizer", 1),
        max_delta=max_delta,
        smooth_objectness=section.flag("objectness_smooth"),
        label_smoothing=section.number("label_smooth_eps", 0, 0, 1),
        class_weights=tuple(min(commonest / each, max_delta or math.inf) for each in counts),
        class_weight=section.number("cls_normalizer", 1),
    )
