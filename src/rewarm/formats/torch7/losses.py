"""waifu2x's losses, and plain ones for other networks, composed from ordinary ops.

waifu2x states gradients that are not the derivatives of what it prints, so each loss has an objective
of its own whose derivative is the stated gradient.
"""

import math
from dataclasses import replace

import numpy as np

from rewarm.errors import ModelError
from rewarm.model.builder import GraphBuilder
from rewarm.model.fillers import PatternFiller
from rewarm.model.graph import Loss
from rewarm.model.op import Op
from rewarm.model.ops.convolution import Convolution
from rewarm.model.ops.layout import Reshape
from rewarm.model.ops.losses import SoftmaxLoss
from rewarm.model.ops.normalisation import Softmax
from rewarm.model.ops.pointwise import Activation, Affine, Clip, Constant, Elementwise
from rewarm.model.ops.pooling import Reduce
from rewarm.model.record import Table

IMAGE_LOSSES = ("huber", "l1", "mse", "lbp", "lbp2", "bce")
LOSSES = (*IMAGE_LOSSES, *(f"aux_{name}" for name in IMAGE_LOSSES), "squared", "nll")
HUBER_KNEE = 0.1
CHANNEL_WEIGHTS = 3 * np.array([0.29891, 0.58661, 0.11448]).reshape(1, 3, 1, 1)
PATTERNS = 128
LAYER = "loss"


class Criterion:
    """Adds losses against `target` to a graph."""

    def __init__(self, builder: GraphBuilder, target: str) -> None:
        self.builder, self.target = builder, target

    def losses(self, name: str, outputs: list[str]) -> list[Loss]:
        """An "aux_" loss reports the mean over all outputs, yet each gets its whole gradient."""
        chosen = outputs if name.startswith("aux_") else outputs[:1]
        found = [getattr(self, name.removeprefix("aux_"))(output) for output in chosen]
        return [replace(loss, reported_weight=loss.reported_weight / len(found)) for loss in found]

    def apply(self, op: Op, *inputs: str) -> str:
        return self.builder.apply(LAYER, op, *inputs, kind="Criterion")

    def mean(self, value: str) -> str:
        return self.apply(Reduce("mean", tuple(range(len(self.builder.shapes[value]))), keep=False), value)

    def shaped(self, output: str) -> str:
        """Most of waifu2x's networks end by flattening each sample."""
        found, wanted = self.builder.shapes[output], self.builder.shapes[self.target]
        if found == wanted:
            return output
        last = next((node for node in self.builder.nodes if output in node.outputs), None)
        if last and isinstance(last.op, Reshape) and self.builder.shapes[last.inputs[0]] == wanted:
            return last.inputs[0]  # which holds for images of any other size too
        if math.prod(found) != math.prod(wanted) or min(len(found), len(wanted)) > 2:
            raise ModelError(
                f"{self.builder.place}: the network gives {found}, but the target is {wanted}. Give the target "
                "the output's shape; a waifu2x target is the original patch less the model's border."
            )
        return self.apply(Reshape((-1, *wanted[1:])), output)

    def error(self, output: str, clipped: bool = True) -> str:
        output = self.shaped(output)
        output = self.apply(Clip(0.0, 1.0, transparent=True), output) if clipped else output
        return self.apply(Elementwise("sum", (1.0, -1.0)), output, self.target)

    def huber_terms(self, error: str) -> str:
        """c * (e - c / 2), with c the error clamped to the knee."""
        clamped = self.apply(Clip(-HUBER_KNEE, HUBER_KNEE), error)
        return self.apply(Elementwise("product"), clamped, self.apply(Elementwise("sum", (1.0, -0.5)), error, clamped))

    def huber(self, output: str) -> Loss:
        """Channels are weighted by luma. The gradient has the weight once where the derivative has it twice."""
        if self.builder.shapes[self.target][1:2] != (3,) or len(self.builder.shapes[self.target]) != 4:
            return Loss.plain(self.mean(self.huber_terms(self.error(output))))
        weights = self.apply(Constant(Table.of(CHANNEL_WEIGHTS)))
        terms = self.huber_terms(self.apply(Elementwise("product"), self.error(output), weights))
        return Loss(self.mean(self.apply(Elementwise("quotient"), terms, weights)), 1.0, self.mean(terms), 1.0)

    def l1(self, output: str) -> Loss:
        return Loss.plain(self.mean(self.apply(Activation("abs"), self.error(output, clipped=False))))

    def mse(self, output: str) -> Loss:
        """The gradient lacks the factor 2."""
        value = self.mean(self.apply(Affine(power=2.0), self.error(output)))
        return Loss(value, 0.5, value, 1.0)

    def squared(self, output: str) -> Loss:
        return Loss.plain(self.mean(self.apply(Affine(power=2.0), self.error(output, clipped=False))))

    def lbp(self, output: str, depth: int = 1) -> Loss:
        """Huber on the responses of fixed filters. They are linear, so filtering the error does for both images."""
        clip = Clip(0.0, 1.0, transparent=True)
        sides = (self.apply(clip, self.shaped(output)), self.apply(clip, self.target))
        error = value = self.apply(Elementwise("sum", (1.0, -1.0)), *sides)
        for level in range(depth):
            key, op = f"{LAYER}/patterns{level + 1}", Convolution(PATTERNS, (3, 3), bias=False)
            value = self.builder.apply(LAYER, op, value, parameters=[key], kind="Criterion")
            self.builder.configure(key, filler=PatternFiller(level, identity=level == 0), preset=True, rate=0.0)
        responses, pixels = (math.prod(self.builder.shapes[each]) for each in (value, error))
        loss = self.mean(self.huber_terms(value))
        # The gradient is scaled by filters / pixels, where the derivative has 1 / responses.
        return Loss(loss, responses * PATTERNS / pixels, loss, 1.0)

    def lbp2(self, output: str) -> Loss:
        return self.lbp(output, depth=2)

    def bce(self, output: str) -> Loss:
        def term(probability: str, share: str) -> str:
            logarithm = self.apply(Activation("log"), self.apply(Affine(shift=1e-12), probability))
            return self.apply(Elementwise("product"), logarithm, share)

        output, rest = self.shaped(output), Affine(-1.0, 1.0)
        terms = term(output, self.target), term(self.apply(rest, output), self.apply(rest, self.target))
        return Loss.plain(self.mean(self.apply(Elementwise("sum", (-1.0, -1.0)), *terms)))

    def nll(self, output: str) -> Loss:
        """Classes count from 0. A closing softmax, or its logarithm, is part of the loss."""
        last = next(node for node in self.builder.nodes if output in node.outputs)
        return Loss.plain(
            self.apply(SoftmaxLoss(), last.inputs[0] if isinstance(last.op, Softmax) else output, self.target)
        )
