"""The torch engine: a job's step, called directly on the CPU, CUDA or MPS."""

import contextlib
import functools
import os
import re
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from rewarm.compute.execute import UNOBSERVED, Observer
from rewarm.compute.optimizers import UpdateStep
from rewarm.compute.steps import Step, step_of
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Timing, Workspace
from rewarm.errors import DeviceError, OutOfMemoryError
from rewarm.model.job import Job

_UPDATED_AT_ONCE, _UPDATED_AT_ONCE_ON_GPU = 2**18, 2**24  # elements
_FIRST_WITH_BFLOAT16 = (8, 0)
# The CPU's allocator on Linux and on Windows, C++ on both, CUDA with its libraries, and Metal.
_OUT_OF_MEMORY = (
    r"can't allocate memory|not enough memory|bad.alloc|out.?of.?memory|STATUS_\w*ALLOC\w*_FAILED|Invalid buffer size"
)
# cuDNN's flags are the whole process's, so threads take turns to queue their work. The devices still overlap.
_CUDNN_FLAGS = threading.RLock()

if hasattr(os, "register_at_fork"):
    # OpenMP would wait for the parent's threads. PyTorch's own data workers do the same.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@functools.cache
def multiplies_bfloat16(device: str) -> bool:
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device) >= _FIRST_WITH_BFLOAT16
    return device == "cpu" and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


@dataclass
class TorchProgram:
    job: Job
    step: Step
    outputs: dict[str, Tensor] = field(default_factory=dict)


class State(dict[str, Tensor]):
    """Holds tensors dense. Kernels round differently by layout, and a resumed run must match to the bit."""

    def __setitem__(self, name: str, tensor: Tensor) -> None:
        super().__setitem__(name, tensor.contiguous())

    def update(self, items: Any = (), /, **named: Tensor) -> None:
        for name, tensor in dict(items, **named).items():
            self[name] = tensor


class TorchWorkspace(Workspace[TorchProgram]):
    def __init__(self, device: str) -> None:
        self.device = torch.device(device)
        self.state = State()
        self.programs: LRUCache[str, TorchProgram] = LRUCache(CACHED_PROGRAMS)
        self.latest: TorchProgram | None = None

    def write(self, arrays: Arrays) -> None:
        with self.failures_explained():
            for name, array in arrays.items():
                self.state[name] = torch.from_numpy(np.array(array, order="C")).to(self.device)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        with self.failures_explained():
            return {name: _to_host(self.state[name]) for name in names}

    def peek(self, name: str) -> np.ndarray:
        return self.state[name].detach().cpu().numpy()

    def discard(self, names: Iterable[str]) -> None:
        for name in names:
            self.state.pop(name, None)

    def free_scratch(self) -> None:
        if self.latest:
            self.latest.outputs = {}
        if self.device.type != "cpu":
            getattr(torch, self.device.type).empty_cache()

    def need(self, job: Job) -> int:
        from rewarm.compute.footprint import peak_bytes

        return peak_bytes(job)

    def prepare(self, job: Job) -> TorchProgram:
        if job.digest not in self.programs:
            # oneDNN and tensor cores work channels-last; cuDNN's float32 kernels and MPS do not.
            channels_last = self.device.type == "cpu" or self.is_mixed(job)
            block = _UPDATED_AT_ONCE if self.device.type == "cpu" else _UPDATED_AT_ONCE_ON_GPU
            step = (
                UpdateStep(job, block, self.device.type == "cuda")
                if job.update
                else step_of(job, self.device, channels_last)
            )
            self.programs[job.digest] = TorchProgram(job, step)
        return self.programs[job.digest]

    def run(self, program: TorchProgram, feed: Arrays, observer: Observer = UNOBSERVED) -> None:
        if self.latest:
            self.latest.outputs = {}
        with self.failures_explained(), self.numerics(program.job):
            started = time.perf_counter()
            tensors = {name: self.upload(array) for name, array in feed.items()}
            self.copy_seconds += time.perf_counter() - started
            program.outputs = program.step(self.state, tensors, observer)
        self.latest = program

    def upload(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        if self.device.type == "cuda":
            # PyTorch recycles pinned blocks once their copy is done, so the host need not wait.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    @contextlib.contextmanager
    def numerics(self, job: Job) -> Iterator[None]:
        strict, mixed = job.numerics.strict, self.is_mixed(job)
        with contextlib.ExitStack() as stack:
            if self.device.type == "cuda":
                stack.enter_context(_CUDNN_FLAGS)
                # `cudnn.flags` leaves matmuls out, and raises in a program that has set an `fp32_precision`.
                cudnn, cublas = torch.backends.cudnn, torch.backends.cuda.matmul
                _set_within(stack, cudnn, enabled=True, benchmark=not strict, deterministic=strict)
                _set_within(stack, cudnn.conv, fp32_precision="tf32" if mixed else "ieee")  # type: ignore[attr-defined]
                _set_within(stack, cublas, fp32_precision="ieee", allow_bf16_reduced_precision_reduction=False)
            if mixed:
                stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False))
            yield

    def is_mixed(self, job: Job) -> bool:
        """Without the instructions, PyTorch's bfloat16 is many times slower than its float32."""
        return job.numerics.mixed and job.kind != "update" and multiplies_bfloat16(str(self.device))

    @contextlib.contextmanager
    def failures_explained(self) -> Iterator[None]:
        try:
            yield
        except NotImplementedError as error:
            raise DeviceError(f"{self.device} cannot run this model: {error} Use another device.") from error
        except RuntimeError as error:
            if "forked subprocess" in str(error) or "Fork-based" in str(error):
                raise DeviceError(
                    f"PyTorch cannot go on in a forked process: {error} "
                    "Start workers with `spawn`, or use the native engine."
                ) from error
            if not re.search(_OUT_OF_MEMORY, str(error), re.IGNORECASE):
                raise
            raise OutOfMemoryError(
                f"{self.device} is out of memory. Use a smaller input or batch, or train with a memory limit."
            ) from error

    def fetch(self, program: TorchProgram) -> dict[str, np.ndarray]:
        with self.failures_explained():
            return {name: _to_host(tensor.float()) for name, tensor in program.outputs.items()}

    def wait(self) -> None:
        if self.device.type != "cpu":
            with self.failures_explained():
                torch.accelerator.synchronize(self.device)

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        from rewarm.engines.torch.timing import time_layers

        return time_layers(self, job, feed)

    def close(self) -> None:
        self.state.clear()
        self.programs.clear()
        self.latest = None
        if self.device.type == "cuda":
            torch.cuda.empty_cache()


def _set_within(stack: contextlib.ExitStack, flags: object, **wanted: object) -> None:
    for name, value in wanted.items():
        stack.callback(setattr, flags, name, getattr(flags, name))
        setattr(flags, name, value)


def _to_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).numpy()
