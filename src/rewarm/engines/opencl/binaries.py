"""Kernels by the digest of their source, compiled at most once for each device.

A program costs as much to build as three kernels in it, so missing kernels are built in batches. The cache
holds each batch's binary, and for each kernel the name of its batch.
"""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Mapping

from rewarm.engines.opencl.driver import Driver, Handle
from rewarm.engines.opencl.kernels.sources import assemble
from rewarm.engines.workspace import CompileProgress
from rewarm.errors import DeviceError
from rewarm.files import cache

_BATCHES, _KERNELS = "opencl-binaries", "opencl-kernels"
_BATCH_SIZE = 24
_REMEMBERED = 4096


def kernel_name(digest: str) -> str:
    return f"k{digest}"


class Binaries:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._programs: OrderedDict[str, Handle] = OrderedDict()

    def programs(self, sources: Mapping[str, str], on_compile: CompileProgress | None = None) -> dict[str, Handle]:
        """Return the program that holds each kernel."""
        with self.driver.lock:
            loaded: dict[bytes, Handle | None] = {}
            found = {digest: self._programs.get(digest) or self._load(digest, loaded) for digest in sources}
            missing = [digest for digest, program in found.items() if program is None]
            built = self._build({digest: sources[digest] for digest in missing}, on_compile) if missing else {}
            programs = {digest: program or built[digest] for digest, program in found.items()}
            for digest, program in programs.items():
                self._programs[digest] = program
                self._programs.move_to_end(digest)
            while len(self._programs) > _REMEMBERED:
                self._programs.popitem(last=False)
            return programs

    def _key(self, *digests: str) -> str:
        return cache.key_of(self.driver.identity, *digests)

    def _load(self, digest: str, loaded: dict[bytes, Handle | None]) -> Handle | None:
        batch = cache.get(_KERNELS, self._key(digest))
        if batch is None or not batch.isalnum():
            return None
        if batch not in loaded:
            loaded[batch] = None
            with contextlib.suppress(DeviceError):  # a binary that the driver refuses is built again
                binary = cache.get(_BATCHES, batch.decode())
                loaded[batch] = self.driver.load(binary) if binary else None
        return loaded[batch]

    def _build(self, sources: Mapping[str, str], on_compile: CompileProgress | None) -> dict[str, Handle]:
        digests, built = list(sources), dict[str, Handle]()
        count = -(-len(digests) // _BATCH_SIZE)
        for batch in (digests[first::count] for first in range(count)):
            if on_compile:
                on_compile(len(built), len(digests))
            program = self.driver.compile(assemble({kernel_name(digest): sources[digest] for digest in batch}))
            cache.put(_BATCHES, self._key(*batch), self.driver.binary(program))
            for digest in batch:
                cache.put(_KERNELS, self._key(digest), self._key(*batch).encode())
                built[digest] = program
        if on_compile:
            on_compile(len(digests), len(digests))
        return built


@functools.cache
def binaries_of(driver: Driver) -> Binaries:
    return Binaries(driver)
