"""Random numbers as a hash of a counter, so that every device, resume and recomputation agrees."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """`key` stands for the seed and step, and `first_sample` places this batch within the step.

    Both are int32 scalars on the device when training, and plain zeros when predicting.
    """

    device: torch.device
    key: Tensor | int = 0
    first_sample: Tensor | int = 0

    def uniform(self, shape: Sequence[int], stream: int) -> Tensor:
        index = torch.arange(math.prod(shape), dtype=torch.int32, device=self.device)
        index = index + self.first_sample * math.prod(shape[1:])
        # The key goes in between two rounds, so that two steps are never shifted copies of each other.
        bits = _mix(_mix(index + _signed(stream * 0x9E3779B1)) ^ self.key)
        return ((bits & 0xFFFFFF).float() * 2.0**-24).reshape(tuple(shape))


def _mix(bits: Tensor) -> Tensor:
    """Two xorshift-multiply rounds on wrapping int32. The masks make the shifts logical."""
    bits = (bits ^ ((bits >> 16) & 0xFFFF)) * _signed(0x85EBCA6B)
    bits = (bits ^ ((bits >> 13) & 0x7FFFF)) * _signed(0xC2B2AE35)
    return bits ^ ((bits >> 16) & 0xFFFF)


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31
