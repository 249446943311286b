"""The vectorised losses against loops over entries and truths, in float64."""

import itertools

import numpy as np
import pytest
import torch

from rewarm.compute.iou import Boxes, generalised_iou, iou_deltas
from rewarm.compute.iou import iou as tensor_iou
from rewarm.compute.noise import Noise
from rewarm.compute.registry import Call, Context, form_of
from rewarm.model.ops.yolo import YoloHead, YoloV2Loss, YoloV3Loss

ROWS, COLUMNS, CLASSES, IMAGE = 3, 4, 3, (32, 24)
CELLS = np.array([COLUMNS, ROWS])
# Two classes share an entry; the second image's list ends at once, with rubbish after it.
TRUTH = np.array(
    [
        [[0.3, 0.4, 0.3, 0.35, 0], [0.32, 0.45, 0.28, 0.3, 2], [0.8, 0.8, 0.35, 0.7, 1], [0, 0, 0, 0, 0]],
        [[0, 0, 0, 0, 0], [0.5, 0.5, 0.3, 0.3, 1], [0, 0, 0, 0, 0], [0, 0, 0, 0, 0]],
    ]
)
LOGITS = np.random.default_rng(0).normal(0, 0.6, (2, 2, 5 + CLASSES, ROWS, COLUMNS))


def computed(op, logits=LOGITS, seen=20_000):
    """Return the deltas and the cost."""
    leaf = torch.tensor(logits.reshape(2, -1, ROWS, COLUMNS), dtype=torch.float32, requires_grad=True)
    inputs = [leaf, torch.tensor(TRUTH, dtype=torch.float32), torch.zeros(2, 3, IMAGE[1], IMAGE[0])]
    device = torch.device("cpu")
    objective, cost = form_of(op)(op, Call(inputs, [], Context(device, Noise(device), torch.tensor(float(seen))), 0))
    return -torch.autograd.grad(objective, leaf)[0].numpy().reshape(logits.shape), cost.item()


def iou(first, second):
    low = np.maximum(first[:2] - first[2:4] / 2, second[:2] - second[2:4] / 2)
    common = (np.minimum(first[:2] + first[2:4] / 2, second[:2] + second[2:4] / 2) - low).clip(0).prod()
    return common / (first[2:4].prod() + second[2:4].prod() - common)


def shape_iou(size, truth):
    return iou(np.array([*truth[:2], *size]), truth)


def truths_of(sample):
    return list(itertools.takewhile(lambda row: row[0], TRUTH[sample]))


def entries():
    return itertools.product(range(2), range(2), range(ROWS), range(COLUMNS))


def box_of(output, anchor, row, column, squared=False):
    return np.concatenate(
        [np.add(output[:2], (column, row)) / CELLS, (4 * output[2:4] ** 2 if squared else np.exp(output[2:4])) * anchor]
    )


def mse_delta(output, truth, anchor, squared=False):
    sizes = np.sqrt(truth[2:4] / anchor / 4) if squared else np.log(truth[2:4] / anchor)
    return (2 - truth[2:4].prod()) * (np.concatenate([truth[:2] * CELLS % 1, sizes]) - output[:4])


def squashed():
    outputs = 1 / (1 + np.exp(-LOGITS))
    outputs[:, :, 2:4] = LOGITS[:, :, 2:4]
    return outputs


@pytest.mark.parametrize(("seen", "match_anchors", "rescore"), [(100, True, True), (12_800, False, False)])
def test_single_grid_loss(seen, match_anchors, rescore):
    anchors = ((1.0, 1.2), (1.6, 2.0))
    shares, outputs, deltas = np.array(anchors) / CELLS, squashed(), np.zeros_like(LOGITS)
    outputs[:, :, 5:] = np.exp(LOGITS[:, :, 5:]) / np.exp(LOGITS[:, :, 5:]).sum(2, keepdims=True)
    for sample, anchor, row, column in entries():
        output, delta = (each[sample, anchor, :, row, column] for each in (outputs, deltas))
        best = max((iou(box_of(output, shares[anchor], row, column), each) for each in truths_of(sample)), default=0)
        delta[4] = 0 if best > 0.3 else -0.5 * output[4]
        delta[:4] = 0.01 * ((0.5, 0.5, 0, 0) - output[:4]) * (seen < 12_800)
    for truth in truths_of(0):
        column, row = (truth[:2] * CELLS).astype(int)
        boxes = [box_of(outputs[0, each, :, row, column], shares[each], row, column) for each in range(2)]
        anchor = np.argmax([shape_iou(shares[each] if match_anchors else boxes[each][2:], truth) for each in range(2)])
        output, delta = (each[0, anchor, :, row, column] for each in (outputs, deltas))
        delta[:4] = 2 * mse_delta(output, truth, shares[anchor])
        delta[4] = 5 * ((iou(boxes[anchor], truth) if rescore else 1) - output[4])
        delta[5:] = 3 * (np.eye(CLASSES)[int(truth[4])] - output[5:])
    cost = (deltas**2).sum()
    deltas[:, :, [0, 1, 4]] *= (outputs * (1 - outputs))[:, :, [0, 1, 4]]

    op = YoloV2Loss(YoloHead(2, CLASSES, "softmax"), anchors, 0.3, 2, 5, 0.5, 3, match_anchors, rescore)
    found, found_cost = computed(op, seen=seen)
    np.testing.assert_allclose(found, deltas, atol=1e-5)
    assert found_cost == pytest.approx(cost, rel=1e-5)


@pytest.mark.parametrize(
    ("squared", "options"),
    [
        (False, {}),
        (False, {"also_above": 0.2, "box_weight": 0.5, "object_weight": 2.0, "label_smoothing": 0.1}),
        (False, {"class_weights": (1.0, 2.0, 3.0)}),
        (True, {"smooth_objectness": True}),
    ],
)
def test_pyramid_grid_loss(squared, options):
    anchors = ((3.0, 3.0), (9.0, 8.0), (12.0, 16.0))
    op = YoloV3Loss(YoloHead(2, CLASSES, "none" if squared else "logistic"), anchors, (1, 2), "mse", 0.3, **options)
    shares, deltas = np.array(anchors) / IMAGE, np.zeros_like(LOGITS)
    outputs = 1 / (1 + np.exp(-LOGITS)) if squared else squashed()
    for sample, anchor, row, column in entries():
        output = outputs[sample, anchor, :, row, column]
        box = box_of(output, shares[anchor + 1], row, column, squared)
        best = max((iou(box, each) for each in truths_of(sample)), default=0)
        spared = best > 0.3 and (output[5:].max() > 0.25 or not op.smooth_objectness)
        deltas[sample, anchor, 4, row, column] = (best - output[4]) * op.smooth_objectness if spared else -output[4]
    for truth, anchor in itertools.product(truths_of(0), range(2)):
        fits = [shape_iou(each, truth) for each in shares]
        if np.argmax(fits) == anchor + 1 or fits[anchor + 1] > op.also_above:
            (column, row), label = (truth[:2] * CELLS).astype(int), int(truth[4])
            output, delta = (each[0, anchor, :, row, column] for each in (outputs, deltas))
            weight = op.class_weights[label] if op.class_weights else 1
            delta[:4] += weight * op.box_weight * mse_delta(output, truth, shares[anchor + 1], squared)
            delta[4] = delta[4] if op.smooth_objectness else weight * (1 - output[4])
            if not delta[5:].any():
                delta[5:] = op.label_smoothing / 2 - output[5:]
            delta[5 + label] = weight * (1 - op.label_smoothing / 2 - output[5 + label])
    deltas[:, :, 4] *= op.object_weight
    if op.also_above < 1:
        deltas[:, :, :4] /= np.maximum((deltas[:, :, 5:] > 0).sum(2, keepdims=True), 1)

    found, cost = computed(op, outputs if squared else LOGITS)
    np.testing.assert_allclose(found, deltas, atol=1e-5)
    assert cost == pytest.approx((deltas**2).sum(), rel=1e-5)


def overlapping_pairs():
    random = np.random.default_rng(1)
    low, high = [[0.45], [0.45], [0.2], [0.2]], [[0.55], [0.55], [0.5], [0.5]]
    box, truth = (torch.tensor(random.uniform(low, high, (4, 50))) for _ in range(2))
    return box.requires_grad_(), truth


@pytest.mark.parametrize(("kind", "measure"), [("iou", tensor_iou), ("giou", generalised_iou)])
def test_iou_deltas_are_the_derivatives_with_the_sizes_doubled(kind, measure):
    box, truth = overlapping_pairs()
    [gradient] = torch.autograd.grad(measure(Boxes.of(*box), Boxes.of(*truth)).sum(), box)
    found = iou_deltas(kind, Boxes.of(*box.detach()), Boxes.of(*truth))
    np.testing.assert_allclose(found, gradient * torch.tensor([[1], [1], [2], [2]]), atol=1e-9)


def test_ciou_adds_a_turn_towards_the_right_proportions_to_diou():
    box, truth = (Boxes.of(*each.detach()) for each in overlapping_pairs())
    turn = iou_deltas("ciou", box, truth) - iou_deltas("diou", box, truth)
    too_narrow = torch.sign(truth.x.size / truth.y.size - box.x.size / box.y.size)
    np.testing.assert_array_equal(turn.sign(), [0 * too_narrow, 0 * too_narrow, too_narrow, -too_narrow])


def test_diou_draws_boxes_that_lie_apart_together():
    box, truth = Boxes.of(*torch.tensor([0.2, 0.5, 0.1, 0.1])), Boxes.of(*torch.tensor([0.7, 0.5, 0.1, 0.1]))
    diagonal = 0.6**2 + 0.1**2
    expected = [2 * 0.5 / diagonal + 2 * 0.6 * 0.25 / diagonal**2, 0, 0.6 * 0.25 / diagonal**2, 0]
    np.testing.assert_allclose(iou_deltas("diou", box, truth), expected, atol=1e-5)


def test_box_deltas_are_clipped_and_survive_an_overflowing_size():
    logits = LOGITS.copy()
    logits[0, 0, 2] = 200
    op = YoloV3Loss(YoloHead(2, CLASSES), ((9.0, 8.0), (12.0, 16.0)), (0, 1), "ciou", max_delta=0.25)
    deltas, _ = computed(op, logits)
    assert np.isfinite(deltas).all()
    assert np.abs(deltas[0, 1, :4]).max() == 0.25
