"""Recurrent cells, unrolled over time."""

import torch
from torch import Tensor

from rewarm.compute.ops.layout import padded
from rewarm.compute.registry import Call, computes
from rewarm.model.ops.sequences import Carry, CTCGreedyDecoding, Recurrence


@computes(Recurrence)
def recurrence(op: Recurrence, call: Call) -> list[Tensor]:
    drive, continuation, *given = call.inputs
    weights, *carried = call.parameters
    extra_rows = drive.shape[1] - op.streams
    state = [each[0] for each in given] or [padded(each, ((0, extra_rows), (0, 0))) for each in carried]
    outputs = []
    for now, goes_on in zip(drive.unbind(), continuation.detach().unsqueeze(2).unbind(), strict=True):
        total = torch.addmm(now, state[0] * goes_on, weights.t())
        state = _lstm(total, state[1] * goes_on) if op.cell == "lstm" else [total.tanh()]
        outputs.append(state[0])
    if not op.streams:
        return [torch.stack(outputs), *(each.unsqueeze(0) for each in state)]
    call.stored.update((index, padded(each, ((0, -extra_rows), (0, 0)))) for index, each in enumerate(state, 1))
    return [torch.stack(outputs)]


def _lstm(total: Tensor, cell: Tensor) -> list[Tensor]:
    admit, keep, emit, candidate = total.chunk(4, 1)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return [emit.sigmoid() * cell.tanh(), cell]


@computes(CTCGreedyDecoding)
def ctc_greedy_decoding(op: CTCGreedyDecoding, call: Call) -> Tensor:
    best = call.x.detach().t()
    kept = best != op.blank
    if op.merges:
        kept = kept & (best != padded(best, ((1, -1),), -1.0))
    steps = torch.arange(best.shape[1], device=best.device).float()
    places = (kept[:, None, :] & (steps < steps[:, None])).float().sum(2)
    return torch.where(kept[:, None, :] & (places[:, None, :] == steps[:, None]), best[:, None, :] + 1, 0.0).sum(2) - 1


@computes(Carry)
def carry(op: Carry, call: Call) -> Tensor:
    call.stored[0] = call.x
    return call.x
