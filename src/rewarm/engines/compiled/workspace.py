"""The workspace of an engine that compiles: jobs become executables, which a runtime runs."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from cachetools import LRUCache

from rewarm.compiler.target import Target
from rewarm.engines.compiled import tiles
from rewarm.engines.compiled.executables import executable_of, target_for
from rewarm.engines.compiled.runtime import GroupTooLargeError, Runtime
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Timing, Workspace
from rewarm.errors import ModelError
from rewarm.model.job import Job, Spec


@dataclass
class Prepared:
    """`checked_at` is the runtime's edition in which the state was last seen to fit."""

    loaded: Any
    feeds: dict[str, Spec]
    state: dict[str, Spec]
    checked_at: int = -1


class CompiledWorkspace(Workspace[Prepared]):
    plans_memory = True

    def __init__(self, runtime: Runtime[Any]) -> None:
        self.runtime = runtime
        self._prepared: LRUCache[tuple[str, bool], Prepared] = LRUCache(CACHED_PROGRAMS)

    def write(self, arrays: Arrays) -> None:
        self.runtime.write(arrays)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return self.runtime.read(names)

    def peek(self, name: str) -> np.ndarray:
        return self.runtime.peek(name)

    def discard(self, names: Iterable[str]) -> None:
        self.runtime.discard(names)

    def free_scratch(self) -> None:
        self.runtime.free_scratch()
        self._prepared.clear()

    def need(self, job: Job) -> int:
        return executable_of(job, self.target(job)).need

    def target(self, job: Job, fused: bool = True) -> Target:
        return replace(target_for(job, self.runtime.target), tiles=tiles.load(self.runtime.identity), fused=fused)

    def is_prepared(self, job: Job) -> bool:
        return (job.digest, True) in self._prepared

    def prepare(self, job: Job, fused: bool = True) -> Prepared:
        key = (job.digest, fused)
        if key not in self._prepared:
            prepared = self._load(job, self.target(job, fused))
            if len(self._prepared) == self._prepared.maxsize:
                self.wait()  # the program that makes way may still be running
            self._prepared[key] = prepared
        return self._prepared[key]

    def _load(self, job: Job, target: Target) -> Prepared:
        executable, specs = executable_of(job, target), job.feeds()
        try:
            loaded = self.runtime.load(executable, self.on_compile)
        except GroupTooLargeError as error:
            # A kernel's own limit on work-groups shows only once it is built.
            if error.limit >= target.group_limit:
                raise
            return self._load(job, replace(target, group_limit=error.limit))
        feeds = {name: specs[name] for upload in executable.uploads for name in upload.offsets}
        return Prepared(loaded, feeds, job.state())

    def _checked(self, prepared: Prepared, feed: Arrays) -> dict[str, np.ndarray]:
        """Kernels check no bounds, so the state and the feed must be just what the job says."""
        if prepared.checked_at != self.runtime.edition:
            for name, spec in prepared.state.items():
                if self.runtime.size_of(name) != math.prod(spec.shape) * np.dtype(spec.dtype).itemsize:
                    raise ModelError(f"The workspace holds no {spec.dtype} array {name!r} of shape {spec.shape}.")
            prepared.checked_at = self.runtime.edition
        arrays = {}
        for name, spec in prepared.feeds.items():
            array = arrays[name] = np.asarray(feed[name], spec.dtype, order="C")
            if array.shape != spec.shape:
                raise ModelError(f"The input {name!r} has the shape {array.shape}, and the program takes {spec.shape}.")
        return arrays

    def run(self, program: Prepared, feed: Arrays) -> None:
        self.copy_seconds += self.runtime.run(program.loaded, self._checked(program, feed))

    def fetch(self, program: Prepared) -> dict[str, np.ndarray]:
        return self.runtime.fetch(program.loaded)

    def wait(self) -> None:
        self.runtime.wait()

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        prepared = self.prepare(job, fused)
        return self.runtime.timings(prepared.loaded, self._checked(prepared, feed))

    def close(self) -> None:
        self.runtime.close()
        self._prepared.clear()
