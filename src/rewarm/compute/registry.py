"""How an op finds its PyTorch form.

A form is a pure function `(op, call) -> tensor or tensors`. It never changes a tensor in place and never
looks at a tensor's contents from Python, since it is also traced, on tensors that have none.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from rewarm.compute.noise import Noise
from rewarm.discovery import import_all
from rewarm.model.op import Op
from rewarm.model.record import Shape

Form = TypeVar("Form", bound=Callable[[Any, "Call"], Tensor | Sequence[Tensor]])

_FORMS: dict[type[Op], Callable[[Any, "Call"], Tensor | Sequence[Tensor]]] = {}


@dataclass
class Context:
    """What the nodes of one run share. `samples_seen` includes the batch at hand."""

    device: torch.device
    noise: Noise
    samples_seen: Tensor | None = None
    constants: dict[Any, Tensor] = field(default_factory=dict)


@dataclass
class Call:
    """The arguments of one node. `stored` takes new values for its statistics, by parameter index."""

    inputs: Sequence[Tensor]
    parameters: Sequence[Tensor]
    context: Context
    identity: int
    stored: dict[int, Tensor] = field(default_factory=dict)

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def shapes(self) -> list[Shape]:
        return [tuple(each.shape) for each in self.inputs]

    def uniform(self, shape: Sequence[int], draw: int = 0) -> Tensor:
        """Return noise in [0, 1) that depends on the seed, step, node, `draw` and sample, not the device."""
        return self.context.noise.uniform(shape, self.identity + draw)

    def constant(self, make: Callable[[], np.ndarray], name: str = "") -> Tensor:
        """Return an array that depends on the op and the shapes alone. It goes to the device once."""
        key = (self.identity, name, *self.shapes)
        if key not in self.context.constants:
            self.context.constants[key] = torch.from_numpy(np.array(make())).to(self.context.device)
        return self.context.constants[key]


def computes(op_class: type[Op]) -> Callable[[Form], Form]:
    def register(form: Form) -> Form:
        _FORMS[op_class] = form
        return form

    return register


def form_of(op: Op) -> Callable[[Any, Call], Tensor | Sequence[Tensor]]:
    import_all("rewarm.compute.ops")
    return _FORMS[type(op)]
