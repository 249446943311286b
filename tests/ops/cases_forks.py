import numpy as np

from rewarm.model.ops import regions
from rewarm.model.ops.convolution import BinaryConvolution, Convolution
from rewarm.model.ops.layout import Flip
from rewarm.model.ops.pointwise import UniformNoise
from rewarm.model.ops.sequences import Carry, CTCGreedyDecoding
from rewarm.model.ops.ssd import MultiBoxLoss, PriorBoxes, SSDDetectionOutput
from tests.ops.table import Case

SCALING = ((0.0, 0.0, 0.0, 0.0), (0.1, 0.1, 0.2, 0.2))
REGIONS = np.float32([[0, 1, 2, 9, 7], [1, -4, 3, 20, 11], [1, 5, 5, 5, 8]])


def cases(random):
    yield Case(Flip(2), [(2, 3, 4, 5)])
    yield Case(BinaryConvolution(Convolution(4, (2, 2))), [(2, 3, 4, 5)], {0: random.standard_normal((4, 3, 2, 2))})
    yield Case(Carry(), [(1, 3)])
    yield Case(UniformNoise(), [np.zeros((2, 3, 4))])
    yield Case(UniformNoise(True), [np.zeros((2, 3, 4))])
    yield Case(CTCGreedyDecoding(), [random.integers(3, size=(9, 2))])
    yield Case(CTCGreedyDecoding(2, False), [random.integers(3, size=(9, 2))])
    doubled = PriorBoxes(((4.0, 4.0), (6.0, 3.0)), doubled=True)
    yield Case(doubled, [np.zeros((1, 2, 2, 3)), np.zeros((1, 3, 8, 12))])
    yield Case(
        PriorBoxes(doubled.sizes, shifts=((-2.0, 0.0), (1.0, 3.0))), [np.zeros((1, 2, 2, 3)), np.zeros((1, 3, 8, 12))]
    )
    priors = doubled.table([(1, 2, 2, 3), (1, 3, 8, 12)])
    across = SSDDetectionOutput(3, "centre_size", threshold=0.2, across_classes=True)
    yield Case(across, [(2, 96), random.random((2, 72)), priors])
    truth = np.concatenate([random.uniform(0.2, 0.6, (2, 3, 4)), random.integers(1, 3, (2, 3, 1))], 2)
    truth[1, 1:] = 0
    yield Case(MultiBoxLoss(3, overlap=0.4), [(2, 96), (2, 72), priors, truth])
    yield Case(MultiBoxLoss(3, "corner_size", negative_ratio=None, logistic=True), [(2, 96), (2, 72), priors, truth])
    yield Case(regions.ROIAlignCorners((2, 3), 0.5, 0.1), [(2, 3, 6, 7), REGIONS])
    proposals = regions.CascadeProposals((((8, 8), (16, 8)),), (4,), *SCALING, (1, 1, 2, 2), 0.3, 2, 0.7, 20, 9)
    yield Case(proposals, [random.random((4, 2, 3, 3)), (4, 4, 3, 3)])
    yield Case(regions.RefinedRegions(*SCALING), [(3, 8), REGIONS])
    yield Case(regions.RegionsByScale(4, 12, 7), [REGIONS])
    detections = regions.CascadeDetections(*SCALING, True, 0.3, 0.5, 4)
    yield Case(detections, [random.random((3, 3)), (3, 12), REGIONS, np.float32([[12, 14]])])
