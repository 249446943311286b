"""How much memory a step needs when PyTorch runs it, found by tracing it on tensors without contents."""

import math
import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from rewarm.compute.steps import step_of
from rewarm.compute.tracing import trace_step
from rewarm.errors import DeviceError
from rewarm.model.job import Job

_CONVOLUTIONS = ("convolution", "convolution_backward")


class _Allocation:
    """Lives as long as the tensors that would share one block of memory."""


class _Ledger:
    def __init__(self) -> None:
        self.live = self.peak = 0

    def watch(self, op: str, aliases: bool, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        for tensor in results:
            vars(tensor)["allocation"] = vars(arguments[0]).get("allocation") if aliases else self.allocate(tensor)
        # oneDNN and cuDNN copy operands into layouts of their own, or want a workspace of about that size.
        workspace = max(map(_bytes, (*arguments, *results))) if op in _CONVOLUTIONS else 0
        self.peak = max(self.peak, self.live + workspace)

    def allocate(self, tensor: Tensor) -> _Allocation:
        allocation, size = _Allocation(), _bytes(tensor)
        self.live += size
        weakref.finalize(allocation, self.release, size)
        return allocation

    def release(self, size: int) -> None:
        self.live -= size


def _bytes(tensor: Tensor) -> int:
    return tensor.numel() * tensor.element_size()


def peak_bytes(job: Job) -> int:
    """Count the feeds too: the engine copies them into the layout that it wants."""
    ledger, feeds = _Ledger(), sum(4 * math.prod(spec.shape) for spec in job.feeds().values())
    try:
        trace_step(step_of(job, torch.device("cpu")), job.state(), job.feeds(), ledger.watch)
    except DeviceError:
        # PyTorch can run ops that cannot be traced. Assume that every value is kept, with a gradient.
        return feeds + 2 * sum(4 * math.prod(shape) for shape in job.shapes().values())
    return feeds + ledger.peak
