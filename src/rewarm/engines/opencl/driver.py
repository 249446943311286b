"""The thin layer over PyOpenCL. Every device object is made here, and counted."""

import functools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from rewarm.compiler.target import Target
from rewarm.engines.opencl import pocl, processor
from rewarm.errors import DeviceError, OutOfMemoryError

# The velocity of an idle weight decays into denormals, on which CPUs slow down as a run goes on.
_BUILD_OPTIONS = b"-w -cl-denorms-are-zero "
_COUNTING = "kernel void count(volatile global int *n, long turns) { for (int i = 0; i < turns; i++) *n += 1; }"
_LONG_LOOP = 2**17
_BUILD_FAILED = -11
_OUT_OF_MEMORY = (-4, -5, -6, -61)  # allocation failure, out of resources, out of host memory, buffer size


@dataclass
class Tally:
    """For the whole process: buffers, programs and kernels by kind, and copies by direction."""

    created: Counter[str] = field(default_factory=Counter)
    live: Counter[str] = field(default_factory=Counter)
    copies: Counter[str] = field(default_factory=Counter)
    launches: int = 0
    held_bytes: int = 0


TALLY = Tally()
_LOADED_BY: list[int] = []


class Handle:
    """Owns one device object, which goes when the handle does."""

    __slots__ = ("__weakref__", "raw", "size")

    def __init__(self, kind: str, raw: Any, size: int = 0) -> None:
        self.raw, self.size = raw, size
        TALLY.created[kind] += 1
        _count(kind, 1, size)
        weakref.finalize(self, _count, kind, -1, -size).atexit = False


def _count(kind: str, change: int, size: int) -> None:
    TALLY.live[kind] += change
    TALLY.held_bytes += size


@functools.cache
def library() -> Any:
    pocl.configure()
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # which needs a writable home, and is passed by anyway
    import pyopencl

    _LOADED_BY.append(os.getpid())
    return pyopencl


def inherited() -> str:
    """Say why the driver is of no use, if it started in a process that this one was forked from."""
    if _LOADED_BY in ([], [os.getpid()]):
        return ""
    return (
        "OpenCL was started before this process was forked, and a driver's threads do not survive that. "
        "Start workers with `spawn`, use OpenCL only after the fork, or use the native engine"
    )


def require_own() -> None:
    if problem := inherited():
        raise DeviceError(f"{problem}.")


def kind_of(device: Any) -> Literal["cpu", "gpu", "accelerator"]:
    types = library().device_type
    return "cpu" if device.type & types.CPU else "gpu" if device.type & types.GPU else "accelerator"


def options_of(device: Any) -> bytes:
    """By default a GPU's quotients may be 2.5 units off in the last place."""
    exact = device.single_fp_config & library().device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    return _BUILD_OPTIONS + b"-cl-fp32-correctly-rounded-divide-sqrt " * bool(exact)


def target_of(device: Any) -> Target:
    family: Any = os.environ.get("REWARM_OPENCL_KERNELS") or ("cpu" if kind_of(device) == "cpu" else "gpu")
    if family not in ("cpu", "gpu"):
        raise DeviceError(f"REWARM_OPENCL_KERNELS is {family!r}. Set it to cpu or gpu, or unset it.")
    limits = device.max_work_group_size, tuple(device.max_work_item_sizes), device.local_mem_size
    return Target(
        family,
        device.max_compute_units,
        device.native_vector_width_float,
        *limits,
        slab_limit=device.max_mem_alloc_size,
    )


def identity_of(device: Any) -> str:
    """Return what a binary or a test result holds for."""
    parts = device.platform.name, device.platform.version, device.name, device.version, device.driver_version
    return "\n".join([*parts, processor.corrected_name(device)])


class Driver:
    """One device's context. Workspaces share it, and have a queue each."""

    def __init__(self, name: str, device: Any) -> None:
        self.name, self.is_cpu = name, kind_of(device) == "cpu"
        self.cl, self.device = library(), device
        self.identity, self.options = identity_of(device), options_of(device)
        self.description = device.name.strip()
        self.slab_limit: int = device.max_mem_alloc_size
        self.context = self.cl.Context([device])
        self.lock = threading.RLock()

    def queue(self, profiling: bool = False) -> Any:
        properties = self.cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
        return self.cl.CommandQueue(self.context, self.device, properties)

    def buffer(self, size: int) -> Handle:
        # Some drivers hand out an oversized buffer without complaint, and then give wrong numbers.
        if size > self.slab_limit:
            raise OutOfMemoryError(
                f"An array of {size:,} bytes is past the {self.slab_limit:,} that {self.description} holds in one "
                "buffer. Use a smaller model or batch, or another device."
            )
        try:
            return Handle("buffer", self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, max(size, 4)), size)
        except self.cl.Error as error:
            raise self.failure(error, f"allocating {size:,} bytes") from error

    def compile(self, source: str, options: bytes = b"") -> Handle:
        """PyOpenCL's own cache is passed by: it is slow, and it pickles."""
        return self._built(self.options + options, source)

    def load(self, binary: bytes) -> Handle:
        return self._built(self.options, [self.device], [binary])

    def _built(self, options: bytes, *content: Any) -> Handle:
        if pocl.PLATFORM in self.device.platform.name:
            pocl.require_room()
        try:
            program = self.cl._cl._Program(self.context, *content)
            program._build(options, [self.device])
        except self.cl.Error as error:
            log = (
                program.get_build_info(self.device, self.cl.program_build_info.LOG)
                if error.code == _BUILD_FAILED
                else ""
            )
            raise self.failure(error, "compiling kernels", log) from error
        return Handle("program", program)

    def binary(self, program: Handle) -> bytes:
        try:
            return bytes(program.raw.get_info(self.cl.program_info.BINARIES)[0])
        except self.cl.Error as error:
            raise self.failure(error, "compiling kernels") from error

    def kernel(self, program: Handle, name: str) -> Handle:
        try:
            return Handle("kernel", self.cl.Kernel(program.raw, name))
        except self.cl.Error as error:
            raise self.failure(error, "loading a kernel") from error

    def group_limit(self, kernel: Handle) -> int:
        return int(kernel.raw.get_work_group_info(self.cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device))

    def bind(self, kernel: Handle, arguments: Sequence[Handle | int]) -> None:
        for at, each in enumerate(arguments):
            kernel.raw.set_arg(at, np.int64(each) if isinstance(each, int) else each.raw)

    def upload(self, queue: Any, buffer: Handle, offset: int, array: np.ndarray, blocking: bool = True) -> Any:
        """Without `blocking`, the returned event keeps `array` alive, and waits for the copy when dropped."""
        TALLY.copies["to device"] += 1
        return self.cl._cl._enqueue_write_buffer(queue, buffer.raw, array, dst_offset=offset, is_blocking=blocking)

    def download(self, queue: Any, buffer: Handle, offset: int, array: np.ndarray, blocking: bool = True) -> Any:
        TALLY.copies["to host"] += 1
        return self.cl._cl._enqueue_read_buffer(queue, buffer.raw, array, src_offset=offset, is_blocking=blocking)

    def ends_loops_early(self) -> str:
        """Mesa's llvmpipe leaves a kernel's loops after 65,535 turns in all, and reports nothing."""
        kernel, counted = self.kernel(self.compile(_COUNTING), "count"), np.zeros(1, np.int32)
        queue, buffer = self.queue(), self.buffer(4)
        try:
            self.bind(kernel, [buffer, _LONG_LOOP])
            self.upload(queue, buffer, 0, counted)
            self.cl.enqueue_nd_range_kernel(queue, kernel.raw, (1,), (1,))
            self.download(queue, buffer, 0, counted)
        except self.cl.Error as error:
            raise self.failure(error, "running kernels") from error
        return "" if counted[0] == _LONG_LOOP else f"a loop of {_LONG_LOOP:,} turns ends after {counted[0]:,}"

    def failure(self, error: Any, doing: str, log: str = "") -> DeviceError:
        if getattr(error, "code", None) in _OUT_OF_MEMORY:
            return OutOfMemoryError(
                f"{self.description} ran out of memory while {doing} ({error}). "
                "Use a smaller input or batch, or train with a lower memory limit."
            )
        return DeviceError(
            f"The OpenCL driver of {self.description} failed while {doing}: {error} {log[:2000]}\n"
            "Run `rewarm devices --check`, or use the torch engine."
        )
