"""The most float32 arithmetic that a device does in a second, measured once and cached."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from importlib import resources

import numpy as np

from rewarm.engines.choice import EngineChoice
from rewarm.files import cache
from rewarm.model.builder import GraphBuilder
from rewarm.model.job import Spec, prediction_job
from rewarm.model.ops.convolution import Linear

_SECTION = "peak-flops"
_SECONDS = 0.4
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT")
_CHAINS = 12

Trial = tuple[Callable[[], float], int]  # runs once and returns its seconds; its floating-point operations


def peak_flops(choice: EngineChoice, seen: float = 0.0) -> float:
    """A cached figure that real work has beaten (`seen`) may come from a busy moment, and is measured again."""
    threads = [os.environ.get(name, "") for name in _THREAD_SETTINGS]
    key = cache.key_of(choice.device.name, choice.device.description, choice.placement.engine, *threads)
    best = float(cache.get(_SECTION, key) or 0)
    if best <= seen:
        with (_multiply_adds if choice.placement.engine == "opencl" else _matrix_product)(choice) as (run, flops):
            run()
            deadline, times = time.perf_counter() + _SECONDS, [run()]
            while time.perf_counter() < deadline:
                times.append(run())
        best = max(best, flops / min(times))
        cache.put(_SECTION, key, repr(best).encode())
    return best


@contextlib.contextmanager
def _multiply_adds(choice: EngineChoice) -> Iterator[Trial]:
    from rewarm.engines.opencl.devices import driver_of

    driver = driver_of(choice.device.name)
    on_cpu, units = choice.device.kind == "cpu", driver.device.max_compute_units
    width = driver.device.native_vector_width_float if on_cpu else 1
    items, rounds = (8 * units, 2**16) if on_cpu else (2**13 * units, 2**12)
    source = resources.files("rewarm.engines.opencl").joinpath("peak.cl").read_text()
    program = driver.compile(f"#define VECTOR float{width if width > 1 else ''}\n#define CHAINS {_CHAINS}\n{source}")
    kernel, result, queue = driver.kernel(program, "peak"), driver.buffer(4 * width * items), driver.queue(True)
    driver.bind(kernel, [result, rounds])

    def run() -> float:
        try:
            event = driver.cl.enqueue_nd_range_kernel(queue, kernel.raw, (items,), (1,) if on_cpu else None)
            event.wait()
        except driver.cl.Error as error:
            raise driver.failure(error, "measuring its peak") from error
        return float(max(event.profile.end - event.profile.start, 1) * 1e-9)

    yield run, 2 * _CHAINS * width * items * rounds


@contextlib.contextmanager
def _matrix_product(choice: EngineChoice) -> Iterator[Trial]:
    """The other engines take no kernel of ours. Their libraries come within a few percent of the hardware."""
    # A product that takes a few milliseconds can slip between the turns of other processes.
    side = min(256 * (os.cpu_count() or 1), 2048) if choice.device.kind == "cpu" else 4096
    builder = GraphBuilder()
    given = builder.input("x", (side, side))
    builder.apply("product", Linear(side, bias=False), given, name="y", parameters=["w"])
    job = prediction_job(builder.finish(["y"]), {"x": Spec((side, side))})
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    with contextlib.closing(choice.open()) as workspace:
        workspace.write({"w": matrix})
        yield (
            lambda: max(each.device_time for each in workspace.timings(job, {"x": matrix}) if each.layers),
            2 * side**3,
        )
