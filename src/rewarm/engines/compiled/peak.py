"""Work at a device's highest rate of float32 arithmetic."""

import contextlib
from collections.abc import Iterator
from importlib import resources
from typing import Any

from rewarm.compiler.executable import BufferRef, Executable, Kernel, KernelLaunch
from rewarm.engines.compiled.runtime import Runtime
from rewarm.engines.engine import Trial
from rewarm.files import cache

_CHAINS = 12


@contextlib.contextmanager
def multiply_adds(runtime: Runtime[Any], on_cpu: bool = True) -> Iterator[Trial]:
    units, width = runtime.target.compute_units, runtime.target.vector_width if on_cpu else 1
    items, group, rounds = (
        (8 * units, 1, 2**16) if on_cpu else (2**13 * units, min(runtime.target.group_limit, 64), 2**12)
    )
    body = resources.files(__package__).joinpath("peak.cl").read_text()
    source = f"#define VECTOR float{width if width > 1 else ''}\n#define CHAINS {_CHAINS}\n{body}"
    digest, size = cache.key_of(source)[:24], 4 * width * items
    launch = KernelLaunch(
        digest, [BufferRef("scratch", 0, 0)], [rounds], [items], [group], "peak", (), "forward", 1e6, ""
    )
    with contextlib.closing(runtime):
        program = runtime.load(Executable({digest: Kernel(source, 1, 1)}, [], [launch], [], {}, (), [size], size, b""))
        yield lambda: max(runtime.timings(program, {})[0].device_time, 1e-9), 2 * _CHAINS * width * items * rounds
