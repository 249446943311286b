"""The proposals and region pooling of Faster R-CNN, R-FCN, SSH, CTPN and Cascade R-CNN."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rewarm import limits
from rewarm.formats.caffe.layer import MANY, Layer, translates
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.python_settings import python_settings
from rewarm.model.ops import regions
from rewarm.model.ops.layout import Concat, Permute, Reshape, Slice
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise
from rewarm.model.ops.ssd import PriorBoxes
from rewarm.model.ops.windows import ROIPool

_MAX_SIZES = 100
_RATIOS, _SCALES = (0.5, 1, 2), (8, 16, 32)
_TEXT_HEIGHTS = np.array([11, 16, 23, 33, 48, 68, 97, 139, 198, 283])
_SSH_KEPT = 1000
_OWN = 'Replace it by type: "Proposal", or register your own with rewarm.register_layer.'


def _anchors(layer: Layer, base: int, ratios: Sequence[float], scales: Sequence[float]) -> regions.Anchors:
    limits.require_within(len(ratios) + len(scales), _MAX_SIZES, f"{layer.spec.place}: the number of ratios and scales")
    layer.require(all(1e-6 < each < 1e6 for each in (*ratios, *scales)), "needs positive ratios and scales.")
    widths = [round(base / math.sqrt(ratio)) for ratio in ratios]
    return tuple(
        (width * scale, round(width * ratio) * scale)
        for width, ratio in zip(widths, ratios, strict=True)
        for scale in scales
    )


@translates("Proposal", bottoms=(3, 3), tops=(1, 2))
def proposal(layer: Layer) -> None:
    settings = layer.spec.proposal_param
    op = regions.RegionProposals(
        _anchors(layer, settings.base_size, settings.ratio or _RATIOS, settings.scale or _SCALES),
        settings.base_size / 2,
        settings.feat_stride,
        settings.min_size,
        settings.nms_thresh,
        settings.pre_nms_topn,
        settings.post_nms_topn,
    )
    layer.top(op, *layer.inputs)


def _numbers(layer: Layer, **defaults: Any) -> list[Any]:
    """Return these settings of a Python layer, each a number or a list of numbers as its default is."""
    given = python_settings(layer.spec)
    if others := given.keys() - defaults.keys():
        raise layer.error(
            f"has {', '.join(map(str, others))} in its param_str, as a variant of the layer would. {_OWN}"
        )
    for name, value in given.items():
        listed = isinstance(defaults[name], tuple)
        items = value if listed and isinstance(value, list | tuple) else [None if listed else value]
        layer.require(all(isinstance(each, int | float) and 0 < each < 1e6 for each in items), f"has a wrong {name}.")
    return [given.get(name, usual) for name, usual in defaults.items()]


@translates("Python proposal_layer.ProposalLayer", bottoms=(3, 3), tops=(1, 2))
def python_proposal(layer: Layer) -> None:
    """The limits are those of the original's configuration for tests. SSH's leaves NMS to its caller."""
    stride, base, ratios, scales = _numbers(layer, feat_stride=16, base_size=16, ratios=_RATIOS, scales=_SCALES)
    rule = (0, 1.0, _SSH_KEPT, _SSH_KEPT) if layer.spec.python_param.module.startswith("SSH.") else ()
    op = regions.RegionProposals(_anchors(layer, base, ratios, scales), base / 2, int(stride), *rule)
    layer.top(op, *layer.inputs)


@translates("Python text_proposal_layer.ProposalLayer", bottoms=(3, 3), tops=(2, 2))
def text_proposal(layer: Layer) -> None:
    """CTPN's: a box for every anchor, 16 pixels wide, which moves and grows only vertically."""
    [stride], (scores, offsets, image), count = _numbers(layer, feat_stride=16), layer.inputs, len(_TEXT_HEIGHTS)
    top, bottom = (np.trunc(7.5 + side * _TEXT_HEIGHTS[:, None] / 2) for side in (-1, 1))
    points = PriorBoxes(((0.0, 0.0),) * count, offset=0.0, step=(stride, stride), picture=(1, 1))
    cells = layer.chain(layer.step(points, scores, scores), Slice(1, 0, 1), Reshape((-1, count, 4)))
    offsets = layer.chain(offsets, Permute((0, 2, 3, 1)), Reshape((-1, count, 2)))
    boxes = layer.plus(
        cells,
        (top + bottom) / 2 * (0, 1, 0, 1) + (0, 0, 15, 0),
        layer.times(layer.step(Slice(2, 0, 1), offsets), (bottom - top + 1) * (0, 1, 0, 1)),
        layer.times(layer.chain(offsets, Slice(2, 1), Activation("exp")), (bottom - top + 1) * (0, -0.5, 0, 0.5)),
    )
    height, width = (layer.chain(image, Reshape((1, -1)), Slice(1, at, at + 1), Affine(shift=-1)) for at in (0, 1))
    boxes = layer.step(Elementwise("min"), boxes, layer.step(Concat(), width, height, width, height))
    layer.top(Reshape((-1, 4)), layer.step(Activation("relu"), boxes))
    layer.top(Reshape((-1, 1)), layer.chain(scores, Slice(1, count), Permute((0, 2, 3, 1))), index=1)


@translates("ROIPooling", bottoms=(2, 2))
def roi_pooling(layer: Layer) -> None:
    settings = layer.spec.roi_pooling_param
    layer.require(not settings.pad_ratio, "is implemented without a pad_ratio only.")
    layer.top(ROIPool("max", (settings.pooled_h, settings.pooled_w), settings.spatial_scale), *layer.inputs)


@translates("PSROIPooling", bottoms=(2, 2))
def position_sensitive_pooling(layer: Layer) -> None:
    settings = layer.spec.psroi_pooling_param
    wanted = settings.output_dim * settings.group_size**2
    layer.require(layer.shape[1:2] == (wanted,), f"needs output_dim x group_size ** 2 = {wanted} channels.")
    layer.top(ROIPool("position_sensitive", (settings.group_size,) * 2, settings.spatial_scale), *layer.inputs)


@translates("ROIAlign", bottoms=(2, 2))
def roi_align(layer: Layer) -> None:
    """Forks give this name to different layers. Cascade R-CNN's is known by the pooling that completes it."""
    settings = layer.spec.roi_pooling_param
    readers = [each.pooling_param for each in layer.net.layers if layer.spec.top[0] in each.bottom]
    layer.require(
        "roi_pooling_param" in layer.spec and all((each.kernel_size, each.stride) == (2, 1) for each in readers),
        "is implemented as in Cascade R-CNN only, where a 2 x 2 Pooling follows. Add yours with rewarm.register_layer.",
    )
    op = regions.ROIAlignCorners((settings.pooled_h, settings.pooled_w), settings.spatial_scale, settings.pad_ratio)
    layer.top(op, *layer.inputs)


def _offset_scaling(layer: Layer) -> tuple[regions.Four, regions.Four]:
    mean, deviation = layer.spec.bbox_reg_param.bbox_mean, layer.spec.bbox_reg_param.bbox_std
    if not (mean and deviation):
        return (0, 0, 0, 0), (1, 1, 1, 1)
    layer.require(len(mean) == len(deviation) == 4, "needs four bbox_mean and four bbox_std.")
    return tuple(mean), tuple(deviation)


def _overlap(layer: Layer, settings: Message) -> float:
    layer.require(settings.nms_type == "IOU", 'is implemented for nms_type: "IOU" only.')
    return settings.iou_thr


@translates("BoxGroupOutput", bottoms=(2, MANY), tops=(1, 2))
def box_group_output(layer: Layer) -> None:
    settings = layer.spec.box_group_output_param
    levels = settings.box_group_param
    layer.require(all(len(each.field_w) == len(each.field_h) for each in levels), "needs a field_h for each field_w.")
    layer.require(settings.field_xyr > 0 and settings.field_whr >= 1, "needs a positive field_xyr and field_whr.")
    reach, growth = 1 / settings.field_xyr, math.log(settings.field_whr)
    op = regions.CascadeProposals(
        tuple(tuple(zip(each.field_w, each.field_h, strict=True)) for each in levels),
        tuple(each.stride for each in levels),
        *_offset_scaling(layer),
        (reach, reach, growth, growth),
        settings.fg_thr,
        settings.min_size,
        _overlap(layer, settings),
        settings.max_nms_num or None,
        settings.max_post_nms_num or None,
    )
    layer.top(op, *layer.inputs)


@translates("DecodeBBox", bottoms=(2, 2))
def decode_boxes(layer: Layer) -> None:
    layer.top(regions.RefinedRegions(*_offset_scaling(layer)), *layer.inputs)


@translates("ScaleRoute", bottoms=(1, MANY), tops=(1, MANY))
def scale_route(layer: Layer) -> None:
    low, high = layer.spec.scale_route_param.low_scale, layer.spec.scale_route_param.high_scale
    layer.require(
        min(low, high) >= 0 and len(layer.spec.top) <= len(layer.inputs),
        "needs a bottom for each top, and positive scales.",
    )
    middle = math.sqrt(low * high) or low or high or 256
    routes = sum(each.type == "ScaleRoute" and each.bottom == layer.spec.bottom for each in layer.net.layers)
    layer.top(regions.RegionsByScale(low, high or math.inf, middle, max(routes, 1)), *layer.inputs)


@translates("FrcnnOutput", bottoms=(4, 4))
def frcnn_output(layer: Layer) -> None:
    settings, by_class = layer.spec.frcnn_output_param, layer.spec.bbox_reg_param.cls_aware
    overlap, kept = _overlap(layer, settings), settings.max_det_num or None
    op = regions.CascadeDetections(*_offset_scaling(layer), by_class, settings.conf_thr, overlap, kept)
    layer.top(op, *layer.inputs)
