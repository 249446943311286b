"""A short numeric check of a device against NumPy, through the same compiler and kernels as real work."""

import numpy as np

from rewarm.compiler.ir.arithmetic import apply, multiply
from rewarm.compiler.ir.nodes import Node, Source, Trace, in_order
from rewarm.compiler.lowering.matmul import convolution
from rewarm.compiler.lowering.statistics import softmax
from rewarm.compiler.pipeline import compile_trace
from rewarm.engines.opencl.driver import Driver, target_of
from rewarm.engines.opencl.programs import within_group_limit
from rewarm.engines.opencl.runtime import Runtime

_TOLERANCE = 1e-3  # of the largest value; a wrong driver is off by far more


def _trace(feeds: dict[str, np.ndarray]) -> Trace:
    x, w, scores = (Source(array.shape, "float32", (), "feed", name) for name, array in feeds.items())
    y = convolution(x, w, None, (1,), (1,), (1,), False, (0,), 1)
    outputs: dict[str, Node] = {
        "convolution": apply("maximum", y, 0),
        "softmax": softmax(multiply(scores, 3), 1, False),
    }
    for serial, node in enumerate(in_order(outputs.values())):
        node.serial = serial
    return Trace(outputs, {})


def _answers(x: np.ndarray, w: np.ndarray, scores: np.ndarray) -> dict[str, np.ndarray]:
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
    grown = np.exp(3.0 * scores)
    return {
        "convolution": np.maximum(np.einsum("ncyxrs,fcrs->nfyx", windows, w), 0),
        "softmax": grown / grown.sum(1, keepdims=True),
    }


def wrong_answers(driver: Driver) -> str:
    random = np.random.default_rng(0)
    shapes = {"x": (1, 4, 5, 6), "w": (16, 4, 3, 3), "scores": (3, 70)}
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    runtime = Runtime(driver)
    try:
        program = within_group_limit(
            lambda target: runtime.load(compile_trace(_trace(feeds), target, driver.slab_limit, predicts=False)),
            target_of(driver.device),
        )
        runtime.run(program, feeds)
        found = runtime.fetch(program)
    finally:
        runtime.close()
    for name, wanted in _answers(**feeds).items():
        error = np.abs(found[name] - wanted).max() / np.abs(wanted).max()
        if not error <= _TOLERANCE:
            return f"it failed the self-test: a {name} is off by {error:.2g} of its largest value. Update its driver"
    return ""
