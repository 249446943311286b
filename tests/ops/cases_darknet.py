import numpy as np

from rewarm.model.ops.losses import DistributionLoss
from rewarm.model.ops.pointwise import DelayedGradient
from rewarm.model.ops.yolo import YoloHead, YoloV2Loss, YoloV3Loss
from tests.ops.table import Case

ANCHORS = ((4.0, 6.0), (9.0, 7.0), (14.0, 18.0))


def cases(random):
    truth = np.concatenate([random.uniform(0.1, 0.9, (2, 4, 4)), random.integers(0, 2, (2, 4, 1))], 2)
    truth[1, 2:] = 0
    logits, image = (2, 14, 3, 4), np.zeros((2, 1, 24, 32))
    yield Case(YoloHead(2, 2, "logistic", 1.1), [logits])
    yield Case(YoloHead(2, 2, "softmax"), [logits])
    yield Case(YoloHead(2, 2, "none", 2.0), [logits])
    yield Case(YoloV2Loss(YoloHead(2, 2, "softmax"), ((1.0, 1.5), (2.5, 2.0)), rescore=True), [logits, truth])
    ciou = YoloV3Loss(YoloHead(2, 2), ANCHORS, (1, 2), "ciou", also_above=0.2, max_delta=2.0)
    yield Case(ciou, [logits, truth, image])
    yield Case(DistributionLoss(2, 1.5), [(3, 4, 1, 1), np.tile(np.eye(2)[[0, 1, 1]], 2)])
    yield Case(DelayedGradient(0), [(2, 3)])
