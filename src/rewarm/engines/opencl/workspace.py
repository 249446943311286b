"""The OpenCL engine's workspace. With a plan in the cache it runs without importing torch."""

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rewarm.compiler import executable
from rewarm.compiler.target import Target
from rewarm.engines.opencl import tiles
from rewarm.engines.opencl.devices import driver_of, self_test
from rewarm.engines.opencl.driver import Driver, target_of
from rewarm.engines.opencl.programs import Program, within_group_limit
from rewarm.engines.opencl.runtime import Runtime
from rewarm.engines.workspace import CACHED_PROGRAMS, Arrays, Timing, Workspace
from rewarm.errors import DeviceError, ModelError
from rewarm.files import cache
from rewarm.model.job import Job, Spec


class Prepared(NamedTuple):
    program: Program
    feeds: dict[str, Spec]
    state: dict[str, Spec]


def target_for(job: Job, driver: Driver) -> Target:
    return dataclasses.replace(target_of(driver.device, winograd=not job.numerics.strict), tiles=tiles.load(driver))


def _plan_key(job: Job, driver: Driver, target: Target, fused: bool) -> str:
    return cache.key_of(
        job.digest, executable.source_fingerprint(), driver.identity, repr((target, driver.slab_limit, fused))
    )


def is_cached(job: Job, device_name: str) -> bool:
    """Say whether `job` has been compiled for this device before, and so would start at once."""
    driver = driver_of(device_name)
    return executable.is_built(_plan_key(job, driver, target_for(job, driver), True))


class OpenCLWorkspace(Workspace[Prepared]):
    def __init__(self, device_name: str) -> None:
        self.driver = driver_of(device_name)
        if problem := self_test(device_name):
            raise DeviceError(f"{device_name} ({self.driver.description}) cannot be used: {problem}.")
        self.runtime = Runtime(self.driver)
        self._prepared: OrderedDict[tuple[str, bool], Prepared] = OrderedDict()
        self._last_plan: tuple[str, executable.Executable] | None = None

    def write(self, arrays: Arrays) -> None:
        self.runtime.write(arrays)

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return self.runtime.read(names)

    def discard(self, names: Iterable[str]) -> None:
        self.runtime.discard(names)

    def need(self, job: Job) -> int:
        return self.plan(job).need

    def plan(self, job: Job, fused: bool = True, target: Target | None = None) -> executable.Executable:
        target = target or target_for(job, self.driver)
        key = _plan_key(job, self.driver, target, fused)
        plan = self._last_plan[1] if self._last_plan and self._last_plan[0] == key else executable.load(key)
        if plan is None:
            from rewarm.compiler.pipeline import compile_trace
            from rewarm.compute.tracing import trace

            plan = compile_trace(trace(job), target, self.driver.slab_limit, job.kind == "predict", fused)
            executable.store(key, plan)
        self._last_plan = (key, plan)
        return plan

    def prepare(self, job: Job, fused: bool = True) -> Prepared:
        key = (job.digest, fused)
        if key in self._prepared:
            self._prepared.move_to_end(key)
            return self._prepared[key]
        program, specs = self._load(job, fused), job.feeds()
        read = {name: specs[name] for upload in program.plan.uploads for name in upload.offsets}
        self._prepared[key] = prepared = Prepared(program, read, job.state())
        if len(self._prepared) > CACHED_PROGRAMS:
            self.wait()
            self._prepared.popitem(last=False)
        return prepared

    def _load(self, job: Job, fused: bool) -> Program:
        usual = target_for(job, self.driver)
        program = within_group_limit(
            lambda target: self.runtime.load(self.plan(job, fused, target), self.on_compile), usual
        )
        executable.mark_built(_plan_key(job, self.driver, usual, fused))
        return program

    def _checked(self, prepared: Prepared, feed: Arrays) -> dict[str, np.ndarray]:
        """Kernels check no bounds, so the state and the feed must be just what the job says."""
        if not self.runtime.is_bound(prepared.program):
            for name, spec in prepared.state.items():
                buffer = self.runtime.state.get(name, (None,))[0]
                if buffer is None or buffer.size != np.prod(spec.shape) * np.dtype(spec.dtype).itemsize:
                    raise ModelError(f"The workspace holds no {spec.dtype} array {name!r} of shape {spec.shape}.")
        arrays = {}
        for name, spec in prepared.feeds.items():
            array = arrays[name] = np.asarray(feed[name], spec.dtype, order="C")
            if array.shape != spec.shape:
                raise ModelError(f"The input {name!r} has the shape {array.shape}, and the program takes {spec.shape}.")
        return arrays

    def run(self, program: Prepared, feed: Arrays) -> None:
        self.copy_seconds += self.runtime.run(program.program, self._checked(program, feed))

    def fetch(self, program: Prepared) -> dict[str, np.ndarray]:
        return self.runtime.fetch(program.program)

    def wait(self) -> None:
        self.runtime.wait()

    def timings(self, job: Job, feed: Arrays, fused: bool = True) -> list[Timing]:
        prepared = self.prepare(job, fused)
        return self.runtime.timings(prepared.program, self._checked(prepared, feed))

    def close(self) -> None:
        self.runtime.close()
        self._prepared.clear()
        self._last_plan = None
