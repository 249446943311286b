"""Random numbers as a hash of a counter, so that every device, resume and recomputation agrees."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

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
        """Take 24 bits of mix(mix(index) ^ key), where mix is MurmurHash3's finaliser: fold, scramble, fold.

        The key goes in between, so that two steps are never shifted copies of each other. A fold undoes itself
        and distributes over xor, so the two beside the key come to one fold of the key alone.
        """
        first = self.first_sample * math.prod(shape[1:]) + _signed(stream * 0x9E3779B1)
        index = torch.arange(math.prod(shape), dtype=torch.int32, device=self.device) + first
        bits = _fold(_scramble(_scramble(_fold(index)) ^ self._folded_key))
        return ((bits & 0xFFFFFF).float() * 2.0**-24).reshape(tuple(shape))

    @functools.cached_property
    def _folded_key(self) -> Any:
        return _fold(self.key)


def _fold(bits: Any) -> Any:
    """The masks make the shifts of int32 logical."""
    return bits ^ ((bits >> 16) & 0xFFFF)


def _scramble(bits: Tensor) -> Tensor:
    bits = bits * _signed(0x85EBCA6B)
    return (bits ^ ((bits >> 13) & 0x7FFFF)) * _signed(0xC2B2AE35)


def _signed(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31
