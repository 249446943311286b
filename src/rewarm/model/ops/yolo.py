"""YOLO's heads, and their losses.

A loss here states its gradient, as a "delta" that is minus the gradient by the logits. It has two outputs:
an objective whose derivative that is, and the cost to report. The ground truth is N x T x 5 rows of
(x, y, w, h, class) in normalised coordinates, and a row with x = 0 ends an image's list.
"""

from typing import Literal

import numpy as np

from rewarm.model.fillers import Filler
from rewarm.model.op import Op, PointwiseOp, SampleRule, Shapes, require
from rewarm.model.record import Shape, record

Anchors = tuple[tuple[float, float], ...]


@record("grid_outputs")
class YoloHead(PointwiseOp):
    """Squash the channels x, y, w, h, objectness, *classes of each anchor. Width and height stay as they are.

    With `squash="logistic"` the others get a logistic; with "softmax" the classes get a softmax instead;
    with "none" the layer before has done it. Then x and y become `stretch` * value - (`stretch` - 1) / 2:
    `stretch` is Darknet's scale_x_y.
    """

    anchors: int
    classes: int
    squash: Literal["logistic", "softmax", "none"] = "logistic"
    stretch: float = 1.0

    @property
    def channels(self) -> int:
        return self.anchors * (5 + self.classes)

    def infer(self, inputs: Shapes) -> Shapes:
        require(self.anchors > 0 and self.classes > 0, "it needs at least one anchor and one class")
        require(len(inputs[0]) == 4 and inputs[0][1] == self.channels, f"it needs {self.channels} channels")
        return super().infer(inputs)


@record("objectness_filler")
class ObjectnessFiller(Filler):
    """The biases before a head: `value` for each anchor's objectness, and zero for the rest."""

    classes: int
    value: float

    def fill(self, shape: Shape, random: "np.random.Generator") -> np.ndarray:
        biases = np.zeros(shape, np.float32)
        biases.reshape(-1)[4 :: 5 + self.classes] = self.value
        return biases


def loss_shapes(head: YoloHead, logits: Shape, truth: Shape) -> Shapes:
    head.infer([logits])
    fits = len(truth) == 3 and truth[0] == logits[0] and truth[1] > 0 and truth[2] == 5
    require(fits, f"the ground truth must be {logits[0]} x boxes x 5 (x, y, w, h, class), not {truth}")
    return [(), ()]


@record("single_grid_loss")
class YoloV2Loss(Op):
    """YOLOv2's loss on (logits, ground truth), with `anchors` in cells. The last target at an entry wins.

    Until `prior_samples` have been seen every box is drawn gently to its anchor. A target takes the anchor, or
    without `match_anchors` the predicted box, whose shape fits best. With `rescore` objectness learns the IoU.
    """

    head: YoloHead
    anchors: Anchors
    ignore_above: float = 0.5
    box_weight: float = 1.0
    object_weight: float = 1.0
    background_weight: float = 1.0
    class_weight: float = 1.0
    match_anchors: bool = False
    rescore: bool = False
    prior_samples: int = 12800

    def infer(self, inputs: Shapes) -> Shapes:
        logits, truth = inputs
        require(len(self.anchors) == self.head.anchors, f"it needs {self.head.anchors} anchors")
        return loss_shapes(self.head, logits, truth)

    def samples(self, inputs: Shapes) -> SampleRule:
        return "summed"


@record("pyramid_grid_loss")
class YoloV3Loss(Op):
    """The loss of one head of YOLOv3 and later, on (logits, ground truth, image). Only the image's size is used.

    `anchors` are those of all heads, in pixels, and `mask` picks this head's. A target trains its best anchor,
    and each whose shape overlaps it by more than `also_above`. With `smooth_objectness` a box that overlaps a
    target by more than `ignore_above` learns that IoU, and is not spared. `class_weights` multiply all that
    a target of that class gives, and `class_weight` then its own class's delta too.
    """

    head: YoloHead
    anchors: Anchors
    mask: tuple[int, ...]
    box_loss: Literal["mse", "iou", "giou", "diou", "ciou"] = "mse"
    ignore_above: float = 0.5
    also_above: float = 1.0
    box_weight: float = 1.0
    object_weight: float = 1.0
    max_delta: float | None = None
    smooth_objectness: bool = False
    label_smoothing: float = 0.0
    class_weights: tuple[float, ...] = ()
    class_weight: float = 1.0

    def infer(self, inputs: Shapes) -> Shapes:
        logits, truth, _ = inputs
        fits = len(self.mask) == self.head.anchors and all(0 <= each < len(self.anchors) for each in self.mask)
        require(fits, f"the mask {self.mask} does not pick {self.head.anchors} of {len(self.anchors)} anchors")
        require(len(self.class_weights) in (0, self.head.classes), f"it needs {self.head.classes} class weights")
        return loss_shapes(self.head, logits, truth)

    def samples(self, inputs: Shapes) -> SampleRule:
        # The other costs hold a mean over all the assignments of a batch.
        return "summed" if self.box_loss == "mse" else "mixed"
