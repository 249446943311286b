"""The heads of YOLOv1 and of Gaussian YOLO. Each gives Darknet's output, and the same as a [yolo] layer's grid."""

from rewarm.formats.darknet.heads import outputs_of
from rewarm.formats.darknet.network import DarknetNetwork
from rewarm.model.ops.layout import Concat, Permute, Reshape, Slice
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Elementwise
from rewarm.model.ops.pooling import Reduce

_JOIN_ANCHORS = Reshape((-1,), 1, 2)


def detection(net: DarknetNetwork) -> str:
    """The input has each cell's classes, then each box's confidence, then the boxes."""
    section = net.section
    side, boxes, classes = (
        section.whole("side", 7, least=1),
        section.whole("num", 1, least=1),
        outputs_of(section).classes,
    )
    x, cells = net.apply(Reshape((0, -1)), net.previous), side * side
    if net.shape(x)[1] != cells * (classes + 5 * boxes):
        right = f"{cells * (classes + 5 * boxes)} = side x side x (classes + 5 x num)"
        raise section.refusal("classes", f"The layer before has {net.shape(x)[1]} outputs, and must have {right}.")
    first, second = cells * classes, cells * (classes + boxes)
    scores = net.chain(x, Slice(1, 0, first), Reshape((0, cells, 1, classes)), *[Softmax(3)] * section.flag("softmax"))
    confidence = net.chain(x, Slice(1, first, second), Reshape((0, cells, boxes, 1)))
    places = net.chain(x, Slice(1, second), Reshape((0, cells, boxes, 4)))
    roots = () if section.flag("sqrt") else (Activation("relu"), Activation("sqrt"))
    # The class scores are unbounded, so the confidence goes into them and cannot serve as a filter.
    entries = [
        net.apply(Slice(3, 0, 2), places),
        net.chain(places, Slice(3, 2), *roots),
        net.apply(Affine(0, 1), confidence),
        net.apply(Elementwise("product"), confidence, scores),
    ]
    to_grid = (Reshape((0, side, side, -1)), Permute((0, 3, 1, 2)))
    net.builder.names[f"{net.name}/grid"] = net.chain(net.apply(Concat(3), *entries), *to_grid)
    whole = net.apply(Concat(), net.apply(Reshape((0, -1)), scores), net.apply(Slice(1, first), x))
    return net.apply(Reshape((0, 0, 1, 1)), whole)


def gaussian(net: DarknetNetwork) -> str:
    """Each coordinate is followed by its uncertainty, whose mean lowers the class scores."""
    head = outputs_of(net.section)
    if (found := net.shape(net.previous)[1]) != head.anchors * (9 + head.classes):
        right = f"{head.anchors * (9 + head.classes)} = {head.anchors} anchors x (9 + {head.classes} classes)"
        raise net.section.refusal("classes", f"The layer before has {found} channels, and must have {right}.")
    raw = net.apply(Reshape((head.anchors, -1), 1, 1), net.previous)
    squashed, stretch = net.apply(Activation("sigmoid"), raw), Affine(head.stretch, (1 - head.stretch) / 2)
    box = [net.chain(squashed, Slice(2, at, at + 1), stretch) for at in (0, 2)]
    box += [net.apply(Slice(2, at, at + 1), raw) for at in (4, 6)]
    doubts = [net.apply(Slice(2, at, at + 1), squashed) for at in (1, 3, 5, 7)]
    objectness, scores = net.apply(Slice(2, 8, 9), squashed), net.apply(Slice(2, 9), squashed)
    certainty = net.chain(squashed, Slice(2, 1, 8, 2), Reduce("mean", (2,)), Affine(-1, 1))
    entries = net.apply(Concat(2), *box, objectness, net.apply(Elementwise("product"), scores, certainty))
    net.builder.names[f"{net.name}/grid"] = net.apply(_JOIN_ANCHORS, entries)
    pairs = [each for pair in zip(box, doubts, strict=True) for each in pair]
    return net.apply(_JOIN_ANCHORS, net.apply(Concat(2), *pairs, objectness, scores))
