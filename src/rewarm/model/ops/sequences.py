"""Ops that carry a state through time."""

import math
from typing import Literal

from rewarm import limits
from rewarm.model.op import Op, PointwiseOp, SampleRule, Shapes, require
from rewarm.model.record import record


@record("recurrence")
class Recurrence(Op):
    """Run a cell over time. The inputs are drive (T, N, gates * width) and continuation (T, N).

    At each step the state is multiplied by the continuation, and a = drive + h @ weights.T. A "tanh"
    cell gives h = tanh(a). An "lstm" cell cuts a into the gates i, f, o, g, and gives
    c = sigmoid(f) * c + sigmoid(i) * tanh(g) and h = sigmoid(o) * tanh(c).

    The first output is h for all steps. Without `streams`, the first state (h, and c for "lstm"; each
    (1, N, width)) follows as inputs and the last as outputs. With `streams`, that many rows of it are
    carried from run to run, and further rows start from zero.

    Parameters: weights (gates * width, width), then any carried state, each (streams, width).
    """

    cell: Literal["tanh", "lstm"]
    width: int
    streams: int = 0

    @property
    def gates(self) -> int:
        return 4 if self.cell == "lstm" else 1

    @property
    def states(self) -> int:
        return 2 if self.cell == "lstm" else 1

    def infer(self, inputs: Shapes) -> Shapes:
        drive, continuation, *given = inputs
        require(len(drive) == 3 and drive[2] == self.gates * self.width > 0, f"{drive} cannot drive this cell")
        require(0 < drive[0] <= limits.LAYERS, f"it takes 1 to {limits.LAYERS} steps, not {drive[0]}")
        require(continuation == drive[:2], f"the continuation flags must be {drive[:2]}, not {continuation}")
        states = [] if self.streams else [(1, drive[1], self.width)] * self.states
        require(list(given) == states, f"the first state must be {states}, not {given}")
        return [(*drive[:2], self.width), *states]

    def parameters(self, inputs: Shapes) -> Shapes:
        carried = [(self.streams, self.width)] * self.states if self.streams else []
        return [(self.gates * self.width, self.width), *carried]

    def flops(self, inputs: Shapes) -> int:
        return 2 * math.prod(inputs[0]) * self.width


@record("ctc_greedy_decoding")
class CTCGreedyDecoding(Op):
    """From the best class at each step, (T, N), to each sample's labels, (N, T), with -1 after the last.

    Blanks are left out, and if it `merges`, so is a class that repeats the step before.
    """

    blank: int = 0
    merges: bool = True

    def infer(self, inputs: Shapes) -> Shapes:
        [(steps, samples)] = inputs
        return [(samples, steps)]


@record("carry")
class Carry(PointwiseOp):
    """The identity, which also keeps its input in its parameter, for the next run to read."""

    def parameters(self, inputs: Shapes) -> Shapes:
        return inputs

    def samples(self, inputs: Shapes) -> SampleRule:
        return "mixed"
