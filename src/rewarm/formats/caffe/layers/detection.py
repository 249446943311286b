"""The prior boxes, loss and detections of SSD, and those of YOLO's ports."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from rewarm import limits
from rewarm.errors import ModelError
from rewarm.formats.caffe.layer import MANY, Layer, PriorsOf, translates
from rewarm.formats.caffe.layers.losses import counting
from rewarm.formats.caffe.message import Message
from rewarm.model.ops.layout import Concat, Pad, Permute, Reshape, Slice
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.ssd import MultiBoxLoss, PriorBoxes, SSDDetectionOutput

_CODINGS: dict[str, Literal["corner", "centre_size", "corner_size"]] = {
    "CORNER": "corner",
    "CENTER_SIZE": "centre_size",
    "CORNER_SIZE": "corner_size",
}
_MAX_SIZES = 100
_DENSE_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}
_USUAL_MATCHING = {
    "share_location": True,
    "use_prior_for_matching": True,
    "map_object_to_agnostic": False,
    "ignore_cross_boundary_bbox": False,
    "bp_inside": False,
}


class OtherPriors(ModelError):
    """The offsets are those of a fork whose PriorBox differs from SSD's in nothing that a definition states."""

    def __init__(self, layer: Layer, fork: PriorsOf) -> None:
        super().__init__(str(layer.error(f"has offsets for more priors than it is given, as in {fork}.")))
        self.fork = fork


def _require_plain_priors(layer: Layer, offsets_per_prior: int) -> None:
    wanted = math.prod(layer.shape[1:]) / offsets_per_prior
    given = math.prod(layer.builder.shapes[layer.inputs[2]][2:]) / 4
    if layer.net.shared.priors != "SSD":
        return
    if wanted == 2 * given:
        raise OtherPriors(layer, "TextBoxes")
    if wanted > given and any(each.prior_box_param.min_size == [32, 64, 128] for each in layer.net.layers):
        raise OtherPriors(layer, "FaceBoxes")


def _densified(layer: Layer, op: PriorBoxes) -> PriorBoxes:
    """FaceBoxes repeats its two smallest squares over a cell, and draws every square a pixel smaller."""
    only_squares = len(op.sizes) == len(layer.spec.prior_box_param.min_size)
    layer.require(only_squares, "takes only min_size in a net of FaceBoxes. Remove the other sizes and ratios.")
    sides = [int(side) for side, _ in op.sizes]
    boxes = [(side - 1, x, y) for side in sides for y, x in itertools.product(_DENSE_SHIFTS.get(side, (0,)), repeat=2)]
    return replace(op, sizes=tuple((side, side) for side, _, _ in boxes), shifts=tuple((x, y) for _, x, y in boxes))


def _box_sizes(layer: Layer) -> list[tuple[float, float]]:
    settings = layer.spec.prior_box_param
    numbers = [*settings.min_size, *settings.max_size, *settings.aspect_ratio, *settings.width, *settings.height]
    limits.require_within(len(numbers), _MAX_SIZES, f"{settings.place}: the number of sizes and ratios")
    layer.require(all(1e-6 < each < 1e6 for each in numbers), "needs positive sizes and ratios.")
    layer.require(len(settings.max_size) in (0, len(settings.min_size)), "needs one max_size for each min_size.")
    layer.require(len(settings.width) == len(settings.height), "needs one height for each width.")
    ratios = [1.0]
    for ratio in settings.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if settings.flip else [ratio]
    sizes = list(zip(settings.width, settings.height, strict=True))
    for at, least in enumerate(settings.min_size):
        squares = [least, *(math.sqrt(least * most) for most in settings.max_size[at : at + 1])]
        sizes += [(side, side) for side in squares]
        sizes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios[1:]]
    return sizes


@translates("PriorBox", bottoms=(2, 2))
def prior_box(layer: Layer) -> None:
    settings = layer.spec.prior_box_param
    variances = settings.variance or [0.1]
    layer.require(len(variances) in (1, 4), "needs one variance, or four.")
    step = (settings.step_h or settings.step, settings.step_w or settings.step)
    image = (settings.img_h or settings.img_size, settings.img_w or settings.img_size)
    op = PriorBoxes(
        tuple(_box_sizes(layer)),
        tuple(variances * (4 // len(variances))),
        settings.offset,
        settings.clip,
        step if all(step) else (),
        image if all(image) else (),
        layer.net.shared.priors == "TextBoxes",
    )
    layer.top(_densified(layer, op) if layer.net.shared.priors == "FaceBoxes" else op, *layer.inputs)


@translates("DetectionOutput", bottoms=(3, 4))
def detection_output(layer: Layer) -> None:
    settings, suppression = layer.spec.detection_output_param, layer.spec.detection_output_param.nms_param
    op = SSDDetectionOutput(
        settings.num_classes,
        _CODINGS[settings.code_type],
        settings.background_label_id,
        settings.confidence_threshold,
        suppression.nms_threshold,
        suppression.eta,
        suppression.top_k if suppression.top_k >= 0 else None,
        settings.keep_top_k if settings.keep_top_k >= 0 else None,
        settings.share_location,
        settings.variance_encoded_in_target,
        settings.clip,
    )
    _require_plain_priors(layer, 4 if op.shared_boxes else 4 * op.classes)
    layer.top(op, *layer.inputs[:3])


@translates("MultiBoxLoss", bottoms=(4, 4), loss=True)
def multibox_loss(layer: Layer) -> None:
    settings = layer.spec.multibox_loss_param
    mining = ("NONE", "MAX_NEGATIVE")[settings.do_neg_mining] if "do_neg_mining" in settings else settings.mining_type
    odd = [name for name, usual in _USUAL_MATCHING.items() if getattr(settings, name) != usual]
    odd += ["mining_type"] * (mining == "HARD_EXAMPLE") + ["conf_loss_type"] * (settings.conf_loss_type == "FocalLoss")
    odd += ["nms_param"] * ("nms_param" in settings) + [name for name, _, _ in settings.unknown_fields()]
    layer.require(not odd, f"sets {', '.join(odd)} in a way that rewarm does not implement. Use SSD's usual settings.")
    op = MultiBoxLoss(
        settings.num_classes,
        _CODINGS[settings.code_type],
        settings.background_label_id,
        settings.overlap_threshold if settings.match_type == "PER_PREDICTION" else None,
        settings.neg_pos_ratio if mining == "MAX_NEGATIVE" else None,
        settings.neg_overlap,
        settings.loc_weight,
        settings.loc_loss_type == "SMOOTH_L1",
        settings.conf_loss_type == "LOGISTIC",
        settings.encode_variance_in_target,
        settings.use_difficult_gt,
        counting(layer, "valid")[1],
    )
    _require_plain_priors(layer, 4)
    layer.top(op, *layer.inputs)


@translates("DetectionEvaluate", bottoms=(2, 3))
def detection_evaluate(layer: Layer) -> None:
    raise layer.error("is worked out by `rewarm train` and `rewarm test`, after a DetectionOutput. Remove it here.")


@translates("YoloDetectionOutput", bottoms=(1, 2))
def yolo_detection_output(layer: Layer) -> None:
    settings = layer.spec.yolo_detection_output_param
    anchors = _pairs(layer, settings.biases, range(settings.num_box))
    _yolo_detections(layer, settings, [_yolo_head(layer, x, anchors, settings.num_classes) for x in layer.inputs])


@translates("Yolov3DetectionOutput", bottoms=(1, MANY))
def yolov3_detection_output(layer: Layer) -> None:
    settings, heads = layer.spec.yolov3_detection_output_param, []
    per_head, strides = len(settings.mask) // len(layer.inputs), settings.anchors_scale[: len(layer.inputs)]
    fits = len(strides) == len(layer.inputs) and all(strides) and per_head >= settings.num_box
    layer.require(fits, "needs an anchors_scale and num_box mask entries for each bottom.")
    for at, (x, stride) in enumerate(zip(layer.inputs, strides, strict=True)):
        anchors = _pairs(layer, settings.biases, settings.mask[at * per_head :][: settings.num_box]) / stride
        heads.append(_yolo_head(layer, x, anchors, settings.num_classes, True, settings.gaussian_box))
    _yolo_detections(layer, settings, heads)


def _pairs(layer: Layer, numbers: list[float], chosen: Sequence[int]) -> np.ndarray:
    fits = 0 < len(chosen) <= len(numbers) and max(chosen) < len(numbers) // 2 and min(numbers) > 0
    layer.require(fits, "needs two positive biases for each anchor.")
    return np.array([numbers[2 * at : 2 * at + 2] for at in chosen])


def _yolo_head(
    layer: Layer, x: str, anchors: np.ndarray, classes: int, logistic: bool = False, gaussian: bool = False
) -> tuple[str, str, str]:
    """Return a head as SSD's offsets, scores and priors. `anchors` are in cells."""
    step = 2 if gaussian else 1  # each coordinate is followed by its uncertainty
    width = 4 * step + 1 + classes
    layer.require(layer.builder.shapes[x][1:2] == (len(anchors) * width,), f"needs {len(anchors) * width} channels.")
    entries = layer.chain(x, Permute((0, 2, 3, 1)), Reshape((0, -1, len(anchors), width)))
    sigmoid = Activation("sigmoid")
    centres = layer.times(layer.chain(entries, Slice(3, 0, 2 * step, step), sigmoid, Affine(shift=-0.5)), 1 / anchors)
    offsets = layer.step(Concat(3), centres, layer.step(Slice(3, 2 * step, 4 * step, step), entries))
    factors = [
        layer.chain(entries, Slice(3, 4 * step, 4 * step + 1), sigmoid),
        layer.chain(entries, Slice(3, 4 * step + 1), sigmoid if logistic else Softmax(3)),
    ]
    if gaussian:
        factors.append(layer.chain(entries, Slice(3, 1, 8, 2), sigmoid, Reduce("mean", (3,)), Affine(-1, 1)))
    scores = layer.chain(layer.times(*factors), Pad(((1, 0),)), Reshape((0, -1)))
    priors = layer.step(PriorBoxes(tuple(map(tuple, anchors.tolist()))), x, x)
    return layer.step(Reshape((0, -1)), offsets), scores, priors


def _yolo_detections(layer: Layer, settings: Message, heads: list[tuple[str, str, str]]) -> None:
    joined = [layer.step(Concat(axis), *parts) for axis, parts in zip((1, 1, 2), zip(*heads, strict=True), strict=True)]
    thresholds = (settings.confidence_threshold, settings.nms_threshold)
    op = SSDDetectionOutput(
        settings.num_classes + 1, "centre_size", 0, *thresholds, scaled_offsets=True, across_classes=True
    )
    layer.top(op, *joined)
