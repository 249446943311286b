"""Losses and scores."""

import math

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Size, Tensor, product
from rewarm.model.ops.losses import (
    Accuracy,
    ContrastiveLoss,
    HingeLoss,
    InfogainLoss,
    LabelledOp,
    SigmoidLoss,
    SmoothL1Loss,
    SoftmaxLoss,
    SquaredError,
)


class _ByClass:
    """`scores` and `labelled` are (outer, classes, inner); `labels` and `valid` are (outer, 1, inner)."""

    def __init__(self, op: LabelledOp, call: ExportCall) -> None:
        axis, sizes = op.axis % call.rank, call.sizes()
        self.outer = product(sizes[:axis])
        self.scores = call.x.reshape(self.outer, sizes[axis], -1)
        self.labels = call.inputs[1].reshape(self.outer, 1, -1).cast("int64")
        self.valid = _valid(self.labels, op.ignore)
        self.classes = call.net.range(sizes[axis], "int64").reshape(1, -1, 1)
        self.labelled = self.classes.equals(self.labels) & self.valid


def _valid(labels: Tensor, ignore: int | None) -> Tensor:
    return labels.equals(labels) if ignore is None else ~labels.equals(ignore)


def _count(flags: Tensor, axes: tuple[int, ...] | None = None) -> Tensor:
    return flags.cast().reduce("sum", axes)


def _divided(divisor: str, terms: Tensor, valid: Tensor, batch: Size) -> Tensor:
    total = terms.reduce("sum")
    if divisor == "valid":
        return total / _count(valid).at_least(1)
    if divisor == "labels":
        return total / valid.then("Size", dtype="int64").cast()
    return total / terms.net.number(batch) if divisor == "batch" else total


def _batch_mean(terms: Tensor, call: ExportCall) -> Tensor:
    return terms.reduce("sum") / call.net.number(product(call.sizes()[:1]))


@exports(SoftmaxLoss)
def softmax_loss(op: SoftmaxLoss, call: ExportCall) -> Tensor:
    given = _ByClass(op, call)
    terms = -given.labelled.where(given.scores.then("LogSoftmax", axis=1), 0)
    return _divided(op.divisor, terms.at_most(-math.log(op.floor)) if op.floor else terms, given.valid, given.outer)


@exports(Accuracy)
def accuracy(op: Accuracy, call: ExportCall) -> list[Tensor]:
    given = _ByClass(op, call)
    scores, labelled = given.scores, given.labelled
    own = labelled.where(scores, 0).reduce("sum", [1], True)
    wins_ties = {"against": ~labelled, "first": given.classes < given.labels, "last": given.classes > given.labels}
    ahead = ~(scores <= own) | (scores.equals(own) & wins_ties[op.ties])
    right = labelled & (ahead.cast().reduce("sum", [1], True) < op.top)
    overall = _count(right) / _count(given.valid).at_least(1)
    return [overall, _count(right, (0, 2)) / _count(labelled, (0, 2)).at_least(1)][: 1 + op.by_class]


@exports(SquaredError)
def squared_error(op: SquaredError, call: ExportCall) -> Tensor:
    difference = call.x - call.inputs[1].reshape_like(call.x)
    return _batch_mean(difference * difference, call) / 2


@exports(InfogainLoss)
def infogain_loss(op: InfogainLoss, call: ExportCall) -> Tensor:
    given = _ByClass(op, call)
    if op.logits:
        logarithms = given.scores.then("LogSoftmax", axis=1).at_least(math.log(op.floor))
    else:
        logarithms = given.scores.at_least(op.floor).then("Log")
    gains = given.labelled.cast()
    if len(call.inputs) > 2:
        gains = call.inputs[2].reshape(call.sizes()[op.axis], -1).permute(1, 0) @ gains
    return _divided(op.divisor, -gains * logarithms, given.valid, given.outer)


@exports(SigmoidLoss)
def sigmoid_loss(op: SigmoidLoss, call: ExportCall) -> Tensor:
    scores, targets = call.x, call.inputs[1].reshape_like(call.x)
    valid = _valid(targets.cast("int64"), op.ignore)
    return _divided(op.divisor, valid.where(scores.then("Softplus") - scores * targets, 0), valid, call.sizes()[0])


@exports(HingeLoss)
def hinge_loss(op: HingeLoss, call: ExportCall) -> Tensor:
    scores = call.x.reshape(0, -1)
    labelled = call.net.range(product(call.sizes()[1:]), "int64").equals(call.inputs[1].reshape(-1, 1).cast("int64"))
    margins = (labelled.where(-scores, scores) + 1).then("Relu")
    return _batch_mean(margins * margins if op.squared else margins, call)


@exports(ContrastiveLoss)
def contrastive_loss(op: ContrastiveLoss, call: ExportCall) -> Tensor:
    first, second, similar = (each.reshape(call.sizes()[0], -1) for each in call.inputs)
    squares = (first - second).then("ReduceSumSquare", axes=[1])
    apart = (
        (op.margin - squares).then("Relu")
        if op.squared_margin
        else (op.margin - squares.then("Sqrt")).then("Relu") ** 2
    )
    return _batch_mean(similar.cast("int64").equals(0).where(apart, squares), call) / 2


@exports(SmoothL1Loss)
def smooth_l1_loss(op: SmoothL1Loss, call: ExportCall) -> Tensor:
    second, *weights = (each.reshape_like(call.x) for each in call.inputs[1:])
    size = ((call.x - second) * weights[0] if weights else call.x - second).then("Abs")
    terms = (size < op.knee).where(size * size / (2 * op.knee), size - op.knee / 2)
    return _batch_mean(terms * weights[1] if len(weights) > 1 else terms, call)
