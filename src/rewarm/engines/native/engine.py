"""The native engine."""

import contextlib
import importlib.util
import sys

from rewarm.engines import self_test
from rewarm.engines.compiled import executables
from rewarm.engines.compiled.workspace import CompiledWorkspace
from rewarm.engines.device import Device
from rewarm.engines.engine import Engine, Trial
from rewarm.engines.native.targets import Platform
from rewarm.errors import DeviceError
from rewarm.model.job import Job


class NativeEngine(Engine):
    name = "native"

    def obstacle(self) -> str:
        """Say what rules the engine out, without compiling anything."""
        if not Platform.here().is_known or sys.maxsize < 2**32:
            return "it needs a 64-bit Python on Linux, macOS or Windows"
        return "" if importlib.util.find_spec("ziglang") else "its compiler is missing: pip install ziglang"

    def problem(self, device: Device, fresh: bool = False) -> str:
        from rewarm.engines.native.runtime import NativeRuntime

        try:
            if obstacle := self.obstacle():
                return obstacle
            identity = NativeRuntime().identity
        except DeviceError as error:
            return str(error).rstrip(".")
        return self_test.verdict(identity, lambda: self.open(device)) if fresh else self_test.recorded(identity) or ""

    def open(self, device: Device) -> CompiledWorkspace:
        from rewarm.engines.native.runtime import NativeRuntime

        return CompiledWorkspace(NativeRuntime())

    def has_built(self) -> bool:
        """Whether the cache holds anything of this engine's. Until then, even opening it would compile."""
        from rewarm.engines.native.libraries import has_pool

        return has_pool()

    def is_built(self, job: Job, workspace: CompiledWorkspace) -> bool:
        from rewarm.engines.native.libraries import has_kernels
        from rewarm.engines.native.pool import this_platform

        executable = executables.cached(job, workspace.target(job))
        return executable is not None and (not executable.kernels or has_kernels(executable, this_platform()))

    def multiplies_bfloat16(self, device: Device) -> bool:
        return "bfloat16" in self.narrower_types()

    def narrower_types(self) -> list[str]:
        """Return the types that this CPU multiplies faster than float32."""
        from rewarm.engines.native import pool

        target = pool.this_platform().target(1)
        return ["bfloat16"] * target.multiplies_bfloat16 + ["int8"] * (target.integer_dot is not None)

    def peak_trial(self, device: Device) -> contextlib.AbstractContextManager[Trial]:
        from rewarm.engines.compiled.peak import multiply_adds
        from rewarm.engines.native.runtime import NativeRuntime

        return multiply_adds(NativeRuntime())
