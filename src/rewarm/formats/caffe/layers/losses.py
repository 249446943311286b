"""Losses and accuracy."""

import numpy as np

from rewarm.files.paths import find
from rewarm.formats.caffe.layer import Layer, translates
from rewarm.formats.caffe.selection import is_edge_net, is_fork_source
from rewarm.formats.caffe.stored import read_blob
from rewarm.model.op import Op
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.losses import (
    Accuracy,
    ContrastiveLoss,
    Divisor,
    HingeLoss,
    InfogainLoss,
    SigmoidLoss,
    SmoothL1Loss,
    SoftmaxLoss,
    SquaredError,
)
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Constant, Elementwise
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import Threshold
from rewarm.model.record import Table

_DIVISORS: dict[str, Divisor] = {
    "FULL": "labels",
    "VALID": "valid",
    "BATCH_SIZE": "batch",
    "NONE": "one",
    "PRE_FIXED": "one",
}
_RCF_BACKGROUND = 1.1
_MIN_PROBABILITY = float(np.finfo(np.float32).tiny)


def counting(layer: Layer, default: Divisor) -> tuple[int | None, Divisor]:
    """Return the label to ignore, and what the sum is divided by."""
    settings = layer.spec.loss_param
    if "normalization" in settings:
        default = _DIVISORS[settings.normalization]
    elif "normalize" in settings:
        default = "valid" if settings.normalize else "batch"
    return settings.stated("ignore_label"), default


def _normalised_top(layer: Layer, op: Op, *inputs: str) -> None:
    """R-FCN's PRE_FIXED divides by a number that the definition states."""
    settings = layer.spec.loss_param
    if settings.normalization != "PRE_FIXED":
        layer.top(op, *inputs)
    else:
        layer.top(Affine(1 / max(settings.pre_fixed_normalizer, 1)), layer.step(op, *inputs))


def _probabilities(layer: Layer, axis: int) -> None:
    if len(layer.spec.top) == 2:
        layer.top(Softmax(axis), layer.x, index=1)


@translates("SoftmaxWithLoss", bottoms=(2, 2), tops=(1, 2), loss=True)
def softmax_loss(layer: Layer) -> None:
    axis = layer.axis(layer.spec.softmax_param.axis)
    if weights := layer.spec.loss_param.class_weighting:  # SegNet's
        layer.require(
            len(weights) == layer.shape[axis], f"needs a class_weighting for each of {layer.shape[axis]} classes."
        )
        gains = layer.step(Constant(Table.of(np.diag(weights))))
        _normalised_top(layer, InfogainLoss(axis, *counting(layer, "valid"), logits=True), *layer.inputs, gains)
    else:
        _normalised_top(layer, SoftmaxLoss(axis, *counting(layer, "valid"), _MIN_PROBABILITY), *layer.inputs)
    _probabilities(layer, axis)


@translates("InfogainLoss", bottoms=(2, 3), tops=(1, 2), loss=True)
def infogain_loss(layer: Layer) -> None:
    settings, inputs = layer.spec.infogain_loss_param, list(layer.inputs)
    if len(inputs) == 2:
        layer.require(settings.source, "needs its matrix as a third bottom, or in the file that `source` names.")
        matrix = read_blob(find(settings.source, layer.net.file, settings.place))
        inputs.append(layer.step(Constant(Table.of(matrix))))
    axis = layer.axis(settings.axis)
    _normalised_top(layer, InfogainLoss(axis, *counting(layer, "valid"), logits=True), *inputs)
    _probabilities(layer, axis)


@translates("MultinomialLogisticLoss", bottoms=(2, 2), loss=True)
def multinomial_loss(layer: Layer) -> None:
    layer.top(InfogainLoss(divisor="batch"), layer.step(Reshape((-1,), axis=1), layer.x), layer.inputs[1])


@translates("SigmoidCrossEntropyLoss", bottoms=(2, 2), loss=True)
def sigmoid_loss(layer: Layer) -> None:
    if is_edge_net(layer.net.layers):
        _balanced_sigmoid_loss(layer)
        return
    _normalised_top(layer, SigmoidLoss(*counting(layer, "batch")), *layer.inputs)


def _balanced_sigmoid_loss(layer: Layer) -> None:
    """In the forks of HED and RCF, each image's edges and background are weighed by the other's share of it."""
    scores, labels = (layer.step(Reshape((0, -1)), each) for each in layer.inputs)
    edges, rest = (
        layer.chain(labels, Affine(shift=-each), Activation("abs"), Affine(-1), Threshold(-0.5)) for each in (1, 0)
    )
    inverse = layer.chain(layer.plus(edges, rest), Reduce("sum", (1,)), Clip(1, np.inf), Affine(power=-1))
    terms = [
        layer.times(
            layer.chain(scores, Affine(sign), Activation("softplus")),
            own,
            layer.step(Reduce("sum", (1,)), other),
            inverse,
        )
        for sign, own, other in ((-1, edges, rest), (1, rest, edges))
    ]
    weight = _RCF_BACKGROUND if any(each.type == "AutoCrop" for each in layer.net.layers) else 1.0
    by_image = layer.step(Reduce("sum", (1,), keep=False), layer.step(Elementwise("sum", (1.0, weight)), *terms))
    layer.top(Reduce("mean", (0,), keep=False), by_image)


@translates("EuclideanLoss", bottoms=(2, 2), loss=True)
def euclidean_loss(layer: Layer) -> None:
    layer.top(SquaredError(), *layer.inputs)


@translates("HingeLoss", bottoms=(2, 2), loss=True)
def hinge_loss(layer: Layer) -> None:
    layer.top(HingeLoss(layer.spec.hinge_loss_param.norm == "L2"), *layer.inputs)


@translates("ContrastiveLoss", bottoms=(3, 3), loss=True)
def contrastive_loss(layer: Layer) -> None:
    settings = layer.spec.contrastive_loss_param
    layer.top(ContrastiveLoss(settings.margin, settings.legacy_version), *layer.inputs)


@translates("SmoothL1Loss", bottoms=(2, 4), loss=True)
def smooth_l1_loss(layer: Layer) -> None:
    sigma = layer.spec.smooth_l1_loss_param.sigma
    layer.require(1e-9 < sigma < 1e9, "needs a positive sigma.")
    layer.top(SmoothL1Loss(sigma**-2), *layer.inputs)


@translates("Accuracy", "EltwiseAccuracy", bottoms=(2, 2), tops=(1, 2))
def accuracy(layer: Layer) -> None:
    settings = layer.spec.stated("eltwise_accuracy_param") or layer.spec.accuracy_param
    if "ignore_label" not in settings and any(map(is_fork_source, layer.net.layers)):
        # SegNet's nets tell only their loss which label marks the unlabelled pixels.
        losses = (each.loss_param for each in layer.net.layers if each.bottom[1:2] == layer.spec.bottom[1:])
        settings = settings.changed(
            ignore_label=next((each.ignore_label for each in losses if "ignore_label" in each), None)
        )
    axis, by_class = layer.axis(settings.axis), len(layer.spec.top) == 2
    layer.require(
        0 < settings.top_k <= layer.shape[axis], f"has a top_k beyond its {layer.shape[axis]} classes. Lower it."
    )
    layer.top(Accuracy(settings.top_k, axis, settings.stated("ignore_label"), by_class, "last"), *layer.inputs)
