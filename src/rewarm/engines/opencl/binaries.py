"""Kernels by the digest of their source, compiled at most once for each device.

Missing kernels are built in batches, as each program has a fixed cost. The cache holds each batch's binary, and
for each kernel the batch that it is in.
"""

import contextlib
import functools
import itertools
import weakref
from collections.abc import Mapping

from rewarm.compiler.executable import Executable, Kernel, entry_name
from rewarm.compiler.kernels.sources import assemble
from rewarm.engines.opencl.driver import Driver, Handle
from rewarm.engines.workspace import CompileProgress
from rewarm.errors import DeviceError
from rewarm.files import cache

_BATCHES, _KERNELS = "opencl-binaries", "opencl-kernels"
_BATCH_TEXT = 160_000  # characters of source; a few seconds of compiling
_SLIGHT = 1000  # microseconds of one core


class Binaries:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._loaded = weakref.WeakValueDictionary[str, Handle]()  # by batch, for as long as an executable uses it

    def programs(self, executable: Executable, on_compile: CompileProgress | None = None) -> dict[str, Handle]:
        """Return the program that has each of an executable's kernels."""
        # The GPU family reaches a CPU only to be checked, and PoCL takes over a second to optimise each of its kernels.
        slight = sum(launch.work for launch in executable.launches) < _SLIGHT
        grouped = any(max(launch.group) > 1 for launch in executable.launches)
        options = b"-cl-opt-disable" * (self.driver.is_cpu and slight and grouped)
        key_of = functools.partial(cache.key_of, self.driver.identity, (self.driver.options + options).decode())
        with self.driver.lock:
            found = {digest: each for digest in executable.kernels if (each := self._load(key_of(digest)))}
            missing = {digest: kernel for digest, kernel in executable.kernels.items() if digest not in found}
            for digests in _cut(missing):
                if on_compile:
                    on_compile(len(found), len(executable.kernels))
                source, batch = assemble({entry_name(each): missing[each].source for each in digests}), key_of(*digests)
                program = self._loaded[batch] = self.driver.compile(source, options)
                cache.put(_BATCHES, batch, self.driver.binary(program))
                for digest in digests:
                    found[digest] = program
                    cache.put(_KERNELS, key_of(digest), batch.encode())
        if missing and on_compile:
            on_compile(len(found), len(found))
        return found

    def _load(self, key: str) -> Handle | None:
        batch = (cache.get(_KERNELS, key) or b"").decode(errors="replace")
        program = self._loaded.get(batch)
        if program is None and batch.isalnum() and (binary := cache.get(_BATCHES, batch)):
            with contextlib.suppress(DeviceError):  # a binary that the driver refuses is built again
                program = self._loaded[batch] = self.driver.load(binary)
        return program


def _cut(kernels: Mapping[str, Kernel]) -> list[list[str]]:
    """Cut kernels into runs of neighbours with about equal amounts of source."""
    ends = list(itertools.accumulate(len(kernel.source) for kernel in kernels.values()))
    numbers = {
        digest: (end - 1) * -(-ends[-1] // _BATCH_TEXT) // ends[-1] for digest, end in zip(kernels, ends, strict=True)
    }
    return [list(group) for _, group in itertools.groupby(kernels, numbers.get)]


@functools.cache
def binaries_of(driver: Driver) -> Binaries:
    return Binaries(driver)
