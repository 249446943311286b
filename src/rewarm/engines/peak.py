"""The most float32 arithmetic that a device does in a second, measured once and cached."""

import contextlib
import os
import time
from collections.abc import Iterator

import numpy as np

from rewarm.engines.choice import EngineChoice
from rewarm.engines.engine import Trial
from rewarm.files import cache
from rewarm.model.builder import GraphBuilder
from rewarm.model.job import Spec, prediction_job
from rewarm.model.ops.convolution import Linear

_SECTION = "peak-flops"
_SECONDS = 0.4
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT")


def peak_flops(choice: EngineChoice, seen: float = 0.0) -> float:
    """A cached figure that real work has beaten (`seen`) may come from a busy moment, and is measured again."""
    threads = [os.environ.get(name, "") for name in _THREAD_SETTINGS]
    key = cache.key_of(choice.device.name, choice.device.description, choice.placement.engine, *threads)
    best = float(cache.get(_SECTION, key) or 0)
    if best <= seen:
        with choice.engine.peak_trial(choice.device) or _matmul(choice) as (run, flops):
            run()
            deadline, times = time.perf_counter() + _SECONDS, [run()]
            while time.perf_counter() < deadline:
                times.append(run())
        best = max(best, flops / min(times))
        cache.put(_SECTION, key, repr(best).encode())
    return best


@contextlib.contextmanager
def _matmul(choice: EngineChoice) -> Iterator[Trial]:
    """An engine's own matmul comes within a few percent of the hardware."""
    # A matmul that takes a few milliseconds can slip between the turns of other processes.
    side = min(256 * (os.cpu_count() or 1), 2048) if choice.device.kind == "cpu" else 4096
    builder = GraphBuilder()
    given = builder.input("x", (side, side))
    builder.apply("matmul", Linear(side, bias=False), given, name="y", parameters=["w"])
    job = prediction_job(builder.finish(["y"]), {"x": Spec((side, side))})
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    with contextlib.closing(choice.open()) as workspace:
        workspace.write({"w": matrix})
        yield (
            lambda: max(each.device_time for each in workspace.timings(job, {"x": matrix}) if each.layers),
            2 * side**3,
        )
