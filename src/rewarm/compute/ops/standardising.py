"""Normalisation by each sample's own moments."""

from torch import Tensor

from rewarm.compute.registry import Call, computes
from rewarm.model.ops.standardising import Standardise


@computes(Standardise)
def standardise(op: Standardise, call: Call) -> Tensor:
    axes = tuple(range(op.axis % call.x.ndim, call.x.ndim))
    centred = call.x - call.x.mean(axes, keepdim=True)
    variance = (centred * centred).mean(axes, keepdim=True)
    # (deviation + epsilon) ** 2 = variance + margin. Holding the margin still gives the stated gradient.
    margin = (2 * variance.detach().sqrt() + op.epsilon) * op.epsilon
    return centred / (variance + margin).sqrt()
