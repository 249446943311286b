"""Many tensors that act as one in element-wise arithmetic, so that a GPU gets one operator for them all."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


class Bundle:
    """The other operand is a bundle of the same shapes, a number, or a tensor without axes."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = list(tensors)

    def _each(self, name: str, *others: Any, **options: float) -> "Bundle":
        operands = (each.tensors if isinstance(each, Bundle) else each for each in others)
        return Bundle(getattr(torch, f"_foreach_{name}")(self.tensors, *operands, **options))

    def __add__(self, other: Any) -> "Bundle":
        return self._each("add", other)

    def __sub__(self, other: Any) -> "Bundle":
        return self._each("sub", other)

    def __mul__(self, other: Any) -> "Bundle":
        return self._each("mul", other)

    def __truediv__(self, other: Any) -> "Bundle":
        return self._each("div", other)

    def add(self, other: "Bundle", alpha: float) -> "Bundle":
        return self._each("add", other, alpha=alpha)

    def sqrt(self) -> "Bundle":
        return self._each("sqrt")

    def sign(self) -> "Bundle":
        return self._each("sign")

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if function is not torch.addcmul:
            return NotImplemented
        total, first, second = arguments
        return total._each("addcmul", first, second) if isinstance(second, Bundle) else total + first * second
