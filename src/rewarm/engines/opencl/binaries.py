"""Kernels by the digest of their source, compiled at most once for each device.

Missing kernels are built in batches, as each program has a fixed cost. The cache holds each batch's binary, and
for each kernel the batch that it is in.
"""

import contextlib
import functools
import itertools
from collections import OrderedDict
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import NamedTuple

from rewarm.compiler.executable import Executable, Kernel
from rewarm.compiler.kernels.sources import assemble
from rewarm.engines.opencl import relay
from rewarm.engines.opencl.driver import BUILD_OPTIONS, Driver, Handle
from rewarm.engines.workspace import CompileProgress
from rewarm.errors import DeviceError
from rewarm.files import cache

_BATCHES, _KERNELS = "opencl-binaries", "opencl-kernels"
_BATCH_TEXT = 160_000  # characters of source; a second or two of compiling
_LARGEST_BATCH_TEXT = 5 * _BATCH_TEXT
_BRIEF = 600  # microseconds of one core, against some ten for each break in a chain
_BRIEF_IN_PREDICTION = 6000  # which has few kernels, so that one process compiles them soon enough
_SLIGHT = 1000  # a plan of fewer microseconds than this gains more from kernels that are compiled already
_FEW = 32  # unless it trains, and has only this many launches to compile
_UNOPTIMISED = "_plain"
_MAX_HELPERS = 8
_REMEMBERED = 4096


class Entry(NamedTuple):
    """The kernel `name` of a program, or with a `body`, that function of the program's relay."""

    program: Handle
    name: str
    body: int | None


class _Batch(NamedTuple):
    digests: Sequence[str]
    relayed: bool
    source: str
    optimised: bool = True


def _name(digest: str) -> str:
    return f"k{digest}"


def _entry(program: Handle, digest: str, body: int | None) -> Entry:
    return Entry(program, _name(digest) if body is None else relay.KERNEL, body)


class Binaries:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.relays = relay.suits(driver.device.platform.name, driver.is_cpu)
        self._edition = cache.key_of(
            driver.identity, BUILD_OPTIONS.decode(), relay.program_source({}) if self.relays else ""
        )
        self._entries: OrderedDict[str, Entry] = OrderedDict()

    def entries(self, plan: Executable, on_compile: CompileProgress | None = None) -> dict[str, Entry]:
        """Return where each of a plan's kernels is. Those that are missing are compiled."""
        own = _own_kernels(plan) | _unoptimised_kernels(plan) if self.relays else {}
        entries = self._entries_of(
            {own.get(digest, digest): each for digest, each in plan.kernels.items()}, own, on_compile
        )
        return {digest: entries[own.get(digest, digest)] for digest in plan.kernels}

    def _entries_of(
        self, kernels: Mapping[str, Kernel], own: Mapping[str, str], on_compile: CompileProgress | None
    ) -> dict[str, Entry]:
        with self.driver.lock:
            loaded: dict[str, Handle | None] = {}
            found = {digest: self._entries.get(digest) or self._load(digest, loaded) for digest in kernels}
            missing = {digest: kernels[digest] for digest, entry in found.items() if entry is None}
            built = self._build(list(self._batches(missing, set(own.values()))), on_compile) if missing else {}
            entries = {digest: entry or built[digest] for digest, entry in found.items()}
            for digest, entry in entries.items():
                self._entries[digest] = entry
                self._entries.move_to_end(digest)
            while len(self._entries) > _REMEMBERED:
                self._entries.popitem(last=False)
            return entries

    def _key(self, *digests: str) -> str:
        return cache.key_of(self._edition, *digests)

    def _load(self, digest: str, loaded: dict[str, Handle | None]) -> Entry | None:
        batch, _, body = (cache.get(_KERNELS, self._key(digest)) or b"").decode(errors="replace").partition(" ")
        if batch.isalnum() and batch not in loaded:
            loaded[batch] = self._program(cache.get(_BATCHES, batch))
        program = loaded.get(batch)
        return _entry(program, digest, int(body) if body.isdigit() else None) if program else None

    def _program(self, binary: bytes | None) -> Handle | None:
        with contextlib.suppress(DeviceError):  # a binary that the driver refuses is built again
            return self.driver.load(binary) if binary else None
        return None

    def _build(self, batches: Sequence[_Batch], on_compile: CompileProgress | None) -> dict[str, Entry]:
        built, total = dict[str, Entry](), sum(len(batch.digests) for batch in batches)
        report = on_compile or (lambda done, total: None)
        report(0, total)
        with contextlib.closing(self._binaries(batches)) as binaries:
            for batch, binary in zip(batches, binaries, strict=True):
                program = self._program(binary)
                if program is None:
                    program = self.driver.compile(batch.source, batch.optimised)
                    binary = self.driver.binary(program)
                key = self._key(*batch.digests)
                cache.put(_BATCHES, key, binary)
                for body, digest in enumerate(batch.digests):
                    built[digest] = _entry(program, digest, body if batch.relayed else None)
                    cache.put(_KERNELS, self._key(digest), f"{key} {body if batch.relayed else ''}".encode())
                report(len(built), total)
        return built

    def _binaries(self, batches: Sequence[_Batch]) -> Generator[bytes, None, None]:
        """Yield what other processes have compiled of each batch. Starting one takes a second."""
        worthwhile = min(len(batches), sum(len(batch.source) for batch in batches) // _BATCH_TEXT)
        helpers = min(self.driver.device.max_compute_units, _MAX_HELPERS, worthwhile)
        if helpers < 2 or not self.driver.is_cpu or not all(batch.optimised for batch in batches):
            yield from itertools.repeat(b"", len(batches))
            return
        from rewarm.engines.opencl.building import binaries_from_helpers

        yield from binaries_from_helpers(self.driver.name, [batch.source for batch in batches], helpers)

    def _batches(self, kernels: Mapping[str, Kernel], running: set[str]) -> Iterator[_Batch]:
        relayed = {digest: kernel for digest, kernel in kernels.items() if self.relays and relay.takes(kernel)}
        together = {digest: kernel for digest, kernel in relayed.items() if digest in running}
        rest = {digest: kernel for digest, kernel in relayed.items() if digest not in running}
        for batch in (*_cut(together, _LARGEST_BATCH_TEXT), *_cut(rest, _BATCH_TEXT)):
            yield _Batch(batch, True, relay.program_source({_name(digest): kernels[digest] for digest in batch}))
        for batch in _cut({digest: kernel for digest, kernel in kernels.items() if digest not in relayed}, _BATCH_TEXT):
            source = assemble({_name(digest): kernels[digest].source for digest in batch})
            yield _Batch(batch, False, source, not batch[0].endswith(_UNOPTIMISED))


def _own_kernels(plan: Executable) -> dict[str, str]:
    """Return private digests for the kernels of a plan that should have one batch to itself.

    Only the kernels of one batch can form a chain, and with many brief launches the breaks add up.
    """
    work = sum(launch.work for launch in plan.launches)
    repeats_often = bool(plan.changed) and len(plan.launches) <= _FEW
    brief = _BRIEF if plan.changed else _BRIEF_IN_PREDICTION
    if work >= brief * len(plan.launches) or (work < _SLIGHT and not repeats_often):
        return {}
    digests = sorted({launch.kernel for launch in plan.launches})
    suffix = cache.key_of(*digests)[:12]
    return {digest: digest + suffix for digest in digests}


def _unoptimised_kernels(plan: Executable) -> dict[str, str]:
    """Return private digests for the kernels with barriers of a plan that is soon done anyway.

    Those reach PoCL only when the GPU family is forced, and optimising each takes it over a second.
    """
    if sum(launch.work for launch in plan.launches) >= _SLIGHT:
        return {}
    return {digest: digest + _UNOPTIMISED for digest, kernel in plan.kernels.items() if not relay.takes(kernel)}


def _text(kernels: Mapping[str, Kernel]) -> int:
    return sum(len(kernel.source) for kernel in kernels.values())


def _cut(kernels: Mapping[str, Kernel], limit: int) -> list[list[str]]:
    """Cut kernels into runs of neighbours with about equal amounts of source."""
    text, ends = _text(kernels), itertools.accumulate(len(kernel.source) for kernel in kernels.values())
    numbers = {digest: (end - 1) * -(-text // limit) // text for digest, end in zip(kernels, ends, strict=True)}
    return [list(group) for _, group in itertools.groupby(kernels, numbers.get)]


@functools.cache
def binaries_of(driver: Driver) -> Binaries:
    return Binaries(driver)
