"""Loss and accuracy layers."""

import math
from collections.abc import Callable

import numpy as np

from rewarm.formats.mocha.network import MochaNetwork, axis_of_dim
from rewarm.formats.mocha.topology import MochaLayer
from rewarm.model.graph import Loss
from rewarm.model.op import Op
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.losses import Accuracy, SoftmaxLoss, SquaredError, WassersteinLoss
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Constant, Elementwise, StopGradient
from rewarm.model.ops.pooling import Reduce
from rewarm.model.ops.selection import OneHot, Threshold
from rewarm.model.record import Shape, Table

CLASS_SCORES = ("SoftmaxLoss", "MultinomialLogisticLoss", "Accuracy")

_FLOOR = 1e-20
_SAFE_LOGARITHM = (Clip(_FLOOR, 1 / _FLOOR, transparent=True), Activation("log"))
_PRODUCT = Elementwise("product")


class _Score:
    """A layer's `first` bottom, and its `second` in the shape that goes with it."""

    def __init__(self, net: MochaNetwork, layer: MochaLayer) -> None:
        layer.require_ends(2, 0)
        self.net, self.layer = net, layer
        self.first = net.read(layer.bottoms[0])
        self.shape = wanted = net.shape(self.first)
        self.axis = axis_of_dim(layer, "dim", self.shape) if "dim" in layer.values else 1
        if layer.kind in CLASS_SCORES:
            wanted = (*self.shape[: self.axis], 1, *self.shape[self.axis + 1 :])
        elif layer.kind == "WassersteinLoss":
            wanted = (self.shape[0], layer.array("M").shape[-1])
        self.second = net.read(layer.bottoms[1], wanted[1:])
        found = net.shape(self.second)
        if math.prod(found) != math.prod(wanted):
            raise layer.refusal(f"its second bottom has the size {found[::-1]}, and must have {wanted[::-1]}")
        if found != wanted:
            self.second = self.then(self.second, Reshape((-1, *wanted[1:])))

    def then(self, value: str, *ops: Op) -> str:
        return self.net.chain(self.layer, value, *ops)

    def of(self, op: Op, *values: str) -> str:
        return self.net.apply(self.layer, op, *values)

    def mean(self, value: str, summed: Shape | None = None, scale: float = 1.0) -> str:
        """Sum along `summed` (by default, within each sample), and average over all else."""
        axes = tuple(range(len(self.shape)))
        total = Reduce("sum", axes[1:] if summed is None else summed)
        return self.then(value, *[Affine(scale)] * (scale != 1), total, Reduce("mean", axes, keep=False))

    def loss(self, value: str) -> Loss:
        return Loss.plain(value, self.layer.number("weight", 0))


def add_score(net: MochaNetwork, layer: MochaLayer) -> None:
    score = _Score(net, layer)
    if layer.is_loss:
        loss = _LOSSES[layer.kind](score)
        net.builder.losses.append(loss)
        scaling = [Affine(loss.reported_weight)] * (loss.reported_weight != 1)
        if net.phase == "test":
            net.report(layer.name, score.then(loss.reported, *scaling))
        return
    if layer.kind == "Accuracy":
        accuracy = score.of(Accuracy(axis=score.axis, ties="first"), score.first, score.second)
    else:
        sides = (score.then(each, Threshold(layer.number("threshold"))) for each in (score.first, score.second))
        differing = score.of(Elementwise("sum", (1.0, -1.0)), *sides)
        accuracy = score.mean(score.then(differing, Activation("abs"), Affine(-1.0, 1.0)), summed=())
    net.report(layer.name, accuracy)
    if layer.flag("report_error"):
        net.report(f"{layer.name}-error", score.then(accuracy, Affine(-1.0, 1.0)))


def _class_loss(score: _Score) -> Loss:
    from_logits, weights = score.layer.kind == "SoftmaxLoss", score.layer.array("weights")
    if from_logits and not weights.size:
        return score.loss(score.of(SoftmaxLoss(score.axis, divisor="labels", floor=_FLOOR), score.first, score.second))
    logarithms = score.then(score.first, *([Softmax(score.axis, log=True)] if from_logits else _SAFE_LOGARITHM))
    factors = [logarithms, score.then(score.second, OneHot(score.shape[score.axis], score.axis))]
    if weights.size:
        factors.append(score.of(Constant(Table.of(_class_weights(score, weights.T)))))
    return score.loss(score.mean(score.of(_PRODUCT, *factors), (score.axis,), -1.0))


def _class_weights(score: _Score, weights: np.ndarray) -> np.ndarray:
    shape, axis, layer = score.shape, score.axis, score.layer
    if weights.shape == (shape[axis],):
        weights = weights.reshape([-1 if each == axis else 1 for each in range(len(shape))])
    elif weights.shape == shape[1:]:
        weights = weights[None]
    elif weights.shape != shape:
        raise layer.refusal(f"weights needs {shape[axis]} numbers, one for each class, or the size {shape[:0:-1]}")
    spans = {"local": (axis,), "global": tuple(range(1, len(shape))), "no": ()}
    if layer.text("normalize") not in spans:
        raise layer.wrong("normalize", layer.values["normalize"], ":local, :global or :no")
    span = spans[layer.text("normalize")]
    means = weights.mean(span, keepdims=True) if span else np.ones(1)
    if not (means > 0).all():
        raise layer.refusal("its weights cannot be normalised, since their sum is not positive")
    return np.asarray(weights / means)


def _soft_label_loss(score: _Score) -> Loss:
    """Mocha's gradient is softmax - label, which is the derivative only if the labels sum to one."""
    logarithms = score.then(score.first, StopGradient(), Softmax(score.axis, log=True))
    delta = score.of(Elementwise("sum", (1.0, -1.0)), score.then(logarithms, Activation("exp")), score.second)
    objective = score.mean(score.of(_PRODUCT, score.first, score.then(delta, StopGradient())), (score.axis,))
    reported = score.mean(score.of(_PRODUCT, logarithms, score.second), (score.axis,), -1.0)
    return Loss(objective, score.loss(objective).weight, reported, score.loss(reported).weight)


def _hinge_loss(score: _Score) -> Loss:
    """Mocha's weight scales the gradient, and not the reported value."""
    value = score.mean(score.then(score.of(_PRODUCT, score.first, score.second), Affine(-1.0, 1.0), Activation("relu")))
    return Loss(value, score.loss(value).weight, value, 1.0)


def _binary_cross_entropy(score: _Score) -> Loss:
    complements = [score.then(each, Affine(-1.0, 1.0)) for each in (score.first, score.second)]
    pairs = ((score.first, score.second), complements)
    terms = (score.of(_PRODUCT, score.then(predicted, *_SAFE_LOGARITHM), label) for predicted, label in pairs)
    return score.loss(score.mean(score.of(Elementwise("sum"), *terms), scale=-1.0))


def _gaussian_divergence(score: _Score) -> Loss:
    """(mean ** 2 + deviation ** 2 - 1) / 2 - log(deviation)."""
    squares = (score.then(each, Affine(power=2)) for each in (score.first, score.second))
    terms = score.of(Elementwise("sum", (0.5, 0.5, -1.0)), *squares, score.then(score.second, Activation("log")))
    return score.loss(score.mean(score.then(terms, Affine(shift=-0.5))))


def _wasserstein_loss(score: _Score) -> Loss:
    layer = score.layer
    op = WassersteinLoss(Table.of(layer.array("M")), layer.number("lambda"), layer.whole("sinkhorn_iter"))
    return Loss.plain(score.of(op, score.first, score.second))


_LOSSES: dict[str, Callable[[_Score], Loss]] = {
    "SoftmaxLoss": _class_loss,
    "MultinomialLogisticLoss": _class_loss,
    "SoftlabelSoftmaxLoss": _soft_label_loss,
    "SquareLoss": lambda score: score.loss(score.of(SquaredError(), score.first, score.second)),
    "HingeLoss": _hinge_loss,
    "BinaryCrossEntropyLoss": _binary_cross_entropy,
    "GaussianKLLoss": _gaussian_divergence,
    "WassersteinLoss": _wasserstein_loss,
}
