"""Losses and accuracy."""

import numpy as np

from rewarm.files.paths import find
from rewarm.formats.caffe.layer import Layer, translates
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
from rewarm.model.ops.pointwise import Affine, Constant
from rewarm.model.record import Table

_DIVISORS: dict[str, Divisor] = {
    "FULL": "labels",
    "VALID": "valid",
    "BATCH_SIZE": "batch",
    "NONE": "one",
    "PRE_FIXED": "one",
}
_MIN_PROBABILITY = float(np.finfo(np.float32).tiny)


def _counting(layer: Layer, default: Divisor) -> tuple[int | None, Divisor]:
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
    _normalised_top(layer, SoftmaxLoss(axis, *_counting(layer, "valid"), _MIN_PROBABILITY), *layer.inputs)
    _probabilities(layer, axis)


@translates("InfogainLoss", bottoms=(2, 3), tops=(1, 2), loss=True)
def infogain_loss(layer: Layer) -> None:
    settings, inputs = layer.spec.infogain_loss_param, list(layer.inputs)
    if len(inputs) == 2:
        layer.require(settings.source, "needs its matrix as a third bottom, or in the file that `source` names.")
        matrix = read_blob(find(settings.source, layer.net.file, settings.place))
        inputs.append(layer.step(Constant(Table.of(matrix))))
    axis = layer.axis(settings.axis)
    _normalised_top(layer, InfogainLoss(axis, *_counting(layer, "valid"), logits=True), *inputs)
    _probabilities(layer, axis)


@translates("MultinomialLogisticLoss", bottoms=(2, 2), loss=True)
def multinomial_loss(layer: Layer) -> None:
    layer.top(InfogainLoss(divisor="batch"), layer.step(Reshape((-1,), axis=1), layer.x), layer.inputs[1])


@translates("SigmoidCrossEntropyLoss", bottoms=(2, 2), loss=True)
def sigmoid_loss(layer: Layer) -> None:
    _normalised_top(layer, SigmoidLoss(*_counting(layer, "batch")), *layer.inputs)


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


@translates("Accuracy", bottoms=(2, 2), tops=(1, 2))
def accuracy(layer: Layer) -> None:
    settings = layer.spec.accuracy_param
    axis, by_class = layer.axis(settings.axis), len(layer.spec.top) == 2
    layer.require(
        0 < settings.top_k <= layer.shape[axis], f"has a top_k beyond its {layer.shape[axis]} classes. Lower it."
    )
    layer.top(Accuracy(settings.top_k, axis, settings.stated("ignore_label"), by_class, "last"), *layer.inputs)
