"""The prior boxes and detections of SSD, and the proposals of Faster R-CNN."""

import math
from typing import Literal

from rewarm import limits
from rewarm.formats.caffe.layer import Layer, translates
from rewarm.model.ops.ssd import PriorBoxes, RegionProposals, SSDDetectionOutput

_CODINGS: dict[str, Literal["corner", "centre_size", "corner_size"]] = {
    "CORNER": "corner",
    "CENTER_SIZE": "centre_size",
    "CORNER_SIZE": "corner_size",
}
_MAX_SIZES = 100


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
    )
    layer.top(op, *layer.inputs)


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
    layer.top(op, *layer.inputs[:3])


@translates("Proposal", bottoms=(3, 3), tops=(1, 2))
def proposal(layer: Layer) -> None:
    settings = layer.spec.proposal_param
    ratios, scales = settings.ratio or [0.5, 1, 2], settings.scale or [8, 16, 32]
    limits.require_within(len(ratios) + len(scales), _MAX_SIZES, f"{settings.place}: the number of ratios and scales")
    layer.require(all(1e-6 < each < 1e6 for each in (*ratios, *scales)), "needs positive ratios and scales.")
    widths = [round(settings.base_size / math.sqrt(ratio)) for ratio in ratios]
    anchors = tuple(
        (width * scale, round(width * ratio) * scale)
        for width, ratio in zip(widths, ratios, strict=True)
        for scale in scales
    )
    op = RegionProposals(
        anchors,
        settings.base_size / 2,
        settings.feat_stride,
        settings.min_size,
        settings.nms_thresh,
        settings.pre_nms_topn,
        settings.post_nms_topn,
    )
    layer.top(op, *layer.inputs)
