import numpy as np

from rewarm.model.ops.convolution import Convolution
from rewarm.model.ops.losses import ContrastiveLoss, HingeLoss, InfogainLoss, SigmoidLoss, SmoothL1Loss
from rewarm.model.ops.normalisation import Standardise
from rewarm.model.ops.pooling import Pool
from rewarm.model.ops.regions import RegionProposals
from rewarm.model.ops.selection import Chunk, CropLike, FilterRows, Repeat, TakeRows, Threshold, TopK
from rewarm.model.ops.sequences import Recurrence
from rewarm.model.ops.ssd import PriorBoxes, SSDDetectionOutput
from rewarm.model.ops.windows import Im2Col, PoolIndices, ROIPool, SpatialPyramidPool, StochasticPool, Unpool
from tests.ops.table import Case


def cases(random):
    def image(channels=3):
        return (2, channels, int(random.integers(6, 10)), int(random.integers(6, 10)))

    def whole(high, *shape):
        return random.integers(0, high, shape).astype(np.float32)

    yield Case(Chunk(1, 3), [image(6)])
    yield Case(Repeat(2, 3), [image()])
    yield Case(CropLike(2, (1, 2)), [image(), np.zeros((2, 1, 4, 3))])
    yield Case(CropLike(2), [image(), np.zeros((2, 1, 4, 3))])
    yield Case(TakeRows(), [(5, 4), whole(5, 3, 4)])
    yield Case(TopK(1, 2, "last"), [whole(3, 2, 5, 3)])
    yield Case(Threshold(0.2), [random.standard_normal(image())])
    yield Case(FilterRows(), [(4, 3), np.ones((4, 1))])
    yield Case(Standardise(2, 0.01), [image()])

    overlapping = Pool("max", (3, 2), (2, 2), ((1, 1), (0, 0)), "up")
    yield Case(Im2Col(Convolution(1, (2, 2), (2, 1), ((1, 1), (0, 0)), (1, 2))), [image()])
    yield Case(PoolIndices(overlapping), [whole(3, *image())])
    yield Case(Unpool(), [(1, 2, 2, 3), whole(24, 1, 2, 2, 3)])
    yield Case(StochasticPool(Pool("average", (2, 2), (2, 2), rounding="up")), [image()])
    yield Case(SpatialPyramidPool("average", 2), [image()])
    regions = np.array([[0, 0, 0, 9, 7], [1, 3, 2, 6, 11], [1, 30, 30, 40, 40], [0, -4, 1, 3, 3]])
    yield Case(ROIPool("max", (2, 2), 0.5), [image(2), regions])
    yield Case(ROIPool("position_sensitive", (2, 2), 0.5), [image(8), regions])

    goes_on = np.array([[1, 0], [1, 1]])
    yield Case(Recurrence("lstm", 3), [(2, 2, 12), goes_on, (1, 2, 3), (1, 2, 3)])
    yield Case(Recurrence("tanh", 3, streams=2), [(2, 2, 3), goes_on])

    yield Case(InfogainLoss(ignore=1, logits=True), [(2, 4, 3), whole(4, 2, 3), random.random((4, 4))])
    yield Case(InfogainLoss(divisor="batch"), [random.random((3, 4)), whole(4, 3)])
    yield Case(SigmoidLoss(ignore=2, divisor="valid"), [(3, 5), whole(3, 3, 5)])
    yield Case(HingeLoss(squared=True), [(3, 5), whole(5, 3)])
    yield Case(ContrastiveLoss(3.0), [(4, 3), (4, 3), np.array([0, 1, 0, 0])])
    yield Case(SmoothL1Loss(0.5), [(3, 4), (3, 4), random.random((3, 4)), random.random((3, 4))])

    priors, maps = PriorBoxes(((8.0, 8.0), (12.0, 6.0)), clip=True), [(1, 2, 2, 3), (1, 3, 20, 30)]
    yield Case(priors, [np.zeros(shape) for shape in maps])
    detections = SSDDetectionOutput(3, "centre_size", kept=2)
    yield Case(detections, [(1, 48), random.random((1, 36)), priors.table(maps)])
    proposals = RegionProposals(((20.0, 10.0), (10.0, 20.0)), least_side=0, kept=2)
    yield Case(proposals, [(1, 4, 2, 3), 0.1 * random.random((1, 8, 2, 3)), np.array([[32, 48, 1]])])
