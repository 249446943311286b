"""SSD's loss. Matching and mining are fixed numbers of rounds, so that they run on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rewarm.compute.iou import TINY, Boxes, intersection
from rewarm.compute.ops.selection import positions
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.ssd import MultiBoxLoss

_LEAST_OVERLAP = 1e-6
_MATCHING_ROUNDS = 8
_HALVINGS = 24  # as many bits as a float32 has


@computes(MultiBoxLoss)
def multibox_loss(op: MultiBoxLoss, call: Call) -> Tensor:
    batch = call.x.shape[0]
    offsets, scores = call.x.reshape(batch, -1, 4), call.inputs[1].reshape(batch, -1, op.classes)
    priors, variances = call.inputs[2].detach()[0].reshape(2, -1, 4).unbind()
    priors = _centred(priors)
    truth, present = _ground_truth(op, call.inputs[3].detach(), batch)
    own, theirs = Boxes.of(*priors.unbind(1)), Boxes.of(*truth[:, :, :4, None].unbind(2))
    common = intersection(own, theirs)
    overlaps = common / (own.area + theirs.area - common).clamp(min=TINY)
    overlaps = torch.where(present[..., None] & (overlaps > _LEAST_OVERLAP), overlaps, 0.0)  # (N, boxes, priors)
    matches = _matches(op, overlaps).float()
    matched, positive = matches.transpose(1, 2) @ truth, matches.sum(1) > 0

    targets = _encoded(op, torch.where(positive[..., None], matched[..., :4], priors), priors)
    errors = (offsets - (targets if op.scaled_offsets else targets / variances)).abs()
    box_terms = torch.where(errors < 1, errors * errors / 2, errors - 0.5) if op.smooth else errors * errors / 2
    wanted = positions(scores, 2) == torch.where(positive, matched[..., 4], float(op.background))[..., None]
    if op.logistic:
        class_terms = F.softplus(torch.where(wanted, -scores, scores)).sum(2)
    else:
        class_terms = -torch.where(wanted, scores.log_softmax(2), 0.0).sum(2)
    if op.negative_ratio is not None:
        eligible = ~positive & (overlaps.amax(1) < op.negative_overlap)
        count = (positive.float().sum(1, keepdim=True) * op.negative_ratio).floor()
        class_terms = class_terms * (positive | _largest(class_terms.detach(), eligible, count))
    total = op.box_weight * (box_terms.sum(2) * positive).sum() + class_terms.sum()
    if op.divisor == "valid":
        return total / positive.float().sum().clamp(min=1)
    return total / {"labels": positive.numel(), "batch": batch, "one": 1}[op.divisor]


def _centred(corners: Tensor) -> Tensor:
    low, high = corners[..., :2], corners[..., 2:]
    return torch.cat([(low + high) / 2, high - low], -1)


def _ground_truth(op: MultiBoxLoss, given: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """Return rows of (x, y, w, h, class) for each sample, and which of them are its boxes."""
    if given.shape[-1] == 5:
        return given, given[..., 2] > 0
    rows = given.reshape(-1, 8)
    present = rows[:, 0] == torch.arange(batch, device=rows.device).float()[:, None]
    truth = torch.cat([_centred(rows[:, 3:7]), rows[:, 1:2]], 1).expand(batch, -1, -1)
    return truth, present if op.uses_difficult else present & (rows[:, 7] == 0)


def _first_best(values: Tensor, axis: int) -> Tensor:
    return (positions(values, axis) == values.argmax(axis, keepdim=True)) & (values > 0)


def _matches(op: MultiBoxLoss, overlaps: Tensor) -> Tensor:
    """Pairs that are each other's best are those that a greedy search takes, and a round finds them all at once."""
    free, paired = overlaps, torch.zeros_like(overlaps, dtype=torch.bool)
    for _ in range(min(overlaps.shape[1], _MATCHING_ROUNDS)):
        paired = paired | (_first_best(free, 1) & _first_best(free, 2))
        free = torch.where(paired.any(1, keepdim=True) | paired.any(2, keepdim=True), 0.0, overlaps)
    if op.overlap is None:
        return paired
    return paired | (_first_best(overlaps, 1) & (overlaps >= op.overlap) & ~paired.any(1, keepdim=True))


def _encoded(op: MultiBoxLoss, boxes: Tensor, priors: Tensor) -> Tensor:
    moved, sizes = boxes[..., :2] - priors[:, :2], priors[:, 2:].clamp(min=TINY)
    if op.coding == "centre_size":
        return torch.cat([moved / sizes, (boxes[..., 2:].clamp(min=TINY) / sizes).log()], -1)
    grown = (boxes[..., 2:] - sizes) / 2
    shifts = [moved - grown, moved + grown]
    return torch.cat(shifts if op.coding == "corner" else [each / sizes for each in shifts], -1)


def _largest(values: Tensor, eligible: Tensor, count: Tensor) -> Tensor:
    """Mark the `count` largest eligible values of each row, which are not negative; of equal ones, the first.

    Bisection finds the threshold in linear time, where the compiled engines would sort in quadratic time.
    """
    places = positions(values, 1)
    # On a logarithmic scale small losses stay apart, however large the largest is.
    keys = torch.where(eligible, (values.clamp(min=0) + 1e-7).log(), -torch.inf)
    low, high = torch.full_like(count, -17.0), torch.full_like(count, 15.0)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        too_many = (keys > middle).float().sum(1, keepdim=True) > count
        low, high = torch.where(too_many, middle, low), torch.where(too_many, high, middle)
    above, tied = keys > high, (keys > low) & (keys <= high)
    room, end = count - above.float().sum(1, keepdim=True), torch.zeros_like(count)
    for bit in reversed(range(values.shape[1].bit_length())):
        fits = (tied & (places < end + 2**bit)).float().sum(1, keepdim=True) <= room
        end = torch.where(fits, end + 2**bit, end)
    return above | (tied & (places < end))
