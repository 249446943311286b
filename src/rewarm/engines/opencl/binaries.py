"""An executable's kernels as the driver's programs, compiled at most once for each device.

Kernels are built in batches, as each program has a fixed cost in time and megabytes. Executables share whole batches
or none: a batch that lent single kernels would outlive its executable, and a net that sees many sizes would grow.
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

_SECTION = "opencl-binaries"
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
        found, compiled = dict[str, Handle](), False
        with self.driver.lock:
            for digests in _batches(executable):
                batch = key_of(*digests)
                program = self._loaded.get(batch) or self._load(batch)
                if program is None:
                    if on_compile:
                        on_compile(len(found), len(executable.kernels))
                    source = assemble({entry_name(each): executable.kernels[each].source for each in digests})
                    program, compiled = self.driver.compile(source, options), True
                    cache.put(_SECTION, batch, self.driver.binary(program))
                self._loaded[batch] = program
                found |= dict.fromkeys(digests, program)
        if compiled and on_compile:
            on_compile(len(found), len(found))
        return found

    def _load(self, batch: str) -> Handle | None:
        if binary := cache.get(_SECTION, batch):
            with contextlib.suppress(DeviceError):  # a binary that the driver refuses is built again
                return self.driver.load(binary)
        return None


def _batches(executable: Executable) -> list[list[str]]:
    """Kernels that work on the weights alone, or take their shapes as arguments, are the same for other input sizes."""
    once = {launch.kernel for launch in executable.prologue}
    common = {digest: each for digest, each in executable.kernels.items() if digest in once or each.numbers}
    return [*_cut(common), *_cut({digest: each for digest, each in executable.kernels.items() if digest not in common})]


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
