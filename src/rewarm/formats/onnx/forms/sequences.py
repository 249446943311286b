"""Recurrent cells. ONNX's own cannot reset their state within a sequence, so these are loops."""

from rewarm.formats.onnx.table import ExportCall, exports
from rewarm.formats.onnx.tensors import Tensor
from rewarm.model.ops.sequences import Carry, CTCGreedyDecoding, Recurrence


@exports(Recurrence)
def recurrence(op: Recurrence, call: ExportCall) -> list[Tensor]:
    drive, continuation, *given = call.inputs
    weights, *carried = call.parameters

    def step(*arguments: Tensor) -> list[Tensor]:
        *state, now, goes_on = arguments
        total = (state[0] * goes_on).then("Gemm", weights, now, transB=1)
        state = _lstm(total, state[1] * goes_on) if op.cell == "lstm" else [total.then("Tanh")]
        return [*state, state[0]]

    extra_rows = call.sizes()[1] - op.streams
    first = [each.squeeze(0) for each in given] or [each.pad(2, [(0, extra_rows), (0, 0)]) for each in carried]
    *last, outputs = call.net.scan(step, first, [drive, continuation.unsqueeze(2)])
    return [outputs] if op.streams else [outputs, *(each.unsqueeze(0) for each in last)]


def _lstm(total: Tensor, cell: Tensor) -> list[Tensor]:
    admit, keep, emit, candidate = total.net.node("Split", [total], ["float32"] * 4, axis=1)
    cell = keep.then("Sigmoid") * cell + admit.then("Sigmoid") * candidate.then("Tanh")
    return [emit.then("Sigmoid") * cell.then("Tanh"), cell]


@exports(CTCGreedyDecoding)
def ctc_greedy_decoding(op: CTCGreedyDecoding, call: ExportCall) -> Tensor:
    best = call.x.permute(1, 0)
    kept = ~best.equals(op.blank)
    if op.merges:
        kept = kept & ~best.equals(best.pad(2, [(1, 0)], -1).slice(1, 0, -1))
    places = kept.cast().then("CumSum", call.net.tensor(1, "int64"), exclusive=1).cast("int64")
    # What is left out adds zero to the place of the next label.
    return best.filled(-1).then("ScatterElements", places, kept.where(best + 1, 0), axis=1, reduction="add")


@exports(Carry)
def carry(op: Carry, call: ExportCall) -> Tensor:
    return call.x
