"""A job's executable, from the disk cache if it is there. Only a miss imports torch and the compiler's passes."""

import functools
import os
from dataclasses import replace
from pathlib import Path

from rewarm.compiler.executable import Executable
from rewarm.compiler.target import Target
from rewarm.files import cache
from rewarm.model.job import Job

_SECTION = "executables"


def target_for(job: Job, device: Target) -> Target:
    return replace(device, winograd=not job.numerics.strict, mixed=job.numerics.mixed)


def _key(job: Job, target: Target) -> str:
    return cache.key_of(job.digest, cache.fingerprint("compute", "compiler", "model"), target.key)


@functools.lru_cache(maxsize=1)
def _decoded(stored: bytes) -> Executable:
    """Looking for a job's kernels comes just before loading them."""
    return Executable.from_bytes(stored)


def cached(job: Job, target: Target) -> Executable | None:
    stored = cache.get(_SECTION, _key(job, target))
    return None if stored is None else _decoded(stored)


def executable_of(job: Job, target: Target) -> Executable:
    dumps = os.environ.get("REWARM_DUMP")
    if not dumps and (known := cached(job, target)):
        return known
    from rewarm.compiler.pipeline import compile
    from rewarm.compute.tracing import trace

    executable = compile(trace(job), target, Path(dumps, f"{job.kind}-{job.digest[:8]}") if dumps else None)
    cache.put(_SECTION, _key(job, target), executable.to_bytes())
    return executable
