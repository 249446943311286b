"""This process's thread pool, and what its library says of the processor."""

import ctypes
import functools
import os

import numpy as np

from rewarm import host
from rewarm.engines.native.libraries import Library, pool_binary
from rewarm.engines.native.targets import LEVELS, Platform, instructions_in
from rewarm.errors import DeviceError, OutOfMemoryError

_LIBRARIES: list[Library] = []  # never unloaded, as threads wait in them


@functools.cache
def _functions() -> ctypes.CDLL:
    _LIBRARIES.append(library := Library(pool_binary()))
    functions, pointer = library.functions, ctypes.c_void_p
    functions.rewarm_pool_open.restype = pointer
    functions.rewarm_pool_run.argtypes = (pointer, pointer, ctypes.c_int64, pointer, pointer)
    functions.rewarm_pool_run.restype = None
    return functions


def this_platform() -> Platform:
    found = instructions_in(_functions().rewarm_instruction_sets())
    level = os.environ.get("REWARM_INSTRUCTIONS")
    if not level:
        return Platform.here(found)
    allowed = [name for name, needed in LEVELS.items() if needed <= found]
    if level not in allowed:
        raise DeviceError(f"REWARM_INSTRUCTIONS is {level!r}. This CPU can run {', '.join(allowed)}.")
    return Platform.here(LEVELS[level])


@functools.cache
def _pool(process: int) -> int:
    """A forked child has none of its parent's threads, and so gets a pool of its own."""
    pool: int | None = _functions().rewarm_pool_open(host.threads())
    if not pool:
        raise OutOfMemoryError("There is no memory left for the CPU's threads. Close other programs.")
    return pool


def run(launches: int, count: int, buffers: int, clock: np.ndarray | None = None) -> None:
    """Run `count` launches. Both tables are given by address, and laid out as pool.c says."""
    _functions().rewarm_pool_run(
        _pool(os.getpid()), launches, count, buffers, clock if clock is None else clock.ctypes.data
    )
