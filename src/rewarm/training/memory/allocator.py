"""Choose whether the C library's heap keeps freed memory, for speed, or returns it, to stay within a plan."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_TIGHT_BYTES = 2**20
_RELAXED_BYTES = 32 * 2**20  # where glibc's own adaptive threshold ends up


@contextlib.contextmanager
def returning_freed_memory() -> Iterator[None]:
    """glibc keeps freed blocks of up to 32 MiB, and PyTorch's tensors then scatter over three times their size.

    Mapping each large block by itself prevents that, at the price of page faults, so it is only for runs
    that are short of memory.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    _set_thresholds(_TIGHT_BYTES)
    try:
        yield
    finally:
        _set_thresholds(_RELAXED_BYTES)


def keep_freed_memory() -> None:
    """Until glibc has seen larger blocks freed, it returns an image's buffers, and each image faults them in anew."""
    if platform.libc_ver()[0] == "glibc":
        _set_thresholds(_RELAXED_BYTES)


def _set_thresholds(size: int) -> None:
    library = ctypes.CDLL(None)
    library.mallopt(_MMAP_THRESHOLD, size)
    library.mallopt(_TRIM_THRESHOLD, 2 * size)
    library.malloc_trim(0)
