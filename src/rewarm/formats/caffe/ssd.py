"""Training SSD: its data layer, its test, and heads for another number of classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rewarm.errors import DataError
from rewarm.formats.caffe.definition import Definition, Phase
from rewarm.formats.caffe.fork_feeds import unapplied
from rewarm.formats.caffe.layer import refusal
from rewarm.formats.caffe.message import Message
from rewarm.formats.caffe.stored import StoredBlobs
from rewarm.model.record import Shape
from rewarm.model.sources.annotated import AnnotatedImages, CropSampler, Distortion
from rewarm.model.sources.base import Split
from rewarm.model.tasks.base import ImageInput, ListedDetections
from rewarm.model.tasks.yolo import AveragePrecision

# Each layer that knows the number of classes, with its settings.
_COUNTING = {
    "MultiBoxLoss": "multibox_loss_param",
    "DetectionOutput": "detection_output_param",
    "DetectionEvaluate": "detection_evaluate_param",
}
_RECALL_POINTS = {"11point": 11, "MaxIntegral": 0, "Integral": 0}
_BACKGROUND_NAMES = ("background", "__background__", "none_of_the_above")
_MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Classes:
    """What `--data` says of its objects: their `names`, and the images that stand in for a missing test split."""

    count: int = 0
    names: tuple[str, ...] = ()
    held_back: tuple[int, ...] = ()


def _counting(layers: Sequence[Message]) -> Message | None:
    return next((getattr(each, _COUNTING[each.type]) for each in layers if each.type in _COUNTING), None)


def is_ssd(layers: Sequence[Message]) -> bool:
    return any(each.type in ("MultiBoxLoss", "DetectionOutput") for each in layers)


def classes_in(data: Path) -> Classes:
    from rewarm.data.caffe.annotated import database_kind
    from rewarm.data.detection.splits import hold_back, open_set, read_split

    if database_kind(data):
        return Classes()
    found = open_set(data)
    names = tuple(name for name in found.names() if name.lower() not in _BACKGROUND_NAMES)
    count = len(names) or found.stated_classes()
    images = [] if count and found.has_test_split() else read_split(data, "train")
    count = count or 1 + max((int(label) for each in images for label in each.boxes[:, 4]), default=-1)
    if not count:
        raise DataError(f"{data} holds no boxes. Check that its images have label files.")
    return Classes(count, names, () if found.has_test_split() else hold_back(images))


def labels_of(classes: Classes, layers: Sequence[Message]) -> tuple[str, ...]:
    settings = _counting(layers)
    if not settings or len(classes.names) != settings.num_classes - 1:
        return ()
    at = settings.background_label_id
    return (*classes.names[:at], "background", *classes.names[at:])


def for_classes(definition: Definition, count: int, stored: StoredBlobs, fine_tuning: bool) -> Definition:
    """Give the nets heads for `count` classes and the background: to fine-tune, or if the weights have such heads."""
    settings = _counting(definition.training.net.layer)
    if not (settings and settings.num_classes) or settings.num_classes == count + 1:
        return definition

    def changed(phase: Phase) -> Phase:
        return replace(phase, net=phase.net.changed(layer=_reclassed(phase.net.layer, settings.num_classes, count + 1)))

    training = changed(definition.training)
    heads = [
        each for each in training.net.layer if each.type == "Convolution" and each not in definition.training.net.layer
    ]
    widths = [(each.convolution_param.num_output, stored.get(each.name) or [None]) for each in heads]
    if not fine_tuning and not all(blobs[0] is not None and len(blobs[0]) == width for width, blobs in widths):
        return definition
    tests = tuple(map(changed, definition.tests))
    return replace(definition, training=training, tests=tests, prediction=changed(definition.prediction), text="")


def _reclassed(layers: list[Message], old: int, new: int) -> list[Message]:
    """Follow the scores back to the convolutions that make them."""
    scores: set[str] = set()
    result = []
    for layer in reversed(layers):
        if layer.type in _COUNTING:
            name = _COUNTING[layer.type]
            scores.update(layer.bottom[1:2] * (layer.type != "DetectionEvaluate"))
            layer = layer.changed(**{name: getattr(layer, name).changed(num_classes=new)})
        elif scores.intersection(layer.top) and layer.type == "Convolution":
            settings = layer.convolution_param
            if settings.num_output % old or settings.group != 1:
                raise refusal(layer, f"has no {old} scores for each prior, so it cannot get {new}. Edit the heads.")
            layer = layer.changed(convolution_param=settings.changed(num_output=settings.num_output // old * new))
        elif scores.intersection(layer.top):
            scores.update(layer.bottom)
            if layer.type == "Reshape":
                settings = layer.reshape_param
                sizes = [new if size == old else size for size in settings.shape.dim]
                layer = layer.changed(reshape_param=settings.changed(shape=settings.shape.changed(dim=sizes)))
        result.append(layer)
    return result[::-1]


def annotated_source(
    layer: Message, layers: Sequence[Message], path: str, split: Split, image: ImageInput, size: Shape, classes: Classes
) -> AnnotatedImages:
    """`size` is the declared shape, if the layer is an Input."""
    transform, counting = layer.transform_param, _counting(layers)
    resizing, *others = transform.resize_param or [Message("Resizing")]
    if not size and (others or resizing.resize_mode != "WARP" or not (resizing.height and resizing.width)):
        raise refusal(layer, "needs one resize_param, with resize_mode: WARP, a height and a width.")
    if odd := [name for name, _, _ in transform.unknown_fields()] + ["crop_size"] * bool(transform.crop_size):
        raise unapplied(layer, odd)
    if len(layer.top) > 2 or not (size or layer.data_param.batch_size):
        raise refusal(layer, "needs a batch_size, and no tops but the images and their boxes.")
    emitting, expansion = transform.stated("emit_constraint"), transform.expand_param
    offered = [each for each in layer.annotated_data_param.batch_sampler if each.use_original_image]
    return AnnotatedImages(
        path,
        split,
        tuple(layer.top),
        size[0] if size else layer.data_param.batch_size,
        size[1:] or (1 if transform.force_gray else 3, resizing.height, resizing.width),
        image,
        counting.num_classes if counting else None,
        counting.background_label_id if counting else 0,
        classes.names if labels_of(classes, layers) else (),
        classes.held_back,
        all(each.multibox_loss_param.use_difficult_gt for each in layers),
        _distortion(transform.distort_param),
        (expansion.prob, max(expansion.max_expand_ratio, 1)),
        tuple(_sampler(layer, each) for each in offered),
        tuple(resizing.interp_mode or ["LINEAR"]),
        transform.mirror,
        0.0 if not emitting else "centre" if emitting.emit_type == "CENTER" else emitting.emit_overlap,
    )


def _distortion(settings: Message) -> Distortion:
    return Distortion(
        (settings.brightness_prob, -settings.brightness_delta, settings.brightness_delta),
        (settings.contrast_prob, settings.contrast_lower, settings.contrast_upper),
        (settings.saturation_prob, settings.saturation_lower, settings.saturation_upper),
        (settings.hue_prob, -settings.hue_delta, settings.hue_delta),
        settings.random_order_prob,
    )


def _sampler(layer: Message, settings: Message) -> CropSampler:
    def span(measure: str) -> Any:
        low, high = (settings.sample_constraint.stated(f"{end}_{measure}") for end in ("min", "max"))
        return None if low is None and high is None else (low or 0.0, 1.0 if high is None else high)

    scale, aspect = (
        (getattr(settings.sampler, f"min_{name}"), getattr(settings.sampler, f"max_{name}"))
        for name in ("scale", "aspect_ratio")
    )
    if not (0 < scale[0] <= scale[1] <= 1 and 0 < aspect[0] <= aspect[1] and settings.max_trials <= _MAX_TRIALS):
        raise refusal(layer, f"needs samplers with scales in 0..1, positive ratios and at most {_MAX_TRIALS} trials.")
    spans = map(span, ("jaccard_overlap", "sample_coverage", "object_coverage"))
    return CropSampler(scale, aspect, settings.max_trials, settings.stated("max_sample"), *spans)


def scoring_of(layers: Sequence[Message], solver: Message | None) -> AveragePrecision | None:
    """DetectionEvaluate and the solver together work out VOC's mean average precision."""
    found = next((each for each in layers if each.type == "DetectionOutput" and each.top), None)
    if found is None:
        return None
    version = solver.ap_version if solver else "11point"
    if version not in _RECALL_POINTS:
        raise refusal(found, f"cannot be scored with ap_version {version!r}. Use {', '.join(_RECALL_POINTS)}.")
    stated = [each.detection_evaluate_param for each in layers if each.type == "DetectionEvaluate"]
    overlap = stated[0].overlap_threshold if stated else 0.5
    return AveragePrecision(
        ListedDetections(found.top[0]), 0.0, 1.0, overlap, points=_RECALL_POINTS[version], rule="voc"
    )
